"""Quantisation of one channel of a tile within an error bound, and its inverse.

A uniform scalar quantiser moves each sample to a level, and histogram packing turns the levels into
the indices that the pixel coders store exactly. Floats are first converted to fixed point. Zero
stays zero, and the levels are placed so that the mean error is close to zero.

A sample that must not or cannot be rounded, such as NaN or nodata, is an exception: it is stored
exactly, in a list beside the indices. Only `dequantise` is fixed by the format.
"""

import math
from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd.bounds import is_measured, values_to_round
from imgseg.compression.qtd.histogram_packing import HistogramPacking, pack_histogram
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser

# These are the kinds of sample. An ordinary one has an index, a common one equals the first
# exception, and a listed one takes the next exception in the list.
ORDINARY, COMMON, LISTED = range(3)
# Floats are converted to multiples of a unit, and the bound is this many units.
_UNITS_PER_BOUND = 64
_LARGEST_COUNT = 2.0**52  # A float64 holds integers up to this exactly.
# If over this share of the floats miss the bound, the whole plane is stored exactly.
_MAX_LISTED_SHARE = 0.01
_MAX_FLOAT_BIAS = 0.05  # A plane is stored exactly if its mean error is this share of the bound.
# Values that are too large for fixed point become exceptions if there are at most this many
# distinct ones, or if they make up less than this share of the samples.
_FEW_HUGE_VALUES = 16
_MAX_RESAMPLED_SHARE = 0.1
# Padding covers at least this share of a plane, and its edge jumps by this many quantiser steps.
_PADDING_SHARE, _PADDING_EDGE = 0.02, 8

_MAX_BIAS = 0.04  # The mean error may be this share of the bound. Floats add under 0.01 to it.
_PHASES = 17  # This many phases, or offsets of the grid of levels, are tried.
# A level with over this share of the samples may move off the grid, toward their mean.
_HEAVY = 0.02
_PEAKED = 0.25  # If one level has this share of the samples, other offsets are tried too.
# An offset must save this many bits per sample, since tiles and channels gain by sharing a grid.
_PHASE_COST = 0.03
_MAX_BINCOUNT_RANGE = 1 << 20  # Values with a wider range are counted by sorting.
_AVOID_NOTHING = -(2**63)  # No level can have this value, so avoiding it has no effect.


class Quantiser(NamedTuple):
    """Everything besides the indices that is needed to reconstruct a plane's samples."""

    unit: float  # A float is its level times this. If this is 0, the level holds the sample's bits.
    packing: HistogramPacking
    exceptions: Array  # These are exact samples, as `_ordered` gives them.
    kinds: Array  # This is H×W, and says whether each sample is ORDINARY, COMMON or LISTED.


class _ValueCounts(NamedTuple):
    values: Array  # They are distinct and sorted.
    counts: Array


class _Rounding(NamedTuple):
    """One candidate quantisation of a plane's distinct values, with its entropy and its bias."""

    bits: float  # This is the entropy of the levels, plus `_PHASE_COST` if the grid is offset.
    bias: float  # This is the size of the mean error.
    heaviest: float  # This is the share of the samples on the most common level.
    levels: Array


def quantise(samples: Array, bound: float, nodata: float | None) -> tuple[Quantiser, Array]:
    """Quantise H×W samples within `bound`, and return the quantiser and each sample's index.

    A sample that is stored as an exception gets the index of the sample before it.
    """
    with np.errstate(all="ignore"):
        special = ~is_measured(samples, nodata)
        special |= _padding(samples, special, bound)
        if samples.dtype.kind != "f":
            whole = nodata is not None and abs(nodata) <= 2**32 and float(nodata).is_integer()
            avoid = int(nodata or 0) if whole else _AVOID_NOTHING
            return _quantise_integers(samples, samples, special, 0.0, int(min(bound, 2**32)), avoid)
        if bound and (rounded := _quantise_floats(samples, special, bound, nodata)):
            return rounded
        return _quantise_integers(samples, _ordered(samples), special, 0.0, 0, _AVOID_NOTHING)


