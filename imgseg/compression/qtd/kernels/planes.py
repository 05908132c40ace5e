"""Codes one plane of a photo or a measurement, exactly, with a long predictor.

A sample's prediction and its expected miss are weighted sums over its neighbours, here and in
earlier planes. All but the few terms from its own row are summed for a whole row at once, which
vectorises. Each block of 8×8 has the weights of one of a few classes.
"""

from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd.kernels.mixing import NODES, Mix, code_residual
from imgseg.compression.qtd.kernels.predictor import band_of, read_at
from imgseg.compression.qtd.kernels.range_coder import Coder, code_bit
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed

MARGIN, BLOCK, MAX_CLASSES = 3, 8, 8
WEIGHT_BITS, FRACTION_BITS = 12, 4  # Predictions and misses are in 16ths.
NEAR_TAPS, NEAR_CLUES = 3, 2  # The first terms of each sum, which are in the sample's own row.
CLASS_MODELS = MAX_CLASSES**3
_LARGEST_MISS = 2**31 - 1
BANDS, _HASH_BITS = 96, 12
_SHIFT_OF_BAND = np.maximum(np.arange(BANDS) - 11, 0) // 3
_RATES = 24 + 4096 // (np.arange(4096) + 24)  # A band learns fast until it has been used a while.

# Where each kind of context starts.
_BY_GUESSES = 4 * BANDS
_BY_COLOUR = _BY_GUESSES + 8 * 5 * 5 * 5
LOGITS = (_BY_COLOUR + (1 << _HASH_BITS)) * NODES


class Plane(NamedTuple):
    """One of a tile's planes, which lie one after another with their margins, after one of 0s."""

    values: Array  # Of them all, flat.
    misses: Array  # How far each value lies from its prediction.
    start: int  # This plane's first pixel.
    stride: int
    top: int  # The highest value.
    present: Array  # H×W. Other pixels are not coded.
    references: tuple[int, int]  # From a pixel to the same one in the first two references.
    reference_count: int


class Predictor(NamedTuple):
    taps: Array  # From a pixel to each value that predicts it.
    clues: Array  # Likewise to each miss that predicts its miss.
    weights: Array  # For each class, of the taps, the clues, and a constant.
    classes: Array  # For each block.


class Learnt(NamedTuple):
    logits: Array
    uses: Array  # For each band.


@kernel
def code_classes(coder: Coder, models: int, count: int, classes: Array) -> None:
    """Each block's class in unary, in place, given the classes to its left and above."""
    for row in range(classes.shape[0]):
        for column in range(classes.shape[1]):
            left = signed(classes[row, column - 1]) if column else 0
            above = signed(classes[row - 1, column]) if row else 0
            context, kind = models + (left * MAX_CLASSES + above) * MAX_CLASSES, 0
            while kind < count - 1 and code_bit(coder, context + kind, classes[row, column] > kind):
                kind += 1
            classes[row, column] = kind


