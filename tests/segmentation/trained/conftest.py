import numpy as np
import pytest

import imgseg


@pytest.fixture(scope="session")
def alloy(images):
    """Reads the sample's files of one kind as arrays."""

    def read(kind):
        reader = imgseg.read_image if kind == "pictures" else imgseg.read_labels
        return [np.asarray(reader(path)) for path in sorted((images / "alloy" / kind).iterdir())]

    return read


@pytest.fixture(scope="session")
def model(alloy):
    names = ["matrix", "lamellae", "pore"]
    return imgseg.train(alloy("pictures"), [*alloy("scribbles"), None], names=names, steps=40)
