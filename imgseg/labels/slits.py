"""Polygons for formats that have no holes: each hole is joined to the outline by a slit.

A slit has no width, and runs straight up from the top of a hole to the first border that it meets.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imgseg.labels.contours import Rings
from imgseg.runtime.arrays import Array


class _Slit(NamedTuple):
    edge: int  # It ends on the edge that leaves this point,
    x: float  # at this place.
    y: float
    hole: int
    top: int  # It starts at this point of the hole.


def slit_polygons(rings: Rings) -> Iterator[tuple[int, Array]]:
    """For each piece, its label and the n×2 points of one ring that encloses just that piece."""
    slits: defaultdict[int, list[_Slit]] = defaultdict(list)  # By the ring on which they end.
    for slit in _slits(rings):
        slits[int(rings.starts.searchsorted(slit.edge, "right")) - 1].append(slit)
    starts = rings.starts.tolist()
    for ring in np.flatnonzero(rings.outer).tolist():
        points = rings.points[starts[ring] : starts[ring + 1]]
        yield int(rings.labels[ring]), _joined(rings, ring, slits) if ring in slits else points


def _slits(rings: Rings) -> Iterator[_Slit]:
    holes = np.flatnonzero(~rings.outer)
    if not len(holes):
        return
    x, y = rings.points.T.astype(np.int64)
    ring_of = np.repeat(np.arange(len(rings.outer)), np.diff(rings.starts))
    places = y * (x.max() + 1) + x
    highest = np.minimum.reduceat(places, rings.starts[:-1])
    is_top = (places == highest[ring_of]) & ~rings.outer[ring_of]
    tops = np.flatnonzero(is_top)
    piece = rings.outer.cumsum()[ring_of]

    # An edge that runs to the right has its piece below it. List it at each column that it spans.
    following = rings.following()
    widths = (x[following] - x).clip(min=0) * np.isin(piece, piece[tops])
    edges = np.repeat(np.arange(len(x)), widths)
    steps = np.arange(len(edges)) - np.repeat(widths.cumsum() - widths, widths)
    usable = (steps > 0) | ~is_top[edges]  # Or else a hole could hang from itself.
    edges, steps = edges[usable], steps[usable]
    heights = y[edges] + steps * (y[following[edges]] - y[edges]) / widths[edges]

    # Sorted in among those, the top of each hole comes after the edge that is above it.
    columns = np.append(x[edges] + steps, x[tops]) + (x.max() + 1) * piece[np.append(edges, tops)]
    order = np.lexsort((np.append(heights, y[tops]), columns))
    is_edge = order < len(edges)
    above = order[np.maximum.accumulate(np.where(is_edge, np.arange(len(order)), 0))]
    for query, hit in zip(order[~is_edge].tolist(), above[~is_edge].tolist(), strict=True):
        hole, top = int(holes[query - len(edges)]), int(tops[query - len(edges)])
        if hit < len(edges) and columns[hit] == columns[query]:
            yield _Slit(int(edges[hit]), float(x[top]), float(heights[hit]), hole, top)
        else:  # The hole touches its outline at a tip that points to the right.
            touching = np.flatnonzero((places == places[top]) & (piece == piece[top]))[0]
            yield _Slit(int(touching), float(x[top]), float(y[top]), hole, top)


def _joined(rings: Rings, outline: int, slits: dict[int, list[_Slit]]) -> Array:
    """One walk round the outline, which goes down each slit, round its hole, and back."""
    walked = []
    pending: list[Array | _Slit] = _steps(rings, outline, int(rings.starts[outline]), slits)[::-1]
    while pending:
        step = pending.pop()
        if isinstance(step, _Slit):
            foot, top = np.array([[step.x, step.y]]), rings.points[step.top : step.top + 1]
            pending += [foot, top, *_steps(rings, step.hole, step.top, slits)[::-1], foot]
        else:
            walked.append(step)
    points = np.concatenate(walked)
    distinct: Array = points[(points != np.roll(points, -1, axis=0)).any(axis=1)]
    return distinct


def _steps(
    rings: Rings, ring: int, first: int, slits: dict[int, list[_Slit]]
) -> list[Array | _Slit]:
    """Once round a ring from its point `first`: stretches of points, and the slits between them."""
    start, stop = rings.starts[ring : ring + 2].tolist()
    points = np.concatenate([rings.points[first:stop], rings.points[start:first]])
    steps: list[Array | _Slit] = []
    done = 0
    for edge, _, slit in sorted(
        ((slit.edge - first) % len(points), slit.x, slit) for slit in slits.get(ring, ())
    ):
        steps += [points[done : edge + 1], slit]
        done = edge + 1
    return [*steps, points[done:]]
