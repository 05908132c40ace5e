"""Codes graphics, in either direction: colours in reading order, and the quad-tree between them.

A leaf's colour is coded at its top left pixel, followed by the flags that give its size.
"""

import numpy as np

from imgseg.compression.qtd.kernels import layout
from imgseg.compression.qtd.kernels.colours import code_from_cache, code_sample
from imgseg.compression.qtd.kernels.layout import (
    MAX_LEVEL,
    MIN_LEVEL,
    Rules,
    Source,
    Tile,
    colour_key,
)
from imgseg.compression.qtd.kernels.predictor import MARGIN, Plane
from imgseg.compression.qtd.kernels.range_coder import Coder, code_bit, code_signed
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed

_WEIGHT_SHIFT = 2


@kernel
def code_weights(coder: Coder, changes: Array) -> None:
    """Code the weights' differences from their defaults, in place."""
    for at in range(len(changes)):
        changes[at] = code_signed(
            coder, signed(layout.WEIGHT_MODELS), signed(_WEIGHT_SHIFT), signed(changes[at])
        )


@kernel
def code_tile(coder: Coder, rules: Rules, tile: Tile, source: Source) -> None:
    """Code every pixel that no earlier leaf covers, and the leaf that starts there."""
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
                if not (len(tile.cache) and code_from_cache(coder, rules, tile, source, pixel, x)):
                    for turn in range(channels):
                        code_sample(coder, rules, tile, source, pixel, turn)
                if (x | y) & (1 << MIN_LEVEL) - 1 == 0:
                    level = _code_leaf(coder, rules, tile, source, pixel, y, x)
            x += 1 << level


@kernel(inline=True)
def _extend_sides(plane: Plane, start: int, width: int) -> None:
    """Fill the margin left of the row at `start`, and right of the row above it."""
    values, up, left = plane.values, plane.stride, len(plane.channels)
    for at in range(start, start + left):
        values[at - left] = values[at - 2 * left] = values[at - up]
        end = at - up + width * left
        values[end] = values[end - left]


@kernel(inline=True)
def _extend_top(plane: Plane, pixel: int) -> None:
    """In the first row, every neighbour above stands for the one to the west."""
    values, up, left = plane.values, plane.stride, len(plane.channels)
    for at in range(pixel, pixel + left):
        values[at - up - left] = values[at - up] = values[at - up + left] = values[at - left]
        values[at - 2 * up] = values[at - left]


@kernel(inline=True)
def _code_leaf(
    coder: Coder, rules: Rules, tile: Tile, source: Source, pixel: int, y: int, x: int
) -> int:
    """Grow the leaf that starts here while the flags say so, fill it, and return its level."""
    plane, row, column = tile.plane, y >> MIN_LEVEL, x >> MIN_LEVEL
    above = tile.levels[row - 1, column] if row else 0
    left = tile.levels[row, column - 1] if column else 0
    key = colour_key(plane, pixel)
    calm = signed(key == colour_key(plane, pixel - plane.stride))
    calm += key == colour_key(plane, pixel - len(plane.channels))
    level = signed(0)
    for larger in range(MIN_LEVEL, MAX_LEVEL + 1):
        if (x | y) & (1 << larger) - 1:
            break
        fits = coder.encoding and larger <= source.close[y >> 1, x >> 1]
        if fits and larger > source.flat[y >> 1, x >> 1]:
            rows, columns = min(1 << larger, tile.height - y), min(1 << larger, tile.width - x)
            fits = _covers(rules, plane, source, pixel, rows, columns)
        context = 4 * calm + 2 * (above >= larger) + (left >= larger)
        if not code_bit(coder, layout.LEAF_MODELS + layout.LEAF_CONTEXTS * larger + context, fits):
            break
        level = larger
    if level:
        _fill_leaf(tile, pixel, y, x, level)
    return level


@kernel
def _covers(
    rules: Rules, plane: Plane, source: Source, pixel: int, rows: int, columns: int
) -> bool:
    """Whether the decoded `pixel` may stand for the whole block that starts at it."""
    for down in range(rows):
        for across in range(columns):
            inside = pixel + down * plane.stride + across * len(plane.channels)
            if not layout.may_stand_for(rules, plane, pixel, source, inside):
                return False
    return True


@kernel
def _fill_leaf(tile: Tile, pixel: int, y: int, x: int, level: int) -> None:
    """Give a leaf its first pixel's colour, and mark its cells as covered."""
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
