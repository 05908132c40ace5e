"""A plane's samples as rungs of a ladder, with exceptions for those that fit none, and back."""

import math
from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd.ladder import Ladder, ladder_of
from imgseg.compression.qtd.outliers import values_to_round
from imgseg.compression.qtd.rounding import Tally, round_within, tally_of
from imgseg.core.image import NEAR_LIMIT
from imgseg.runtime.arrays import Array

ORDINARY, COMMON, LISTED = range(3)  # A sample has a rung, is the first exception, or the next.
_FINE = 64  # Floats first become whole numbers of a unit, this many of which make the bound.
_LARGEST_COUNT = 2.0**52  # Of such units, that a float64 holds exactly.
_FEW = 0.01  # The share of samples that may miss the bound, and be listed instead.
_BIAS = 0.05
_FILL_VALUES = 16
_RESAMPLED = 0.1  # The largest share of samples that resampling may have mixed with a fill value.
_PADDING_SHARE, _PADDING_EDGE = 0.02, 8  # Padding is this common, and ends in so many steps.


class Scale(NamedTuple):
    """What gives rungs their meaning."""

    unit: float  # A float is its level times this. If it is 0, a level is a sample's bits.
    ladder: Ladder
    exceptions: Array  # As levels are with the unit 0.
    kinds: Array  # H×W.


def is_measured(samples: Array, nodata: float | None) -> Array:
    """Neither nodata, NaN nor infinite, nor the limit of a float type, which also marks a gap."""
    measured: Array = np.ones(samples.shape, bool)
    with np.errstate(all="ignore"):
        if samples.dtype.kind == "f":
            measured = np.abs(samples) < NEAR_LIMIT * float(np.finfo(samples.dtype).max)
        return measured if nodata is None else measured & (samples != float(nodata))


def to_rungs(samples: Array, bound: float, nodata: float | None) -> tuple[Scale, Array]:
    """`samples` are H×W. An exception's rung is that of the sample before it."""
    with np.errstate(all="ignore"):
        special = ~is_measured(samples, nodata)
        special |= _padding(samples, special, bound)
        if samples.dtype.kind != "f":
            whole = nodata is not None and abs(nodata) <= 2**32 and float(nodata).is_integer()
            avoid = int(nodata or 0) if whole else None
            return _on_a_ladder(
                samples, _ordered(samples), special, 0.0, int(min(bound, 2**32)), avoid
            )
        rounded = _round_floats(samples, special, bound, nodata) if bound else None
        return rounded or _on_a_ladder(samples, _ordered(samples), special, 0.0, 0, None)


def from_rungs(scale: Scale, rungs: Array, dtype: np.dtype) -> Array:
    unit, ladder, exceptions, kinds = scale
    tabled = ladder.top < rungs.size
    levels = ladder.levels(np.arange(ladder.top + 1) if tabled else rungs)
    with np.errstate(all="ignore"):
        samples: Array = (levels * unit).astype(dtype) if unit else _from_ordered(levels, dtype)
    if tabled:
        samples = samples.take(rungs.astype(np.intp, copy=False), mode="clip")
    if len(exceptions):
        exact = _from_ordered(exceptions, dtype)
        samples[kinds == COMMON], samples[kinds == LISTED] = exact[:1], exact[1:]
    return samples