@kernel(allocates=True)
def code_plane(coder: Coder, plane: Plane, predictor: Predictor, learnt: Learnt) -> None:
    """Code the pixels that are present, in place, and fill the others and the margin."""
    height, width = plane.present.shape
    taps = len(predictor.taps)
    words = np.empty((predictor.weights.shape[1], 2 * predictor.classes.shape[1]), np.int64)
    columns = words.view(np.int16)  # Each term's weight in each column.
    sums = np.empty((2, width), np.int64)
    for y in range(height):
        start = plane.start + y * plane.stride
        if y % BLOCK == 0:
            _spread_weights(predictor.weights, predictor.classes[y // BLOCK], words)
        for x in range(width):
            sums[0, x], sums[1, x] = 1 << WEIGHT_BITS - FRACTION_BITS - 1, columns[-1, x] * 64
        far_taps, far_clues = predictor.taps[NEAR_TAPS:], predictor.clues[NEAR_CLUES:]
        _add_terms(plane.values, start, far_taps, columns[NEAR_TAPS:], sums[0])
        _add_terms(plane.misses, start, far_clues, columns[taps + NEAR_CLUES :], sums[1])
        _code_row(coder, plane, predictor, learnt, sums, y)
        if y == 0:
            _repeat_row(plane, start, -plane.stride)
    _repeat_row(plane, plane.start + (height - 1) * plane.stride, plane.stride)


@kernel(inline=True)
def _spread_weights(weights: Array, classes: Array, words: Array) -> None:
    """Give each column the weights of its block's class, four columns to a word."""
    for term in range(len(words)):
        row = words[term]
        for block in range(len(classes)):
            word = (weights[classes[block], term] & 0xFFFF) * 0x0001_0001_0001_0001
            row[np.uint64(2 * block)] = row[np.uint64(2 * block + 1)] = word


@kernel
def _add_terms(array: Array, start: int, offsets: Array, weights: Array, sums: Array) -> None:
    """Add to a row's sums the elements at these offsets, times their weights."""
    whole = len(offsets) // 4 * 4
    for term in range(0, whole, 4):  # Four at a time spares most loads and stores of the sums.
        a, b = array[start + offsets[term] :], array[start + offsets[term + 1] :]
        c, d = array[start + offsets[term + 2] :], array[start + offsets[term + 3] :]
        p, q, r, s = weights[term], weights[term + 1], weights[term + 2], weights[term + 3]
        for x in range(np.uint64(len(sums))):
            sums[x] += a[x] * p[x] + b[x] * q[x] + c[x] * r[x] + d[x] * s[x]
    for term in range(whole, len(offsets)):
        a, p = array[start + offsets[term] :], weights[term]
        for x in range(np.uint64(len(sums))):
            sums[x] += a[x] * p[x]


@kernel
def _code_row(
    coder: Coder, plane: Plane, predictor: Predictor, learnt: Learnt, sums: Array, y: int
) -> None:
    """Code a row. A pixel that is absent copies one that is present nearby, or the one above."""
    values, misses, present = plane.values, plane.misses, plane.present[y]
    start, classes = plane.start + y * plane.stride, predictor.classes[y // BLOCK]
    clues, gap = len(predictor.taps), signed(MARGIN)
    for at in range(start - MARGIN, start):
        _copy(plane, at, at - plane.stride)
    for x in range(len(present) + MARGIN):
        at = start + x
        if x >= len(present) or not present[np.uint64(x)]:
            _copy(plane, at, at - 1 if gap < MARGIN else at - plane.stride)
            gap += 1
            continue
        if y:
            weights = predictor.weights[np.uint64(classes[np.uint64(x) // np.uint64(BLOCK)])]
            predicted, expected = sums[0, np.uint64(x)], sums[1, np.uint64(x)]
            for term in range(NEAR_TAPS):
                predicted += weights[term] * read_at(values, at - 1 - term)
            for term in range(NEAR_CLUES):
                expected += weights[np.uint64(clues + term)] * read_at(misses, at - 1 - term)
            predicted >>= WEIGHT_BITS - FRACTION_BITS
            predicted = min(max(predicted, 0), plane.top << FRACTION_BITS)
            expected = min(max(expected >> WEIGHT_BITS, 0), _LARGEST_MISS)
        else:
            predicted = read_at(values, at - 1) << FRACTION_BITS
            expected = read_at(misses, at - 1) + read_at(misses, at - 2) >> 1
        value = _code_value(coder, plane, learnt, at, predicted, band_of(expected))
        values[np.uint64(at)] = value
        misses[np.uint64(at)] = min(abs((value << FRACTION_BITS) - predicted), _LARGEST_MISS)
        if gap:
            for back in range(min(gap, MARGIN)):
                _copy(plane, at - 1 - back, at)
            gap = 0


@kernel(inline=True)
def _code_value(
    coder: Coder, plane: Plane, learnt: Learnt, at: int, predicted: int, band: int
) -> int:
    """Code a value by its distance from the prediction, in contexts that say where else it may be.

    A weighted sum cannot tell that a value tends to repeat a neighbour exactly, or to change just
    as another plane does. The contexts can.
    """
    values, up = plane.values, plane.stride
    centre = predicted + 8 >> FRACTION_BITS
    fraction = predicted - (centre << FRACTION_BITS)
    flip = fraction >> 63  # Mirror all, so that the prediction lies above the centre.
    shift, octave = _SHIFT_OF_BAND[np.uint64(band)], min(band // 3, 7)
    west, north = read_at(values, at - 1) - centre, read_at(values, at - up) - centre
    if plane.reference_count:
        first = at + plane.references[0]
        there = read_at(values, first)
        west += there - read_at(values, first - 1)
        north += there - read_at(values, first - up)
        hue = read_at(values, at + plane.references[1]) - there >> shift
        guesses, colour = 5 * octave, 1021 * (centre - there >> shift) + hue
    else:
        guesses = 5 * octave + _place(read_at(values, at - up + 1) - centre, flip, shift)
        colour = centre >> shift
    guesses = 5 * (5 * guesses + _place(west, flip, shift)) + _place(north, flip, shift)
    hashed = ((2 * colour - flip) * 2654435761 & 0xFFFFFFFF) >> 32 - _HASH_BITS
    contexts = (
        NODES * (4 * band + (0 if shift else (fraction ^ flip) >> 1)),
        NODES * (_BY_GUESSES + guesses),
        NODES * (_BY_COLOUR + hashed),
    )
    uses = learnt.uses[np.uint64(band)]
    learnt.uses[np.uint64(band)] = min(uses + 1, len(_RATES) - 1)
    mix = Mix(learnt.logits, contexts, _RATES[np.uint64(uses)])
    residual = code_residual(coder, mix, shift, (read_at(values, at) - centre ^ flip) - flip)
    return min(max(centre + (residual ^ flip) - flip, 0), plane.top)


@kernel(inline=True)
def _place(distance: int, flip: int, shift: int) -> int:
    """A distance from the centre, mirrored and scaled as the residual is, from 0 to 4."""
    return min(max((distance ^ flip) - flip + (1 << shift >> 1) >> shift, -2), 2) + 2


@kernel(inline=True)
def _copy(plane: Plane, target: int, source: int) -> None:
    """Copy a pixel's value and its miss."""
    plane.values[np.uint64(target)] = plane.values[np.uint64(source)]
    plane.misses[np.uint64(target)] = plane.misses[np.uint64(source)]


@kernel
def _repeat_row(plane: Plane, start: int, direction: int) -> None:
    """Fill the margin above or below with the row at `start`."""
    for distance in range(1, MARGIN + 1):
        for at in range(start - MARGIN, start - MARGIN + plane.stride):
            _copy(plane, at + distance * direction, at)
