"""What follows the choice of a palette, on a few pixels. See `runtime.precompile`."""

import numpy as np

from imgseg.compression.palette.damage import DamageCheck
from imgseg.compression.palette.remapping.refit import refit
from imgseg.compression.palette.remapping.remap import Picture, remap
from imgseg.compression.palette.remapping.tradeoff import choose_tradeoff
from imgseg.core.image import Image
from imgseg.metrics.fidelity import fidelity


def rehearse() -> None:
    palette, indices = np.eye(3, dtype=np.uint8), np.zeros((16, 16), np.uint8)
    pixels, tradeoff = palette[indices], choose_tradeoff(1.0, 0.0, 30, None, 4)
    remap(Picture(pixels, indices, indices, indices > 0), palette, 8, tradeoff)
    refit(palette, np.ones(3, bool), pixels, indices, 0.0)
    DamageCheck(3, 0).compare(pixels, pixels)
    fidelity(Image(pixels), pixels)
