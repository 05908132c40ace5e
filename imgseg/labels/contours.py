"""The outlines of a label map as polygons that follow the edges of its pixels.

Each connected component gets an outer ring and a ring for each hole, by crack following. No ring
touches itself, and rings meet only at shared vertices, so the polygons are valid OGC simple
features. They can be given as GeoJSON geometries, or with their holes joined by slits.

`rasterio.features.shapes` traces the same outlines, but it needs GDAL and does not mark the
junctions that simplification must keep. scikit-image's contours cut across the corners of pixels.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from imgseg.core.geotags import Transform
from imgseg.core.image import ImageLike
from imgseg.io.label_maps import as_label_array
from imgseg.io.read import as_stored
from imgseg.labels.components import connected_components
from imgseg.labels.segments import relabel_sequential
from imgseg.labels.simplification import select_vertices
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import check_number, check_same_size
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import row_bands

Geometry = dict[str, Any]  # A GeoJSON geometry object.

_OUTSIDE = -1  # The component number of the padding around the map.


class Rings(NamedTuple):
    """The closed outlines of a label map, stored in flat arrays.

    Rings are sorted by label and then by connected component, and each component's outer ring is
    followed by its holes. The first vertex is not repeated at the end. An outer ring has a positive
    signed area, and a hole a negative one.
    """

    points: Array  # n×2 int32: x and y.
    junctions: Array  # n bool: whether three or four borders meet there.
    starts: Array  # rings+1: the index of each ring's first vertex.
    labels: Array  # Each ring's label.
    outer: Array  # For each ring: true for an outer ring, and false for a hole.

    def take(self, rings: Array) -> "Rings":
        """Return the rings with the given indices, in that order."""
        lengths = np.diff(self.starts)[rings]
        starts = np.append(0, lengths.cumsum())
        index = np.repeat(self.starts[rings] - starts[:-1], lengths) + np.arange(starts[-1])
        points = self.points.take(index, axis=0)
        return Rings(points, self.junctions[index], starts, self.labels[rings], self.outer[rings])

    def following(self) -> Array:
        """Return, for each vertex, the index of the next vertex around its ring."""
        index = np.arange(1, len(self.points) + 1)
        index[self.starts[1:] - 1] = self.starts[:-1]
        return index

    def by_label(self) -> dict[int, slice]:
        """Return, for each label, the slice of ring indices that belongs to it."""
        labels, firsts = np.unique(self.labels, return_index=True)
        bounds = [*firsts.tolist(), len(self.labels)]
        return dict(zip(labels.tolist(), map(slice, bounds, bounds[1:]), strict=True))


def polygons(
    labels: Any, simplify: float = 0, *, image: ImageLike | None = None
) -> dict[int, Geometry]:
    """Outline each label other than 0, along the edges of its pixels.

    Parameters
    ----------
    labels : Segmentation, path or H×W integers
        A label map from any tool. Pixel (0, 0) is the square from (0, 0) to (1, 1).
    simplify : float
        How many pixels an outline may move. More gives fewer vertices, and 0 is exact. Neighbours
        keep sharing their borders, and no component or hole is lost.
    image : Image, optional
        The picture that was labelled. If it is georeferenced, polygons are in map coordinates.

    Returns
    -------
    dict
        For each label in rising order, a valid GeoJSON Polygon, or a MultiPolygon if it has
        several connected components, ready for `shapely.geometry.shape`.

    Examples
    --------
    >>> polygons([[0, 7]])
    {7: {'type': 'Polygon', 'coordinates': (((1, 0), (2, 0), (2, 1), (1, 1), (1, 0)),)}}
    """
    numbers, transform = as_label_array(labels), None
    if image is not None:
        picture = as_stored(image)
        check_same_size("the label map", numbers.shape, "the image", picture.pixels.shape[:2])
        transform = picture.metadata.transform
    return to_geometries(find_contours(numbers, simplify), transform)


def find_contours(labels: Array, simplify: float) -> Rings:
    """Return the rings around every label other than 0, simplified by up to `simplify` pixels."""
    check_number("`simplify`", simplify, 0)
    numbers, ids = relabel_sequential(labels)
    # The background is traced as a region too, so that simplifying closes no gap between labels.
    if simplify:
        rings = _simplified(_trace(numbers + 1), labels.shape, simplify)
        rings = rings._replace(labels=rings.labels - 1).take(np.flatnonzero(rings.labels > 1))
    else:
        rings = _trace(numbers)
    return rings._replace(labels=ids[rings.labels - 1])


def _simplified(rings: Rings, shape: tuple[int, ...], tolerance: float) -> Rings:
    """Return the rings with fewer vertices, moving no outline by more than `tolerance` pixels."""
    kept = select_vertices(rings.points, rings.starts, rings.junctions, shape, tolerance)
    starts = np.append(0, kept.cumsum())[rings.starts]
    return rings._replace(points=rings.points[kept], junctions=rings.junctions[kept], starts=starts)


def _trace(labels: Array) -> Rings:
    """Return the exact rings around every label other than 0 in an H×W int32 map."""
    components = np.pad(connected_components(labels)[0], 1, constant_values=_OUTSIDE)
    edges = sum(int(np.count_nonzero(each[1:] != each[:-1])) for each in (components, components.T))
    # An edge belongs to at most two rings. Memory is only taken where it is written to.
    max_points, max_rings = 2 * edges, edges // 2
    found = Rings(
        np.empty((max_points, 2), np.int32),
        np.empty(max_points, bool),
        np.zeros(max_rings + 1, np.int64),
        np.empty(max_rings, np.int32),  # This holds components until labels replace them.
        np.empty(max_rings, bool),
    )
    visited, counts = np.zeros(components.shape, bool), np.zeros(2, np.int64)
    for rows in row_bands(labels.shape):
        _trace_rows(components, rows.start, rows.stop, visited, counts, found)
    count = counts[0]
    found = found._replace(starts=found.starts[: count + 1])
    # The first vertex of an outer ring is the corner of its component's first pixel.
    x, y = found.points[found.starts[:-1][found.outer[:count]]].T
    component = found.labels[:count]
    label = labels[y, x][component - 1]
    return found._replace(labels=label).take(np.lexsort((component, label)))


@kernel
def _trace_rows(
    components: Array, top: int, bottom: int, visited: Array, counts: Array, found: Rings
) -> None:
    """Trace each ring whose top left vertex lies in the rows from `top` to `bottom`, into `found`.

    `components` is padded by one pixel, and numbered in raster order. `counts` holds how many
    rings, and how many outer rings, have been found so far.
    """
    for y in range(top, bottom):
        for x in range(components.shape[1] - 2):
            above, below = components[y, x + 1], components[y + 1, x + 1]
            if above == below:
                continue
            if below > counts[1]:
                _follow_ring(components, x, y, True, visited, counts[0], found)
                counts[0] += 1
                counts[1] += 1
            if above > 0 and not visited[y, x]:
                _follow_ring(components, x, y, False, visited, counts[0], found)
                counts[0] += 1


@kernel
def _follow_ring(
    components: Array, left: int, top: int, outer: bool, visited: Array, ring: int, found: Rings
) -> None:
    """Follow one ring with its component on the right, and record each corner and junction.

    Where a component touches itself diagonally, the path crosses over. That keeps the ring from
    touching itself, since the two pixels that it passes between lie in different holes.
    """
    x, y, count = left, top, found.starts[ring]
    # Start in the direction in which the path will arrive back here.
    dx, dy = (0, -1) if outer else (-1, 0)
    component = _component_at(components, x, y, -dx - dy, dx - dy)
    while True:
        ahead_right = _component_at(components, x, y, dx - dy, dy + dx)
        ahead_left = _component_at(components, x, y, dx + dy, dy - dx)
        behind_left = _component_at(components, x, y, dy - dx, -dy - dx)
        turns = True
        if ahead_left == component:
            dx, dy, junction = dy, -dx, ahead_right != component
        elif ahead_right == component:
            turns, junction = False, ahead_left != behind_left
        else:
            dx, dy, junction = -dy, dx, not ahead_right == ahead_left == behind_left
        if turns or junction:
            found.points[count, 0], found.points[count, 1] = x, y
            found.junctions[count] = junction
            count += 1
        x, y = x + dx, y + dy
        if dx < 0:
            visited[y, x] = True
        if x == left and y == top:
            break
    found.starts[ring + 1], found.labels[ring], found.outer[ring] = count, component, outer


@kernel(inline=True)
def _component_at(components: Array, x: int, y: int, across: int, down: int) -> int:
    """Return the component of one of the four pixels that meet at the vertex (x, y).

    `across` and `down` are each 1 or −1, and choose the pixel.
    """
    return int(components[np.uint64(y + (down > 0)), np.uint64(x + (across > 0))])


def to_geometries(rings: Rings, transform: Transform | None) -> dict[int, Geometry]:
    """Return each label's rings as a GeoJSON Polygon or MultiPolygon.

    `transform` converts pixels to map coordinates. Outer rings run counterclockwise and holes
    clockwise, as RFC 7946 asks, with y taken as up.
    """
    x, y = (np.insert(each, rings.starts[1:], each[rings.starts[:-1]]) for each in rings.points.T)
    if transform:
        x, y = transform.apply(x, y)
    # Tuples are used because the garbage collector soon stops tracking them, whereas it would scan
    # lists again and again.
    points = zip(x.data, y.data, strict=True)
    step = -1 if transform and transform.determinant < 0 else 1
    closed = (tuple(islice(points, count + 1))[::step] for count in np.diff(rings.starts).tolist())
    firsts = np.flatnonzero(rings.outer)
    sizes = np.diff(firsts, append=len(rings.outer)).tolist()
    components = (tuple(islice(closed, size)) for size in sizes)
    labels, counts = np.unique(rings.labels[firsts], return_counts=True)
    return {
        label: {"type": "MultiPolygon", "coordinates": tuple(islice(components, count))}
        if count > 1
        else {"type": "Polygon", "coordinates": next(components)}
        for label, count in zip(labels.tolist(), counts.tolist(), strict=True)
    }


class _Slit(NamedTuple):
    """A cut of zero width, straight up from the top of a hole to the first ring above it."""

    edge: int  # The slit ends at (x, y), on the edge that leaves the vertex with this index.
    x: float
    y: float
    hole: int  # The index of the hole's ring.
    top: int  # The slit starts at the vertex of the hole with this index.


def slit_polygons(rings: Rings) -> Iterator[tuple[int, Array]]:
    """Yield the label and a single n×2 ring for each component, for formats that have no holes.

    Each hole is joined to the outer ring by a slit of zero width, so the ring encloses exactly the
    component's pixels.
    """
    # The slits are grouped by the ring on which they end.
    slits: defaultdict[int, list[_Slit]] = defaultdict(list)
    for slit in _find_slits(rings):
        slits[int(rings.starts.searchsorted(slit.edge, "right")) - 1].append(slit)
    starts = rings.starts.tolist()
    for ring in np.flatnonzero(rings.outer).tolist():
        points = rings.points[starts[ring] : starts[ring + 1]]
        yield int(rings.labels[ring]), _join_holes(rings, ring, slits) if ring in slits else points


def _find_slits(rings: Rings) -> Iterator[_Slit]:
    """Yield a slit for each hole, by finding the nearest edge above the hole's top vertex."""
    holes = np.flatnonzero(~rings.outer)
    if not len(holes):
        return
    x, y = rings.points.T.astype(np.int64)
    ring_of = np.repeat(np.arange(len(rings.outer)), np.diff(rings.starts))
    places = y * (x.max() + 1) + x
    highest = np.minimum.reduceat(places, rings.starts[:-1])
    is_top = (places == highest[ring_of]) & ~rings.outer[ring_of]
    tops = np.flatnonzero(is_top)
    component = rings.outer.cumsum()[ring_of]

    # An edge that runs to the right has its component below it. List such an edge once for each
    # column that it spans.
    following = rings.following()
    widths = (x[following] - x).clip(min=0) * np.isin(component, component[tops])
    edges = np.repeat(np.arange(len(x)), widths)
    steps = np.arange(len(edges)) - np.repeat(widths.cumsum() - widths, widths)
    usable = (steps > 0) | ~is_top[edges]  # A hole must not be joined to its own top.
    edges, steps = edges[usable], steps[usable]
    heights = y[edges] + steps * (y[following[edges]] - y[edges]) / widths[edges]

    # When edges and tops are sorted together by column and height, the top of each hole comes
    # directly after the edge above it.
    columns = (
        np.append(x[edges] + steps, x[tops]) + (x.max() + 1) * component[np.append(edges, tops)]
    )
    order = np.lexsort((np.append(heights, y[tops]), columns))
    is_edge = order < len(edges)
    above = order[np.maximum.accumulate(np.where(is_edge, np.arange(len(order)), 0))]
    for query, hit in zip(order[~is_edge].tolist(), above[~is_edge].tolist(), strict=True):
        hole, top = int(holes[query - len(edges)]), int(tops[query - len(edges)])
        if hit < len(edges) and columns[hit] == columns[query]:
            yield _Slit(int(edges[hit]), float(x[top]), float(heights[hit]), hole, top)
        else:  # The hole touches its outline at a tip that points to the right.
            touching = np.flatnonzero((places == places[top]) & (component == component[top]))[0]
            yield _Slit(int(touching), float(x[top]), float(y[top]), hole, top)


def _join_holes(rings: Rings, outline: int, slits: dict[int, list[_Slit]]) -> Array:
    """Return one path around an outer ring that goes down each slit, around its hole, and back."""
    visited = []
    pending = _ring_steps(rings, outline, int(rings.starts[outline]), slits)[::-1]
    while pending:
        step = pending.pop()
        if isinstance(step, _Slit):
            foot, top = np.array([[step.x, step.y]]), rings.points[step.top : step.top + 1]
            pending += [foot, top, *_ring_steps(rings, step.hole, step.top, slits)[::-1], foot]
        else:
            visited.append(step)
    points = np.concatenate(visited)
    distinct: Array = points[(points != np.roll(points, -1, axis=0)).any(axis=1)]
    return distinct


def _ring_steps(
    rings: Rings, ring: int, first: int, slits: dict[int, list[_Slit]]
) -> list[Array | _Slit]:
    """Split a ring, from vertex `first` on, into runs of vertices and the slits between them."""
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
