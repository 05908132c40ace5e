"""The connected pieces of a label map. Pixels are neighbours if they share an edge."""

import numpy as np

from imgseg.labels.segments import look_up
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser, signed
from imgseg.runtime.threads import row_bands


def connected_pieces(labels: Array) -> tuple[Array, int]:
    """Each piece numbered from 1, in reading order of its first pixel, and the count. 0 stays."""
    labels = frozen(labels, np.int32)
    pieces = np.empty(labels.shape, np.int32)
    parents = np.zeros(labels.size + 1, np.int32)  # Only the part that is used takes memory.
    started = 0
    for rows in row_bands(labels.shape):
        started = _link_rows(labels, rows.start, rows.stop, started, pieces, parents)
    count = _number_roots(parents[: started + 1])
    return look_up(parents, pieces, out=pieces), count


def without_small_pieces(labels: Array, min_area: int, *, drop: bool) -> Array:
    """Each piece under `min_area` pixels takes the label of its largest neighbour, as in GDAL.

    With `drop` it becomes 0 instead. Otherwise one that has no neighbour stays.
    """
    min_area = min(int(min_area), labels.size + 1)  # So that it fits the kernel's int64.
    while True:
        pieces, count = connected_pieces(labels)
        areas, label_of = np.zeros(count + 1, np.int64), np.zeros(count + 1, np.int32)
        np.add.at(areas, pieces.ravel(), 1)
        label_of[pieces] = labels
        if drop:
            return look_up(label_of * (areas >= min_area), pieces, out=pieces)
        own = np.arange(count + 1, dtype=np.int32)
        hosts = own.copy()
        for rows in row_bands(pieces.shape):
            _find_hosts(pieces, rows.start, rows.stop, areas, min_area, hosts)
        if np.array_equal(hosts, own):
            return labels
        while not np.array_equal(further := hosts[hosts], hosts):  # A host may move as well.
            hosts = further
        labels = look_up(label_of[hosts], pieces, out=pieces)


@kernel
def _link_rows(
    labels: Array, top: int, bottom: int, started: int, pieces: Array, parents: Array
) -> int:
    """Number each run of a label as the one above it, or anew, and unite the numbers that touch.

    Returns how many numbers have been given out. A parent is never higher than its child.
    """
    for y in range(top, bottom):
        piece = 0
        for x in range(labels.shape[1]):
            label = labels[y, x]
            continues = x > 0 and labels[y, x - 1] == label
            if label == 0:
                piece = 0
            elif y > 0 and labels[y - 1, x] == label:
                if not continues:
                    piece = pieces[y - 1, x]
                elif piece != pieces[y - 1, x]:
                    ours = _root(parents, signed(piece))
                    theirs = _root(parents, signed(pieces[y - 1, x]))
                    parents[greater(ours, theirs)] = lesser(ours, theirs)
                    piece = pieces[y - 1, x]
            elif not continues:
                started += 1
                piece = parents[started] = started
            pieces[y, x] = piece
    return started


@kernel(inline=True)
def _root(parents: Array, piece: int) -> int:
    """The lowest number of a piece. The path to it is halved on the way."""
    while parents[piece] != piece:
        parents[piece] = parents[parents[piece]]
        piece = parents[piece]
    return piece


@kernel
def _number_roots(parents: Array) -> int:
    """Replace each parent by its piece's final number, and count the pieces."""
    count = 0
    for piece in range(1, len(parents)):
        if parents[piece] == piece:
            count += 1
            parents[piece] = count
        else:
            parents[piece] = parents[parents[piece]]
    return count


@kernel
def _find_hosts(
    pieces: Array, top: int, bottom: int, areas: Array, min_area: int, hosts: Array
) -> None:
    """Point each small piece at the largest among its neighbours and itself."""
    height, width = pieces.shape
    for y in range(top, bottom):
        for x in range(width):
            piece = pieces[y, x]
            if piece == 0 or areas[piece] >= min_area:
                continue
            for row, column in ((y - 1, x), (y, x - 1), (y, x + 1), (y + 1, x)):
                other = pieces[row, column] if 0 <= row < height and 0 <= column < width else 0
                if other and (areas[other], other) > (areas[hosts[piece]], hosts[piece]):
                    hosts[piece] = other
