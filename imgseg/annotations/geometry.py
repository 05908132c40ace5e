"""Adapting objects to a format that cannot hold them as they are.

A writer changes only what it must, such as a mask where only polygons are allowed, and counts each
change so that `report` can tell the user about it.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from imgseg.annotations.class_map import ClassMap
from imgseg.annotations.model import (
    AnnotatedImage,
    AnnotatedObject,
    Bitmap,
    Box,
    ClassLabel,
    Coordinates,
    Part,
    Polygon,
    Stroke,
    flatten,
    pairs_of,
)
from imgseg.annotations.rasterise import bounds, mask_of
from imgseg.core.label_map import DEFAULT_CLASS, VOID
from imgseg.labels.contours import find_contours
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice

Changes = Counter[str]  # How often a writer made each change, by the sentence that describes it.

_CIRCLE_TOLERANCE = 0.1  # A polygon that stands for a circle is this close to it, in pixels.
_CIRCLE_VERTICES = 16, 720  # It has at least and at most this many vertices.


def report(changes: Changes, title: str) -> None:
    """Give a notice for each kind of change that writing the format with this title has made."""
    for sentence, count in changes.items():
        notice(f"{title} {sentence} ({count:,})")


def prepare(
    annotated: AnnotatedImage, class_map: ClassMap, ignored: Collection[int] = ()
) -> tuple[AnnotatedImage, ClassMap]:
    """Before an export, drop the objects of `ignored` classes and give unclassed ones a class."""
    objects = annotated.objects
    if ignored:
        objects = [each for each in objects if class_map.number(each.category) not in ignored]
    if not annotated.has_classes:
        default = ClassLabel(DEFAULT_CLASS, None)
        objects = [each._replace(category=default) for each in objects]
        if not class_map.given or DEFAULT_CLASS in class_map.numbers:
            class_map = class_map.including([default])
        else:
            class_map = ClassMap({DEFAULT_CLASS: 1})
    return annotated._replace(objects=objects), class_map


def foreground(
    annotated: AnnotatedImage, class_map: ClassMap, changes: Changes
) -> Sequence[AnnotatedObject]:
    """Return the objects for a format in which every shape is an object to train on.

    Shapes of the background and of the ignored class are left out. In labelme they erase what lies
    beneath them, so they are cut out of the earlier objects that they overlap.
    """
    classes = {each.category for each in annotated.objects}
    erasers = {each for each in classes if class_map.number(each) in (0, VOID)}
    if not erasers:
        return annotated.objects
    erased, objects = np.zeros(annotated.size, bool), []
    for each in reversed(annotated.objects):
        mask = mask_of(each.parts, annotated)
        window = erased[window_of(mask)]
        if each.category in erasers:
            window |= mask.pixels
            changes["has no class for background or ignored shapes, so they are left out"] += 1
        elif (window & mask.pixels).any():
            cut = mask._replace(pixels=mask.pixels & ~window)
            objects.append(each._replace(parts=[cut], native={}, depths=()))
            changes["cannot hold background shapes, so they are cut out of the objects below"] += 1
        else:
            objects.append(each)
    return objects[::-1]


def window_of(mask: Bitmap) -> tuple[slice, slice]:
    """Return the rows and the columns of the image that a mask covers."""
    height, width = mask.pixels.shape
    return slice(mask.top, mask.top + height), slice(mask.left, mask.left + width)


def as_polygons(
    part: Part, annotated: AnnotatedImage, simplify: float, changes: Changes
) -> list[Polygon]:
    """Convert a polygon, box, circle, line or mask to polygons, and count that in `changes`.

    The outlines are simplified by up to `simplify` pixels.
    """
    if isinstance(part, Polygon):
        if simplify:
            part = Polygon([_simplified(ring, simplify) for ring in part.rings])
        return [part]
    if isinstance(part, Box):
        return [Polygon([part.corners])]
    if isinstance(part, Stroke) and part.is_circle:
        changes["has no circles, so they are written as polygons"] += 1
        return [Polygon([_circle(part, max(simplify, _CIRCLE_TOLERANCE))])]
    kind = "lines or points" if isinstance(part, Stroke) else "masks"
    changes[f"gets outlines in place of {kind}, traced along their pixels"] += 1
    return _trace(mask_of([part], annotated), simplify)


def _circle(circle: Stroke, tolerance: float) -> Coordinates:
    """Approximate a circle by a regular polygon whose edges lie within `tolerance` of it."""
    fewest, most = _CIRCLE_VERTICES
    count = min(max(math.ceil(math.pi * math.sqrt(circle.radius / tolerance / 2)), fewest), most)
    angles = np.arange(count) * 2 * math.pi / count
    points = np.column_stack([np.cos(angles), np.sin(angles)]) * circle.radius + circle.points
    return flatten(points.round(2))


def _trace(mask: Bitmap, simplify: float) -> list[Polygon]:
    """Return a polygon for each connected component of a mask."""
    if not mask.pixels.size:
        return []
    rings = find_contours(np.pad(mask.pixels, 1).astype(np.int32), simplify)
    coordinates = flatten(rings.points + np.array([mask.left - 1, mask.top - 1]))
    starts, components = (2 * rings.starts).tolist(), list[list[Coordinates]]()
    for start, stop, is_outer in zip(starts, starts[1:], rings.outer.tolist(), strict=False):
        if is_outer:
            components.append([])
        components[-1].append(coordinates[start:stop])
    return list(map(Polygon, components))


def _simplified(ring: Coordinates, tolerance: float) -> Coordinates:
    """Simplify a ring by Douglas and Peucker's method, unless it would collapse into a line."""
    from skimage.measure import approximate_polygon

    points = pairs_of(ring)
    # The ring is split at two distant vertices, since the method needs a chord to measure from.
    far = int(_squared_distances(points, points[0]).argmax())
    halves = points[: far + 1], np.vstack([points[far:], points[:1]])
    kept = np.vstack([approximate_polygon(half, tolerance)[:-1] for half in halves])
    return flatten(kept) if len(kept) >= 3 else ring


