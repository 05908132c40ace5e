"""Settings for closed-loop quantisation, in which the graphics coder rounds its own residuals.

At a large bound most samples need no correction at all, so colour photos and nearly blank pictures
are much smaller this way than if they are quantised before prediction. The predictor then sees
decoded samples with large errors, and its best weights depend on those. They are therefore fitted
to a trial run on a few strips of the tile, by weighted least squares.
"""

from collections.abc import Sequence

import numpy as np

from imgseg.compression.qtd.graphics_coder import (
    MARGIN,
    MIN_LEVEL,
    TAPS,
    WEIGHT_BITS,
    CodedBlock,
    GraphicsSettings,
    write_graphics,
)
from imgseg.compression.qtd.range_coder import start_writing
from imgseg.runtime.arrays import Array

# The trial starts from the medians of weights fitted to photos at a bound of 8. The rows are for
# green, red and every later channel.
_PHOTO_WEIGHTS = np.array(
    [
        [41, -7, 13, -2, 6, -12, -3, -1, 5, 8, 1, 1, 7, 8, 12],
        [44, -5, 16, 48, -26, -1, -14, 0, -3, 5, 1, 1, 3, 2, 13],
        [43, -4, 12, 27, -20, 4, -11, 29, -14, 7, 1, 1, 3, 2, 13],
    ]
)
# The quantiser's half step is less than the error bound by a share of the bound, called the slack.
# That leaves the coder a choice of values with which to cancel the mean error. The first slack
# costs next to nothing, and the second is for smooth gradients, on which the first is not enough.
SLACKS = 1 / 4, 1 / 2
_STRIP, _STRIPS_APART = 16, 6  # The trial codes one strip of 16 rows in every six.
_SAMPLES = 5000  # The fit uses at most about this many pixels of the trial.
_PRIOR = 30.0  # The trial's weights count for as much as this many samples in the fit.
_ONE = 1 << WEIGHT_BITS
_MAX_WEIGHT = 8 * _ONE


def closed_loop_settings(
    planes: Sequence[Array],
    max_value: int,
    bounds: Sequence[int],
    zero_is_nodata: bool,
    slack: float,
) -> GraphicsSettings:
    """Choose the quantiser steps and predictor weights with which to code one frame of a tile.

    `planes` holds the H×W unsigned samples of each channel, in coding order, and `bounds` the
    largest error allowed in each. Half a quantiser step is less than the bound by the share
    `slack`.
    """
    limits = [
        (bound - int(bound * slack), 0 if zero_is_nodata and bound else -1) for bound in bounds
    ]
    weights = _PHOTO_WEIGHTS[np.minimum(range(len(planes)), 2)]
    settings = GraphicsSettings(False, weights, limits, bounds)
    rows = np.flatnonzero(np.arange(len(planes[0])) // _STRIP % _STRIPS_APART == 1)
    if not rows.size:
        return settings
    # The trial's bytes are not needed, so its coder gets no room for them.
    trial = write_graphics(start_writing(0), [plane[rows] for plane in planes], max_value, settings)
    pixels = _predicted_pixels(trial)
    fitted = [_fit(trial.terms(pixels, at), weights[at]) for at in range(len(planes))]
    return settings._replace(weights=np.array(fitted))


def _predicted_pixels(trial: CodedBlock) -> Array:
    """Return the flat offsets of a sample of the pixels that a trial encoding coded one by one.

    Pixels in flat quad-tree leaves are left out. So are the first rows of each sampled strip of the
    tile, since the rows above them belong to another strip.
    """
    tile = trial.tile
    size = tile.height * tile.width
    y, x = np.divmod(np.arange(0, size, size // _SAMPLES | 1), tile.width)
    kept = (tile.levels[y >> MIN_LEVEL, x >> MIN_LEVEL] == 0) & (y % _STRIP >= MARGIN)
    offsets: Array = (y + MARGIN) * tile.plane.stride + (x + MARGIN) * len(tile.plane.channels)
    return offsets.compress(kept)


def _fit(terms: Array, weights: Array) -> Array:
    """Refit one channel's predictor weights, in 64ths, to the samples of a trial encoding.

    `terms` has a column for each sampled pixel, as `CodedBlock.terms` returns it.
    """
    taps, features, step, target = terms[:TAPS], terms[TAPS:-1], terms[-2], terms[-1]
    residuals = np.abs(target - np.einsum("t,tn", weights[:TAPS] / _ONE, taps))
    expected = np.einsum("t,tn", weights[TAPS:] / _ONE, features)
    coded = np.rint(residuals / step) * step + 0.5
    # Bits grow with the logarithm of a residual, so the samples among large ones count for less.
    fitted = np.concatenate(
        [
            _least_squares(taps, target, (expected + residuals) / 2 + step / 6, weights[:TAPS]),
            _least_squares(features, coded, expected + step / 8, weights[TAPS:]),
        ]
    )
    rounded: Array = np.rint(fitted).clip(-_MAX_WEIGHT, _MAX_WEIGHT).astype(np.int32)
    return rounded


def _least_squares(terms: Array, target: Array, scales: Array, prior: Array) -> Array:
    """Solve a weighted ridge regression for weights in 64ths, shrinking them toward `prior`.

    `terms` is terms × samples. Each sample and its target are divided by its element of `scales`.
    """
    scaled = terms / scales
    # BLAS would add in an order that depends on its threads, which would change the file.
    left, right = np.einsum("in,jn", scaled, scaled), np.einsum("in,n", scaled, target / scales)
    return np.linalg.solve(left + _PRIOR * np.eye(len(prior)), _ONE * right + _PRIOR * prior)
