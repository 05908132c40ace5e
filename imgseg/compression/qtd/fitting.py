"""Fits a tile's predictor to the trace of a trial run, by weighted least squares."""

import numpy as np

from imgseg.compression.qtd.predictor import CLUES, TAPS, WEIGHT_BITS
from imgseg.runtime.arrays import Array

TRACE_COLUMNS = TAPS + CLUES + 3  # Then the target, the miss, and the expected miss.
_ONE = 1 << WEIGHT_BITS
_FEWEST = 100  # With fewer samples, new weights would cost more bits than they save.
_PRIOR = 30.0  # The pull toward the trial's weights, in samples.
_LARGEST_WEIGHT = 8 * _ONE


def fit_weights(trace: Array, trial: Array) -> Array:
    """Better weights for one channel than `trial`. `trace` has a row for each pixel."""
    trace = trace[trace[:, TAPS + CLUES - 1] > 0]  # The step, which is 0 where nothing was coded.
    if len(trace) < _FEWEST:
        return trial
    columns = np.ascontiguousarray(trace.T)
    step, target, miss, expected = columns[-4:]
    miss, expected = np.abs(miss), np.maximum(expected, 0) / _ONE
    # Bits grow with the logarithm of a miss, so large ones count for less.
    taps = _solve(columns[:TAPS], target, (expected + miss + step) / 2, trial[:TAPS])
    clues = _solve(columns[TAPS:-3], miss, expected + step / 2, trial[TAPS:])
    weights: Array = np.rint(np.concatenate([taps, clues])).clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
    return weights.astype(np.int32)


def _solve(terms: Array, target: Array, scale: Array, prior: Array) -> Array:
    scaled = terms / scale
    # einsum, because BLAS would add in an order that depends on its threads.
    products = np.einsum("in,jn->ij", scaled, scaled).astype(float)
    right = np.einsum("in,n->i", scaled, target / scale)
    # The relative part keeps float32's rounding from making the system singular.
    pull = _PRIOR + 1e-4 * products.diagonal()
    return np.linalg.solve(products + np.diag(pull), _ONE * right + pull * prior)
