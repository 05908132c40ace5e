"""Fits a tile's predictor to the trace of a trial run, by weighted least squares."""

import numpy as np

from imgseg.compression.qtd.predictor import CLASSES, CLUES, TAPS, WEIGHT_BITS
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel

TRACE_COLUMNS = TAPS + CLUES + 4  # Then the target, the miss, the expected miss, and class + 1.
_ONE = 1 << WEIGHT_BITS
_FEWEST = 100  # With fewer samples, new weights would cost more bits than they save.
_PRIOR = 30.0  # The pull toward the trial's weights, in samples.
_LARGEST_WEIGHT = 8 * _ONE


def fit_weights(trace: Array, trial: Array, steps: Array) -> Array:
    """Better weights than `trial`. `trace` is pixels × channels × TRACE_COLUMNS."""
    values = np.zeros((len(steps), CLASSES, TAPS, TAPS + 1), np.float32)
    misses = np.zeros((len(steps), CLASSES, CLUES, CLUES + 1), np.float32)
    counts = np.zeros((len(steps), CLASSES))
    _add_normal_equations(trace, steps, values, misses, counts)
    fitted = [_solve(values, trial[..., :TAPS]), _solve(misses, trial[..., TAPS:])]
    weights = np.rint(np.concatenate(fitted, axis=2)).clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
    return np.where(counts[..., np.newaxis] >= _FEWEST, weights, trial).astype(np.int32)


def _solve(equations: Array, prior: Array) -> Array:
    products, right = equations[..., :-1].astype(float), equations[..., -1]
    # The relative part keeps float32's rounding from making the system singular.
    pull = _PRIOR + 1e-4 * np.diagonal(products, axis1=-2, axis2=-1)
    left = products + pull[..., np.newaxis] * np.eye(prior.shape[-1])
    return np.linalg.solve(left, (_ONE * right + pull * prior)[..., np.newaxis])[..., 0]


@kernel(fastmath=True)
def _add_normal_equations(
    trace: Array, steps: Array, values: Array, misses: Array, counts: Array
) -> None:
    for pixel in range(len(trace)):
        for channel in range(len(steps)):
            record = trace[pixel, channel]
            kind = int(record[-1]) - 1
            if kind >= 0:
                # Bits grow with the logarithm of a miss, so large ones count for less.
                size = abs(record[-3])
                scale = (max(record[-2], 0) / _ONE + size + steps[channel]) / 2
                weight = np.float32(1 / scale**2)
                _add_outer(values[channel, kind], record[:TAPS], record[-4], weight)
                weight = np.float32(1 / (max(record[-2], 0) / _ONE + steps[channel] / 2) ** 2)
                _add_outer(misses[channel, kind], record[TAPS:-4], size, weight)
                counts[channel, kind] += 1


@kernel(inline=True, fastmath=True)
def _add_outer(equations: Array, terms: Array, target: float, weight: np.float32) -> None:
    for i in range(len(terms)):
        weighted = weight * terms[i]
        for j in range(len(terms)):
            equations[i, j] += weighted * terms[j]
        equations[i, len(terms)] += weighted * target
