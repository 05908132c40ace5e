"""Codes one tile, in either direction: colours in reading order, and the quad-tree between them.

A leaf's colour is coded at its top left pixel, followed by the flags that give its size.
"""

from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd.predictor import CLUES, MARGIN, TAPS, WEIGHT_BITS, Plane, gather
from imgseg.compression.qtd.range_coder import NUMBER_MODELS, Coder, code_bit, code_magnitude
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed

MIN_LEVEL, MAX_LEVEL = 2, 6  # Leaves are single pixels, or from 4 to 64 on a side.
CACHE_BITS = 16
_CANDIDATES = 4
_HASH_MULTIPLIER = 0x2F0B4C47

# The expected error, in 32nds of a step, falls into one of three bands an octave.
_BANDS = 64
_BAND_OF_SMALL = (3 * np.log2(np.arange(1024) + 1)).astype(np.int64)

# Where each family of models starts.
_LEAF_MODELS = 0
_CACHE_MODELS = _LEAF_MODELS + (MAX_LEVEL + 1) * 12
_NODATA_MODELS = _CACHE_MODELS + _CANDIDATES * 512
_WEIGHT_MODELS = _NODATA_MODELS + 9
_SIGNED_MODELS = 2 + NUMBER_MODELS
_SAMPLE_MODELS = _WEIGHT_MODELS + _SIGNED_MODELS


def model_count(channels: int) -> int:
    return _SAMPLE_MODELS + channels * _BANDS * _SIGNED_MODELS


class Rules(NamedTuple):
    errors: Array  # For each channel, the largest error.
    nodata: Array  # For each channel, the value to keep exactly, or −1.
    highest: int


class Tile(NamedTuple):
    height: int
    width: int
    plane: Plane
    levels: Array  # For each 4×4 cell, log₂ of the side of the leaf that covers it, or 0.
    hits: Array  # For each column, which candidate its latest pixel took, from 1, or 0.
    cache: Array  # By hash of the neighbours, the pixel that last followed them. May be empty.
    weights: Array


class Source(NamedTuple):
    """What only the encoder knows. When decoding, the arrays are empty."""

    samples: Array  # Laid out as the plane is.
    levels: Array  # For each 2×2 cell, the largest leaf whose range is small enough.
    trace: Array  # Room for what the weights are fitted on, a row for each sample. May be empty.


@kernel(allocates=False)
def code_weights(coder: Coder, changes: Array) -> None:
    for at in range(len(changes)):
        changes[at] = _code_signed(coder, _WEIGHT_MODELS, 2, changes[at])


@kernel(allocates=False)
def code_tile(coder: Coder, rules: Rules, tile: Tile, source: Source) -> None:
    plane = tile.plane
    for y in range(tile.height):
        start = (y + MARGIN) * plane.stride + MARGIN * plane.channels
        _extend_sides(plane, start, tile.width)
        x = 0
        while x < tile.width:
            level = signed(tile.levels[y >> MIN_LEVEL, x >> MIN_LEVEL])
            if level == 0:
                pixel = start + x * plane.channels
                if y == 0:
                    _extend_top(plane, pixel)
                _code_colour(coder, rules, tile, source, pixel, x)
                if (x | y) & (1 << MIN_LEVEL) - 1 == 0:
                    level = _code_leaf(coder, rules, tile, source, pixel, y, x)
            x += 1 << level


@kernel(inline=True)
def _extend_sides(plane: Plane, start: int, width: int) -> None:
    values, _, stride, channels = plane
    for at in range(start, start + channels):
        values[at - channels] = values[at - 2 * channels] = values[at - stride]
        end = at - stride + width * channels
        values[end] = values[end - channels]


@kernel(inline=True)
def _extend_top(plane: Plane, pixel: int) -> None:
    """In the first row, every neighbour above stands for the one to the west."""
    values, _, stride, channels = plane
    for at in range(pixel, pixel + channels):
        for rows in (stride, 2 * stride):
            for columns in (-channels, 0, channels):
                values[at - rows + columns] = values[at - channels]


@kernel(inline=True)
def _code_colour(
    coder: Coder, rules: Rules, tile: Tile, source: Source, pixel: int, x: int
) -> None:
    if len(tile.cache) == 0 or not _code_from_cache(coder, rules, tile, source, pixel, x):
        for channel in range(tile.plane.channels):
            _code_sample(coder, rules, tile, source, pixel, channel)


