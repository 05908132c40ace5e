import numpy as np
import pytest

import imgseg
from tests.helpers import save


@pytest.fixture
def scenes(cli, images):
    """Two small pictures, each with a truth and a mask, in folders whose names need quotes."""
    for name in ("flat", "noisy"):
        picture = np.asarray(imgseg.read_image(images / f"scenes/{name}.png"))[::4, ::4]
        truth = imgseg.read_labels(images / f"masks/{name}.png")[::4, ::4].astype(np.uint8)
        save(f"my $scenes/it's {name}.png", picture)
        save(f"true ones/it's {name}.png", truth)
        save(f"kept/it's {name}.png", (np.indices(truth.shape)[1] > 5).astype(np.uint8))
    return "my $scenes/it's noisy.png"
