"""Any image as 8-bit colour, for showing it or reducing it to a palette."""

from typing import Any

import numpy as np

from imgseg.core.image import Image
from imgseg.features.colour_spaces import as_rgb
from imgseg.features.value_range import display_range
from imgseg.io.colour import white_level
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import row_bands

_STRETCH_QUANTILES = (0, 0.005, 0.998, 1)
_STRETCH_PIXELS = 1 << 20  # Enough to find those.
_DIM = 0.25  # Of white. A picture with nothing brighter is too dark to judge.


def display_pixels(image: Image, limits: tuple[Any, Any] | None = None) -> Array:
    """H×W×3 uint8, or H×W×4 if anything is transparent or left out. What is invisible is black.

    `limits` are the sample values of black and white, for all bands or for each of the three
    that show. By default they are the image's display range.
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


def stretched_pixels(image: Image) -> Array:
    """As `display_pixels`, but whatever is not an ordinary picture gets its full contrast."""
    limits, samples = display_range(image), image.samples
    step = 1 + int(np.sqrt(image.height * image.width / _STRETCH_PIXELS))
    chosen = as_rgb(samples[::step, ::step, : image.bands])
    chosen = chosen.reshape(-1, 3) if image.valid is None else chosen[image.valid[::step, ::step]]
    is_photo = limits == (0, white_level(samples.dtype)) and (image.bands == 3 or limits[1] == 255)
    if not len(chosen) or (is_photo and image.bands <= 3 and chosen.max() >= _DIM * limits[1]):
        return display_pixels(image, limits)
    # Sensors' bands differ in gain, so each gets its own limits.
    axis = None if is_photo and image.bands == 3 else 0
    least, low, high, most = np.quantile(chosen.astype(float), _STRETCH_QUANTILES, axis=axis)
    black, white = np.where(high > low, [low, high], np.where(most > least, [least, most], np.nan))
    if np.isnan(black).all():
        return display_pixels(image, limits)
    black, white = np.nan_to_num(black, nan=limits[0]), np.nan_to_num(white, nan=limits[1])
    return display_pixels(image, (black, white))


def _to_bytes(values: Array, black: Any, white: Any) -> Array:
    if values.dtype == np.uint8 and np.all(black == 0) and np.all(white == 255):
        return values
    result = np.empty(values.shape, np.uint8)
    for rows in row_bands(values.shape):
        scaled = (np.nan_to_num(values[rows]).clip(black, white) - black) * (255 / (white - black))
        result[rows] = np.rint(scaled)
    return result
