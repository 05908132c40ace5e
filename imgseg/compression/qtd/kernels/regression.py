"""The sums behind the encoder's least squares. They use floats, since no decoder repeats them."""

import numpy as np

from imgseg.compression.qtd.kernels.planes import BLOCK, MARGIN
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel

_BATCH = 128  # Samples whose terms stay in the fastest cache.


@kernel(allocates=True)
def add_products(
    array: Array, terms: Array, places: Array, scales: Array, classes: Array, products: Array
) -> None:
    """Add to each class's matrix the products of the terms at its places, over their scales.

    A term is the difference of the elements at two offsets, or 1 if the offsets are the same.
    Unlike BLAS, this adds in an order that no thread count changes.
    """
    batch = np.empty((len(terms), _BATCH))
    for kind in range(len(products)):
        samples = np.flatnonzero(classes == kind)
        for start in range(0, len(samples), _BATCH):
            part = samples[start : start + _BATCH]
            for column, sample in enumerate(part):
                at, weight = places[sample], 1 / scales[sample]
                for term in range(len(terms)):
                    ours, base = np.uint64(at + terms[term, 0]), np.uint64(at + terms[term, 1])
                    batch[term, column] = (array[ours] - array[base] + (ours == base)) * weight
            _add_batch(batch, len(part), products[kind])


@kernel(fastmath=True)
def _add_batch(batch: Array, count: int, matrix: Array) -> None:
    """Add the dot products of the batch's rows, over their first `count` columns."""
    for term in range(len(batch)):
        for other in range(term + 1):
            ours, theirs, total = batch[term], batch[other], 0.0
            for column in range(np.uint64(count)):
                total += ours[column] * theirs[column]
            matrix[other, term] = matrix[term, other] = matrix[term, other] + total


@kernel(allocates=True)
def measure_misses(
    values: Array, start: int, terms: Array, weights: Array, present: Array, misses: Array
) -> None:
    """How far each class's weights are from giving the last term, into `misses`, K×H×W."""
    height, width = present.shape
    term_row = np.empty(width, np.float32)
    for y in range(height):
        at = start + y * (width + 2 * MARGIN)
        misses[:, y, :width] = 0
        for term in range(len(terms)):
            ours, base = values[at + terms[term, 0] :], values[at + terms[term, 1] :]
            for x in range(np.uint64(width)):
                term_row[x] = np.int32(ours[x] - base[x])
            for kind in range(len(weights)):
                sums, weight = misses[kind, y], weights[kind, term]
                for x in range(np.uint64(width)):
                    sums[x] += weight * term_row[x]
        for kind in range(len(weights)):
            sums, counted = misses[kind, y], present[y]
            for x in range(np.uint64(width)):
                sums[x] = abs(sums[x]) if counted[x] else np.float32(0)


@kernel
def choose_classes(misses: Array, switch: float, classes: Array, chosen: Array) -> None:
    """Give each block the class that costs the fewest bits, and copy its misses to `chosen`.

    A class costs `switch` more for each of the blocks to the left and above that has another.
    """
    for row in range(classes.shape[0]):
        for column in range(classes.shape[1]):
            top, left, least = row * BLOCK, column * BLOCK, np.inf
            for kind in range(len(misses)):
                total = 0.0
                for y in range(top, top + BLOCK):
                    line = misses[kind, y, left:]
                    part = np.float32(0)
                    for x in range(BLOCK):
                        part += line[x]
                    total += float(part)
                bits = BLOCK**2 * np.log2(total / BLOCK**2 + 0.1)
                bits += switch * (column > 0 and classes[row, column - 1] != kind)
                bits += switch * (row > 0 and classes[row - 1, column] != kind)
                if bits < least:
                    least, classes[row, column] = bits, kind
            for y in range(top, top + BLOCK):
                line, target = misses[classes[row, column], y, left:], chosen[y, left:]
                for x in range(BLOCK):
                    target[x] = line[x]