def signed_area(ring: Coordinates) -> float:
    """Return a ring's area, which is positive if it runs counterclockwise with y taken as up."""
    x, y = ring[::2], ring[1::2]
    return sum((x[at - 1] * y[at] - x[at] * y[at - 1] for at in range(len(x))), 0.0) / 2


def single_ring(polygons: Sequence[Polygon]) -> Coordinates:
    """Join polygons and their holes into one ring that encloses the same area.

    Each ring is joined to the one before it by a bridge of no width, which the path crosses once in
    each direction. Holes run the other way round, so they stay empty under either filling rule.
    """
    if len(polygons) == 1 and len(polygons[0].rings) == 1:
        return polygons[0].rings[0]
    oriented = []
    for (rings,) in polygons:
        for at, coordinates in enumerate(rings):
            is_reversed = len(rings) > 1 and (signed_area(coordinates) < 0) == (at == 0)
            oriented.append(pairs_of(coordinates)[:: -1 if is_reversed else 1])
    current, *rest = oriented
    outward, back = [], []
    for ring in rest:
        # Two steps of nearest neighbours find a short bridge in linear time.
        leave = _squared_distances(current, ring[0]).argmin()
        enter = _squared_distances(ring, current[leave]).argmin()
        outward.append(current[: leave + 1])
        back.append(current[leave:])
        current = np.concatenate([ring[enter:], ring[: enter + 1]])
    return flatten(np.concatenate([*outward, current, *back[::-1]]))


def _squared_distances(points: Array, point: Array) -> Array:
    x, y = (points - point).T
    distances: Array = x * x + y * y
    return distances


def clip_ring(ring: Coordinates, size: tuple[int, ...]) -> Coordinates:
    """Return the part of a ring that lies within an image (Sutherland and Hodgman, 1974)."""
    height, width = size
    if min(ring) >= 0 and max(ring[::2]) <= width and max(ring[1::2]) <= height:
        return ring
    points = pairs_of(ring)
    for axis, sign, limit in ((0, 1, 0), (0, -1, width), (1, 1, 0), (1, -1, height)):
        depth = sign * (points[:, axis] - limit)
        following, next_depth = np.roll(points, -1, axis=0), np.roll(depth, -1)
        crosses = depth * next_depth < 0
        share = depth / np.where(crosses, depth - next_depth, 1)
        crossings = points + share[:, np.newaxis] * (following - points)
        crossings[:, axis] = limit
        points = np.stack([points, crossings], axis=1)[np.column_stack([depth >= 0, crosses])]
    return flatten(points + 0.0)  # Adding 0 turns -0.0 into 0.0.


def area_and_box(parts: Sequence[Polygon], height: int) -> tuple[float, list[float]]:
    """Return the total area of polygons without holes, and their box as x, y, width, height."""
    left, top, right, bottom = bounds(parts, height)
    area = sum(abs(signed_area(part.rings[0])) for part in parts)
    return round(area, 4), [left, top, round(right - left, 6), round(bottom - top, 6)]
