"""The photo coder's linear predictor: which neighbours it weighs, and how its weights are fitted.

There are two weighted sums. One predicts a sample from its taps, which are neighbouring samples in
its own plane and in up to three earlier reference planes. The other predicts the size of the
residual from context features, which are the absolute residuals of nearby samples.

Each 8×8 block belongs to one of a few classes, and each class has its own weights. The encoder
alternates between fitting the weights and reassigning the blocks, as in Matsuda's minimum-rate
predictors. The cost in bits grows with the logarithm of a residual, so the least squares give less
weight to samples among large residuals. The weights are stored in the file, so the fitting may use
floating point.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel

MAX_REFERENCES = 3  # A plane may be predicted from this many earlier planes.
MARGIN = 3  # Each plane is padded by this many pixels on every side.
BLOCK = 8  # The pixels of a square block with this side share a class.
WEIGHT_BITS = 12  # Weights are fixed-point numbers with this many fractional bits.
FRACTION_BITS = 4  # Predictions and residuals have this many, so they are in 16ths.

_SAMPLES = 32_000  # The weights are fitted on at most about this many samples of a plane.
_PIXELS_PER_CLASS, _CLASSES = 12_000, 4  # A plane gets a class per so many pixels, up to four.
_ROUNDS = 3  # Fitting and reassigning alternate this many times.
_SWITCH_COST = 2.0  # It costs about this many bits to give a block another class than a neighbour.
_RESIDUAL_FLOOR = 0.3  # Residuals below this all cost about the same.
_RIDGE = 3.0  # This is the strength of the ridge penalty on the weights, in samples.
_REFERENCE_GAIN = 0.985  # References are used only if they cut the squared error to this share.
_MAX_WEIGHT = 7.9  # The kernel holds weights in 16 bits.
_SIXTEENTHS = 1 << FRACTION_BITS

_BATCH = 128  # The terms of this many samples fit in the L1 cache.


class StoredPredictor(NamedTuple):
    """A plane's references, weights and block classes, as the file stores them."""

    references: Sequence[int]  # Each says how many planes earlier the reference is.
    precision: int  # The taps' weights have this many fractional bits. The features' have 6.
    taps: Array  # Each class has a row of weights.
    features: Array  # Each class has a row of weights, followed by a constant.
    classes: Array


class ExpandedPredictor(NamedTuple):
    """A plane's predictor as the coding kernel uses it, with offsets into the flat planes."""

    taps: Array  # These lead from a pixel to each value that predicts it.
    features: Array  # These lead to each residual that predicts the size of its own.
    weights: Array  # Each class has a row: the taps' weights, the features' and a constant.
    classes: Array  # Each block has one.


class PlaneLayout(NamedTuple):
    """The layout of a tile's planes in one flat array, where each is padded by a margin."""

    height: int
    width: int

    @property
    def stride(self) -> int:
        return self.width + 2 * MARGIN

    @property
    def size(self) -> int:
        return (self.height + 2 * MARGIN) * self.stride

    def start(self, plane: int) -> int:
        """Return the offset of a plane's first pixel. A plane of zeros comes before plane 0."""
        return (plane + 1) * self.size + MARGIN * self.stride + MARGIN

    def taps(self, references: Sequence[int]) -> Array:
        """Return, for each tap, the offsets from a pixel to the tap's sample and to its base."""
        return np.column_stack(
            [self._offsets(table, references) for table in (_TAP_TABLE, _BASE_TABLE)]
        )

    def features(self, references: Sequence[int]) -> Array:
        """Return the offsets from a pixel to the residuals that are its context features."""
        return self._offsets(_FEATURE_TABLE, references)

    def expand(self, stored: StoredPredictor) -> ExpandedPredictor:
        """Convert a stored predictor to the form that the coding kernel uses.

        Each base becomes one more tap, so that the kernel does not have to subtract it from the
        others.
        """
        terms, taps = self.taps(stored.references), stored.taps << WEIGHT_BITS - stored.precision
        groups = np.flatnonzero(np.diff(_TAP_TABLE[: len(terms), 0], prepend=-1))
        bases = -np.add.reduceat(taps, groups, axis=1)
        bases[:, 0] += 1 << WEIGHT_BITS
        weights = np.hstack([taps, bases, stored.features << WEIGHT_BITS - 6])
        offsets = np.r_[terms[:, 0], terms[groups, 1]]
        features = self.features(stored.references)
        return ExpandedPredictor(offsets, features, weights.astype(np.int16), stored.classes)

    def _offsets(self, table: Array, references: Sequence[int]) -> Array:
        plane, down, across = table[table[:, 0] <= len(references)].T
        offsets: Array = down * self.stride + across - np.array([0, *references])[plane] * self.size
        return offsets


