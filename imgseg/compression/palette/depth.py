"""Samples of any type as the 8-bit colour that a palette holds, and what that costs."""

import numpy as np

from imgseg.compression.palette.perception import over_grey
from imgseg.core.image import Image
from imgseg.features.colour_spaces import as_rgb
from imgseg.features.display import display_pixels
from imgseg.features.value_range import display_range, value_range
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import row_bands

_DARKEST = 1 / 16  # Data that stays below this share of white, as 12 bits in 16 do, is stretched.


def eight_bit(image: Image) -> Array:
    """RGB, or RGBA if anything is transparent. What is invisible is all one colour."""
    if image.bands not in (1, 3):
        raise InputError(f"a palette needs grey or RGB, not {image.bands} bands; .qtd holds any")
    black, white = _limits(image)
    if image.samples.dtype != np.uint8:
        notice(f"{image.samples.dtype} samples from {black:g} to {white:g} are reduced to 8 bits")
    return frozen(display_pixels(image, (black, white)))


def unrounded(image: Image, pixels: Array) -> Array:
    """The picture on mid-grey, with whatever `eight_bit` rounded off to make `pixels`."""
    if image.samples.dtype == np.uint8:
        return over_grey(pixels)
    black, white = _limits(image)
    result = over_grey(pixels).astype(np.float32)
    for rows in row_bands(pixels.shape):
        opacity = pixels[rows, :, 3:] / 255 if pixels.shape[2] == 4 else 1.0
        samples = np.where(opacity, as_rgb(image.samples[rows, :, : image.bands]), black)
        lost = (samples.astype(float) - black) * (255 / (white - black)) - pixels[rows, :, :3]
        result[rows] += np.round(lost * opacity, 3)  # Less is only the error of floats.
    return result


def _limits(image: Image) -> tuple[float, float]:
    """Black and white. A picture on a customary scale keeps it, so that it looks the same."""
    dtype = image.samples.dtype
    if dtype == np.uint8:
        return display_range(image)
    low, high, _ = value_range(image)
    for white in (1, 255) if dtype.kind == "f" else (255, 65535):
        if low >= 0 and _DARKEST * white < high <= white:
            return 0, white
    return display_range(image)
