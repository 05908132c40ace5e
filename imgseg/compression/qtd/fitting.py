"""Fits a plane's predictor: classes of blocks and their weights, each in turn to suit the other.

The idea is that of Matsuda's minimum-rate predictors. Bits grow with the logarithm of a miss, so
the least squares are weighted by the size of the misses nearby.
"""

from collections.abc import Sequence

import numpy as np

from imgseg.compression.qtd.kernels.planes import BLOCK, FRACTION_BITS, MARGIN, WEIGHT_BITS
from imgseg.compression.qtd.kernels.regression import add_products, choose_classes, measure_misses
from imgseg.compression.qtd.neighbours import Grid, Weights
from imgseg.runtime.arrays import Array

_SAMPLES = 32_000  # Of a plane, that the weights are fitted on.
_PIXELS_PER_CLASS, _CLASSES, _ROUNDS = 12_000, 4, 3
_SWITCH = 2.0  # The bits that it takes to say that a block is unlike a neighbour.
_FLOOR = 0.3  # Misses below this cost about the same.
_PULL = 3.0  # Toward weights of 0, in samples.
_USEFUL = 0.985  # References must shrink the squared misses to this share.
_LARGEST = 7.9  # The kernel holds weights in 16 bits.
_SIXTEENTHS = 1 << FRACTION_BITS


def fit_weights(
    values: Array, misses: Array, plane: int, present: Array, references: Sequence[int]
) -> Weights:
    """`values` and `misses` hold a tile's planes with their margins. This one's misses change."""
    grid = Grid(*present.shape)
    count = int(np.clip(np.count_nonzero(present) // _PIXELS_PER_CLASS, 1, _CLASSES))
    fit = _Fit(values, misses, plane, present)
    fit.set_misses(np.abs(np.diff(values[plane + 1, MARGIN - 1 : -MARGIN, MARGIN:-MARGIN], axis=0)))
    products = fit.tap_products(references, 1)
    alone = _left_over(products[0], len(grid.taps(())))
    if references and _left_over(products[0]) > _USEFUL * alone:
        references, products = (), fit.tap_products((), 1)
    fit.classify(references, _solve(products))
    fit.split_by_difficulty(count)
    for _ in range(_ROUNDS if count > 1 else 1):
        products = fit.tap_products(references, count)
        taps = _solve(products)
        fit.classify(references, taps)
    # Rounding a weight costs as many bits as it saves at a step of √(12 / its sum of squares).
    squares = np.median(products.sum(axis=0).diagonal()) / count * fit.thinning
    precision = int(np.clip(np.ceil(np.log2(squares / 12 + 1) / 2), 3, WEIGHT_BITS))
    clues = fit.clue_weights(references, count)
    taps, clues = (np.rint(each).astype(np.int64) for each in (taps * 2**precision, clues * 64))
    return Weights(references, precision, taps, clues, fit.classes)


class _Fit:
    """A plane, the samples of it that are fitted on, and its blocks' classes so far."""

    def __init__(self, values: Array, misses: Array, plane: int, present: Array) -> None:
        self.values, self.misses, self.plane, self.present = values, misses, plane, present
        self.grid = grid = Grid(*present.shape)
        places = np.flatnonzero(present[1:]) + grid.width  # The first row is not predicted.
        self.thinning = len(places) // _SAMPLES + 1
        while self.thinning > 1 and np.gcd(self.thinning, grid.width) > 1:  # Or columns line up.
            self.thinning += 1
        rows, columns = np.divmod(places[:: self.thinning], grid.width)
        self.places = grid.start(plane) + rows * grid.stride + columns
        self.blocks = rows // BLOCK, columns // BLOCK
        self.classes = np.zeros((-(-grid.height // BLOCK), -(-grid.width // BLOCK)), np.uint8)
        self.chosen = np.zeros(np.multiply(self.classes.shape, BLOCK), np.float32)

    def set_misses(self, misses: Array) -> None:
        sixteenths = np.minimum(misses * np.float32(_SIXTEENTHS), 2**30)
        self.misses[self.plane + 1] = np.pad(sixteenths, MARGIN, "edge")

    def nearby_misses(self) -> Array:
        up, flat = self.grid.stride, self.misses.reshape(-1)
        near: Array = np.asarray(sum(flat[self.places - b] / 4 for b in (1, up - 1, up, up + 1)))
        return near

    def tap_terms(self, references: Sequence[int]) -> Array:
        return np.vstack([self.grid.taps(references), (0, -self.grid.stride)])

    def tap_products(self, references: Sequence[int], count: int) -> Array:
        own = self.misses.reshape(-1)[self.places]
        scales = _FLOOR + (self.nearby_misses() + own) / (2 * _SIXTEENTHS)
        return self.products(self.values, self.tap_terms(references), scales, count)

    def products(self, array: Array, terms: Array, scales: Array, count: int) -> Array:
        products, classes = np.zeros((count, len(terms), len(terms))), self.classes[self.blocks]
        add_products(array.reshape(-1), terms, self.places, scales, classes, products)
        return products

    def classify(self, references: Sequence[int], taps: Array) -> None:
        weights = np.column_stack([taps, -np.ones(len(taps))]).astype(np.float32)
        misses = np.zeros((len(taps), *self.chosen.shape), np.float32)
        start, terms = self.grid.start(self.plane), self.tap_terms(references)
        measure_misses(self.values.reshape(-1), start, terms, weights, self.present, misses)
        choose_classes(misses, _SWITCH, self.classes, self.chosen)
        self.set_misses(self.chosen[: self.grid.height, : self.grid.width])

    def split_by_difficulty(self, count: int) -> None:
        rows, columns = self.classes.shape
        sums = self.chosen.reshape(rows, BLOCK, -1).sum(axis=1).reshape(rows, columns, -1).sum(2)
        limits = np.quantile(sums[sums > 0] if sums.any() else 0, np.arange(1, count) / count)
        self.classes[:] = np.searchsorted(limits, sums)

    def clue_weights(self, references: Sequence[int], count: int) -> Array:
        clues, zero = self.grid.clues(references), -(self.plane + 1) * self.grid.size
        terms = np.array([*((clue, zero) for clue in clues), (zero, zero), (0, zero)])
        own = self.misses.reshape(-1)[self.places]
        scales = 0.8 * self.nearby_misses() + 0.2 * own + _FLOOR * _SIXTEENTHS
        products = self.products(self.misses, terms, scales, count)
        # The constant is stored in sixteenths, and the other weights in 64ths.
        units = np.r_[np.ones(len(clues)), 64, 1]
        return _solve(products * np.outer(units, units))


def _solve(products: Array) -> Array:
    """For each class, the weights with which the other terms best give the last."""
    left, right = products[:, :-1, :-1], products[:, :-1, -1:]
    pull = np.eye(left.shape[1]) * (_PULL + 1e-9 * left)
    weights = np.linalg.solve(left + pull, right)[..., 0]
    # A base's weight is minus the sum of its taps', so no run of them may add up to more.
    excess = 2 * np.abs(np.cumsum(weights, axis=1)).max(axis=1, keepdims=True) / (_LARGEST - 1)
    limited: Array = weights / np.maximum(excess, 1)
    return limited


def _left_over(products: Array, count: int | None = None) -> float:
    """The squared misses that remain after a fit of the first `count` terms, or of all."""
    kept = [*range(len(products) - 1)][:count]
    part = products[np.ix_([*kept, -1], [*kept, -1])]
    return float(part[-1, -1] - (_solve(part[np.newaxis])[0] * part[-1, :-1]).sum())
