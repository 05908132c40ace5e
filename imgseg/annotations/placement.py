"""Placing shapes that are given in map coordinates on the pixel grid of a picture.

One file of shapes may serve thousands of tiles, so the shapes are indexed once, and each picture
gets only those that overlap it. They are reprojected if the picture has another coordinate system,
and wrapped around the globe if its longitudes run, for example, from 0 to 360.
"""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from imgseg.annotations.model import Part, Polygon, Primitive, Shape, Stroke, as_points, flatten
from imgseg.core.geotags import IDENTITY, Transform
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

if TYPE_CHECKING:
    from pyproj import CRS

_PEN_RADIUS = 0.5  # Lines and points are drawn one pixel wide.


class MapGrid(NamedTuple):
    """The pixels of a picture, and where they lie on the map."""

    to_map: Transform
    size: tuple[int, ...]  # The height and the width.
    turn: float = 0  # If x is a longitude, this is one turn around the globe, such as 360.

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """The lowest x and y of the picture on the map, and then the highest."""
        x, y = self.to_map.apply(*np.meshgrid([0, self.size[1]], [0, self.size[0]]))
        return x.min(), y.min(), x.max(), y.max()

    def overlaps(self, boxes: Array) -> Array:
        """Return a mask of the n×4 bounding boxes that overlap the picture."""
        x, y = self.to_map.inverse().apply(boxes[:, [0, 0, 2, 2]], boxes[:, [1, 3, 1, 3]])
        near: Array = (x.max(axis=1) >= 0) & (x.min(axis=1) <= self.size[1])
        near &= (y.max(axis=1) >= 0) & (y.min(axis=1) <= self.size[0])
        return near

    def in_pixels(self, shape: Shape) -> list[Part]:
        """Convert a shape to the parts of an annotated object."""
        if self.turn:
            shape = [copy for each in shape for copy in self._wrapped(each)]
        to_pixels = self.to_map.inverse()
        parts: list[Part] = []
        for lines, is_polygon in shape:
            if to_pixels != IDENTITY:
                lines = [as_points(np.column_stack(to_pixels.apply(*each.T))) for each in lines]
            if is_polygon:
                parts.append(Polygon([flatten(_opened(ring)) for ring in lines]))
            else:
                parts.append(Stroke(flatten(lines[0]), _PEN_RADIUS, snaps=True))
        return parts

    def _wrapped(self, primitive: Primitive) -> list[Primitive]:
        """Move a primitive by a whole turn where that brings it into the picture's longitudes.

        One that crosses the edge of a map of the whole world gets a copy on each side.
        """
        west, _, east, _ = self.bounds
        left, _, right, _ = _bounding_box([primitive])
        if west <= left and right <= east:
            return [primitive]
        copies = [
            primitive._replace(lines=[line + np.array([shift, 0]) for line in primitive.lines])
            for shift in (0, -self.turn, self.turn)
            if right + shift > west and left + shift < east
        ]
        return copies or [primitive]