def leave_unrounded(samples: Array, bound: float, nodata: float | None) -> tuple[Quantiser, Array]:
    """Return a quantiser in which each unsigned sample is its own index, and those indices.

    It is for a coder that does the rounding itself. Outliers and padding, which `bound` must not
    change, become exceptions with the index 0.
    """
    special = np.zeros(samples.shape, bool)
    if bound:
        measured = is_measured(samples, nodata)
        special |= _padding(samples, ~measured, bound)
        values = np.flatnonzero(np.bincount(samples[measured & ~special]))
        rounded = values[values_to_round(values, bound)]
        lowest, highest = rounded[[0, -1]] if rounded.size else (1, 0)
        special |= measured & ((samples < lowest) | (samples > highest))
    runs = np.array([np.iinfo(samples.dtype).max], np.uint64)
    every_level = HistogramPacking(0, runs, np.ones_like(runs))
    return Quantiser(0.0, every_level, *_exceptions(samples, special)), samples * ~special


def dequantise(quantiser: Quantiser, indices: Array, dtype: np.dtype) -> Array:
    """Reconstruct a plane's samples from their indices."""
    unit, packing, exceptions, kinds = quantiser
    # With fewer levels than samples, it is quicker to convert each level once and look them up.
    by_table = packing.max_index < indices.size
    levels = packing.levels(np.arange(packing.max_index + 1) if by_table else indices)
    with np.errstate(all="ignore"):
        samples: Array = (levels * unit).astype(dtype) if unit else _from_ordered(levels, dtype)
    if by_table:
        samples = samples.take(indices.astype(np.intp, copy=False), mode="clip")
    if len(exceptions):
        exact = _from_ordered(exceptions, dtype)
        samples[kinds == COMMON], samples[kinds == LISTED] = exact[:1], exact[1:]
    return samples


def _quantise_floats(
    samples: Array, special: Array, bound: float, nodata: float | None
) -> tuple[Quantiser, Array] | None:
    """Quantise floats through fixed point, and check every result against the bound.

    Samples that are `special`, or that fail the check, become exceptions. Returns None if the plane
    is better stored exactly, as when the bound is close to the precision of the type.
    """
    values = np.unique(samples[~special])
    if not (values := values[values_to_round(values, bound)]).size:
        return None
    special = special | (samples < values[0]) | (samples > values[-1])
    wide = samples.astype(np.float64)
    huge = ~special & (np.abs(wide) > bound * _LARGEST_COUNT / (4 * _UNITS_PER_BOUND))
    # These are fill values such as 1e30, which no tag declares, or what resampling made of them.
    if huge.mean() < _MAX_RESAMPLED_SHARE or len(np.unique(samples[huge])) <= _FEW_HUGE_VALUES:
        special = special | huge
    if not (sizes := np.abs(samples[~special])).size:
        return None
    # Leave room for rounding to the type, and for whoever checks the bound in that type.
    bound *= 1 - float(np.finfo(samples.dtype).eps)
    large = np.quantile(sizes, 1 - _MAX_LISTED_SHARE / 10, method="lower")
    unit = (bound - min(bound / 2, float(np.spacing(large)))) / (_UNITS_PER_BOUND + 0.5)
    if not np.finfo(np.float64).tiny < unit < math.inf:
        return None
    counts = np.rint(wide / unit)
    listed = ~special & ~(np.abs(counts) < _LARGEST_COUNT)
    numbers = np.where(special | listed, 0, counts).astype(np.int64)
    in_reach = nodata is not None and abs(nodata / unit) < _LARGEST_COUNT
    avoid = round((nodata or 0) / unit) if in_reach else _AVOID_NOTHING
    quantiser, indices = _quantise_integers(
        samples, numbers, special | listed, unit, _UNITS_PER_BOUND, avoid
    )
    decoded = dequantise(quantiser, indices, samples.dtype)
    errors = decoded - wide
    wrong = ~(np.abs(errors) <= bound) | (decoded == nodata) | ((samples == 0) & (decoded != 0))
    listed |= wrong & ~special
    bias = abs((errors[~special & ~listed] / bound).sum()) / sizes.size
    if listed.sum() > _MAX_LISTED_SHARE * sizes.size or bias >= _MAX_FLOAT_BIAS:
        return None
    return Quantiser(unit, quantiser.packing, *_exceptions(samples, special | listed)), indices


