"""Rasterising: drawing annotated objects as a label map, or each as a mask of its own.

A pixel belongs to a polygon if its centre is inside, as in GDAL. COCO's polygons follow the rule of
pycocotools instead. The kernels reproduce both rules without depending on either library, and the
tests use the libraries as oracles.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from pathlib import PurePosixPath

import numpy as np

from imgseg.annotations.class_map import ClassMap, is_background
from imgseg.annotations.model import (
    AnnotatedImage,
    AnnotatedObject,
    Bitmap,
    Box,
    Part,
    Polygon,
    RunLengths,
    Stroke,
    pairs_of,
)
from imgseg.core.label_map import VOID, LabelMap
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel
from imgseg.runtime.notices import notice

COCO_TITLE = "COCO"  # The polygons of annotations from this source follow pycocotools' rule.
_COCO_STEPS = 5  # pycocotools snaps a polygon to fifths of a pixel.


def rasterise(annotated: AnnotatedImage, class_map: ClassMap, read_as: str | None) -> LabelMap:
    """Draw an image's objects as a label map that is numbered both by class and by object.

    `read_as` chooses which of the two views becomes `labels`. By default it is the classes, if the
    objects have any. Objects of the ignored class become `VOID`.
    """
    canvas = _draw_objects(annotated)
    class_numbers = [class_map.number(each.category) for each in annotated.objects]
    numbers = object_numbers(annotated.objects, class_numbers)
    views = {
        "classes": _apply_numbers(class_numbers, canvas),
        "objects": _apply_numbers(numbers, canvas),
    }
    has_classes = annotated.has_classes
    return LabelMap(
        views[read_as or ("classes" if has_classes else "objects")],
        views=views,
        class_of=dict(zip(numbers, class_numbers, strict=True)) if has_classes else {},
        names=class_map.names() if has_classes else {},
        picture=annotated.picture and PurePosixPath(annotated.picture).name,
        by_class=read_as == "classes",
    )


def _draw_objects(annotated: AnnotatedImage) -> Array:
    """Draw the objects in order, numbered from 1. A notice counts those left with no pixel."""
    objects, canvas = annotated.objects, np.zeros(annotated.size, np.int32)
    layers = [
        (each.depths[at] if each.depths else number, number, part)
        for number, each in enumerate(objects, 1)
        for at, part in enumerate(each.parts)
    ]
    for _, number, part in sorted(layers, key=lambda layer: layer[0]):
        _draw(part, canvas, number, annotated.source == COCO_TITLE)
    drawn = np.zeros(len(objects) + 1, bool)
    drawn[canvas] = True
    if missing := np.count_nonzero(~drawn[1:]):
        notice(
            f"no pixel is drawn for {missing:,} of {len(objects):,} annotated shapes: they are "
            "too small, outside the picture, or covered by later ones"
        )
    return canvas


def object_numbers(objects: Sequence[AnnotatedObject], class_numbers: Sequence[int]) -> list[int]:
    """Return each object's label: its id in the file if all are distinct, or else its position.

    Shapes of the background and of the ignored class keep their class number, 0 or `VOID`.
    """
    foreground = [
        at
        for at, (each, number) in enumerate(zip(objects, class_numbers, strict=True))
        if number != VOID
        and (number or (each.category.name and not is_background(each.category.name)))
    ]
    labels = [objects[at].label or 0 for at in foreground]
    if len(set(labels) - {0}) < len(labels):
        labels = list(range(1, len(foreground) + 1))
    numbers = dict(zip(foreground, labels, strict=True))
    return [numbers.get(at, number) for at, number in enumerate(class_numbers)]


def _apply_numbers(numbers: Sequence[int], canvas: Array) -> Array:
    """Replace each value `i` on the canvas by `numbers[i - 1]`, in a wide enough integer type."""
    if max(numbers, default=0) >= 2**63:
        unsigned = [VOID % 2**64 if number == VOID else number for number in numbers]
        return np.array([0, *unsigned], np.uint64).take(canvas)
    table = np.array([0, *numbers], np.int64)
    small = table.astype(np.int32)
    painted: Array = (small if np.array_equal(small, table) else table)[canvas]
    return painted


def mask_of(parts: Sequence[Part], annotated: AnnotatedImage) -> Bitmap:
    """Rasterise one object's shapes on their own, as a boolean mask cropped to their pixels."""
    height, width = annotated.size
    if len(parts) == 1 and isinstance(parts[0], RunLengths):
        return _trimmed(_unpack(parts[0], height))
    canvas = np.zeros(annotated.size, np.int32)  # Memory is only taken where it is drawn on.
    for part in parts:
        _draw(part, canvas, 1, annotated.source == COCO_TITLE)
    box = bounds(parts, height)
    left, top = max(math.floor(box.left) - 1, 0), max(math.floor(box.top) - 1, 0)
    right, bottom = min(math.ceil(box.right) + 1, width), min(math.ceil(box.bottom) + 1, height)
    return _trimmed(Bitmap(left, top, canvas[top : max(bottom, 0), left : max(right, 0)] > 0))


