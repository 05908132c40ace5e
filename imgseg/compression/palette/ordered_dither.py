"""Ordered dither for any palette, by Thomas Knoll's pattern dithering.

Each colour gets a mix of 64 entries whose mean is that colour, sorted from dark to light. Bayer's
matrix says which of them each position shows, so a pixel depends only on its colour and position.
"""

import numpy as np

from imgseg.compression.palette.perception import perceptual
from imgseg.compression.palette.remap import PaletteTable
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import parallel_map, row_bands, spans

_SIDE = 8
_COLOURS_PER_CALL = 1 << 12
# The share of the accumulated error that is carried on, for each perceptual axis. A slight tint is
# allowed to fade, since correcting it would scatter dots of a vivid colour.
_MEMORY = np.array([1, 0.85, 0.85, 1], np.float32)
MIXED_ENTRIES = 16  # A colour is mixed from this many entries around its nearest.


def _bayer(side: int) -> Array:
    """Build Bayer's threshold matrix, whose side is a power of two."""
    if side == 1:
        return np.zeros((1, 1), np.intp)
    quarter = 4 * _bayer(side // 2)
    return np.block([[quarter, quarter + 2], [quarter + 3, quarter + 1]])


_BAYER = _bayer(_SIDE)


def mix_colours(colours: Array, nearest: Array, dither: Array, entries: PaletteTable) -> Array:
    """Return n×64 palette indices, each row of which averages to one of the n `colours`.

    A row is sorted from dark to light. `nearest` holds each colour's nearest palette entry, and
    `dither` moves each colour's target from that entry (0) to the colour itself (1).
    """
    points = np.zeros((len(colours), 4), np.float32)
    points[:, : colours.shape[1]] = perceptual(colours).T
    start = entries.colours[nearest]
    targets = start + dither.astype(np.float32)[:, np.newaxis] * (points - start)
    opaque = colours[:, 3] == 255 if colours.shape[1] == 4 else np.zeros(len(colours), bool)
    by_lightness = entries.colours[:, 0].argsort(kind="stable").astype(np.uint8)
    ranks = by_lightness.argsort().astype(np.uint8)
    mixes = np.empty((len(colours), _BAYER.size), np.uint8)

    def mix(part: slice) -> None:
        _mix(targets[part], frozen(nearest[part]), opaque[part], entries, mixes[part])
        mixes[part] = by_lightness[np.sort(ranks[mixes[part]], axis=1, kind="stable")]

    parallel_map(mix, spans(len(colours), _COLOURS_PER_CALL))
    return mixes


def apply_pattern(mixes: Array, index: Array) -> Array:
    """Return H×W palette indices, dithered in the pattern of Bayer's 8×8 matrix.

    `mixes` has 64 palette indices for each colour, and the H×W `index` gives each pixel's row in
    it. The matrix chooses among the 64 by the pixel's position.
    """
    indices = np.empty(index.shape, np.uint8)
    ys, xs = (np.arange(side) % _SIDE for side in index.shape)
    for rows in row_bands(index.shape):
        indices[rows] = mixes[index[rows], _BAYER[ys[rows]][:, xs]]
    return indices


@kernel(allocates=True, fastmath=True)
def _mix(
    targets: Array, nearest: Array, opaque: Array, entries: PaletteTable, mixes: Array
) -> None:
    """Fill each mix greedily: every next entry is the one that best cancels the error so far."""
    wanted, colours = np.empty(4, np.float32), entries.colours
    for row in range(len(targets)):
        for axis in range(4):
            wanted[axis] = targets[row, axis]
        for place in range(mixes.shape[1]):
            least, chosen = np.float32(np.inf), nearest[row]
            for index in entries.neighbours[nearest[row]]:
                error = np.float32(0)
                for axis in range(4):
                    error += (wanted[axis] - colours[index, axis]) ** 2
                keeps_alpha = not opaque[row] or colours[index, 3] == colours[nearest[row], 3]
                if error < least and keeps_alpha:
                    least, chosen = error, index
            mixes[row, place] = chosen
            for axis in range(4):
                # As in diffusion, a colour that the palette lacks must not build up an error.
                left = _MEMORY[axis] * (wanted[axis] - colours[chosen, axis])
                wanted[axis] = targets[row, axis] + min(max(left, -entries.spread), entries.spread)
