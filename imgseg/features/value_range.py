"""The range that an image's values really use, and the scaling that rests on it."""

import math
from typing import NamedTuple

import numpy as np

from imgseg.core.image import Image
from imgseg.io.colour import white_level
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import row_bands

_QUANTILES = np.array([0, 0.001, 0.999, 1])
# Data that spans less of its type than this is taken to be measurements, not a photograph.
_PHOTO_SPAN = 0.25
_GRAINS = 65535 * 64  # Fine enough for the mean of an 8×8 block, and coarser than float32.


class ValueRange(NamedTuple):
    low: float  # The lowest 0.1 percentile of the bands other than alpha.
    high: float  # Their highest 99.9 percentile.
    span: float  # The widest such span of any one channel.


def value_range(image: Image) -> ValueRange:
    """Percentile limits over the valid pixels, or the full limits where those coincide."""
    if image.valid is not None and not image.valid.any():
        return ValueRange(0.0, 0.0, 0.0)
    least, low, high, most = _quantiles(image).T
    if not (high > low).any():
        low, high = least, most
    bands = slice(image.bands)
    with np.errstate(over="ignore"):
        span = min(float((high - low).max()), float(np.finfo(float).max))
    return ValueRange(float(low[bands].min()), float(high[bands].max()), span)


def display_range(image: Image) -> tuple[float, float]:
    """The sample values that stand for black and white."""
    if image.samples.dtype == np.uint8 and image.pixels.dtype != bool:
        return 0.0, 255.0
    white = white_level(image.samples.dtype)
    low, high, _ = value_range(image)
    if low >= 0 and high <= white and (high - low >= _PHOTO_SPAN * white or high == low):
        return 0.0, white
    return low, high if high > low else low + 1


def grain(image: Image, limits: ValueRange) -> float:
    """A step, some millionths of the range, of which every 8- and 16-bit level is a multiple.

    Counted in it, a picture has the same numbers whatever its sample type. Otherwise rounding
    error would decide the many ties between merges, and each type would give other regions.
    """
    white = white_level(image.samples.dtype)
    share = (limits.high - limits.low) / white or 1
    return white / _GRAINS * 2.0 ** math.ceil(math.log2(share) - 1e-3)


def _quantiles(image: Image) -> Array:
    """C×4, as `np.quantile` would give."""
    samples, valid = image.samples, image.valid
    if samples.dtype not in (np.uint8, np.uint16):
        planes = (samples[..., channel] for channel in range(image.channels))
        values = (plane if valid is None else plane[valid] for plane in planes)
        return np.array([np.quantile(plane.astype(float), _QUANTILES) for plane in values])
    counts = np.zeros((image.channels, 1 << 8 * samples.itemsize), np.int64)
    for rows in row_bands(samples.shape):
        _count_levels(samples[rows], None if valid is None else valid[rows], counts)
    totals = counts.cumsum(axis=1)
    rank = _QUANTILES * (totals[0, -1] - 1)
    below, above = (
        np.array([np.searchsorted(total, whole, "right") for total in totals])
        for whole in (np.floor(rank), np.ceil(rank))
    )
    quantiles: Array = below + (above - below) * (rank % 1)
    return quantiles


@kernel
def _count_levels(samples: Array, valid: Array | None, counts: Array) -> None:
    """Add the valid pixels to each channel's histogram of levels."""
    height, width, channels = samples.shape
    for y in range(height):
        for channel in range(channels):
            for x in range(width):
                if valid is None or valid[y, x]:
                    counts[channel, samples[y, x, channel]] += 1