def _round_floats(
    samples: Array, special: Array, bound: float, nodata: float | None
) -> tuple[Scale, Array] | None:
    """None if exact samples serve better, as when the bound is near the type's own precision."""
    values = np.unique(samples[~special])
    if not (values := values[values_to_round(values, bound)]).size:
        return None
    special = special | (samples < values[0]) | (samples > values[-1])
    wide = samples.astype(np.float64)
    vast = ~special & (np.abs(wide) > bound * _LARGEST_COUNT / (4 * _FINE))
    # These are fill values such as 1e30, which no tag declares, or what resampling made of them.
    if vast.mean() < _RESAMPLED or len(np.unique(samples[vast])) <= _FILL_VALUES:
        special = special | vast
    if not (sizes := np.abs(samples[~special])).size:
        return None
    # Leave room for rounding to the type, and for whoever checks the bound in that type.
    bound *= 1 - float(np.finfo(samples.dtype).eps)
    large = np.quantile(sizes, 1 - _FEW / 10, method="lower")
    unit = (bound - min(bound / 2, float(np.spacing(large)))) / (_FINE + 0.5)
    if not np.finfo(np.float64).tiny < unit < math.inf:
        return None
    counts = np.rint(wide / unit)
    listed = ~special & ~(np.abs(counts) < _LARGEST_COUNT)
    numbers = np.where(special | listed, 0, counts).astype(np.int64)
    in_reach = nodata is not None and abs(nodata / unit) < _LARGEST_COUNT
    avoid = round((nodata or 0) / unit) if in_reach else None
    scale, rungs = _on_a_ladder(samples, numbers, special | listed, unit, _FINE, avoid)
    decoded = from_rungs(scale, rungs, samples.dtype)
    errors = decoded - wide
    wrong = ~(np.abs(errors) <= bound) | (decoded == nodata) | ((samples == 0) & (decoded != 0))
    listed |= wrong & ~special
    bias = abs((errors[~special & ~listed] / bound).sum()) / sizes.size
    if listed.sum() > _FEW * sizes.size or bias >= _BIAS:
        return None
    return Scale(unit, scale.ladder, *_exceptions(samples, special | listed)), rungs


def _on_a_ladder(
    samples: Array, numbers: Array, special: Array, unit: float, bound: int, avoid: int | None
) -> tuple[Scale, Array]:
    """Round the `numbers` that stand for the samples, other than the special ones."""
    ordinary = numbers[~special] if special.any() else numbers.reshape(-1)
    tally, places = tally_of(ordinary if ordinary.size else np.zeros(1, np.int64))
    # An integer outlier is exact on a level of its own. A float one is already an exception.
    inner = slice(None) if unit or not bound else values_to_round(tally.values, bound)
    levels, step = tally.values.copy(), 1
    if levels[inner].size:
        inliers = Tally(tally.values[inner], tally.counts[inner])
        levels[inner], step = round_within(inliers, bound, avoid)
    ladder, rungs = ladder_of(levels, tally.counts, step)
    if ordinary.size < numbers.size:
        places = places[np.maximum(np.cumsum(~special) - 1, 0)]
    scale = Scale(unit, ladder, *_exceptions(samples, special))
    return scale, rungs[places].reshape(samples.shape)


def _exceptions(samples: Array, special: Array) -> tuple[Array, Array]:
    kinds, exact = np.zeros(samples.shape, np.uint8), _ordered(samples[special])
    if not exact.size:
        return exact, kinds
    values, counts = np.unique(exact, return_counts=True)
    common = values[counts.argmax()]
    kinds[special] = np.where(exact == common, COMMON, LISTED)
    return np.r_[common, exact[exact != common]], kinds


def _padding(samples: Array, special: Array, bound: float) -> Array | bool:
    """The lowest value, where it lies in solid areas that end abruptly, as around a scan."""
    if special.any():
        return False
    lowest = samples == samples.min()
    count = np.count_nonzero(lowest)
    if not _PADDING_SHARE * samples.size < count < samples.size or samples.itemsize == 1:
        return False
    edges = lowest[:, 1:] != lowest[:, :-1]
    if not 0 < np.count_nonzero(edges) < count / 10:
        return False
    jumps = np.abs(samples[:, 1:][edges].astype(float) - samples[:, :-1][edges])
    step = 2 * bound + (samples.dtype.kind != "f")
    return lowest if np.median(jumps) > _PADDING_EDGE * step else False


def _ordered(samples: Array) -> Array:
    """As int64. A float gives its bits, with those of a negative one turned so that order holds."""
    if samples.dtype.kind == "f":
        samples = _turn_negatives(samples.view(f"i{samples.itemsize}"))
    return samples.astype(np.int64)


def _from_ordered(levels: Array, dtype: np.dtype) -> Array:
    if dtype.kind != "f":
        return levels.astype(dtype)
    return _turn_negatives(levels.astype(f"i{dtype.itemsize}")).view(dtype)


def _turn_negatives(bits: Array) -> Array:
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