def _quantise_integers(
    samples: Array, numbers: Array, special: Array, unit: float, bound: int, avoid: int
) -> tuple[Quantiser, Array]:
    """Quantise `numbers`, the integers that stand for the samples, so that none becomes `avoid`.

    The samples that are `special` become exceptions.
    """
    ordinary = numbers[~special] if special.any() else numbers.reshape(-1)
    histogram, keys, places = _count_values(ordinary if ordinary.size else np.zeros(1, np.int64))
    # An outlier among integers stays exact by getting a level of its own. Among floats, it has
    # already been made an exception.
    inner = slice(None) if unit or not bound else values_to_round(histogram.values, bound)
    levels, step = histogram.values.copy(), 1
    if levels[inner].size:
        inliers = _ValueCounts(histogram.values[inner], histogram.counts[inner])
        levels[inner], step = _choose_levels(inliers, bound, avoid)
    packing, indices = pack_histogram(levels, histogram.counts, step)
    if ordinary.size < numbers.size:
        places = places[np.maximum(np.cumsum(~special) - 1, 0)]
    quantiser = Quantiser(unit, packing, *_exceptions(samples, special))
    table = np.zeros(keys[-1] + 1, np.uint16 if packing.max_index < 2**16 else np.uint64)
    table[keys], looked_up = indices, np.empty(samples.shape, table.dtype)
    _look_up(table, places, looked_up.reshape(-1))
    return quantiser, looked_up


@kernel
def _look_up(table: Array, keys: Array, found: Array) -> None:
    """Fill `found` with `table[keys]`, without the 64-bit copy of the keys that NumPy makes."""
    for at in range(len(keys)):
        found[at] = table[keys[at]]


def _exceptions(samples: Array, special: Array) -> tuple[Array, Array]:
    """List the samples in the mask `special`, which are stored exactly, and map where they lie.

    Returns their values, and an H×W array that marks each sample as ORDINARY, COMMON or LISTED.
    The most common value is listed once, first. The others follow in reading order.
    """
    kinds, exact = np.zeros(samples.shape, np.uint8), _ordered(samples[special])
    if not exact.size:
        return exact, kinds
    values, counts = np.unique(exact, return_counts=True)
    common = values[counts.argmax()]
    kinds[special] = np.where(exact == common, COMMON, LISTED)
    return np.r_[common, exact[exact != common]], kinds


def _padding(samples: Array, special: Array, bound: float) -> Array | bool:
    """Find padding, such as surrounds a scan, so that it can be kept exact.

    Padding is the plane's lowest value, where that fills solid areas with abrupt edges. Returns its
    mask, or False if there is none.
    """
    if samples.itemsize == 1 or special.any():
        return False
    lowest = samples == samples.min()
    count = np.count_nonzero(lowest)
    if not _PADDING_SHARE * samples.size < count < samples.size:
        return False
    edges = lowest[:, 1:] != lowest[:, :-1]
    if not 0 < np.count_nonzero(edges) < count / 10:
        return False
    jumps = np.abs(samples[:, 1:][edges].astype(float) - samples[:, :-1][edges])
    step = 2 * bound + (samples.dtype.kind != "f")
    return lowest if np.median(jumps) > _PADDING_EDGE * step else False


def _ordered(samples: Array) -> Array:
    """Convert samples to int64 without loss, so that the integers sort as the samples do.

    A float gives its bit pattern, with all but the sign bit inverted if it is negative.
    """
    if samples.dtype.kind == "f":
        samples = _invert_negatives(samples.view(f"i{samples.itemsize}"))
    return samples.astype(np.int64)


def _from_ordered(levels: Array, dtype: np.dtype) -> Array:
    """Convert the integers that `_ordered` made back to samples."""
    if dtype.kind != "f":
        return levels.astype(dtype)
    return _invert_negatives(levels.astype(f"i{dtype.itemsize}")).view(dtype)