@kernel(inline=True)
def _code_sample(
    coder: Coder, rules: Rules, tile: Tile, source: Source, pixel: int, channel: int
) -> None:
    plane, at = tile.plane, np.uint64(pixel + channel)
    wanted = signed(source.samples[at]) if coder.encoding else 0
    error, nodata = rules.errors[channel], rules.nodata[channel]
    if nodata >= 0:
        west = plane.values[pixel + channel - plane.channels] == nodata
        north_is = plane.values[pixel + channel - plane.stride] == nodata
        before = channel > 0 and plane.values[pixel + channel - 1] == nodata
        if code_bit(coder, _NODATA_MODELS + west + 2 * north_is + 4 * before, wanted == nodata):
            plane.values[at] = nodata
            return
    step = 2 * error + 1
    north, kind, terms = gather(plane, pixel, channel, step)
    weights = tile.weights[np.uint64(channel), np.uint64(kind)]
    change, expected = 1 << WEIGHT_BITS - 1, 0
    for term in range(TAPS):
        change += weights[term] * terms[term]
    for term in range(TAPS, TAPS + CLUES):
        expected += weights[term] * terms[term]
    predicted = min(max(north + (change >> WEIGHT_BITS), 0), rules.highest)
    if len(source.trace):
        record = source.trace[at]
        for term in range(TAPS + CLUES):
            record[term] = terms[term]
        record[-4], record[-3], record[-2] = wanted - north, wanted - predicted, expected
        record[-1] = kind + 1

    band = _band(np.uint32(min(max(expected, 0), 2**31)) // np.uint32(2 * step))
    steps = 0
    if coder.encoding:
        steps = signed(np.uint32(abs(wanted - predicted) + error) // np.uint32(step))
        steps = -steps if wanted < predicted else steps
    models = _SAMPLE_MODELS + (channel * _BANDS + band) * _SIGNED_MODELS
    steps = _code_signed(coder, models, max(band - 17, 0) // 3, steps)
    value = min(max(predicted + steps * step, 0), rules.highest)
    if value == nodata:  # It is not, so move it toward the truth.
        value += 1 if code_bit(coder, _NODATA_MODELS + 8, wanted > nodata) else -1
    plane.values[at], plane.residuals[at] = value, value - predicted


@kernel(inline=True)
def _band(expected: np.uint32) -> int:
    octaves, small = 0, signed(expected)
    while small >= len(_BAND_OF_SMALL):
        octaves, small = octaves + 1, small >> 1
    return min(signed(_BAND_OF_SMALL[np.uint64(small)]) + 3 * octaves, _BANDS - 1)


@kernel(inline=True)
def _code_signed(coder: Coder, models: int, shift: int, value: int) -> int:
    if not code_bit(coder, models, value != 0):
        return 0
    negative = code_bit(coder, models + 1, value < 0)
    size = code_magnitude(coder, models + 2, shift, abs(value) - 1) + 1
    return -size if negative else size


@kernel(allocates=False)
def _code_from_cache(
    coder: Coder, rules: Rules, tile: Tile, source: Source, pixel: int, x: int
) -> bool:
    """Offer the colours that last followed such neighbours, then the west and the north."""
    plane = tile.plane
    west, north = pixel - plane.channels, pixel - plane.stride
    near = _hashed(plane, _hashed(plane, 0, west), north)
    wide = _hashed(plane, _hashed(plane, near, north - plane.channels), north + plane.channels)
    wide = _hashed(plane, _hashed(plane, wide, west - plane.channels), north - plane.stride)
    near, wide = near >> 32 - CACHE_BITS, (wide >> 32 - CACHE_BITS) + (1 << CACHE_BITS)
    candidates = (signed(tile.cache[wide]), signed(tile.cache[near]), west, north)
    tile.cache[wide] = tile.cache[near] = pixel
    context = min(tile.hits[x], 3) * 4 + min(tile.hits[x + 1], 3)
    context = 2 * context + (candidates[0] > 0 and _same(plane, candidates[0], candidates[1]))
    context = 2 * context + _same(plane, west, north)
    context = 2 * context + _same(plane, north, north - plane.channels)
    tile.hits[x + 1] = 0
    for rank in range(_CANDIDATES):
        candidate = candidates[rank]
        fresh = candidate > 0
        for earlier in range(rank):
            fresh = fresh and not (
                candidates[earlier] > 0 and _same(plane, candidates[earlier], candidate)
            )
        if fresh:
            kind = 2 * _same(plane, candidate, west) + _same(plane, candidate, north)
            fits = coder.encoding and _fits(rules, plane, candidate, source.samples, pixel)
            if code_bit(coder, _CACHE_MODELS + rank * 512 + 4 * context + kind, fits):
                for channel in range(plane.channels):
                    plane.values[pixel + channel] = plane.values[candidate + channel]
                tile.hits[x + 1] = rank + 1
                return True
    return False


@kernel(inline=True)
def _hashed(plane: Plane, state: int, pixel: int) -> int:
    colour = 1
    for channel in range(plane.channels):
        colour = colour * 263 + plane.values[np.uint64(pixel + channel)]
    return (state + colour) * _HASH_MULTIPLIER & 0xFFFFFFFF


@kernel(inline=True)
def _same(plane: Plane, first: int, second: int) -> bool:
    difference = 0
    for channel in range(plane.channels):
        difference |= (
            plane.values[np.uint64(first + channel)] ^ plane.values[np.uint64(second + channel)]
        )
    return difference == 0


@kernel(inline=True)
def _fits(rules: Rules, plane: Plane, colour: int, samples: Array, pixel: int) -> bool:
    """Whether the decoded pixel `colour` may stand for the original at `pixel`."""
    fits = True
    for channel in range(plane.channels):
        value, wanted = (
            plane.values[np.uint64(colour + channel)],
            samples[np.uint64(pixel + channel)],
        )
        fits &= abs(value - wanted) <= rules.errors[channel]
        fits &= (value == rules.nodata[channel]) == (wanted == rules.nodata[channel])
    return fits


@kernel(allocates=False)
def _code_leaf(
    coder: Coder, rules: Rules, tile: Tile, source: Source, pixel: int, y: int, x: int
) -> int:
    """Grow the leaf that starts here while the flags say so, fill it, and return its level."""
    plane, row, column = tile.plane, y >> MIN_LEVEL, x >> MIN_LEVEL
    above = tile.levels[row - 1, column] if row else 0
    left = tile.levels[row, column - 1] if column else 0
    calm = _same(plane, pixel, pixel - plane.stride) + _same(plane, pixel, pixel - plane.channels)
    level = 0
    for larger in range(MIN_LEVEL, MAX_LEVEL + 1):
        if (x | y) & (1 << larger) - 1:
            break
        rows, columns = min(1 << larger, tile.height - y), min(1 << larger, tile.width - x)
        fits = coder.encoding and larger <= source.levels[y >> 1, x >> 1]
        for down in range(rows if fits and rules.errors[0] else 0):
            for across in range(columns):
                inside = pixel + down * plane.stride + across * plane.channels
                fits &= _fits(rules, plane, pixel, source.samples, inside)
        context = 4 * calm + 2 * (above >= larger) + (left >= larger)
        if not code_bit(coder, _LEAF_MODELS + 12 * larger + context, fits):
            break
        level = larger
    if level:
        _fill_leaf(tile, pixel, y, x, level)
    return level


@kernel(inline=True)
def _fill_leaf(tile: Tile, pixel: int, y: int, x: int, level: int) -> None:
    values, _, stride, channels = tile.plane
    rows, columns = min(1 << level, tile.height - y), min(1 << level, tile.width - x)
    for at in range(np.uint64(pixel + channels), np.uint64(pixel + columns * channels)):
        values[at] = values[at - np.uint64(channels)]
    top = values[pixel : pixel + columns * channels]
    for down in range(1, rows):
        below = values[pixel + down * stride :]
        for at in range(len(top)):
            below[at] = top[at]
    for row in range(y >> MIN_LEVEL, (y + rows - 1 >> MIN_LEVEL) + 1):
        for column in range(x >> MIN_LEVEL, (x + columns - 1 >> MIN_LEVEL) + 1):
            tile.levels[row, column] = level
