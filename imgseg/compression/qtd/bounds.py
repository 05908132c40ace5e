"""The error bound: converting `max_error` to sample units, and the bounds that `max_bytes` tries.

A percentage refers to the range of the measurements. Rasters often mark missing data with an
undeclared fill value such as -9999, which would inflate that range and must not be rounded, so this
module also detects such outliers. It looks only at the distinct values and ignores how often each
occurs, because the gaps in a raster can outnumber its measurements.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from imgseg.core.image import NEAR_LIMIT, Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OptionError, check_number
from imgseg.runtime.notices import notice

# The candidate bounds for floats fall from the whole range in 16ths of an octave, over 32 octaves.
_PER_OCTAVE, _OCTAVES = 16, 32

# Either end of the range may have this many fill values, since some rasters have a code for each
# reason that data is missing.
_FILL_VALUES = 4
_FEW_VALUES = 16  # A plane with no more distinct values than this may be left unrounded.
# A value is an outlier if its gap from the inliers exceeds one of these multiples of their range.
_KEEP_EXACT = 0.25  # Beyond this, values are stored exactly. A false alarm costs a few bytes.
# Beyond this, values are left out of the range. A false alarm tightens the whole file's bound.
_OUT_OF_RANGE = 2
_EXTREME = 1000  # Beyond this there may be many outliers, as when fill values were resampled.


class MeasuredRange(NamedTuple):
    """The least and the greatest measurement of an image, and the outliers beyond them."""

    low: float
    high: float
    outliers: Array  # The distinct values beyond those limits, in rising order.


def is_measured(samples: Array, nodata: float | None) -> Array:
    """Return which samples are measurements, and not markers of missing data.

    The markers are `nodata`, NaN, the infinities and values near the limits of a float type.
    """
    measured: Array = np.ones(samples.shape, bool)
    with np.errstate(all="ignore"):
        if samples.dtype.kind == "f":
            measured = np.abs(samples) < NEAR_LIMIT * float(np.finfo(samples.dtype).max)
        return measured if nodata is None else measured & (samples != float(nodata))


def measured_range(frames: Sequence[Image]) -> MeasuredRange:
    """Return the range of the measurements over all bands and frames, leaving out outliers."""
    distinct = []
    for frame in frames:
        bands = frame.samples[..., : frame.bands]
        counted = is_measured(bands, frame.nodata)
        if frame.mask is not None:
            counted &= frame.mask[..., np.newaxis]
        distinct.append(np.unique(bands[counted]))
    values = distinct[0] if len(distinct) == 1 else np.unique(np.concatenate(distinct))
    if not values.size:
        return MeasuredRange(0.0, 0.0, values)
    inliers = values[_inliers(values, _EXTREME, len(values))]
    low, high = inliers[_inliers(inliers, _OUT_OF_RANGE, _FILL_VALUES)][[0, -1]]
    return MeasuredRange(float(low), float(high), values[(values < low) | (values > high)])


def check_limits(max_error: float | str, max_bytes: int | None) -> None:
    """Raise `OptionError` if `max_error` or `max_bytes` is invalid, or if both are given."""
    check_number("max_bytes", max_bytes or 0, 0)
    if _parse_max_error(max_error)[0] and max_bytes is not None:
        raise OptionError("give `max_error` or `max_bytes`, not both")


def absolute_bound(max_error: float | str, frames: Sequence[Image]) -> float:
    """Convert `max_error`, which may be a percentage of the range, to sample units.

    The bound for integer samples is rounded down, since their errors are whole numbers.
    """
    bound, relative = _parse_max_error(max_error)
    if relative and bound:
        limits = measured_range(frames)
        _report_outliers(limits.outliers)
        bound = _share_of(limits, bound / 100)
    return bound if frames[0].samples.dtype.kind == "f" else math.floor(round(bound, 9))


def candidate_bounds(frames: Sequence[Image]) -> tuple[Callable[[int], float], int]:
    """Return the error bounds among which `max_bytes` searches, in rising order.

    The result is a function from a rank to a bound, and the last rank. Rank 0 is lossless, and no
    bound beyond the last gives a smaller file.
    """
    if frames[0].samples.dtype.kind != "f":
        return int, 256 ** frames[0].samples.itemsize - 1
    limits = measured_range(frames)
    if not (widest := _share_of(limits, 1)):
        return float, 0
    at_widest = _PER_OCTAVE * _OCTAVES - 1
    # The bounds continue up to the size of the outliers, since those may take most of the bytes.
    largest = min(float(np.abs(limits.outliers).max(initial=0)), float(np.finfo(float).max) / 2)
    beyond = int(_PER_OCTAVE * (math.log2(max(largest, widest)) - math.log2(widest)))

    def bound(rank: int) -> float:
        octaves, part = divmod(rank - at_widest, _PER_OCTAVE)
        size = math.ldexp(widest, octaves) * 2 ** (part / _PER_OCTAVE)
        return min(float(f"{size:.3g}"), float(np.finfo(float).max)) if rank else 0.0

    return bound, at_widest + beyond


def _parse_max_error(max_error: float | str) -> tuple[float, bool]:
    """Return the number in `max_error`, and whether it is a percentage."""
    number, relative = max_error, isinstance(max_error, str) and max_error.endswith("%")
    if isinstance(max_error, str):
        with suppress(ValueError):
            number = float(max_error.removesuffix("%"))
    if isinstance(number, str):
        raise OptionError(f"`max_error` must be a number or a percentage, not {max_error!r}")
    check_number("max_error", number, 0, 100 if relative else math.inf)
    return float(number), relative


def _share_of(limits: MeasuredRange, share: float) -> float:
    """Return a fraction of the measured range, in sample units, without overflowing."""
    return min(share * limits.high - share * limits.low, float(np.finfo(float).max))


def _report_outliers(outliers: Array) -> None:
    if len(outliers):
        farthest = max(outliers[0].item(), outliers[-1].item(), key=abs)
        which = f"{farthest:g} lies" if len(outliers) == 1 else f"values such as {farthest:g} lie"
        notice(f"{which} far from the other samples, so `max_error` is a share of only their range")


def values_to_round(values: Array, bound: float) -> slice:
    """Return the slice of a plane's sorted distinct values that may be rounded.

    The values outside it may mark missing data, so they must stay exact.
    """
    step = 2 * bound
    # Rounding would merge none of these values, and so save nothing. This happens, for example, in
    # a tile that holds only fill values.
    if len(values) <= _FEW_VALUES and (np.diff(values.astype(float) / 2) > step / 2).all():
        return slice(0, 0)
    return _inliers(values, _KEEP_EXACT, _FILL_VALUES, 2 * step)


def _inliers(values: Array, ratio: float, most: int, least_gap: float = 0) -> slice:
    """Return the slice of sorted distinct values that are not outliers.

    The slice grows outward from the middle until it meets a gap wider than both `ratio` times its
    range and `least_gap`. At either end it leaves out at most `most` values, and at most about a
    quarter of them all.
    """
    if len(values) < 3:
        return slice(0, len(values))
    outer = min((len(values) + 1) // 4, most)
    # Only the two ends are looked at. They are halved so that no difference overflows.
    lows = values[: outer + 1][::-1].astype(float) / 2
    highs = values[-outer - 1 :].astype(float) / 2
    gaps_below, gaps_above = -np.diff(lows), np.diff(highs)
    if max(gaps_below.max(), gaps_above.max()) <= least_gap / 2:
        return slice(0, len(values))
    # The middle of three values has no range, so the nearer neighbour gives the scale.
    least_range = min(gaps_below[0], gaps_above[0]) if len(values) == 3 else 0

    def reach(gaps: Array, ranges: Array, start: int) -> int:
        """Return the number of the first gap, from `start` outward, that is too wide to cross."""
        with np.errstate(over="ignore"):
            stops = gaps > np.maximum(ratio * np.maximum(ranges, least_range), least_gap / 2)
        return start + int(np.append(stops[start:], True).argmax())

    below, above, before = 0, 0, None
    while (below, above) != before:
        before = below, above
        above = reach(gaps_above, highs[:-1] - lows[below], above)
        below = reach(gaps_below, highs[above] - lows[:-1], below)
    return slice(outer - below, len(values) - outer + above)
