"""The photo coder's linear predictor: which neighbours it weighs, and how its weights are fitted.

There are two weighted sums. One predicts a sample from its taps, which are neighbouring samples in
its own plane and in up to three earlier reference planes. The other predicts the size of the
residual from context features, which are the absolute residuals of nearby samples.

Each 8×8 block belongs to one of a few classes, and each class has its own weights. The encoder
alternates between fitting the weights and reassigning the blocks, as in Matsuda's minimum-rate
predictors. To save time it does so on a few strips of the plane, and only the final weights
classify every block.

The cost in bits grows with the logarithm of a residual, so the least squares give less weight to
samples among large residuals. The weights are stored in the file, so the fitting may use floating
point.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser

MAX_REFERENCES = 3  # A plane may be predicted from this many earlier planes.
MARGIN = 3  # Each plane is padded by this many pixels on every side.
BLOCK = 8  # The pixels of a square block with this side share a class.
WEIGHT_BITS = 12  # Weights are fixed-point numbers with this many fractional bits.
FRACTION_BITS = 4  # Predictions and residuals have this many, so they are in 16ths.

# The taps' weights are fitted on evenly spaced strips with about this many pixels in all. A strip
# is one row of 8×8 blocks.
_STRIP_PIXELS = 25_000
# These are about the most samples that a fit uses. The first fit has only one class. Each round
# after it fits the classes and reassigns the blocks, and all but the last can be rough, since their
# weights are not stored. The context features are fitted at the end.
_FIRST_SAMPLES, _ROUND_SAMPLES, _FEATURE_SAMPLES = 2_000, (3_000, 3_000, 4_000, 12_000), 8_000
# A plane gets one class for every 12,000 pixels, up to four.
_PIXELS_PER_CLASS, _CLASSES = 12_000, 4
# Giving a block another class than its neighbour's costs about two bits. Multiplying all of the
# block's residuals by this factor would cost the same.
_SWITCH_FACTOR = 2 ** (2 / BLOCK**2)
_RESIDUAL_FLOOR = 0.3  # Residuals below this all cost about the same.
_RIDGE = 15.0  # This is the strength of the ridge penalty on the weights, in samples.
_REFERENCE_GAIN = 0.985  # References are used only if they cut the squared error to this share.
_MAX_WEIGHT = 7.9  # The kernel holds weights in 16 bits.
_SIXTEENTHS = 1 << FRACTION_BITS
_MAX_RESIDUAL = 1 << 30  # The fit's residuals are limited to this many sixteenths.

_BATCH = 128  # The terms of this many samples fit in the L1 cache.
_AT_ONCE = 4  # The kernels take terms in groups of this many, which saves loads and stores.


class StoredPredictor(NamedTuple):
    """The linear predictor of one plane of a tile, as the file stores it.

    Each 8×8 block belongs to a class, and each class has its own weights.
    """

    references: Sequence[int]  # Each says how many planes earlier the reference is.
    precision: int  # The taps' weights have this many fractional bits. The features' have 6.
    taps: Array  # Each class has a row of weights.
    features: Array  # Each class has a row of weights, followed by a constant.
    classes: Array


class ExpandedPredictor(NamedTuple):
    """A plane's predictor as the coding kernel uses it, with offsets into the flat planes."""

    taps: Array  # These are the offsets from a pixel to the samples that predict it.
    # These are the offsets to the residuals that predict the size of the pixel's own.
    features: Array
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
        """Return an N×2 array of offsets from a pixel, with a row for each tap of the predictor.

        A tap is the sample at the first offset minus its base, which is the sample at the second.
        `references` says how many planes earlier each reference plane is.
        """
        return _offsets(self, tuple(references))[0]

    def features(self, references: Sequence[int]) -> Array:
        """Return the offsets from a pixel to the residuals that predict the size of its own."""
        return _offsets(self, tuple(references))[1]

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


@lru_cache
def _offsets(layout: PlaneLayout, references: tuple[int, ...]) -> tuple[Array, Array]:
    """Convert the tables of taps and of context features to offsets in a layout."""

    def offsets(table: Array) -> Array:
        plane, down, across = table[table[:, 0] <= len(references)].T
        planes_back = np.array([0, *references])[plane]
        return np.asarray(down * layout.stride + across - planes_back * layout.size)

    return np.column_stack([offsets(_TAP_TABLE), offsets(_BASE_TABLE)]), offsets(_FEATURE_TABLE)


