"""The range of values that an image really uses, and its conversion to 8 bits for display.

Scientific images often fill only a small part of their sample type. Percentage thresholds, PSNR and
previews therefore rest on a range that is measured from the pixels.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from imgseg.core.image import Image
from imgseg.features.selection import as_rgb
from imgseg.io.colour import white_level
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import row_bands

QUANTILES = np.array([0, 0.001, 0.999, 1])
# Data that spans less of its type than this is taken to be measurements, not a photograph.
_PHOTO_SPAN = 0.25
# Samples are rounded to this many steps from black to white, which is fine enough for the mean of
# an 8×8 block, yet coarser than float32.
_STEPS_TO_WHITE = 65535 * 64

_STRETCH_QUANTILES = (0, 0.005, 0.998, 1)
_STRETCH_PIXELS = 1 << 20  # The quantiles are estimated from about this many pixels.
_DIM_SHARE = 0.25  # A photo with nothing brighter than this share of white is stretched too.


class ValueRange(NamedTuple):
    """The range of an image's sample values, ignoring the most extreme 0.1% at each end."""

    low: float  # The lowest of the bands' 0.1 percentiles. Alpha is left out.
    high: float  # Their highest 99.9 percentile.
    span: float  # The widest range between those percentiles in any one channel.


def value_range(image: Image) -> ValueRange:
    """Return the 0.1 to 99.9 percentile range of valid pixels, or their full range if it is 0."""
    if image.valid is not None and not image.valid.any():
        return ValueRange(0.0, 0.0, 0.0)
    return range_of_quantiles(_quantiles(image), image.bands)


def range_of_quantiles(quantiles: Array, bands: int) -> ValueRange:
    """Return the value range, given the `QUANTILES` of each channel as C×4."""
    least, low, high, most = quantiles.T
    if not (high > low).any():
        low, high = least, most
    with np.errstate(over="ignore"):
        span = min(float((high - low).max()), float(np.finfo(float).max))
    return ValueRange(float(low[:bands].min()), float(high[:bands].max()), span)


def display_range(image: Image, measured: ValueRange | None = None) -> tuple[float, float]:
    """Return the sample values that should be shown as black and as white.

    They are the limits of the sample type for a photo, and the value range for measured data. For
    a part of a larger picture, `measured` gives the value range of the whole.
    """
    if image.samples.dtype == np.uint8 and image.pixels.dtype != bool:
        return 0.0, 255.0
    white = white_level(image.samples.dtype)
    low, high, _ = measured or value_range(image)
    if low >= 0 and high <= white and (high - low >= _PHOTO_SPAN * white or high == low):
        return 0.0, white
    return low, high if high > low else low + 1


def quantisation_step(image: Image, limits: ValueRange) -> float:
    """Return a tiny step to which values can be rounded so that their sample type does not matter.

    Every 8- and 16-bit level is a multiple of it, so an image has the same values in these steps
    whether it is stored as integers or floats. Otherwise rounding error would break the many ties
    between merges, and each type would give different regions.
    """
    white = white_level(image.samples.dtype)
    share = (limits.high - limits.low) / white or 1
    return white / _STEPS_TO_WHITE * 2.0 ** math.ceil(math.log2(share) - 1e-3)


def _quantiles(image: Image) -> Array:
    """Return C×4 values: each channel's minimum, 0.1 and 99.9 percentiles, and maximum.

    Only valid pixels count. Samples of 8 or 16 bits are counted in a histogram, which gives the
    same result as `np.quantile` much faster.
    """
    samples, valid = image.samples, image.valid
    if samples.dtype not in (np.uint8, np.uint16):
        planes = (samples[..., channel] for channel in range(image.channels))
        values = (plane if valid is None else plane[valid] for plane in planes)
        return np.array([np.quantile(plane.astype(float), QUANTILES) for plane in values])
    counts = np.zeros((image.channels, 1 << 8 * samples.itemsize), np.int64)
    for rows in row_bands(samples.shape):
        count_levels(samples[rows], None if valid is None else valid[rows], counts)
    totals = counts.cumsum(axis=1)
    rank = QUANTILES * (totals[0, -1] - 1)
    below, above = (
        np.array([np.searchsorted(total, whole, "right") for total in totals])
        for whole in (np.floor(rank), np.ceil(rank))
    )
    quantiles: Array = below + (above - below) * (rank % 1)
    return quantiles


@kernel
def count_levels(samples: Array, valid: Array | None, counts: Array) -> None:
    """Add the valid pixels to each channel's histogram of levels."""
    height, width, channels = samples.shape
    for y in range(height):
        for channel in range(channels):
            for x in range(width):
                if valid is None or valid[y, x]:
                    counts[channel, samples[y, x, channel]] += 1


def display_pixels(image: Image, limits: tuple[Any, Any] | None = None) -> Array:
    """Convert any image to 8-bit RGB, or to RGBA if any pixel is transparent or invalid.

    `limits` are the sample values of black and white, for all bands or for each of the three that
    are shown. They default to the image's display range. Invisible pixels become black.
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
    """Convert an image to 8-bit RGB or RGBA for viewing, with a percentile contrast stretch.

    An ordinary photo or drawing is not stretched, unless it is very dark.
    """
    limits, samples = display_range(image), image.samples
    step = 1 + int(np.sqrt(image.height * image.width / _STRETCH_PIXELS))
    chosen = as_rgb(samples[::step, ::step, : image.bands])
    chosen = chosen.reshape(-1, 3) if image.valid is None else chosen[image.valid[::step, ::step]]
    is_photo = limits == (0, white_level(samples.dtype)) and (image.bands == 3 or limits[1] == 255)
    if not len(chosen):
        return display_pixels(image, limits)
    if is_photo and image.bands <= 3 and chosen.max() >= _DIM_SHARE * limits[1]:
        return display_pixels(image, limits)
    # A sensor's bands differ in gain, so each gets its own limits. A photo's bands share theirs,
    # which keeps its colours.
    axis = None if is_photo and image.bands == 3 else 0
    least, low, high, most = np.quantile(chosen.astype(float), _STRETCH_QUANTILES, axis=axis)
    black, white = np.where(high > low, [low, high], np.where(most > least, [least, most], np.nan))
    if np.isnan(black).all():
        return display_pixels(image, limits)
    black, white = np.nan_to_num(black, nan=limits[0]), np.nan_to_num(white, nan=limits[1])
    return display_pixels(image, (black, white))


def _to_bytes(values: Array, black: Any, white: Any) -> Array:
    """Scale samples linearly to uint8, so that `black` becomes 0 and `white` becomes 255."""
    if values.dtype == np.uint8 and np.all(black == 0) and np.all(white == 255):
        return values
    result = np.empty(values.shape, np.uint8)
    for rows in row_bands(values.shape):
        scaled = (np.nan_to_num(values[rows]).clip(black, white) - black) * (255 / (white - black))
        result[rows] = np.rint(scaled)
    return result
