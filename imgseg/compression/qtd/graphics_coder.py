"""Coding of screenshots, maps and masks, with a colour cache and a quad-tree of flat blocks.

Pixels are coded in reading order, with all their channels together. A pixel takes a colour that the
cache offers, or else each sample is coded as its residual from a short linear predictor. Flags
after a pixel may then extend its colour over a square leaf, whose other pixels are skipped.

The coder can also quantise each residual within a bound, as near-lossless JPEG-LS does, and
`closed_loop` chooses the settings for that. Every tile of a version 1 file uses this coder.

The same kernels encode and decode. Start reading at `_code_tile`, which calls `_code_from_cache`,
`_code_sample` and `_code_leaf` for the three steps of each pixel.
"""

from collections.abc import Sequence, Sized
from itertools import chain
from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd.range_coder import (
    SIGNED_MODELS,
    NumberFamily,
    RangeCoder,
    code_bit,
    code_signed,
    error_bucket,
    new_models,
    read_at,
    read_field,
    write_numbers,
)
from imgseg.core.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed, unrolled
from imgseg.segmentation.quadtree import Pyramid

MAX_GRAPHICS_VALUE = 65535

# Each channel, in coding order, has the half step of its quantiser, and a value to keep exact or −1
# for none. A residual is coded as a multiple of twice the half step, plus 1.
ChannelLimits = Sequence[tuple[int, int]]

TAPS, FEATURES = 9, 6  # This many terms predict a value, and this many the size of its residual.
WEIGHT_BITS = 6  # The weights are in 64ths.
MARGIN = 2  # A tile is padded by this many pixels above it and on either side.

# These are the columns of the channel table, which has a row for each channel in coding order: the
# channel, the two that are coded before it, the quantiser's half step, the nodata value (−1 for
# none), and the fixed-point reciprocal of the step.
CHANNEL, PREVIOUS, SECOND_PREVIOUS, HALF_STEP, NODATA, RECIPROCAL = range(6)
# These are the columns of the encoder's table of tolerances, which has a row for each channel: the
# error bound, how far a decoded value may lie below and above its original in the current row of
# pixels, the drift (the sum of the signed errors so far), and the limit on the drift.
_BOUND, _BELOW, _ABOVE, _DRIFT, _MAX_DRIFT = range(5)
# With this many bits, multiplying by a reciprocal divides any 18-bit number exactly.
RECIPROCAL_BITS = 36

MIN_LEVEL, MAX_LEVEL = 2, 6  # Leaves are single pixels, or from 4 to 64 on a side.
CACHE_BITS = 14  # Each of the cache's two hash tables has an index of this many bits.
CANDIDATES, CACHE_CONTEXTS, LEAF_CONTEXTS, BUCKETS = 4, 512, 12, 64

# These say where each family of adaptive models starts.
LEAF_MODELS = 0
CACHE_MODELS = LEAF_MODELS + (MAX_LEVEL + 1) * LEAF_CONTEXTS
NODATA_MODELS = CACHE_MODELS + CANDIDATES * CACHE_CONTEXTS
WEIGHT_MODELS = NODATA_MODELS + 9
SAMPLE_MODELS = WEIGHT_MODELS + SIGNED_MODELS

_MAX_BIAS = 0.049  # The mean error may be at most this share of the bound.
# The encoder starts to counter the drift at the first of these shares of the drift's limit, and
# does so with full force from the second.
_STEERING = 0.5, 0.95

_WEIGHT_SHIFT = 2  # This is the parameter of the Golomb code for the weights.

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_SHIFT_OF_BUCKET = np.maximum(np.arange(BUCKETS) - 17, 0) // 3


class GraphicsPlane(NamedTuple):
    """A tile's pixels with their margin, as flat uint16 arrays with interleaved channels."""

    values: Array  # These are the samples decoded so far.
    residuals: Array  # These are their absolute differences from their predictions.
    stride: int  # This is the offset from one row to the next.
    channels: Sized  # Its length is the number of channels, which the compiler thus knows.


