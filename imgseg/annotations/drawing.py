"""Shapes onto a canvas. A pixel is drawn if its centre is inside, as GDAL has it."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import InputError
from imgseg.runtime.jit import kernel

_FARTHEST = 1e12  # Beyond any picture or map, and within what the kernels' integers hold.
_COCO_STEPS = 5  # pycocotools snaps a polygon to fifths of a pixel.


def as_points(pairs: Any) -> Array:
    """n×2 floats. Any third coordinate is dropped."""
    points = np.array(pairs, np.float64)
    if points.size and (points.ndim != 2 or points.shape[1] < 2):
        raise ValueError("points must be pairs of numbers")
    if not np.abs(points).max(initial=0) < _FARTHEST:
        raise InputError("a coordinate is missing, infinite or far outside any picture")
    return points[:, :2] if points.size else np.empty((0, 2))


def fill(rings: Sequence[Array], canvas: Array, value: int, *, as_coco: bool = False) -> None:
    """What lies inside an odd number of the rings. `as_coco` rounds as pycocotools does."""
    if any(map(len, rings)):
        starts = np.array([0, *accumulate(map(len, rings))])
        _fill(frozen(np.concatenate(rings), np.float64), starts, as_coco, canvas, value)


def stroke(points: Array, radius: float, canvas: Array, value: int) -> None:
    """What lies within `radius` of a line through the points, or of a single point."""
    _stroke(frozen(points, np.float64), float(radius), canvas, value)


@kernel(allocates=True)
def _fill(points: Array, starts: Array, as_coco: bool, canvas: Array, value: int) -> None:
    """Mark where each edge crosses the rows or columns of pixels, and draw between the marks."""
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
    """In each row whose centres an edge passes, flip the first pixel after it."""
    if start[1] > end[1]:  # So that an edge rounds alike for the polygons on both its sides.
        start, end = end, start
    x0, y0, x1, y1 = start[0], start[1], end[0], end[1]
    last = min(math.ceil(y1 - 0.5), top + flips.shape[0] - 1)
    for y in range(max(math.ceil(y0 - 0.5), top), last):
        x = math.floor(x0 + (y + 0.5 - y0) * (x1 - x0) / (y1 - y0) + 0.5)
        flips[y - top, min(max(x - left, 0), flips.shape[1] - 1)] ^= True


@kernel(inline=True)
def _cross_columns(start: Array, end: Array, left: int, top: int, flips: Array) -> None:
    """In each column that an edge passes, flip the first pixel below it, by COCO's rule.

    The edge is a digital line on the finer grid, which passes a column between the third and the
    fourth of its five steps. Of the two heights there, the lesser counts.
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
    """The nearest step of COCO's grid, with C's rounding towards zero."""
    return int(_COCO_STEPS * coordinate + 0.5)


@kernel(inline=True)
def _span(low: float, high: float, size: int) -> tuple[int, int]:
    """The range of a canvas's pixels that covers these coordinates."""
    return min(max(math.floor(low), 0), size), min(max(math.ceil(high) + 1, 0), size)


@kernel
def _stroke(points: Array, radius: float, canvas: Array, value: int) -> None:
    """Test each pixel around each stretch of the line for its distance."""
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
