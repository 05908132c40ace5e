"""Lossless coding of photos and measurements, one plane at a time, by linear prediction.

`linear_predictor` gives the weights with which each value, and the size of its residual, are
predicted from decoded neighbours. The terms from earlier rows and planes are summed for a whole row
at once, which vectorises. Only the few from the pixel's own row are summed one by one.

The residual is split into bits as in a Golomb code. Each bit's probability comes from logistic
mixing, after Mahoney's PAQ: three contexts each hold a logit for it, the logits are added, and each
then takes a gradient step. It is all in integers, so every machine decodes alike.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd.linear_predictor import (
    BLOCK,
    FRACTION_BITS,
    MARGIN,
    MAX_REFERENCES,
    WEIGHT_BITS,
    ExpandedPredictor,
    PlaneLayout,
    StoredPredictor,
    fit_predictor,
)
from imgseg.compression.qtd.range_coder import (
    FIRST_CLASS_MODEL,
    MAX_CLASSES,
    NumberFamily,
    RangeCoder,
    code_bit,
    code_gamma,
    code_low_bits,
    code_raw_bits,
    code_with_probability,
    error_bucket,
    read_at,
    read_field,
    read_numbers,
    write_numbers,
)
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed

_VALUE_BITS = 31  # Only an index's highest 31 bits are predicted. Any lower ones are stored raw.
_MIXERS = 4  # The first channels each have their own mixer, and later ones share the fourth.

# This many terms at the start of each sum are in the pixel's own row.
_NEAR_TAPS, _NEAR_FEATURES = 3, 2
_MAX_RESIDUAL = 2**31 - 1
_BUCKETS, _HASH_BITS = 96, 12
_SHIFT_OF_BUCKET = np.maximum(np.arange(_BUCKETS) - 11, 0) // 3
# A bucket's learning rate starts high, and falls as it is used.
_RATES = 24 + 4096 // (np.arange(4096) + 24)

# A context has a logit for each node, which is one of the bits that make up a residual. The unary
# nodes alternate between positive and negative residuals.
_ZERO, _SIGN, _UNARY, _REMAINDER, _NODES = 0, 1, 2, 14, 16
# `_code_value` chooses one context of each of three kinds. Those for the expected error come first
# in the table of logits, and the two other kinds start here.
_GUESS_CONTEXTS = 4 * _BUCKETS
_COLOUR_CONTEXTS = _GUESS_CONTEXTS + 8 * 5 * 5 * 5
_LOGITS = (_COLOUR_CONTEXTS + (1 << _HASH_BITS)) * _NODES

# The unary code has this many nodes for each sign, and escapes to a gamma code after so many bits.
_UNARY_NODES, _UNARY_BITS = 6, 12
_LONGEST = 31  # The escape has at most this many bits after its first.
_MAX_LOGIT = 704  # This is in 64ths of a nat. It gives a probability within 1/65536 of certainty.


class PhotoPlane(NamedTuple):
    """The plane that is being coded, within the arrays that hold all of a tile's planes."""

    values: Array  # This holds all the planes, as `PlaneLayout` arranges them.
    residuals: Array  # These are the absolute residuals, in 16ths, laid out likewise.
    start: int  # This is the offset of the plane's first pixel.
    stride: int
    max_value: int  # Predictions and decoded values are clamped to this.
    present: Array  # This H×W mask is false at samples that are stored separately, such as NaN.
    references: tuple[int, int]  # These are the offsets to the first two reference planes.
    reference_count: int


class MixerState(NamedTuple):
    """What the logistic mixer, which gives each bit its probability, has learnt in a tile."""

    logits: Array
    uses: Array  # This counts the values coded in each bucket of expected error.


class MixerInput(NamedTuple):
    """The three contexts and the learning rate with which one residual is coded."""

    logits: Array  # They are in 65536ths of a nat.
    contexts: tuple[int, int, int]  # These say where each context's logits start.
    rate: int  # This is the learning rate, in 1024ths.