class ChannelRules(NamedTuple):
    """The coding order, half step and nodata of each channel, and the largest value of any."""

    table: Array  # Each channel has a row, with the columns `CHANNEL` to `RECIPROCAL`.
    max_value: int


class GraphicsTile(NamedTuple):
    """The state that the encoder and the decoder both keep while they code a tile."""

    height: int
    width: int
    plane: GraphicsPlane
    levels: Array  # Each 4×4 cell has log₂ of the side of the leaf that covers it, or 0.
    hits: Array  # Each column has the cache candidate that it last took, from 1, or 0 for none.
    # This maps a hash of the neighbours to the pixel that last had them. It is empty if the cache
    # is off.
    cache: Array
    weights: Array

    @property
    def decoded(self) -> Array:
        """The H×W×C values, without their margin."""
        padded = self.plane.values.reshape(self.height + MARGIN, self.width + 2 * MARGIN, -1)
        return padded[MARGIN:, MARGIN:-MARGIN]


class EncoderInput(NamedTuple):
    """A tile's original samples, their quad-tree, and the errors allowed in each channel.

    When decoding, the arrays are empty.
    """

    samples: Array  # These are the original samples, laid out as the plane is.
    flat: Array  # Each 2×2 cell has log₂ of the side of the largest one-colour block that holds it.
    close: Array  # This is the same for the largest block whose range is small enough for a leaf.
    tolerances: Array  # Each channel has a row, with the columns `_BOUND` to `_MAX_DRIFT`.


class GraphicsSettings(NamedTuple):
    """The encoder's choices for a block of pixels. The defaults are for lossless graphics."""

    cached: bool = True
    weights: Array | None = None  # None stands for the default weights.
    limits: ChannelLimits = ()
    bounds: Sequence[int] = ()  # Each channel has an error bound, of at least its half step.


class CodedBlock(NamedTuple):
    """The graphics encoder's state after it has coded one H×W×C array of pixels."""

    rules: ChannelRules
    tile: GraphicsTile
    source: EncoderInput

    @property
    def is_unbiased(self) -> bool:
        """Whether each channel's mean signed error is under about a twentieth of its bound."""
        tolerances = self.source.tolerances
        return bool((np.abs(tolerances[:, _DRIFT]) <= tolerances[:, _MAX_DRIFT]).all())

    def terms(self, pixels: Array, position: int) -> Array:
        """Return the data for refitting one channel's predictor, with a column for each pixel.

        `pixels` holds flat offsets, and `position` is the channel's place in the coding order. The
        rows are the nine taps that predict a value, the six features that predict the size of its
        residual, and the target: the original sample minus the decoded one to its north.
        """
        terms, row = np.empty((TAPS + FEATURES + 1, len(pixels))), self.rules.table[position]
        # An array in place of a tuple lets one compiled kernel serve any number of channels.
        plane = self.tile.plane._replace(channels=np.zeros(len(self.rules.table)))
        _list_terms(plane, self.source.samples, pixels, position, row, terms)
        return terms


_LOSSLESS = GraphicsSettings()
_NO_LEVELS = np.empty((0, 0), np.uint8)
_NO_SOURCE = EncoderInput(
    np.empty(0, np.uint16), _NO_LEVELS, _NO_LEVELS, np.empty((0, 0), np.int64)
)


