"""Moves a palette's entries to suit the indices that were chosen, which costs no bytes.

Loss and dither give pixels other entries than their nearest, so the centres of k-means are no
longer the best. The new ones are a least-squares fit to the pixels and to their local means.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel, lesser, signed
from imgseg.runtime.threads import parallel_map, spans

MEANS_FOR_THE_EYE = 4.0  # It blurs dither, so an error in a block's mean counts this much more.
_SIDE = 4  # Of a block.
_BAND_ROWS = 64 * _SIDE
_STEPS = 10


class _Block(NamedTuple):
    counts: Array  # Of each entry.
    present: Array  # The entries whose count is not 0.
    error: Array  # In each channel.


def refit(palette: Array, movable: Array, pixels: Array, indices: Array, means: float) -> Array:
    """The palette with its `movable` entries improved. With `means` at 0, it has the best PSNR."""
    size = len(palette)

    def equations(rows: slice) -> Array:
        sums = np.zeros((size, size + 3))
        block = _Block(np.zeros(size, np.int64), np.zeros(_SIDE * _SIDE, np.uint8), np.zeros(3))
        picture = frozen(pixels[rows]), frozen(indices[rows]), frozen(palette)
        _add_equations(*picture, movable, means, block, sums)
        return sums

    sums = np.sum(parallel_map(equations, spans(len(indices), _BAND_ROWS)), axis=0)
    matrix, wanted = sums[:, :size], sums[:, size:].T
    moves, scale = np.zeros((3, size)), np.maximum(matrix.sum(axis=1), 1)
    for _ in range(_STEPS):  # Jacobi's iteration, damped by the rows' sums so that it converges.
        moves += (wanted - np.einsum("ck,jk->cj", moves, matrix)) / scale
    moved = palette.copy()
    moved[:, :3] = np.rint(palette[:, :3] + moves.T).clip(0, 255)
    return moved


@kernel
def _add_equations(
    pixels: Array,
    indices: Array,
    palette: Array,
    movable: Array,
    means: float,
    block: _Block,
    sums: Array,
) -> None:
    """The normal equations of the entries' moves: their matrix, then a column for each channel."""
    (height, width), size = indices.shape, len(palette)
    (counts, present, block_error), weight = block, means / (_SIDE * _SIDE)
    for top in range(0, height, _SIDE):
        for left in range(0, width, _SIDE):
            found = 0
            for y in range(top, lesser(top + _SIDE, height)):
                for x in range(left, lesser(left + _SIDE, width)):
                    entry = indices[y, x]
                    if not movable[entry]:
                        continue
                    present[found] = entry
                    found += counts[entry] == 0
                    counts[entry] += 1
                    for channel in range(3):
                        error = signed(pixels[y, x, channel]) - signed(palette[entry, channel])
                        sums[entry, size + channel] += error
                        block_error[channel] += error
            for place in range(found):
                entry = present[place]
                sums[entry, entry] += counts[entry]
                for other in range(found):
                    sums[entry, present[other]] += weight * counts[entry] * counts[present[other]]
                for channel in range(3):
                    sums[entry, size + channel] += weight * counts[entry] * block_error[channel]
            for place in range(found):
                counts[present[place]] = 0
            block_error[0] = block_error[1] = block_error[2] = 0
