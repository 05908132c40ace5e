"""Any image as 8-bit colour, for showing it or reducing it to a palette."""

import numpy as np

from imgseg.features.colour_spaces import as_rgb
from imgseg.features.value_range import display_range
from imgseg.io.colour import white_level
from imgseg.io.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import row_bands


def display_pixels(image: Image, limits: tuple[float, float] | None = None) -> Array:
    """H×W×3 uint8, or H×W×4 if anything is transparent or left out. What is invisible is black.

    `limits` are the sample values of black and white, by default the image's display range.
    """
    samples = image.samples
    limits = limits or display_range(image)
    rgb = _to_bytes(as_rgb(samples[..., : image.bands]), *limits)
    if image.alpha:
        opacity = _to_bytes(samples[..., -1], 0, white_level(samples.dtype))
    elif image.valid is None:
        return rgb
    else:
        opacity = np.full(samples.shape[:2], 255, np.uint8)
    if image.valid is not None:
        opacity = opacity * image.valid
    if (opacity == 255).all():
        return rgb
    return np.dstack([rgb * (opacity > 0)[..., np.newaxis], opacity])


def _to_bytes(values: Array, black: float, white: float) -> Array:
    if values.dtype == np.uint8 and (black, white) == (0, 255):
        return values
    result = np.empty(values.shape, np.uint8)
    for rows in row_bands(values.shape):
        scaled = (np.nan_to_num(values[rows]).clip(black, white) - black) * (255 / (white - black))
        result[rows] = np.rint(scaled)
    return result