def write_graphics(
    coder: RangeCoder,
    planes: Sequence[Array],
    max_value: int,
    settings: GraphicsSettings = _LOSSLESS,
) -> CodedBlock:
    """Encode `planes`, the H×W values of each channel in coding order, with the graphics coder."""
    (height, width), channels = planes[0].shape, len(planes)
    limits, bounds = settings.limits or [(0, -1)] * channels, settings.bounds or [0] * channels
    write_numbers(coder, NumberFamily.FIELD, [settings.cached, *chain(*limits)])
    padded = np.zeros((height + MARGIN, width + 2 * MARGIN, channels), np.uint16)
    tolerances = np.zeros((channels, _MAX_DRIFT + 1), np.int64)
    for position, (plane, bound) in enumerate(zip(planes, bounds, strict=True)):
        padded[MARGIN:, MARGIN:-MARGIN, position] = plane
        if bound:
            # Zeros are exact, so they are left out of the mean error.
            max_drift = _MAX_BIAS * bound * np.count_nonzero(plane)
            tolerances[position] = bound, bound, bound, 0, max_drift
    pyramid = Pyramid(Image(padded[MARGIN:, MARGIN:-MARGIN]))
    flat = pyramid.leaf_levels(0)
    # Only a block whose range is at most twice the bound can be one colour.
    close = pyramid.leaf_levels(2 * bounds[0]) if bounds[0] else flat
    source = EncoderInput(padded.reshape(-1), flat, close, tolerances)
    rules, shape = channel_rules(range(channels), limits, max_value), (height, width, channels)
    tile = code_pixels(coder, rules, shape, settings.cached, source, settings.weights)
    return CodedBlock(rules, tile, source)


def read_graphics(coder: RangeCoder, shape: tuple[int, ...], max_value: int) -> Array:
    """Read what `write_graphics` wrote, and return the H×W×C values."""
    cached = bool(read_field(coder, 0, 1))
    limits = [
        (read_field(coder, 0, MAX_GRAPHICS_VALUE), read_field(coder, -1, max_value))
        for _ in range(shape[2])
    ]
    rules = channel_rules(range(shape[2]), limits, max_value)
    return code_pixels(coder, rules, shape, cached).decoded


