"""Finding values that lie far from the rest, as undeclared fill values such as -9999 do.

These functions take distinct values in rising order and ignore how often each occurs, because
the gaps in a raster can outnumber its measurements.
"""

import numpy as np

from imgseg.runtime.arrays import Array

_FILL_VALUES = 4  # At either end. Some products have a code for each reason that data is missing.
_FEW_VALUES = 16
# Each of these is a gap between neighbouring values, as a multiple of the range of the inliers.
_KEEP_EXACT = 0.25  # A false alarm only costs a few bytes, so this is small.
_OUT_OF_RANGE = 2  # A false alarm tightens the bound of the whole file.
_ABSURD = 1000  # Any number of values may lie this far out, as resampled fill values do.


def values_in_range(values: Array) -> Array:
    """The values that a relative bound is measured against."""
    values = values[_inliers(values, _ABSURD, len(values))]
    return values[_inliers(values, _OUT_OF_RANGE, _FILL_VALUES)]


def values_to_round(values: Array, bound: float) -> slice:
    """Which of a plane's values may be rounded. The others may mark gaps, and must stay exact."""
    step = 2 * bound
    # Rounding would merge none of these, so it would save nothing. A tile of only gaps is one case.
    if len(values) <= _FEW_VALUES and (np.diff(values.astype(float) / 2) > step / 2).all():
        return slice(0, 0)
    return _inliers(values, _KEEP_EXACT, _FILL_VALUES, 2 * step)


def _inliers(values: Array, ratio: float, most: int, least_gap: float = 0) -> slice:
    """Grow a run of values from the middle, until a gap of `ratio` times its range stops it.

    At either end, this leaves out no more than `most` values, and about a quarter at most.
    """
    if len(values) < 3:
        return slice(0, len(values))
    outer = min((len(values) + 1) // 4, most)
    # Only the two ends are looked at. They are halved so that no difference overflows.
    lows = values[: outer + 1][::-1].astype(float) / 2
    highs = values[-outer - 1 :].astype(float) / 2
    gaps_below, gaps_above = -np.diff(lows), np.diff(highs)
    # The middle of three values has no range, so the nearer neighbour gives the scale.
    least_range = min(gaps_below[0], gaps_above[0]) if len(values) == 3 else 0

    def reach(gaps: Array, ranges: Array, start: int) -> int:
        with np.errstate(over="ignore"):
            stops = gaps > np.maximum(ratio * np.maximum(ranges, least_range), least_gap / 2)
        return start + int(np.append(stops[start:], True).argmax())

    below, above, before = 0, 0, None
    while (below, above) != before:
        before = below, above
        above = reach(gaps_above, highs[:-1] - lows[below], above)
        below = reach(gaps_below, highs[above] - lows[:-1], below)
    return slice(outer - below, len(values) - outer + above)