def _invert_negatives(bits: Array) -> Array:
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _count_values(numbers: Array) -> tuple[_ValueCounts, Array, Array]:
    """Return the histogram of `numbers`, a key for each of its values, and each number's key.

    The keys rise with the values, and are small enough to index a table.
    """
    lowest = int(numbers.min())
    span = int(numbers.max()) - lowest
    if span > min(_MAX_BINCOUNT_RANGE, 16 * numbers.size):
        values, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
        histogram = _ValueCounts(values.astype(np.int64), counts)
        return histogram, np.arange(len(values)), places.astype(np.uint32)
    above = np.subtract(numbers, numbers.dtype.type(lowest), dtype=np.uint32, casting="unsafe")
    counts = np.zeros(span + 1, np.int64)
    _count_keys(above, counts)
    used = np.flatnonzero(counts)
    return _ValueCounts(used + lowest, counts[used]), used, above


@kernel
def _count_keys(keys: Array, counts: Array) -> None:
    """Count each key. `np.bincount` takes several times as long, in checks and a 64-bit copy."""
    for key in keys:
        counts[key] += 1


def _choose_levels(histogram: _ValueCounts, bound: int, avoid: int) -> tuple[Array, int]:
    """Return a level within `bound` of each value, and the usual step between the levels.

    No level equals `avoid`. The widest step is tried first. If that leaves a biased mean error, the
    grid of levels is offset, and only if no offset removes the bias is the step narrowed.
    """
    step = 2 * bound + 1
    while step > 1:
        trials = [_round_to_grid(histogram, bound, avoid, step, 0)]
        if trials[0].bias > _MAX_BIAS * bound or trials[0].heaviest > _PEAKED:
            commonest = int(histogram.values[histogram.counts.argmax()]) % step
            phases = {step * part // _PHASES for part in range(_PHASES)} | {commonest}
            trials += [
                _round_to_grid(histogram, bound, avoid, step, phase)
                for phase in sorted(phases - {0})
            ]
        if unbiased := [trial for trial in trials if trial.bias <= _MAX_BIAS * bound]:
            return min(unbiased, key=lambda trial: trial.bits).levels, step
        step = step * 3 // 4
    return histogram.values, 1


def _round_to_grid(
    histogram: _ValueCounts, bound: int, avoid: int, step: int, phase: int
) -> _Rounding:
    """Round the values to a grid of levels that are `step` apart and offset by `phase`."""
    values, counts = histogram
    levels = (values - phase + step // 2) // step * step + phase
    bits, bias, heaviest = _adjust_levels(values, counts, bound, avoid, step, levels)
    return _Rounding(bits + _PHASE_COST * bool(phase), bias, heaviest, levels)


@kernel
def _adjust_levels(
    values: Array, counts: Array, bound: int, avoid: int, step: int, levels: Array
) -> tuple[float, float, float]:
    """Adjust in place the quantisation level of each of the sorted distinct `values`.

    Zero stays zero, a level with many samples moves toward their mean, and no level equals `avoid`.
    Returns the entropy in bits per sample, the absolute mean error, and the share of the samples on
    the commonest level.
    """
    samples, zeros, zero_level = 0, 0, _AVOID_NOTHING
    for at in range(len(values)):
        samples += counts[at]
        if values[at] == 0:
            zeros, zero_level = counts[at], levels[at]
    keeps_zero = zeros > 0 and avoid != 0
    for at in range(len(values)):
        if keeps_zero and levels[at] == zero_level and abs(values[at]) <= step // 2:
            levels[at] = 0
    bits = error = heaviest = 0.0
    start = 0
    while start < len(values):
        level, stop, count, offset = levels[start], start, 0, 0.0
        while stop < len(values) and levels[stop] == level:
            count += counts[stop]
            offset += float(values[stop] - level) * counts[stop]
            stop += 1
        share, offset = count / samples, offset / count
        bits, heaviest = bits - share * np.log2(share), greater(heaviest, share)
        # A heavy level goes as near to the mean of its samples as the bound allows.
        if share > _HEAVY and abs(offset) > _MAX_BIAS * bound and not (keeps_zero and level == 0):
            level = greater(level + int(np.rint(offset)), values[stop - 1] - bound)
            level = lesser(level, values[start] + bound)
        level = lesser(greater(level, values[0]), values[-1])
        for at in range(start, stop):
            levels[at] = level if level != avoid else avoid + (-1 if values[at] < avoid else 1)
            error += float(levels[at] - values[at]) * counts[at]
        start = stop
    # Zeros are left out, or a large background would hide a bias in all the rest.
    return bits, abs(error) / greater(samples - zeros, 1), heaviest