def channel_rules(order: Sequence[int], limits: ChannelLimits, max_value: int) -> ChannelRules:
    """Build the table of per-channel parameters that the coding kernels read.

    `order` lists the channels in coding order. For each of them, `limits` gives the half step of
    its quantiser, and a nodata value to keep exact or −1 for none.
    """
    half_steps, nodata = zip(*limits, strict=True)
    reciprocals = [(1 << RECIPROCAL_BITS) // (2 * half + 1) + 1 for half in half_steps]
    earlier = ([*order[-back:], *order[:-back]] for back in (1, 2))
    table = np.array([order, *earlier, half_steps, nodata, reciprocals]).T.copy()
    return ChannelRules(table, max_value)


def code_pixels(
    coder: RangeCoder,
    rules: ChannelRules,
    shape: tuple[int, ...],
    cached: bool,
    source: EncoderInput = _NO_SOURCE,
    weights: Array | None = None,
) -> GraphicsTile:
    """Encode or decode a tile's predictor weights and pixels, and return the final state.

    The adaptive models start untrained. `shape` is H×W×C, and `cached` turns the colour cache on.
    An encoder passes the original samples in `source`, and `weights` if they are not the defaults.
    """
    height, width, channels = shape
    coder = coder._replace(models=new_models(SAMPLE_MODELS + channels * BUCKETS * SIGNED_MODELS))
    changes = np.zeros_like(defaults := _default_weights(channels))
    if weights is not None:
        changes[:] = weights - defaults
    _code_weights(coder, changes.reshape(-1))
    values, residuals = np.zeros((2, height + MARGIN, width + 2 * MARGIN, channels), np.uint16)
    cell, stride = 1 << MIN_LEVEL, values[0].size
    tile = GraphicsTile(
        height,
        width,
        GraphicsPlane(values.reshape(-1), residuals.reshape(-1), stride, unrolled(channels)),
        levels=np.zeros((-(-height // cell), -(-width // cell)), np.uint8),
        hits=np.zeros(width + 1, np.uint8),
        cache=np.zeros(cached * 2 << CACHE_BITS, np.int32),
        weights=defaults + changes,
    )
    _code_tile(coder, rules, tile, source)
    return tile


def _default_weights(channels: int) -> Array:
    """Return the predictor's default weights, in 64ths. A tile stores its differences from them.

    Each channel has a row, with the weights of the taps and then those of the context features.
    """
    weights = np.zeros((channels, TAPS + FEATURES), np.int32)
    weights[:, :3] = 40, -16, 12
    weights[1:, 3:7] = 56, -35, 14, -10
    weights[:, TAPS:] = 11, 8, 5, 7, 4, 16
    return weights


@kernel(inline=True)
def _gather_terms(
    plane: GraphicsPlane, pixel: int, position: int, row: Array
) -> tuple[int, tuple[int, ...]]:
    """Return the sample to the north of a pixel, and the predictor's taps and context features.

    `position` is the channel's place in the coding order, and `row` is its row of the channel
    table.
    """
    values, residuals, up, left = plane.values, plane.residuals, plane.stride, len(plane.channels)
    at, first, second = pixel + row[CHANNEL], pixel + row[PREVIOUS], pixel + row[SECOND_PREVIOUS]
    north, north1, north2 = (
        read_at(values, at - up),
        read_at(values, first - up),
        read_at(values, second - up),
    )
    west = read_at(values, at - left) - north
    north_west = read_at(values, at - up - left) - north
    north_east = read_at(values, at - up + left) - north
    # Where no earlier channel is known at this pixel, look two pixels back instead.
    here1 = (
        read_at(values, first) - north1 if position > 0 else read_at(values, at - 2 * left) - north
    )
    here2 = (
        read_at(values, second) - north2 if position > 1 else read_at(values, at - 2 * up) - north
    )
    return north, (
        west,
        north_west,
        north_east,
        here1,
        read_at(values, first - left) - north1,
        read_at(values, first - up - left) - north1,
        read_at(values, first - up + left) - north1,
        here2,
        read_at(values, second - left) - north2,
        read_at(residuals, at - left),
        read_at(residuals, at - up),
        read_at(residuals, at - up + left),
        read_at(residuals, first),  # This is still 0 for the first channel.
        abs(west - north_west) + abs(north_west) + abs(north_east),
        2 * row[HALF_STEP] + 1,
    )


@kernel
def _list_terms(
    plane: GraphicsPlane, samples: Array, pixels: Array, position: int, row: Array, terms: Array
) -> None:
    """Fill a column of `terms` with each pixel's taps, context features and value to predict."""
    for column in range(len(pixels)):
        north, own = _gather_terms(plane, pixels[column], position, row)
        for term in range(TAPS + FEATURES):
            terms[term, column] = own[term]
        if position == 0:  # The previous channel's residual was still 0 when this one was coded.
            terms[TAPS + 3, column] = 0
        terms[-1, column] = read_at(samples, pixels[column] + row[CHANNEL]) - north


@kernel(inline=True)
def _colour_key(plane: GraphicsPlane, pixel: int) -> int:
    """Return a hash of a decoded pixel's colour. It has no collisions for up to three channels."""
    key = 0
    for channel in range(len(plane.channels)):
        key = key * 65537 + signed(plane.values[np.uint64(pixel + channel)])
    return key


@kernel(inline=True)
def _allowed_values(source: EncoderInput, position: int, wanted: int) -> tuple[int, int]:
    """Return the least and the greatest value that the sample `wanted` may decode to.

    A sample of zero may not rise, so it stays zero.
    """
    tolerance = source.tolerances[np.uint64(position)]
    return wanted - tolerance[_BELOW], wanted + tolerance[_ABOVE] * (wanted != 0)


@kernel
def _steer(plane: GraphicsPlane, source: EncoderInput, start: int, width: int) -> None:
    """Adjust the errors allowed in the next row of pixels, to keep the mean error near zero.

    Predictions lag behind a gradient, so the errors can lean to one side. The signed errors of the
    row at offset `start` are added to each channel's running sum. As that sum nears its limit, the
    error allowed on that side narrows to nothing.
    """
    channels, (gentle, full) = len(plane.channels), _STEERING
    decoded, samples = plane.values[start:], source.samples[start:]
    for position in range(channels):
        tolerance = source.tolerances[position]
        bound, drift = tolerance[_BOUND], tolerance[_DRIFT]
        if bound:
            for x in range(width):
                at = x * channels + position
                drift += read_at(decoded, at) - read_at(samples, at)
            force = (abs(drift) / (tolerance[_MAX_DRIFT] + 1) - gentle) / (full - gentle)
            narrowing = min(max(int(bound * force), 0), bound)
            tolerance[_BELOW] = bound - narrowing * (drift < 0)
            tolerance[_ABOVE] = bound - narrowing * (drift > 0)
            tolerance[_DRIFT] = drift


@kernel(inline=True)
def _is_within_bound(
    rules: ChannelRules, plane: GraphicsPlane, colour: int, source: EncoderInput, pixel: int
) -> bool:
    """Return whether a decoded pixel may stand for an original pixel, within the error bound.

    `colour` is the offset of the decoded pixel, and `pixel` that of the original. Each channel must
    also be nodata in both pixels or in neither.
    """
    fits = True
    for position in range(len(plane.channels)):
        row = rules.table[position]
        value = signed(plane.values[np.uint64(colour + row[CHANNEL])])
        wanted = signed(source.samples[np.uint64(pixel + row[CHANNEL])])
        lowest, highest = _allowed_values(source, position, wanted)
        fits &= (lowest <= value) & (value <= highest)
        fits &= (value == row[NODATA]) == (wanted == row[NODATA])
    return fits


@kernel
def _code_weights(coder: RangeCoder, changes: Array) -> None:
    """Code the differences between the weights and their defaults. Decoding fills `changes`."""
    for at in range(len(changes)):
        changes[at] = code_signed(
            coder, signed(WEIGHT_MODELS), signed(_WEIGHT_SHIFT), signed(changes[at])
        )


@kernel
def _code_tile(
    coder: RangeCoder, rules: ChannelRules, tile: GraphicsTile, source: EncoderInput
) -> None:
    """Code every pixel that no earlier leaf covers, and the size of the leaf that starts there."""
    plane, channels = tile.plane, len(tile.plane.channels)
    for y in range(tile.height):
        start = (y + MARGIN) * plane.stride + MARGIN * channels
        _extend_sides(plane, start, tile.width)
        levels, x = tile.levels[y >> MIN_LEVEL], signed(0)
        while x < tile.width:
            level = signed(levels[np.uint64(x >> MIN_LEVEL)])
            if level == 0:
                pixel = start + x * channels
                if y == 0:
                    _extend_top(plane, pixel)
                if not (len(tile.cache) and _code_from_cache(coder, rules, tile, source, pixel, x)):
                    for position in range(channels):
                        _code_sample(coder, rules, tile, source, pixel, position)
                if (x | y) & (1 << MIN_LEVEL) - 1 == 0:
                    level = _code_leaf(coder, rules, tile, source, pixel, y, x)
            x += 1 << level
        if coder.encoding:
            _steer(plane, source, start, tile.width)


@kernel(inline=True)
def _extend_sides(plane: GraphicsPlane, start: int, width: int) -> None:
    """Fill the margin to the left of the row at `start`, and to the right of the row above it."""
    values, up, left = plane.values, plane.stride, len(plane.channels)
    for at in range(start, start + left):
        values[at - left] = values[at - 2 * left] = values[at - up]
        end = at - up + width * left
        values[end] = values[end - left]


@kernel(inline=True)
def _extend_top(plane: GraphicsPlane, pixel: int) -> None:
    """Fill the margin above a pixel of the first row with the colour of its western neighbour."""
    values, up, left = plane.values, plane.stride, len(plane.channels)
    for at in range(pixel, pixel + left):
        values[at - up - left] = values[at - up] = values[at - up + left] = values[at - left]
        values[at - 2 * up] = values[at - left]


@kernel(inline=True)
def _code_leaf(
    coder: RangeCoder,
    rules: ChannelRules,
    tile: GraphicsTile,
    source: EncoderInput,
    pixel: int,
    y: int,
    x: int,
) -> int:
    """Code the size of the leaf that starts at a pixel, fill the leaf, and return its level.

    There is one flag for each doubling of the side. The level is log₂ of the side, or 0 for a
    single pixel.
    """
    plane, row, column = tile.plane, y >> MIN_LEVEL, x >> MIN_LEVEL
    above = tile.levels[row - 1, column] if row else 0
    left = tile.levels[row, column - 1] if column else 0
    key = _colour_key(plane, pixel)
    equal_neighbours = signed(key == _colour_key(plane, pixel - plane.stride))
    equal_neighbours += key == _colour_key(plane, pixel - len(plane.channels))
    level = signed(0)
    for larger in range(MIN_LEVEL, MAX_LEVEL + 1):
        if (x | y) & (1 << larger) - 1:
            break
        fits = coder.encoding and larger <= source.close[y >> 1, x >> 1]
        if fits and larger > source.flat[y >> 1, x >> 1]:
            rows, columns = min(1 << larger, tile.height - y), min(1 << larger, tile.width - x)
            fits = _covers(rules, plane, source, pixel, rows, columns)
        context = 4 * equal_neighbours + 2 * (above >= larger) + (left >= larger)
        if not code_bit(coder, LEAF_MODELS + LEAF_CONTEXTS * larger + context, fits):
            break
        level = larger
    if level:
        _fill_leaf(tile, pixel, y, x, level)
    return level


@kernel
def _covers(
    rules: ChannelRules,
    plane: GraphicsPlane,
    source: EncoderInput,
    pixel: int,
    rows: int,
    columns: int,
) -> bool:
    """Return whether a decoded pixel's colour is within the error bound of a whole block.

    The block has `rows` × `columns` original pixels, and its top left corner is at offset `pixel`.
    """
    for down in range(rows):
        for across in range(columns):
            inside = pixel + down * plane.stride + across * len(plane.channels)
            if not _is_within_bound(rules, plane, pixel, source, inside):
                return False
    return True


@kernel
def _fill_leaf(tile: GraphicsTile, pixel: int, y: int, x: int, level: int) -> None:
    """Fill a quad-tree leaf with its top left pixel's colour, and record it in `tile.levels`."""
    values, channels = tile.plane.values, len(tile.plane.channels)
    rows, columns = min(1 << level, tile.height - y), min(1 << level, tile.width - x)
    top = values[pixel : pixel + columns * channels]
    for at in range(np.uint64(channels), np.uint64(len(top))):
        top[at] = top[at - np.uint64(channels)]
    for down in range(1, rows):
        below = values[pixel + down * tile.plane.stride :]
        for at in range(np.uint64(len(top))):
            below[at] = top[at]
    for row in range(y >> MIN_LEVEL, (y + rows - 1 >> MIN_LEVEL) + 1):
        for column in range(x >> MIN_LEVEL, (x + columns - 1 >> MIN_LEVEL) + 1):
            tile.levels[row, column] = level


@kernel(inline=True)
def _code_sample(
    coder: RangeCoder,
    rules: ChannelRules,
    tile: GraphicsTile,
    source: EncoderInput,
    pixel: int,
    position: int,
) -> None:
    """Code a sample as a quantised residual from its prediction, and store the decoded value."""
    plane, row, weights = (
        tile.plane,
        rules.table[np.uint64(position)],
        tile.weights[np.uint64(position)],
    )
    at = np.uint64(pixel + row[CHANNEL])
    wanted = signed(source.samples[at]) if coder.encoding else 0
    step, nodata, reciprocal = 2 * row[HALF_STEP] + 1, row[NODATA], row[RECIPROCAL]
    if nodata >= 0:
        context = plane.values[signed(at) - len(plane.channels)] == nodata
        context += 2 * (plane.values[signed(at) - plane.stride] == nodata)
        context += 4 * (position > 0 and plane.values[pixel + row[PREVIOUS]] == nodata)
        if code_bit(coder, NODATA_MODELS + context, wanted == nodata):
            plane.values[at] = nodata
            return
    north, terms = _gather_terms(plane, pixel, position, row)
    change, expected = 1 << WEIGHT_BITS - 1, 0
    for term in range(TAPS):
        change += weights[term] * terms[term]
    for term in range(TAPS, TAPS + FEATURES):
        expected += weights[term] * terms[term]
    predicted = min(max(north + (change >> WEIGHT_BITS), 0), rules.max_value)

    size = min(max(expected, 0), 1 << 26) * reciprocal >> RECIPROCAL_BITS + 1
    bucket = min(error_bucket(size), BUCKETS - 1)  # The size is in 32nds of a quantiser step.
    direction, steps = -1 if wanted < predicted else 1, 0
    if coder.encoding:
        # Take the fewest steps that reach an allowed value. If `_steer` has made that range
        # narrower than a step, they may overshoot the bound, and then one step fewer is taken.
        lowest, highest = _allowed_values(source, position, wanted)
        shortfall = max(lowest - predicted, predicted - highest, 0)
        steps = (shortfall + step - 1) * reciprocal >> RECIPROCAL_BITS
        reached = min(max(predicted + direction * steps * step, 0), rules.max_value)
        steps -= abs(reached - wanted) > source.tolerances[np.uint64(position), _BOUND]
    models = SAMPLE_MODELS + (position * BUCKETS + bucket) * SIGNED_MODELS
    shift = _SHIFT_OF_BUCKET[np.uint64(bucket)]
    steps = code_signed(coder, models, shift, direction * steps)
    value = min(max(predicted + steps * step, 0), rules.max_value)
    if value == nodata:  # The sample is known not to be nodata, so move it toward the original.
        value += 1 if code_bit(coder, NODATA_MODELS + 8, wanted > nodata) else -1
    plane.values[at], plane.residuals[at] = value, abs(value - predicted)


@kernel(inline=True)
def _code_from_cache(
    coder: RangeCoder,
    rules: ChannelRules,
    tile: GraphicsTile,
    source: EncoderInput,
    pixel: int,
    x: int,
) -> bool:
    """Try to code a pixel as a copy of an earlier one, and return whether that succeeded.

    The four candidates are the pixel that last had the same six neighbours, the one that last had
    the same two, and the pixels to the west and the north. Each distinct colour costs one flag.
    """
    plane, left, up = tile.plane, len(tile.plane.channels), tile.plane.stride
    west, north = _colour_key(plane, pixel - left), _colour_key(plane, pixel - up)
    north_west = _colour_key(plane, pixel - up - left)
    near = _hash(_hash(0, west), north)
    wide = _hash(_hash(near, north_west), _colour_key(plane, pixel - up + left))
    wide = _hash(
        _hash(wide, _colour_key(plane, pixel - 2 * left)), _colour_key(plane, pixel - 2 * up)
    )
    slots = _slot(wide), _slot(near) + np.uint64(1 << CACHE_BITS)
    places = signed(tile.cache[slots[0]]), signed(tile.cache[slots[1]]), pixel - left, pixel - up
    tile.cache[slots[0]] = tile.cache[slots[1]] = pixel
    first, second = _colour_key(plane, places[0]), _colour_key(plane, places[1])
    keys = first, second, west, north
    offered = (
        True,
        second != first,
        (west != first) & (west != second),
        ((north != first) & (north != second) & (north != west)),
    )
    hits = tile.hits[x:]
    context = 4 * min(hits[0], 3) + min(hits[1], 3)
    context = 8 * context + 4 * (first == second) + 2 * (west == north) + (north == north_west)
    hits[1] = 0
    for rank in range(CANDIDATES):
        if offered[rank]:
            model = CACHE_MODELS + rank * CACHE_CONTEXTS + 4 * context
            model += 2 * (keys[rank] == west) + (keys[rank] == north)
            fits = coder.encoding and _is_within_bound(rules, plane, places[rank], source, pixel)
            if code_bit(coder, model, fits):
                for channel in range(left):
                    value = plane.values[np.uint64(places[rank] + channel)]
                    plane.values[np.uint64(pixel + channel)] = value
                hits[1] = rank + 1
                return True
    return False


@kernel(inline=True)
def _hash(state: int, key: int) -> int:
    """Combine a hash with the key of one more colour."""
    return (state + key) * _HASH_MULTIPLIER


@kernel(inline=True)
def _slot(state: int) -> np.uint64:
    """Return the index that a hash has in one of the cache's tables."""
    return np.uint64(state) >> np.uint64(64 - CACHE_BITS)