def _disc(reach: int) -> list[tuple[int, int]]:
    """Return the offsets (down, across) within a squared distance `reach`, in reading order."""
    near = range(-MARGIN, MARGIN + 1)
    return [(y, x) for y in near for x in near if y * y + x * x <= reach]


def _causal_disc(reach: int) -> list[tuple[int, int]]:
    """Return the offsets within a squared distance `reach` that are decoded before the centre.

    Those to the west come first, nearest first, and then those in the rows above.
    """
    west = [(y, x) for y, x in reversed(_disc(reach)) if y == 0 and x < 0]
    return west + [(y, x) for y, x in _disc(reach) if y < 0]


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
    """Fit one plane's linear predictors, and assign each 8×8 block to one of them.

    `values` and `residuals` hold all of the tile's planes, with margins. This plane's residuals are
    overwritten. Only pixels in the H×W mask `present` are fitted on. `references` offers earlier
    planes to predict from, as distances back, and they are dropped if they hardly help.
    """
    fit = _PredictorFit(values, residuals, plane, present)
    count = min(max(fit.pixel_count // _PIXELS_PER_CLASS, 1), _CLASSES)
    products = fit.tap_products(references, 1, _FIRST_SAMPLES)
    alone = _first_terms(products, len(fit.layout.taps(())))
    if references and _squared_error(products) > _REFERENCE_GAIN * _squared_error(alone):
        references, products = (), alone
    fit.classify(references, _solve(products))
    fit.split_by_difficulty(count)
    *rough, last = _ROUND_SAMPLES
    for samples in rough if count > 1 else ():
        fit.classify(references, _solve(fit.tap_products(references, count, samples)))
    products = fit.tap_products(references, count, last)
    taps = _solve(products)
    # Rounding a weight costs as many bits as it saves at a step of √(12 / its sum of squares).
    squares = np.sort(products.sum(axis=0).diagonal())[taps.shape[1] // 2] / count
    precision = min(max(math.ceil(math.log2(squares / 12 + 1) / 2), 3), WEIGHT_BITS)
    fit.strips = np.arange(len(fit.plane.classes))
    fit.classify(references, taps)
    features = fit.feature_weights(references, count)
    taps = np.rint(taps * 2**precision).astype(np.int64)
    features = np.rint(features * 64).astype(np.int64)
    return StoredPredictor(references, precision, taps, features, fit.plane.classes)


class _FittedPlane(NamedTuple):
    """The plane that is being fitted, within the flat arrays that hold all of a tile's planes."""

    values: Array
    residuals: Array  # These are the absolute residuals of the fit so far, in 16ths.
    start: int  # This is the offset of the plane's first pixel.
    stride: int
    present: Array
    classes: Array  # Each block has one.
    totals: Array  # Each block has the sum of its absolute residuals.


class _PredictorFit:
    """The working state while one plane's predictors are fitted.

    Each 8×8 block has a class, which is the index of its predictor. `strips` lists the rows of
    blocks that are sampled.
    """

    def __init__(self, values: Array, residuals: Array, plane: int, present: Array) -> None:
        self.layout = layout = PlaneLayout(*present.shape)
        blocks = -(-layout.height // BLOCK), -(-layout.width // BLOCK)
        self.plane = _FittedPlane(
            values.reshape(-1),
            residuals.reshape(-1),
            layout.start(plane),
            layout.stride,
            present,
            np.zeros(blocks, np.uint8),
            np.zeros(blocks, np.float32),
        )
        self.pixel_count = int(np.count_nonzero(present))
        apart = max(self.pixel_count // _STRIP_PIXELS, 1)
        self.strips = np.arange(min(apart, blocks[0]) // 2, blocks[0], apart)
        # The first residuals are those of predicting each pixel by the one to its north.
        own, changes = values[plane + 1], residuals[plane + 1, 1:]
        np.abs(np.subtract(own[1:], own[:-1], out=changes), out=changes)
        np.minimum(changes, _MAX_RESIDUAL >> FRACTION_BITS, out=changes)
        changes <<= FRACTION_BITS

    def tap_terms(self, references: Sequence[int]) -> Array:
        """Return the (sample, base) offsets of each tap, and then those of the value to predict."""
        return np.concatenate([self.layout.taps(references), [(0, -self.layout.stride)]])

    def tap_products(self, references: Sequence[int], count: int, samples: int) -> Array:
        """Return the normal equations for the tap weights of each of `count` predictors.

        They are estimated from about `samples` pixels, and scaled up to the whole plane.
        """
        terms = self.tap_terms(references)
        return self.products(self.plane.values, terms, 0.5, count, samples) * _SIXTEENTHS**2

    def feature_weights(self, references: Sequence[int], count: int) -> Array:
        """Fit each class's weights for predicting a residual's size from its context features."""
        features, zero = self.layout.features(references), self.layout.start(-1) - self.plane.start
        terms = np.full((len(features) + 2, 2), zero)
        terms[:-2, 0], terms[-1, 0] = features, 0
        products = self.products(self.plane.residuals, terms, 0.2, count, _FEATURE_SAMPLES)
        # The constant is stored in sixteenths, and the other weights in 64ths.
        products[:, -2] *= 64
        products[:, :, -2] *= 64
        return _solve(products)

    def products(
        self, array: Array, terms: Array, own_share: float, count: int, samples: int
    ) -> Array:
        """Return weighted normal equations, `count` × terms × terms, with a matrix for each class.

        A term is the difference between the elements of `array` at a pair of offsets from a pixel.
        About `samples` pixels of the sampled rows are used, and the sums are scaled up to the whole
        plane. Each pixel's terms are divided by the local size of residual, which mixes its own
        residual, with the weight `own_share`, and those of its neighbours.
        """
        share = len(self.strips) / len(self.plane.classes)
        step = int(self.pixel_count * share) // samples + 1
        # A step that shares a factor with the width would sample only some of the columns.
        while step > 1 and math.gcd(step, self.layout.width) > 1:
            step += 1
        products = np.zeros((count, len(terms), len(terms)))
        _add_products(self.plane, self.strips, step, own_share, array, terms, products)
        return products * (step / share)

    def classify(self, references: Sequence[int], taps: Array) -> None:
        """Assign each 8×8 block of the sampled rows to the predictor with the smallest residuals.

        `taps` has a row of weights for each predictor. The blocks' residuals are updated.
        """
        used = self.tap_terms(references)
        # The kernel adds terms four at a time, so they are padded with terms of weight 0.
        terms = np.zeros((len(used) + -len(used) % _AT_ONCE, 2), np.int64)
        weights = np.zeros((len(taps), len(terms)), np.float32)
        terms[: len(used)], weights[:, : len(used) - 1], weights[:, len(used) - 1] = used, taps, -1
        width = self.plane.classes.shape[1] * BLOCK
        errors = np.zeros((len(taps), BLOCK + 1, width), np.float32)
        group = np.empty((_AT_ONCE, width), np.float32)
        _classify_blocks(self.plane, self.strips, terms, weights, group, errors)

    def split_by_difficulty(self, count: int) -> None:
        """Initialise the classes by ranking the blocks by residual, in `count` equal groups."""
        totals = self.plane.totals
        if (ranked := np.sort(totals[totals > 0])).size:
            limits = ranked[np.arange(1, count) * len(ranked) // count]
            self.plane.classes[:] = np.searchsorted(limits, totals)


def _solve(products: Array) -> Array:
    """Solve each class's normal equations, in which the last term is the target."""
    weights = np.empty((len(products), products.shape[1] - 1))
    _solve_ridge(products.copy(), weights)
    return weights


def _first_terms(products: Array, count: int) -> Array:
    """Return the normal equations of only the first `count` terms, and the target."""
    kept = [*range(count), -1]
    return products[:, kept][:, :, kept]


def _squared_error(products: Array) -> float:
    """Return the squared error that is left by solving the normal equations of one class."""
    return float(products[0, -1, -1] - (_solve(products)[0] * products[0, -1, :-1]).sum())


@kernel(fastmath=True)
def _solve_ridge(products: Array, weights: Array) -> None:
    """Fill each class's `weights` by ridge regression, with Gaussian elimination in `products`.

    The matrices are positive definite, so they need no pivoting. Weights that would overflow the
    coding kernel's 16 bits are scaled down.
    """
    count = weights.shape[1]
    for block_class in range(len(products)):
        matrix, solution = products[block_class], weights[block_class]
        for term in range(count):
            matrix[term, term] += _RIDGE + 1e-9 * matrix[term, term]
        for term in range(count):
            for below in range(term + 1, count):
                factor = matrix[term, below] / matrix[term, term]
                for column in range(np.uint64(below), np.uint64(count + 1)):
                    matrix[below, column] -= factor * matrix[term, column]
        total = lowest = highest = 0.0
        for term in range(count - 1, -1, -1):
            rest = matrix[term, count]
            for later in range(term + 1, count):
                rest -= matrix[term, later] * solution[later]
            solution[term] = rest / matrix[term, term]
            total += solution[term]
            lowest, highest = lesser(lowest, total), greater(highest, total)
        # A base's weight is minus the sum of its taps' weights, and must fit in 16 bits too. So the
        # limit applies to the sum of any consecutive weights.
        excess = 2 * greater(highest - total, total - lowest) / (_MAX_WEIGHT - 1)
        for term in range(count):
            solution[term] /= greater(excess, 1.0)


@kernel(allocates=True)
def _add_products(
    plane: _FittedPlane,
    strips: Array,
    step: int,
    own_share: float,
    array: Array,
    terms: Array,
    products: Array,
) -> None:
    """Add every `step`th pixel of the sampled rows to the normal equations of its block's class.

    `strips` lists the sampled rows of 8×8 blocks. This is written by hand because BLAS adds in an
    order that depends on the number of threads, which would change the file.
    """
    (height, width), residuals, up = plane.present.shape, plane.residuals, plane.stride
    places, weights = np.empty((_CLASSES, _BATCH), np.int64), np.empty((_CLASSES, _BATCH))
    counts, batch = np.zeros(_CLASSES, np.int64), np.zeros((len(terms) + _AT_ONCE, _BATCH))
    for strip in strips:
        # The first row is not predicted.
        for y in range(greater(strip * BLOCK, 1), lesser((strip + 1) * BLOCK, height)):
            for x in range(-y * width % step, width, step):
                if not plane.present[y, x]:
                    continue
                at, chosen = plane.start + y * up + x, plane.classes[strip, x // BLOCK]
                near = residuals[at - 1] + residuals[at - up - 1] + residuals[at - up]
                near += residuals[at - up + 1]
                usual = own_share * residuals[at] + (1 - own_share) * near / 4
                places[chosen, counts[chosen]] = at
                weights[chosen, counts[chosen]] = 1 / (usual + _RESIDUAL_FLOOR * _SIXTEENTHS)
                counts[chosen] = (counts[chosen] + 1) % _BATCH
                if counts[chosen] == 0:
                    _add_batch(
                        array, terms, places[chosen], weights[chosen], batch, products[chosen]
                    )
    for last in range(len(products)):
        _add_batch(array, terms, places[last][: counts[last]], weights[last], batch, products[last])


@kernel(fastmath=True)
def _add_batch(
    array: Array, terms: Array, places: Array, weights: Array, batch: Array, matrix: Array
) -> None:
    """Add the weighted pixels at the offsets `places` to the normal equations in `matrix`.

    A term is the difference between the elements at two offsets, or 1 if the offsets are equal.
    """
    for term in range(len(terms)):
        ours, base, row = terms[term, 0], terms[term, 1], batch[term]
        for column in range(np.uint64(len(places))):
            at = places[column]
            change = array[np.uint64(at + ours)] - array[np.uint64(at + base)]
            row[column] = (change + (ours == base)) * weights[column]
        for other in range(0, term + 1, _AT_ONCE):
            a, b, c, d = batch[other], batch[other + 1], batch[other + 2], batch[other + 3]
            p = q = r = s = 0.0
            for column in range(np.uint64(len(places))):
                p += row[column] * a[column]
                q += row[column] * b[column]
                r += row[column] * c[column]
                s += row[column] * d[column]
            for at in range(other, lesser(other + _AT_ONCE, term + 1)):
                matrix[at, term] = matrix[term, at] = matrix[term, at] + (p, q, r, s)[at - other]


@kernel
def _classify_blocks(
    plane: _FittedPlane, strips: Array, terms: Array, weights: Array, group: Array, errors: Array
) -> None:
    """Assign each 8×8 block to the predictor that costs the fewest bits, and store its residuals.

    Only the rows of blocks in `strips` are visited. `group` and `errors` are scratch space. For
    each predictor, `errors` holds the absolute residuals of one row of blocks, which fit in the
    CPU's cache, followed by the sum of each column.
    """
    (height, width), previous = plane.present.shape, strips[0]
    for strip in strips:
        top, bottom = strip * BLOCK, lesser((strip + 1) * BLOCK, height)
        for block_class in range(len(errors)):
            for line in range(BLOCK + 1):
                cleared = errors[block_class, line]
                for x in range(np.uint64(width)):
                    cleared[x] = 0
        for y in range(top, bottom):
            _measure_row(plane, y, terms, weights, group, errors)
        _choose_classes(plane, strip, previous, errors)
        previous = strip
        chosen, classes = group[0], plane.classes[strip]
        for y in range(top, bottom):
            for column in range(len(classes)):
                row = errors[classes[column], np.uint64(y - top)]
                for x in range(BLOCK):
                    chosen[np.uint64(column * BLOCK + x)] = row[np.uint64(column * BLOCK + x)]
            target = plane.residuals[plane.start + y * plane.stride :]
            for x in range(np.uint64(width)):
                target[x] = lesser(chosen[x] * np.float32(_SIXTEENTHS), np.float32(_MAX_RESIDUAL))


@kernel(fastmath=True)
def _measure_row(
    plane: _FittedPlane, y: int, terms: Array, weights: Array, group: Array, errors: Array
) -> None:
    """Add to `errors` the absolute residuals of row `y` under each class's weights."""
    at, counted = plane.start + y * plane.stride, plane.present[y].view(np.uint8)
    a, b, c, d = group[0], group[1], group[2], group[3]
    for first in range(0, len(terms), _AT_ONCE):
        for term in range(first, first + _AT_ONCE):
            ours, base = plane.values[at + terms[term, 0] :], plane.values[at + terms[term, 1] :]
            changes = group[term - first]
            for x in range(np.uint64(len(counted))):
                changes[x] = np.int32(ours[x] - base[x])
        for block_class in range(len(weights)):
            sums, own = errors[block_class, y % BLOCK], weights[block_class, first:]
            p, q, r, s = own[0], own[1], own[2], own[3]
            for x in range(np.uint64(len(counted))):
                sums[x] += p * a[x] + q * b[x] + r * c[x] + s * d[x]
    for block_class in range(len(weights)):
        sums, totals = errors[block_class, y % BLOCK], errors[block_class, BLOCK]
        for x in range(np.uint64(len(counted))):
            sums[x] = abs(sums[x]) * np.float32(counted[x])
            totals[x] += sums[x]


@kernel(inline=True)
def _choose_classes(plane: _FittedPlane, strip: int, previous: int, errors: Array) -> None:
    """Assign each block in row `strip` of the 8×8 blocks to the predictor with the fewest bits.

    Differing from the block to the left, or from the one in the sampled row `previous`, costs extra
    bits. Bits grow with the logarithm of the residuals, so that cost is applied as a factor on
    them.
    """
    classes = plane.classes
    for column in range(classes.shape[1]):
        left = classes[strip, greater(column - 1, 0)]
        above, least = classes[previous, column], np.inf
        for block_class in range(len(errors)):
            total = np.float32(0)
            for x in range(BLOCK):
                total += errors[block_class, BLOCK, np.uint64(column * BLOCK + x)]
            cost = float(total) / BLOCK**2 + 0.1
            cost *= _SWITCH_FACTOR if column > 0 and left != block_class else 1.0
            cost *= _SWITCH_FACTOR if strip > previous and above != block_class else 1.0
            if cost < least:
                least, classes[strip, column] = cost, block_class
                plane.totals[strip, column] = total