def _disc(reach: int) -> list[tuple[int, int]]:
    """Return the offsets (down, across) within a squared distance `reach`, in reading order."""
    near = range(-MARGIN, MARGIN + 1)
    return [(y, x) for y in near for x in near if y * y + x * x <= reach]


def _causal_disc(reach: int) -> list[tuple[int, int]]:
    """Return the offsets within a squared distance `reach` that are decoded before the centre.

    Those to the west come first, nearest first, and then those in the rows above.
    """
    return [(y, x) for y, x in _disc(reach)[::-1] if y == 0 > x] + [
        (y, x) for y, x in _disc(reach) if y < 0
    ]


# The tables have rows of (plane, down, across). Plane 0 is the one being coded, and the others are
# its references. A tap is measured from its plane's base: the pixel to the north in plane 0, and
# the pixel itself in a reference.
_BASES = (-1, 0), (0, 0), (0, 0), (0, 0)
_TAPS = _causal_disc(10), _disc(4), _disc(2), _disc(2)
_FEATURES = _causal_disc(5), _disc(2), _disc(1), _disc(1)
_TAP_TABLE = np.array([(n, *at) for n, each in enumerate(_TAPS) for at in each if at != _BASES[n]])
_BASE_TABLE = np.array([(n, *_BASES[n]) for n in _TAP_TABLE[:, 0]])
_FEATURE_TABLE = np.array([(n, *at) for n, each in enumerate(_FEATURES) for at in each])