class PhotoCoder:
    """Writes or reads the planes of one tile, in order.

    It keeps the earlier planes, from which later ones are predicted, and the state of the mixers.
    """

    def __init__(
        self, coder: RangeCoder, frames: int, height: int, width: int, channels: int
    ) -> None:
        self._coder, self._layout, self._channels = coder, PlaneLayout(height, width), channels
        shape = (frames * channels + 1, height + 2 * MARGIN, self._layout.stride)
        self._values, self._residuals = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        self._mixers = [
            MixerState(np.zeros(_LOGITS, np.int32), np.zeros(_BUCKETS, np.int32))
            for _ in range(min(channels, _MIXERS))
        ]

    def write(self, plane: int, indices: Array, max_value: int, present: Array) -> None:
        """Fit a predictor to a plane's H×W quantised indices, and write the predictor and them.

        Only the pixels in the mask `present` are written. If `max_value`, the largest index, is 0,
        then nothing is written at all.
        """
        if not max_value:
            return
        coder, low = self._coder, _low_bits(max_value)
        self._values[plane + 1] = np.pad((indices >> low).astype(np.int32), MARGIN, "edge")
        stored = fit_predictor(
            self._values, self._residuals, plane, present, self._candidate_references(plane)
        )
        # Undo what the fitting wrote, so that the encoder sees what the decoder will.
        self._values[plane + 1, :MARGIN] = self._residuals[plane + 1] = 0
        references, count = stored.references, len(stored.taps)
        write_numbers(
            coder, NumberFamily.FIELD, [len(references), *references, count, stored.precision]
        )
        write_numbers(coder, NumberFamily.TAP, stored.taps)
        write_numbers(coder, NumberFamily.FEATURE, stored.features)
        self._code(plane, max_value >> low, present, stored)
        if low:
            code_low_bits(coder, low, indices[present].astype(np.int64))

    def read(self, plane: int, max_value: int, present: Array) -> Array:
        """Read a plane's predictor and pixels, and return its H×W indices."""
        coder, layout, low = self._coder, self._layout, _low_bits(max_value)
        if max_value:
            references = [
                read_field(coder, 1, plane) for _ in range(read_field(coder, 0, MAX_REFERENCES))
            ]
            count = read_field(coder, 1, MAX_CLASSES)
            precision = read_field(coder, 0, WEIGHT_BITS)
            taps, features = (
                read_numbers(coder, family, count * terms).reshape(count, terms)
                for family, terms in (
                    (NumberFamily.TAP, len(layout.taps(references))),
                    (NumberFamily.FEATURE, len(layout.features(references)) + 1),
                )
            )
            classes = np.zeros((-(-layout.height // BLOCK), -(-layout.width // BLOCK)), np.uint8)
            stored = StoredPredictor(references, precision, taps, features, classes)
            self._code(plane, max_value >> low, present, stored)
        indices = self._values[plane + 1, MARGIN:-MARGIN, MARGIN:-MARGIN]
        if low:
            rest = np.zeros(np.count_nonzero(present), np.int64)
            code_low_bits(coder, low, rest)
            indices = indices.astype(np.uint64) << low
            indices[present] |= rest.view(np.uint64)
        return indices

    def _candidate_references(self, plane: int) -> Sequence[int]:
        """Return the planes that may help to predict this one, each as how many planes back it is.

        They are earlier channels of this frame, and corresponding channels of earlier frames.
        """
        channels = self._channels
        by_position = (channels, 2 * channels), (1, channels, channels + 1), (1, 2, channels)
        return [back for back in by_position[min(plane % channels, 2)] if back <= plane]

    def _code(self, plane: int, max_value: int, present: Array, stored: StoredPredictor) -> None:
        """Code the block classes and then the pixels, in either direction."""
        # The kernel takes two references, so a single one is given twice.
        layout, backs = self._layout, [*stored.references] * 2 or [0, 0]
        _code_classes(self._coder, FIRST_CLASS_MODEL, len(stored.taps), stored.classes)
        place = PhotoPlane(
            self._values.reshape(-1),
            self._residuals.reshape(-1),
            layout.start(plane),
            layout.stride,
            max_value,
            present,
            (-backs[0] * layout.size, -backs[1] * layout.size),
            len(stored.references),
        )
        mixer = self._mixers[min(plane % self._channels, _MIXERS - 1)]
        _code_plane(self._coder, place, layout.expand(stored), mixer)


def _low_bits(max_value: int) -> int:
    """Return how many low bits of each index are stored raw, because only 31 are predicted."""
    return max(max_value.bit_length() - _VALUE_BITS, 0)


@kernel
def _code_classes(coder: RangeCoder, models: int, count: int, classes: Array) -> None:
    """Code which of the `count` predictors each 8×8 block uses, in unary.

    The context is the choice of the blocks to the left and above. Decoding fills `classes`.
    """
    for row in range(classes.shape[0]):
        for column in range(classes.shape[1]):
            left = signed(classes[row, column - 1]) if column else 0
            above = signed(classes[row - 1, column]) if row else 0
            context, block_class = models + (left * MAX_CLASSES + above) * MAX_CLASSES, 0
            while block_class < count - 1 and code_bit(
                coder, context + block_class, classes[row, column] > block_class
            ):
                block_class += 1
            classes[row, column] = block_class


@kernel(allocates=True)
def _code_plane(
    coder: RangeCoder, plane: PhotoPlane, predictor: ExpandedPredictor, mixer: MixerState
) -> None:
    """Encode or decode the pixels of one plane, row by row.

    The margin, and pixels outside the mask `plane.present`, are filled from their neighbours.
    """
    height, width = plane.present.shape
    taps = len(predictor.taps)
    words = np.empty((predictor.weights.shape[1], 2 * predictor.classes.shape[1]), np.int64)
    columns = words.view(np.int16)  # This holds each term's weight in each column.
    sums = np.empty((2, width), np.int64)
    for y in range(height):
        start = plane.start + y * plane.stride
        if y % BLOCK == 0:
            _spread_weights(predictor.weights, predictor.classes[y // BLOCK], words)
        for x in range(width):
            sums[0, x], sums[1, x] = 1 << WEIGHT_BITS - FRACTION_BITS - 1, columns[-1, x] * 64
        far_taps, far_features = predictor.taps[_NEAR_TAPS:], predictor.features[_NEAR_FEATURES:]
        _add_terms(plane.values, start, far_taps, columns[_NEAR_TAPS:], sums[0])
        _add_terms(plane.residuals, start, far_features, columns[taps + _NEAR_FEATURES :], sums[1])
        _code_row(coder, plane, predictor, mixer, sums, y)
        if y == 0:
            _repeat_row(plane, start, -plane.stride)
    _repeat_row(plane, plane.start + (height - 1) * plane.stride, plane.stride)


@kernel(inline=True)
def _spread_weights(weights: Array, classes: Array, words: Array) -> None:
    """Copy each block's 16-bit predictor weights to all eight of its columns of pixels.

    `classes` is one row of blocks. `words` has a row for each term, with four columns in each
    64-bit word.
    """
    for term in range(len(words)):
        row = words[term]
        for block in range(len(classes)):
            word = (weights[classes[block], term] & 0xFFFF) * 0x0001_0001_0001_0001
            row[np.uint64(2 * block)] = row[np.uint64(2 * block + 1)] = word


@kernel
def _add_terms(array: Array, start: int, offsets: Array, weights: Array, sums: Array) -> None:
    """Add weighted neighbours to `sums`, which has an element for each pixel of one row.

    The row begins at `start` in the flat `array`, and the neighbours lie at `offsets` from each
    pixel. `weights` is offsets × pixels.
    """
    whole = len(offsets) // 4 * 4
    # Adding four terms at a time avoids most loads and stores of the sums.
    for term in range(0, whole, 4):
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
    coder: RangeCoder,
    plane: PhotoPlane,
    predictor: ExpandedPredictor,
    mixer: MixerState,
    sums: Array,
    y: int,
) -> None:
    """Predict and code the pixels of one row.

    A pixel that is not coded copies a coded one up to three columns away, or else the pixel above
    it.
    """
    values, residuals, present = plane.values, plane.residuals, plane.present[y]
    start, classes = plane.start + y * plane.stride, predictor.classes[y // BLOCK]
    features, gap = len(predictor.taps), signed(MARGIN)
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
            for term in range(_NEAR_TAPS):
                predicted += weights[term] * read_at(values, at - 1 - term)
            for term in range(_NEAR_FEATURES):
                expected += weights[np.uint64(features + term)] * read_at(residuals, at - 1 - term)
            predicted >>= WEIGHT_BITS - FRACTION_BITS
            predicted = min(max(predicted, 0), plane.max_value << FRACTION_BITS)
            expected = min(max(expected >> WEIGHT_BITS, 0), _MAX_RESIDUAL)
        else:
            predicted = read_at(values, at - 1) << FRACTION_BITS
            expected = read_at(residuals, at - 1) + read_at(residuals, at - 2) >> 1
        value = _code_value(coder, plane, mixer, at, predicted, error_bucket(expected))
        values[np.uint64(at)] = value
        residuals[np.uint64(at)] = min(abs((value << FRACTION_BITS) - predicted), _MAX_RESIDUAL)
        if gap:
            for back in range(min(gap, MARGIN)):
                _copy(plane, at - 1 - back, at)
            gap = 0


@kernel(inline=True)
def _code_value(
    coder: RangeCoder, plane: PhotoPlane, mixer: MixerState, at: int, predicted: int, bucket: int
) -> int:
    """Choose the three contexts of a value, and code its residual from the prediction.

    The contexts are the expected error, where the neighbours' values lie relative to the
    prediction, and a hash of the colour. They capture what a weighted sum cannot: that a value
    tends to repeat a neighbour exactly, or to change just as another plane does.
    """
    values, up = plane.values, plane.stride
    centre = predicted + 8 >> FRACTION_BITS
    fraction = predicted - (centre << FRACTION_BITS)
    # Residuals are mirrored if need be, so that the prediction is never below `centre`, its rounded
    # value.
    flip = fraction >> 63
    shift, octave = _SHIFT_OF_BUCKET[np.uint64(bucket)], min(bucket // 3, 7)
    west, north = read_at(values, at - 1) - centre, read_at(values, at - up) - centre
    if plane.reference_count:
        first = at + plane.references[0]
        there = read_at(values, first)
        west += there - read_at(values, first - 1)
        north += there - read_at(values, first - up)
        hue = read_at(values, at + plane.references[1]) - there >> shift
        guesses, colour = 5 * octave, 1021 * (centre - there >> shift) + hue
    else:
        guesses = 5 * octave + _guess_bucket(read_at(values, at - up + 1) - centre, flip, shift)
        colour = centre >> shift
    guesses = 5 * (5 * guesses + _guess_bucket(west, flip, shift)) + _guess_bucket(
        north, flip, shift
    )
    hashed = ((2 * colour - flip) * 2654435761 & 0xFFFFFFFF) >> 32 - _HASH_BITS
    contexts = (
        _NODES * (4 * bucket + (0 if shift else (fraction ^ flip) >> 1)),
        _NODES * (_GUESS_CONTEXTS + guesses),
        _NODES * (_COLOUR_CONTEXTS + hashed),
    )
    uses = mixer.uses[np.uint64(bucket)]
    mixer.uses[np.uint64(bucket)] = min(uses + 1, len(_RATES) - 1)
    mix = MixerInput(mixer.logits, contexts, _RATES[np.uint64(uses)])
    residual = _code_residual(coder, mix, shift, (read_at(values, at) - centre ^ flip) - flip)
    return min(max(centre + (residual ^ flip) - flip, 0), plane.max_value)


@kernel(inline=True)
def _guess_bucket(distance: int, flip: int, shift: int) -> int:
    """Return a bucket from 0 to 4 for how far a guess at the value lies from the prediction.

    A guess is a neighbour's value, corrected by any change in the reference plane. The distance is
    first mirrored and scaled in the same way as the residual.
    """
    return min(max((distance ^ flip) - flip + (1 << shift >> 1) >> shift, -2), 2) + 2


@kernel(inline=True)
def _copy(plane: PhotoPlane, target: int, source: int) -> None:
    """Copy a pixel's value and residual to another pixel."""
    plane.values[np.uint64(target)] = plane.values[np.uint64(source)]
    plane.residuals[np.uint64(target)] = plane.residuals[np.uint64(source)]


@kernel
def _repeat_row(plane: PhotoPlane, start: int, direction: int) -> None:
    """Fill the margin above or below the plane with copies of the row at `start`."""
    for distance in range(1, MARGIN + 1):
        for at in range(start - MARGIN, start - MARGIN + plane.stride):
            _copy(plane, at + distance * direction, at)


def _sigmoid_table() -> Array:
    """Tabulate the logistic function with an integer recurrence, the same on every machine."""
    odds, upper = 1 << 32, []
    for _ in range(_MAX_LOGIT):
        upper.append((1 << 48) // ((1 << 32) + odds))
        odds -= odds >> 6
    return np.array([65536 - probability for probability in upper[::-1]] + upper, np.uint16)


_SIGMOID = _sigmoid_table()


@kernel(inline=True)
def _code_mixed(coder: RangeCoder, mix: MixerInput, node: int, bit: bool) -> bool:
    """Code one bit with the sigmoid of the sum of three contexts' logits, and update them.

    `node` says which bit of the residual's code this is. Each logit takes a gradient step.
    """
    logits, (first, second, third) = mix.logits, mix.contexts
    a, b, c = np.uint64(first + node), np.uint64(second + node), np.uint64(third + node)
    held = signed(logits[a]), signed(logits[b]), signed(logits[c])
    total = held[0] + held[1] + held[2] >> 10
    probability = signed(
        _SIGMOID[np.uint64(min(max(total, -_MAX_LOGIT), _MAX_LOGIT - 1) + _MAX_LOGIT)]
    )
    bit = code_with_probability(coder, probability, bit)
    step = (65536 - 65536 * bit - probability) * mix.rate + 512 >> 10
    logits[a], logits[b], logits[c] = held[0] + step, held[1] + step, held[2] + step
    return bit


@kernel(inline=True)
def _code_residual(coder: RangeCoder, mix: MixerInput, shift: int, value: int) -> int:
    """Code a residual as whether it is 0, its sign, and its magnitude in a Golomb code."""
    if not _code_mixed(coder, mix, signed(_ZERO), value != 0):
        return 0
    negative = _code_mixed(coder, mix, signed(_SIGN), value < 0)
    rest, number = abs(value) - 1, signed(0)
    while number < _UNARY_BITS:
        node = _UNARY + 2 * min(number, _UNARY_NODES - 1) + negative
        if not _code_mixed(coder, mix, node, rest >> shift > number):
            break
        number += 1
    if number == _UNARY_BITS:
        number += code_gamma(coder, (rest >> shift) - _UNARY_BITS + 1, signed(_LONGEST)) - 1
    if shift:
        bit = _code_mixed(coder, mix, _REMAINDER + (number > 0), rest >> shift - 1 & 1 == 1)
        number = code_raw_bits(coder, 2 * number + bit, shift - 1, rest)
    return (number + 1) * (1 - 2 * negative)
