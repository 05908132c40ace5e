"""Douglas-Peucker (1973) simplification that keeps neighbouring polygons fitting together.

The state of every vertex is kept in one grid, so a shared border is simplified once for both its
sides. A shortcut is refused if it would pass over another vertex, so borders never come to cross.

`shapely.coverage_simplify` also preserves shared borders, but it uses Visvalingam's method, which
does not bound how far an outline moves. `polygons` promises that bound.
"""

import math

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed
from imgseg.runtime.threads import spans

_DROPPED, _UNDECIDED, _KEPT = 0, 1, 2  # The states of a vertex.
_RINGS_PER_CALL = 1 << 12  # Kernel calls are kept short, so that Ctrl-C is answered.


def select_vertices(
    points: Array, starts: Array, junctions: Array, shape: tuple[int, ...], tolerance: float
) -> Array:
    """Return a mask of the vertices to keep when the rings of a label map are simplified.

    `points`, `starts` and `junctions` are those of `contours.Rings`, and `shape` is that of the
    map. No dropped vertex is further than `tolerance` pixels from the edge that replaces it.
    Junctions and the corners of the map are always kept.
    """
    (height, width), (x, y) = shape, points.T
    states = np.zeros((height + 1, width + 1), np.uint8)
    states[y, x] = np.where(junctions, _KEPT, _UNDECIDED)
    states[::height, ::width] = _KEPT
    batches = [starts[at.start : at.stop + 1] for at in spans(len(starts) - 1, _RINGS_PER_CALL)]
    for batch in batches:
        _anchor_rings(points, batch, states)
    for batch in batches:
        _simplify_rings(points, batch, states, float(tolerance))
    kept: Array = states[y, x] == _KEPT
    return kept


@kernel
def _anchor_rings(points: Array, starts: Array, states: Array) -> None:
    """Mark at least three vertices of each ring as kept, so that it cannot collapse into a line."""
    for number in range(len(starts) - 1):
        ring = points[starts[number] : starts[number + 1]]
        count = first = last = 0
        for i in range(len(ring)):
            if _state(states, ring, i) == _KEPT:
                count, first, last = count + 1, first if count else i, i
        if count >= 3:
            continue
        if count == 0:
            first = _farthest(ring, 0, len(ring))[0]
        if count < 2:
            last = _farthest(ring, first, first + len(ring))[0]
        left = right = first
        for i in range(len(ring)):
            side = _side(ring, first, last, ring[i, 0], ring[i, 1])
            if side < _side(ring, first, last, ring[left, 0], ring[left, 1]):
                left = i
            if side > _side(ring, first, last, ring[right, 0], ring[right, 1]):
                right = i
        for i in (first, last, left, right):
            _set_states(states, ring, i, i + 1, _KEPT)


@kernel
def _simplify_rings(points: Array, starts: Array, states: Array, tolerance: float) -> None:
    """Run Douglas-Peucker on each stretch of a ring between two kept vertices.

    The vertices between them are dropped if the chord is close enough and crosses nothing.
    Otherwise the farthest one is kept, and the two halves are tried in turn.
    """
    for number in range(len(starts) - 1):
        ring = points[starts[number] : starts[number + 1]]
        first = 0
        while _state(states, ring, first) != _KEPT:
            first += 1
        end = first + len(ring)
        while first < end:
            last = first + 1
            while _state(states, ring, last) != _KEPT:
                last += 1
            if _state(states, ring, first + 1) == _UNDECIDED:
                farthest, distance = _farthest(ring, first, last)
                _set_states(states, ring, first + 1, last, _DROPPED)
                if distance > tolerance or _sweeps_a_vertex(ring, first, last, distance, states):
                    _set_states(states, ring, first + 1, last, _UNDECIDED)
                    _set_states(states, ring, farthest, farthest + 1, _KEPT)
                    continue
            first = last


@kernel
def _farthest(ring: Array, first: int, last: int) -> tuple[int, float]:
    """Return the vertex between `first` and `last` farthest from their chord, and its distance.

    Ties go to the vertex nearest the middle, since a regular zigzag would otherwise take quadratic
    time.
    """
    (x0, y0), (x1, y1) = _point(ring, first), _point(ring, last)
    dx, dy, middle = x1 - x0, y1 - y0, (first + last) // 2
    length = max(dx * dx + dy * dy, 1)  # The length and the distances are all squared.
    best, most = first, -1.0
    for i in range(first + 1, last):
        x, y = _point(ring, i)
        along = (x - x0) * dx + (y - y0) * dy
        if along <= 0:
            distance = float((x - x0) ** 2 + (y - y0) ** 2)
        elif along >= length:
            distance = float((x - x1) ** 2 + (y - y1) ** 2)
        else:
            distance = float(dx * (y - y0) - dy * (x - x0)) ** 2 / length
        if distance > most or (distance == most and i <= middle):
            best, most = i, distance
    return best, math.sqrt(most)


@kernel
def _sweeps_a_vertex(ring: Array, first: int, last: int, reach: float, states: Array) -> bool:
    """Return whether a straight edge from vertex `first` to `last` would pass over another vertex.

    Only points within `reach` pixels of that edge are searched, since the vertices that it replaces
    lie that close to it.
    """
    (x0, y0), (x1, y1) = _point(ring, first), _point(ring, last)
    left, right, top, bottom = x0, x0, y0, y0
    for i in range(first + 1, last + 1):
        x, y = _point(ring, i)
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
    for y in range(top, bottom + 1):
        start, stop = left, right
        if y1 != y0:
            middle = x0 + (y - y0) * (x1 - x0) / (y1 - y0)
            half = reach * math.hypot(x1 - x0, y1 - y0) / abs(y1 - y0)
            start, stop = max(left, math.floor(middle - half)), min(right, math.ceil(middle + half))
        for x in range(start, stop + 1):
            if states[y, x] == _DROPPED or (x == x0 and y == y0) or (x == x1 and y == y1):
                continue
            between = (x - x0) * (x - x1) + (y - y0) * (y - y1) < 0
            if (between and not _side(ring, first, last, x, y)) or _winding_number(
                ring, first, last, x, y
            ):
                return True
    return False


@kernel
def _winding_number(ring: Array, first: int, last: int, x: int, y: int) -> int:
    """Return how many times a stretch of the ring, closed by its chord, winds around a point."""
    turns = 0
    for i in range(first, last + 1):
        following = i + 1 if i < last else first
        rise = (_point(ring, following)[1] > y) - (_point(ring, i)[1] > y)
        if rise * _side(ring, i, following, x, y) > 0:
            turns += rise
    return turns


@kernel(inline=True)
def _side(ring: Array, first: int, last: int, x: int, y: int) -> int:
    """Return twice the signed area of the triangle made by two vertices and the point (x, y)."""
    (x0, y0), (x1, y1) = _point(ring, first), _point(ring, last)
    return (x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)


@kernel(inline=True)
def _point(ring: Array, i: int) -> tuple[int, int]:
    """Return the x and y of vertex `i`. An index past the end of the ring wraps around once."""
    at = i if i < len(ring) else i - len(ring)
    return signed(ring[at, 0]), signed(ring[at, 1])


@kernel(inline=True)
def _state(states: Array, ring: Array, i: int) -> int:
    """Return whether vertex `i` of the ring is dropped, undecided or kept."""
    x, y = _point(ring, i)
    return signed(states[y, x])


@kernel(inline=True)
def _set_states(states: Array, ring: Array, start: int, stop: int, state: int) -> None:
    """Set the state of the ring's vertices from `start` up to `stop`."""
    for i in range(start, stop):
        x, y = _point(ring, i)
        states[y, x] = state