def bounds(parts: Sequence[Part], height: int) -> Box:
    """Return the bounding box of some shapes. The image's `height` is for decoding run lengths."""
    boxes = [box for part in parts if (box := _bounds(part, height))] or [Box(0, 0, 0, 0)]
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


def _bounds(part: Part, height: int) -> Box | None:
    if isinstance(part, Box):
        return part
    if isinstance(part, Bitmap | RunLengths):
        left, top, pixels = _trimmed(part if isinstance(part, Bitmap) else _unpack(part, height))
        return Box(left, top, left + pixels.shape[1], top + len(pixels)) if pixels.size else None
    points, reach = (part.points, part.radius) if isinstance(part, Stroke) else (part.rings[0], 0)
    x, y = points[::2], points[1::2]
    return Box(min(x) - reach, min(y) - reach, max(x) + reach, max(y) + reach)


def _trimmed(mask: Bitmap) -> Bitmap:
    """Drop the empty rows and columns around a mask."""
    rows, columns = (np.flatnonzero(mask.pixels.any(axis=axis)).tolist() for axis in (1, 0))
    if not rows:
        return Bitmap(0, 0, np.zeros((0, 0), bool))
    pixels = mask.pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return Bitmap(mask.left + columns[0], mask.top + rows[0], pixels)