def fit_predictor(
    values: Array, residuals: Array, plane: int, present: Array, references: Sequence[int]
) -> StoredPredictor:
    """Fit the weights and block classes of one plane, and choose whether to use its references.

    `values` and `residuals` hold all of the tile's planes, with margins. This plane's residuals are
    overwritten. Only the pixels that are `present` are fitted on.
    """
    layout = PlaneLayout(*present.shape)
    count = int(np.clip(np.count_nonzero(present) // _PIXELS_PER_CLASS, 1, _CLASSES))
    fit = _PredictorFit(values, residuals, plane, present)
    fit.set_residuals(
        np.abs(np.diff(values[plane + 1, MARGIN - 1 : -MARGIN, MARGIN:-MARGIN], axis=0))
    )
    products = fit.tap_products(references, 1)
    alone = _squared_error(products[0], len(layout.taps(())))
    if references and _squared_error(products[0]) > _REFERENCE_GAIN * alone:
        references, products = (), fit.tap_products((), 1)
    fit.classify(references, _solve(products))
    fit.split_by_difficulty(count)
    for _ in range(_ROUNDS if count > 1 else 1):
        products = fit.tap_products(references, count)
        taps = _solve(products)
        fit.classify(references, taps)
    # Rounding a weight costs as many bits as it saves at a step of √(12 / its sum of squares).
    squares = np.median(products.sum(axis=0).diagonal()) / count * fit.subsampling
    precision = int(np.clip(np.ceil(np.log2(squares / 12 + 1) / 2), 3, WEIGHT_BITS))
    features = fit.feature_weights(references, count)
    taps, features = (
        np.rint(each).astype(np.int64) for each in (taps * 2**precision, features * 64)
    )
    return StoredPredictor(references, precision, taps, features, fit.classes)


class _PredictorFit:
    """The state of a fit: the plane, the subsample that is fitted on, and each block's class."""

    def __init__(self, values: Array, residuals: Array, plane: int, present: Array) -> None:
        self.values, self.residuals, self.plane, self.present = values, residuals, plane, present
        self.layout = layout = PlaneLayout(*present.shape)
        places = np.flatnonzero(present[1:]) + layout.width  # The first row is not predicted.
        self.subsampling = len(places) // _SAMPLES + 1
        # A step that shares a factor with the width would sample only some of the columns.
        while self.subsampling > 1 and np.gcd(self.subsampling, layout.width) > 1:
            self.subsampling += 1
        rows, columns = np.divmod(places[:: self.subsampling], layout.width)
        self.places = layout.start(plane) + rows * layout.stride + columns
        self.blocks = rows // BLOCK, columns // BLOCK
        self.classes = np.zeros((-(-layout.height // BLOCK), -(-layout.width // BLOCK)), np.uint8)
        self.chosen = np.zeros(np.multiply(self.classes.shape, BLOCK), np.float32)

    def set_residuals(self, residuals: Array) -> None:
        sixteenths = np.minimum(residuals * np.float32(_SIXTEENTHS), 2**30)
        self.residuals[self.plane + 1] = np.pad(sixteenths, MARGIN, "edge")

    def nearby_residuals(self) -> Array:
        """Return the mean absolute residual of the four decoded neighbours of each sample."""
        up, flat = self.layout.stride, self.residuals.reshape(-1)
        near: Array = np.asarray(sum(flat[self.places - b] / 4 for b in (1, up - 1, up, up + 1)))
        return near

    def tap_terms(self, references: Sequence[int]) -> Array:
        """Return the pairs of offsets of the taps, followed by that of the value to predict."""
        return np.vstack([self.layout.taps(references), (0, -self.layout.stride)])

    def tap_products(self, references: Sequence[int], count: int) -> Array:
        """Return each class's weighted normal equations for the taps."""
        own = self.residuals.reshape(-1)[self.places]
        scales = _RESIDUAL_FLOOR + (self.nearby_residuals() + own) / (2 * _SIXTEENTHS)
        return self.products(self.values, self.tap_terms(references), scales, count)

    def products(self, array: Array, terms: Array, scales: Array, count: int) -> Array:
        products, classes = np.zeros((count, len(terms), len(terms))), self.classes[self.blocks]
        _add_products(array.reshape(-1), terms, self.places, scales, classes, products)
        return products

    def classify(self, references: Sequence[int], taps: Array) -> None:
        """Give each block the class whose weights predict it best, and update the residuals."""
        weights = np.column_stack([taps, -np.ones(len(taps))]).astype(np.float32)
        residuals = np.zeros((len(taps), *self.chosen.shape), np.float32)
        start, terms = self.layout.start(self.plane), self.tap_terms(references)
        _measure_residuals(self.values.reshape(-1), start, terms, weights, self.present, residuals)
        _choose_classes(residuals, _SWITCH_COST, self.classes, self.chosen)
        self.set_residuals(self.chosen[: self.layout.height, : self.layout.width])

    def split_by_difficulty(self, count: int) -> None:
        """Make the first `count` classes, by sorting the blocks by their total residual."""
        rows, columns = self.classes.shape
        sums = self.chosen.reshape(rows, BLOCK, -1).sum(axis=1).reshape(rows, columns, -1).sum(2)
        limits = np.quantile(sums[sums > 0] if sums.any() else 0, np.arange(1, count) / count)
        self.classes[:] = np.searchsorted(limits, sums)

    def feature_weights(self, references: Sequence[int], count: int) -> Array:
        """Fit each class's weights for predicting a residual's size from its context features."""
        features, zero = self.layout.features(references), -(self.plane + 1) * self.layout.size
        terms = np.array([*((feature, zero) for feature in features), (zero, zero), (0, zero)])
        own = self.residuals.reshape(-1)[self.places]
        scales = 0.8 * self.nearby_residuals() + 0.2 * own + _RESIDUAL_FLOOR * _SIXTEENTHS
        products = self.products(self.residuals, terms, scales, count)
        # The constant is stored in sixteenths, and the other weights in 64ths.
        units = np.r_[np.ones(len(features)), 64, 1]
        return _solve(products * np.outer(units, units))


def _solve(products: Array) -> Array:
    """Solve each class's normal equations by ridge regression.

    The last term is the target. Weights that would overflow the kernel's 16 bits are scaled down.
    """
    left, right = products[:, :-1, :-1], products[:, :-1, -1:]
    ridge = np.eye(left.shape[1]) * (_RIDGE + 1e-9 * left)
    weights = np.linalg.solve(left + ridge, right)[..., 0]
    # A base's weight is minus the sum of its taps', so no run of them may add up to more.
    excess = 2 * np.abs(np.cumsum(weights, axis=1)).max(axis=1, keepdims=True) / (_MAX_WEIGHT - 1)
    limited: Array = weights / np.maximum(excess, 1)
    return limited


def _squared_error(products: Array, count: int | None = None) -> float:
    """Return the squared error left by fitting the first `count` terms, or of all."""
    kept = [*range(len(products) - 1)][:count]
    part = products[np.ix_([*kept, -1], [*kept, -1])]
    return float(part[-1, -1] - (_solve(part[np.newaxis])[0] * part[-1, :-1]).sum())


@kernel(allocates=True)
def _add_products(
    array: Array, terms: Array, places: Array, scales: Array, classes: Array, products: Array
) -> None:
    """Accumulate each class's normal equations from the samples at `places`.

    A term is the difference between the elements at two offsets, or 1 if the offsets are equal, and
    it is divided by its sample's scale. This is written by hand because BLAS adds in an order that
    depends on the number of threads, which would change the file.
    """
    batch = np.empty((len(terms), _BATCH))
    for block_class in range(len(products)):
        samples = np.flatnonzero(classes == block_class)
        for start in range(0, len(samples), _BATCH):
            part = samples[start : start + _BATCH]
            for column, sample in enumerate(part):
                at, weight = places[sample], 1 / scales[sample]
                for term in range(len(terms)):
                    ours, base = np.uint64(at + terms[term, 0]), np.uint64(at + terms[term, 1])
                    batch[term, column] = (array[ours] - array[base] + (ours == base)) * weight
            _add_batch(batch, len(part), products[block_class])


@kernel(fastmath=True)
def _add_batch(batch: Array, count: int, matrix: Array) -> None:
    """Add to `matrix` the dot products of the batch's rows, over their first `count` columns."""
    for term in range(len(batch)):
        for other in range(term + 1):
            ours, theirs, total = batch[term], batch[other], 0.0
            for column in range(np.uint64(count)):
                total += ours[column] * theirs[column]
            matrix[other, term] = matrix[term, other] = matrix[term, other] + total


@kernel(allocates=True)
def _measure_residuals(
    values: Array, start: int, terms: Array, weights: Array, present: Array, residuals: Array
) -> None:
    """Fill `residuals`, K×H×W, with each pixel's absolute residual under each class's weights."""
    height, width = present.shape
    term_row = np.empty(width, np.float32)
    for y in range(height):
        at = start + y * (width + 2 * MARGIN)
        residuals[:, y, :width] = 0
        for term in range(len(terms)):
            ours, base = values[at + terms[term, 0] :], values[at + terms[term, 1] :]
            for x in range(np.uint64(width)):
                term_row[x] = np.int32(ours[x] - base[x])
            for block_class in range(len(weights)):
                sums, weight = residuals[block_class, y], weights[block_class, term]
                for x in range(np.uint64(width)):
                    sums[x] += weight * term_row[x]
        for block_class in range(len(weights)):
            sums, counted = residuals[block_class, y], present[y]
            for x in range(np.uint64(width)):
                sums[x] = abs(sums[x]) if counted[x] else np.float32(0)


@kernel
def _choose_classes(residuals: Array, switch: float, classes: Array, chosen: Array) -> None:
    """Give each block the class that costs the fewest bits, and copy its residuals to `chosen`.

    A class costs `switch` bits more for each of the blocks to the left and above that has another
    class.
    """
    for row in range(classes.shape[0]):
        for column in range(classes.shape[1]):
            top, left, least = row * BLOCK, column * BLOCK, np.inf
            for block_class in range(len(residuals)):
                total = 0.0
                for y in range(top, top + BLOCK):
                    line = residuals[block_class, y, left:]
                    part = np.float32(0)
                    for x in range(BLOCK):
                        part += line[x]
                    total += float(part)
                bits = BLOCK**2 * np.log2(total / BLOCK**2 + 0.1)
                bits += switch * (column > 0 and classes[row, column - 1] != block_class)
                bits += switch * (row > 0 and classes[row - 1, column] != block_class)
                if bits < least:
                    least, classes[row, column] = bits, block_class
            for y in range(top, top + BLOCK):
                line, target = residuals[classes[row, column], y, left:], chosen[y, left:]
                for x in range(BLOCK):
                    target[x] = line[x]
