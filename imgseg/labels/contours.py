"""Rings along the edges of pixels, around each connected piece and each of its holes.

No ring touches itself, and rings meet only at vertices that they share, so the polygons are valid
in the sense of OGC simple features.
"""

from typing import NamedTuple

import numpy as np

from imgseg.labels.components import connected_pieces
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import row_bands

_OUTSIDE = -1


class Rings(NamedTuple):
    """Sorted by label and then by piece. A piece's outline is followed by its holes.

    The last vertex is not the first again. An outline's area is positive, and a hole's negative.
    """

    points: Array  # n×2 int32: x and y.
    junctions: Array  # n bool: whether three or four borders meet there.
    starts: Array  # rings+1: where each ring's points begin.
    labels: Array  # rings
    outer: Array  # rings bool: whether it is an outline.

    def take(self, rings: Array) -> "Rings":
        """These rings, in this order."""
        lengths = np.diff(self.starts)[rings]
        starts = np.append(0, lengths.cumsum())
        index = np.repeat(self.starts[rings] - starts[:-1], lengths) + np.arange(starts[-1])
        points = self.points.take(index, axis=0)
        return Rings(points, self.junctions[index], starts, self.labels[rings], self.outer[rings])

    def following(self) -> Array:
        """For each point, the index of the next one around its ring."""
        index = np.arange(1, len(self.points) + 1)
        index[self.starts[1:] - 1] = self.starts[:-1]
        return index

    def by_label(self) -> dict[int, slice]:
        """Each label's rings."""
        labels, firsts = np.unique(self.labels, return_index=True)
        bounds = [*firsts.tolist(), len(self.labels)]
        return dict(zip(labels.tolist(), map(slice, bounds, bounds[1:]), strict=True))


def trace(labels: Array) -> Rings:
    """Of H×W int32 labels. 0 has no rings."""
    pieces = np.pad(connected_pieces(labels)[0], 1, constant_values=_OUTSIDE)
    edges = sum(int(np.count_nonzero(each[1:] != each[:-1])) for each in (pieces, pieces.T))
    # An edge belongs to two rings at most. Only the part that gets used takes memory.
    most_points, most_rings = 2 * edges, edges // 2
    found = Rings(
        np.empty((most_points, 2), np.int32),
        np.empty(most_points, bool),
        np.zeros(most_rings + 1, np.int64),
        np.empty(most_rings, np.int32),  # Holds each ring's piece, for now.
        np.empty(most_rings, bool),
    )
    walked, counts = np.zeros(pieces.shape, bool), np.zeros(2, np.int64)
    for rows in row_bands(labels.shape):
        _trace_rows(pieces, rows.start, rows.stop, walked, counts, found)
    count = counts[0]
    found = found._replace(starts=found.starts[: count + 1])
    x, y = found.points[found.starts[:-1][found.outer[:count]]].T  # Each piece's first pixel.
    piece = found.labels[:count]
    label = labels[y, x][piece - 1]
    return found._replace(labels=label).take(np.lexsort((piece, label)))


@kernel
def _trace_rows(
    pieces: Array, top: int, bottom: int, walked: Array, counts: Array, found: Rings
) -> None:
    """Walk each ring whose top left vertex is in these rows.

    `pieces` has a frame, and is numbered in reading order. `counts` holds how many rings and how
    many outlines have been found.
    """
    for y in range(top, bottom):
        for x in range(pieces.shape[1] - 2):
            above, below = pieces[y, x + 1], pieces[y + 1, x + 1]
            if above == below:
                continue
            if below > counts[1]:
                _walk(pieces, x, y, True, walked, counts[0], found)
                counts[0] += 1
                counts[1] += 1
            if above > 0 and not walked[y, x]:
                _walk(pieces, x, y, False, walked, counts[0], found)
                counts[0] += 1


@kernel
def _walk(
    pieces: Array, left: int, top: int, outer: bool, walked: Array, ring: int, found: Rings
) -> None:
    """Go round with the piece on the right, and note each corner and each junction.

    Where a piece touches itself across a corner, the walk crosses over. That keeps the ring from
    touching itself, since the two pixels that it passes between lie in different holes.
    """
    x, y, count = left, top, found.starts[ring]
    dx, dy = (0, -1) if outer else (-1, 0)  # As it will arrive at the end.
    piece = _beside(pieces, x, y, -dx - dy, dx - dy)
    while True:
        ahead_right = _beside(pieces, x, y, dx - dy, dy + dx)
        ahead_left = _beside(pieces, x, y, dx + dy, dy - dx)
        behind_left = _beside(pieces, x, y, dy - dx, -dy - dx)
        turns = True
        if ahead_left == piece:
            dx, dy, junction = dy, -dx, ahead_right != piece
        elif ahead_right == piece:
            turns, junction = False, ahead_left != behind_left
        else:
            dx, dy, junction = -dy, dx, not ahead_right == ahead_left == behind_left
        if turns or junction:
            found.points[count, 0], found.points[count, 1] = x, y
            found.junctions[count] = junction
            count += 1
        x, y = x + dx, y + dy
        if dx < 0:
            walked[y, x] = True
        if x == left and y == top:
            break
    found.starts[ring + 1], found.labels[ring], found.outer[ring] = count, piece, outer


@kernel(inline=True)
def _beside(pieces: Array, x: int, y: int, across: int, down: int) -> int:
    """The piece of the pixel that lies diagonally from a vertex, by steps of 1 or −1."""
    return int(pieces[np.uint64(y + (down > 0)), np.uint64(x + (across > 0))])