class ShapeIndex:
    """The shapes of a file, sorted so that those on one picture are quick to find.

    Both searches return the shapes that they find by their positions in `shapes`, in rising order.
    """

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self._shapes = shapes
        self.boxes = np.reshape([_bounding_box(each) for each in shapes], (-1, 4))
        self._by_left = np.argsort(self.boxes[:, 0])
        self._lefts = self.boxes[self._by_left, 0]
        # The furthest right that each shape in that order, or any shape before it, reaches.
        self._reach = np.maximum.accumulate(self.boxes[self._by_left, 2])

    def on(self, grid: MapGrid) -> dict[int, Shape]:
        """Find the shapes whose bounding boxes overlap a picture in the same coordinate system."""
        west, _, east, _ = grid.bounds
        found: set[int] = set()
        for shift in {-grid.turn, 0, grid.turn}:
            first = self._reach.searchsorted(west - shift)
            near = self._by_left[first : self._lefts.searchsorted(east - shift, "right")]
            boxes = self.boxes[near] + np.array([shift, 0, shift, 0])
            found.update(near[grid.overlaps(boxes)].tolist())
        return {at: self._shapes[at] for at in sorted(found)}

    def reprojected_on(self, grid: MapGrid, source: "CRS", target: "CRS") -> dict[int, Shape]:
        """Find the shapes that overlap a picture, and reproject them to its system, `target`."""
        from imgseg.io.geo.projections import overlapping

        # Shapes on the far side of the globe are dropped first, since a projection can tear them
        # apart so that they seem to cover the picture.
        near = np.flatnonzero(overlapping(self.boxes, source, grid.bounds, target)).tolist()
        if not near:
            return {}
        primitives = [each for at in near for each in self._shapes[at]]
        moved = iter(_reprojected(primitives, grid, source, target))
        shapes = {at: list(islice(moved, len(self._shapes[at]))) for at in near}
        defined = [at for at in near if np.isfinite(_bounding_box(shapes[at])).all()]
        if undefined := len(near) - len(defined):
            notice(
                f"{undefined:,} of the GeoJSON's shapes reach beyond where the picture's "
                "projection is defined, and were left out; clip them with ogr2ogr -clipsrc"
            )
        found = ShapeIndex([shapes[at] for at in defined]).on(grid)
        return {defined[position]: shape for position, shape in found.items()}


def _reprojected(
    primitives: Sequence[Primitive], grid: MapGrid, source: "CRS", target: "CRS"
) -> list[Primitive]:
    """Reproject the vertices of primitives. As in GDAL, the edges between them stay straight."""
    from imgseg.io.geo.projections import reproject

    lines = [line for each in primitives for line in each.lines]
    ends = np.cumsum([len(line) for line in lines])
    # The middle of each edge goes between its vertices, to show where the edge really runs.
    doubled = np.concatenate(lines).repeat(2, axis=0)
    path = np.column_stack(reproject(source, target, *(doubled[1:] + doubled[:-1]).T / 2))
    if grid.turn:  # A primitive that crosses the antimeridian must not jump across the map.
        stops = 2 * np.cumsum([sum(map(len, each.lines)) for each in primitives])
        for start, stop in zip([0, *stops], stops - 1, strict=False):
            path[start:stop, 0] = np.unwrap(path[start:stop, 0], period=grid.turn)
    bends = _bends(np.array(grid.to_map.inverse().apply(*path.T)))
    bends[ends[:-1] - 1] = 0  # These are not edges, but steps from one line to the next.
    if (worst := np.nanmax(bends, initial=0)) > 1:
        notice(
            f"the GeoJSON's long edges were drawn straight, up to {worst:,.0f} px from their "
            "reprojected curves; to follow the curves, add vertices with ogr2ogr -segmentize"
        )
    moved = iter(np.split(path[::2], ends[:-1]))
    return [each._replace(lines=list(islice(moved, len(each.lines)))) for each in primitives]


def _bends(path: Array) -> Array:
    """Return how far the middle of each edge lies from the straight line between its ends.

    `path` is 2×n, and holds vertices and the middles of edges in turn.
    """
    corners, middles = path[:, ::2], path[:, 1::2]
    chord, offset = np.diff(corners), middles - corners[:, :-1]
    along = (chord * offset).sum(axis=0) / np.maximum((chord * chord).sum(axis=0), 1e-12)
    distances: Array = np.hypot(*(offset - along.clip(0, 1) * chord))
    return distances


def _bounding_box(shape: Shape) -> list[float]:
    points = np.concatenate([line for each in shape for line in each.lines])
    return [*points.min(axis=0), *points.max(axis=0)]


def _opened(ring: Array) -> Array:
    """Drop a ring's last vertex if it repeats the first."""
    return ring[:-1] if len(ring) > 1 and ring[0].tolist() == ring[-1].tolist() else ring