def _unpack(runs: RunLengths, height: int) -> Bitmap:
    """Decode COCO run lengths to a boolean mask of only the columns that the object spans."""
    inner = runs.counts[1 : len(runs.counts) // 2 * 2]
    left, before = divmod(int(runs.counts[0]), height)
    lengths = np.concatenate([[before], inner, [-(before + int(inner.sum())) % height]])
    columns = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(-1, height)
    return Bitmap(left, 0, columns.T)


def _draw(part: Part, canvas: Array, value: int, as_coco: bool) -> None:
    """Set the pixels of one shape to `value`. With `as_coco`, polygons follow pycocotools' rule."""
    if isinstance(part, Polygon | Box):
        rings = part.rings if isinstance(part, Polygon) else [part.corners]
        fill_polygon(list(map(pairs_of, rings)), canvas, value, as_coco=as_coco)
    elif isinstance(part, Stroke):
        points = np.floor(pairs_of(part.points)) + 0.5 if part.snaps else pairs_of(part.points)
        _fill_near_line(frozen(points, np.float64), float(part.radius), canvas, value)
    else:
        left, top, pixels = part if isinstance(part, Bitmap) else _unpack(part, len(canvas))
        inside = pixels[max(-top, 0) :, max(-left, 0) :]
        window = canvas[max(top, 0) :, max(left, 0) :][: inside.shape[0], : inside.shape[1]]
        window[inside[: window.shape[0], : window.shape[1]]] = value


def fill_polygon(
    rings: Sequence[Array], canvas: Array, value: int, *, as_coco: bool = False
) -> None:
    """Set the pixels inside a polygon to `value`. Inner rings are holes, by the even-odd rule.

    With `as_coco`, coordinates are rounded as pycocotools rounds them.
    """
    if any(map(len, rings)):
        starts = np.array([0, *accumulate(map(len, rings))])
        _fill_rings(frozen(np.concatenate(rings), np.float64), starts, as_coco, canvas, value)


@kernel(allocates=True)
def _fill_rings(points: Array, starts: Array, as_coco: bool, canvas: Array, value: int) -> None:
    """Mark where a polygon's edges cross each scan line, and fill between pairs of marks.

    The scan lines are rows of pixels, or columns with `as_coco`.
    """
    low_x = high_x = points[0, 0]
    low_y = high_y = points[0, 1]
    for i in range(len(points)):
        low_x, high_x = min(low_x, points[i, 0]), max(high_x, points[i, 0])
        low_y, high_y = min(low_y, points[i, 1]), max(high_y, points[i, 1])
    left, right = _span(low_x, high_x, canvas.shape[1])
    top, bottom = _span(low_y, high_y, canvas.shape[0])
    flips = np.zeros((bottom - top + 1, right - left + 1), np.bool_)
    for ring in range(len(starts) - 1):
        for i in range(starts[ring], starts[ring + 1]):
            start, end = points[i], points[i + 1 if i + 1 < starts[ring + 1] else starts[ring]]
            if as_coco:
                _cross_columns(start, end, left, top, flips)
            else:
                _cross_rows(start, end, left, top, flips)
    for y in range(bottom - top):
        for x in range(right - left):
            if flips[y, x]:
                canvas[top + y, left + x] = value
                flips[y + as_coco, x + 1 - as_coco] ^= True


@kernel(inline=True)
def _cross_rows(start: Array, end: Array, left: int, top: int, flips: Array) -> None:
    """In each row that an edge crosses, toggle the mark of the first pixel right of the edge."""
    if start[1] > end[1]:  # An edge must round alike for the polygons on both its sides.
        start, end = end, start
    x0, y0, x1, y1 = start[0], start[1], end[0], end[1]
    last = min(math.ceil(y1 - 0.5), top + flips.shape[0] - 1)
    for y in range(max(math.ceil(y0 - 0.5), top), last):
        x = math.floor(x0 + (y + 0.5 - y0) * (x1 - x0) / (y1 - y0) + 0.5)
        flips[y - top, min(max(x - left, 0), flips.shape[1] - 1)] ^= True


@kernel(inline=True)
def _cross_columns(start: Array, end: Array, left: int, top: int, flips: Array) -> None:
    """In each column that an edge crosses, toggle the mark of the first pixel below the edge.

    By COCO's rule, the edge is a digital line on a grid five times as fine. It crosses a column
    between the third and the fourth of that column's five steps, at the smaller of its two y values
    there.
    """
    x0, y0, x1, y1 = _snap(start[0]), _snap(start[1]), _snap(end[0]), _snap(end[1])
    steep = abs(y1 - y0) > abs(x1 - x0)
    if y0 > y1 if steep else x0 > x1:
        x0, y0, x1, y1 = x1, y1, x0, y0
    last = min((max(x0, x1) + 2) // _COCO_STEPS, left + flips.shape[1] - 1)
    for column in range(max((min(x0, x1) + 2) // _COCO_STEPS, left), last):
        before = _COCO_STEPS * column + 2
        if steep:
            slope, low, high = (x1 - x0) / (y1 - y0), 0, y1 - y0
            while high - low > 1:
                middle = (low + high) // 2
                if (int(x0 + slope * middle + 0.5) <= before) == (x0 < x1):
                    low = middle
                else:
                    high = middle
            height = y0 + low
        else:
            slope = (y1 - y0) / (x1 - x0)
            height = int(y0 + slope * (before - x0 + (slope < 0)) + 0.5)
        y = (height + 2) // _COCO_STEPS
        flips[min(max(y - top, 0), flips.shape[0] - 1), column - left] ^= True


@kernel(inline=True)
def _snap(coordinate: float) -> int:
    """Round a coordinate to a step of COCO's finer grid, truncating towards zero as C does."""
    return int(_COCO_STEPS * coordinate + 0.5)


@kernel(inline=True)
def _span(low: float, high: float, size: int) -> tuple[int, int]:
    """Return the range of pixels that covers `low` to `high`, clipped to an axis of `size`."""
    return min(max(math.floor(low), 0), size), min(max(math.ceil(high) + 1, 0), size)


@kernel
def _fill_near_line(points: Array, radius: float, canvas: Array, value: int) -> None:
    """Set each pixel whose centre is within `radius` of a segment of the polyline to `value`."""
    for i in range(len(points)):
        x0, y0 = points[max(i - 1, 0), 0], points[max(i - 1, 0), 1]
        dx, dy = points[i, 0] - x0, points[i, 1] - y0
        left, right = _span(x0 + min(dx, 0) - radius, x0 + max(dx, 0) + radius, canvas.shape[1])
        top, bottom = _span(y0 + min(dy, 0) - radius, y0 + max(dy, 0) + radius, canvas.shape[0])
        length = max(dx * dx + dy * dy, 1e-12)
        for y in range(top, bottom):
            for x in range(left, right):
                across, down = x + 0.5 - x0, y + 0.5 - y0
                along = min(max((across * dx + down * dy) / length, 0.0), 1.0)
                if (across - along * dx) ** 2 + (down - along * dy) ** 2 <= radius * radius:
                    canvas[y, x] = value
