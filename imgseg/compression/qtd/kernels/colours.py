"""Codes one pixel's colour: as a recent one, or as each sample's distance from its prediction."""

import numpy as np

from imgseg.compression.qtd.kernels import layout, predictor
from imgseg.compression.qtd.kernels.layout import Rules, Source, Tile, colour_key, may_stand_for
from imgseg.compression.qtd.kernels.predictor import (
    CLUES,
    RECIPROCAL_BITS,
    TAPS,
    WEIGHT_BITS,
    band_of,
)
from imgseg.compression.qtd.kernels.range_coder import SIGNED_MODELS, Coder, code_bit, code_signed
from imgseg.runtime.jit import kernel, signed

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_SHIFT_OF_BAND = np.maximum(np.arange(layout.BANDS) - 17, 0) // 3


@kernel(inline=True)
def code_sample(
    coder: Coder, rules: Rules, tile: Tile, source: Source, pixel: int, turn: int
) -> None:
    """Code one sample as whole steps from its prediction, and store its value and its miss."""
    plane, row, weights = tile.plane, rules.turns[np.uint64(turn)], tile.weights[np.uint64(turn)]
    at = np.uint64(pixel + row[predictor.CHANNEL])
    wanted = signed(source.samples[at]) if coder.encoding else 0
    error, nodata, reciprocal = (
        row[predictor.ERROR],
        row[predictor.NODATA],
        row[predictor.RECIPROCAL],
    )
    if nodata >= 0:
        context = plane.values[signed(at) - len(plane.channels)] == nodata
        context += 2 * (plane.values[signed(at) - plane.stride] == nodata)
        context += 4 * (turn > 0 and plane.values[pixel + row[predictor.PREVIOUS]] == nodata)
        if code_bit(coder, layout.NODATA_MODELS + context, wanted == nodata):
            plane.values[at] = nodata
            return
    north, terms = predictor.gather(plane, pixel, turn, row)
    change, expected = 1 << WEIGHT_BITS - 1, 0
    for term in range(TAPS):
        change += weights[term] * terms[term]
    for term in range(TAPS, TAPS + CLUES):
        expected += weights[term] * terms[term]
    predicted = min(max(north + (change >> WEIGHT_BITS), 0), rules.highest)

    size = min(max(expected, 0), 1 << 26) * reciprocal >> RECIPROCAL_BITS + 1
    band = min(band_of(size), layout.BANDS - 1)  # The size is in 32nds of a step.
    steps = (abs(wanted - predicted) + error) * reciprocal >> RECIPROCAL_BITS
    models = layout.SAMPLE_MODELS + (turn * layout.BANDS + band) * SIGNED_MODELS
    shift = _SHIFT_OF_BAND[np.uint64(band)]
    steps = code_signed(coder, models, shift, -steps if wanted < predicted else steps)
    value = min(max(predicted + steps * (2 * error + 1), 0), rules.highest)
    if value == nodata:  # It is not, so move it toward the truth.
        value += 1 if code_bit(coder, layout.NODATA_MODELS + 8, wanted > nodata) else -1
    plane.values[at], plane.misses[at] = value, abs(value - predicted)


@kernel(inline=True)
def code_from_cache(
    coder: Coder, rules: Rules, tile: Tile, source: Source, pixel: int, x: int
) -> bool:
    """Offer the colours that last followed such neighbours, then the west and the north."""
    plane, left, up = tile.plane, len(tile.plane.channels), tile.plane.stride
    west, north = colour_key(plane, pixel - left), colour_key(plane, pixel - up)
    north_west = colour_key(plane, pixel - up - left)
    near = _mixed(_mixed(0, west), north)
    wide = _mixed(_mixed(near, north_west), colour_key(plane, pixel - up + left))
    wide = _mixed(
        _mixed(wide, colour_key(plane, pixel - 2 * left)), colour_key(plane, pixel - 2 * up)
    )
    slots = _slot(wide), _slot(near) + np.uint64(1 << layout.CACHE_BITS)
    places = signed(tile.cache[slots[0]]), signed(tile.cache[slots[1]]), pixel - left, pixel - up
    tile.cache[slots[0]] = tile.cache[slots[1]] = pixel
    first, second = colour_key(plane, places[0]), colour_key(plane, places[1])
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
    for rank in range(layout.CANDIDATES):
        if offered[rank]:
            model = layout.CACHE_MODELS + rank * layout.CACHE_CONTEXTS + 4 * context
            model += 2 * (keys[rank] == west) + (keys[rank] == north)
            fits = coder.encoding and may_stand_for(rules, plane, places[rank], source, pixel)
            if code_bit(coder, model, fits):
                for channel in range(left):
                    value = plane.values[np.uint64(places[rank] + channel)]
                    plane.values[np.uint64(pixel + channel)] = value
                hits[1] = rank + 1
                return True
    return False


@kernel(inline=True)
def _mixed(state: int, key: int) -> int:
    """A hash of `state` and one more colour's key."""
    return (state + key) * _HASH_MULTIPLIER


@kernel(inline=True)
def _slot(state: int) -> np.uint64:
    """A hash's place in one of the cache's tables."""
    return np.uint64(state) >> np.uint64(64 - layout.CACHE_BITS)
