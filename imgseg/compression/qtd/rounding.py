"""Moves whole numbers onto fewer levels: within a bound, with 0 kept, and without bias.

This is all that the codec loses, and it is the encoder's choice alone.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array

_BIAS = 0.04  # The largest mean error, as a share of the bound. Floats add under 0.01.
_PHASES = 17
_HEAVY = 0.02  # A level with this share of the samples is worth the bytes to move it.
_PEAKED = 0.25  # With this share on one level, it matters where the levels lie.
_WORTH_A_PHASE = 0.03  # Bits a sample. Otherwise, tiles and channels had better share levels.
_COUNTABLE = 1 << 20


class Tally(NamedTuple):
    values: Array  # Distinct, and rising.
    counts: Array


class _Trial(NamedTuple):
    bits: float  # For a sample, with no prediction.
    bias: float
    heaviest: float
    levels: Array


def tally_of(numbers: Array) -> tuple[Tally, Array]:
    """Also, each number's place among the values."""
    lowest = int(numbers.min())
    if int(numbers.max()) - lowest > min(_COUNTABLE, 16 * numbers.size):
        values, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
        return Tally(values, counts), places
    above = numbers - lowest
    counts = np.bincount(above)
    used = np.flatnonzero(counts)
    return Tally(used + lowest, counts[used]), (np.cumsum(counts > 0) - 1)[above]


def round_within(tally: Tally, bound: int, avoid: int | None) -> tuple[Array, int]:
    """A level for each value, which is never `avoid`, and the usual step between levels.

    The widest step is tried first. Where values crowd on one side of their levels, the levels
    are shifted along, and only if no shift balances the errors do they come closer together.
    """
    step = 2 * bound + 1
    while step > 1:
        trials = [_trial(tally, bound, avoid, step, 0)]
        if trials[0].bias > _BIAS * bound or trials[0].heaviest > _PEAKED:
            commonest = int(tally.values[tally.counts.argmax()]) % step
            phases = {step * part // _PHASES for part in range(_PHASES)} | {commonest}
            trials += [_trial(tally, bound, avoid, step, phase) for phase in sorted(phases - {0})]
        if fair := [trial for trial in trials if trial.bias <= _BIAS * bound]:
            return min(fair, key=lambda trial: trial.bits).levels, step
        step = step * 3 // 4
    return tally.values, 1


def _trial(tally: Tally, bound: int, avoid: int | None, step: int, phase: int) -> _Trial:
    values, counts = tally
    levels = (values - phase + step // 2) // step * step + phase
    has_zero = 0 in values and avoid != 0
    if has_zero:
        near = (levels == levels[values == 0]) & (np.abs(values) <= step // 2)
        levels[near] = 0
    starts = np.flatnonzero(np.r_[True, levels[1:] != levels[:-1]])
    sizes = np.diff(starts, append=len(values))
    shares = np.add.reduceat(counts, starts) / counts.sum()
    # A heavy level goes as near to the mean of its samples as the bound allows.
    pull = np.add.reduceat((values - levels) * (counts / counts.sum()), starts) / shares
    centres, lowest, highest = levels[starts], values[starts], values[starts + sizes - 1]
    movable = (shares > _HEAVY) & ~(has_zero & (centres == 0))
    movable &= np.abs(pull) > _BIAS * bound
    moved = (centres + np.rint(pull).astype(np.int64)).clip(highest - bound, lowest + bound)
    levels = np.repeat(np.where(movable, moved, centres), sizes).clip(values[0], values[-1])
    if avoid is not None:
        levels = np.where(levels == avoid, np.where(values < avoid, avoid - 1, avoid + 1), levels)
    # Zeros are left out, or a large background would hide a bias in all the rest.
    bias = abs(((levels - values) * (counts / max(counts[values != 0].sum(), 1))).sum())
    bits = -(shares * np.log2(shares)).sum() + _WORTH_A_PHASE * bool(phase)
    return _Trial(bits, bias, shares.max(), levels)
