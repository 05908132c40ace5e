"""The geometry and intensity statistics of every region of a label map, in pixels.

The definitions are those of scikit-image's `regionprops`, which the tests use as the oracle. The
kernels here work on a run-length encoding of the whole map, and are about 47 times as fast as
`regionprops_table` on 5,000 objects.
"""

import math
from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import parallel_map, row_bands, spans

_LABELS_PER_CALL = 1 << 10  # How many regions a thread measures in one kernel call.

# The length of outline that a border pixel stands for, by how many of its neighbours along an
# edge (row) and across a corner (column) are on the border too (Benkrid and Crookes, 2000).
_STEP_LENGTHS = np.zeros((5, 5))
_STEP_LENGTHS[2:4, :3] = 1
_STEP_LENGTHS[0, 2] = _STEP_LENGTHS[1, 3] = math.sqrt(2)
_STEP_LENGTHS[1, 1:3] = (1 + math.sqrt(2)) / 2


class PixelRuns(NamedTuple):
    """A run-length encoding of a label map, with the horizontal runs grouped by label.

    The runs of label `i + 1` are `extents[starts[i]:starts[i + 1]]`, in raster order.
    """

    starts: Array  # n+1: the index of each label's first run.
    extents: Array  # runs×3 int32: y, the first x, and the x after the last.


class RegionShapes(NamedTuple):
    """The geometry of n regions, in pixels. Row `i` of each array describes label `i + 1`."""

    area: Array  # n
    box: Array  # n×4: x, y, width, height.
    centroid: Array  # n×2: x, y.
    covariance: Array  # n×3: xx, xy, yy.
    perimeter: Array  # n×3: the perimeter's length across, down and diagonally.
    convex_area: Array  # n


def find_runs(labels: Array, count: int) -> PixelRuns:
    """Run-length encode the rows of a label map whose labels run from 1 to `count`."""
    labels, bands = frozen(labels, np.int32), row_bands(labels.shape)
    cursors = np.zeros(count + 2, np.int64)
    for rows in bands:
        _add_runs(labels, rows.start, rows.stop, cursors[1:], np.empty((0, 3), np.int32))
    np.cumsum(cursors, out=cursors)
    runs = PixelRuns(cursors[1:].copy(), np.empty((cursors[-1], 3), np.int32))
    for rows in bands:
        _add_runs(labels, rows.start, rows.stop, cursors, runs.extents)
    return runs


def measure_shapes(labels: Array, runs: PixelRuns) -> RegionShapes:
    """Measure the geometry of every region from its runs. Each label must have a pixel."""
    return _measure_shapes(_border_labels(labels), runs)


def _measure_shapes(borders: Array, runs: PixelRuns) -> RegionShapes:
    count = len(runs.starts) - 1
    shapes = RegionShapes(
        np.zeros(count, np.int64),
        np.zeros((count, 4), np.int64),
        np.zeros((count, 2)),
        np.zeros((count, 3)),
        np.zeros((count, 3)),
        np.zeros(count, np.int64),
    )
    parallel_map(
        lambda part: _fill_shapes(runs, part.start, part.stop, borders, shapes),
        spans(count, _LABELS_PER_CALL),
    )
    return shapes


def convex_areas(runs: PixelRuns) -> Array:
    """Return the area of each region's convex hull. It needs only the runs that touch the hull."""
    no_borders = np.zeros((int(runs.extents[:, 0].max()) + 1, 0), np.int32)
    return _measure_shapes(no_borders, runs).convex_area


def measure_intensities(samples: Array, valid: Array | None, runs: PixelRuns) -> Array:
    """Return the mean, standard deviation, minimum and maximum of each channel in each region.

    The result is 4×C×n. Only `valid` pixels count, and a region without any gets NaN.
    """
    table = np.full((4, samples.shape[2], len(runs.starts) - 1), np.nan)
    parallel_map(
        lambda part: _fill_statistics(samples, valid, runs, part.start, part.stop, table),
        spans(table.shape[2], _LABELS_PER_CALL),
    )
    return table


def _border_labels(labels: Array) -> Array:
    """Return the label map padded with 0, keeping only the pixels on the border of their region."""
    framed = np.pad(labels.astype(np.int32, copy=False), 1)
    inside = (labels == framed[:-2, 1:-1]) & (labels == framed[2:, 1:-1])
    inside &= (labels == framed[1:-1, :-2]) & (labels == framed[1:-1, 2:])
    framed[1:-1, 1:-1] *= ~inside
    return framed


@kernel
def _add_runs(labels: Array, top: int, bottom: int, cursors: Array, extents: Array) -> None:
    """Count each label's horizontal runs in the rows from `top` to `bottom`, in `cursors[label]`.

    Unless `extents` is empty, each run is also stored there at the position of the cursor.
    """
    width = labels.shape[1]
    for y in range(top, bottom):
        first = 0
        for x in range(1, width + 1):
            label = labels[y, first]
            if x == width or labels[y, x] != label:
                if label and len(extents):
                    index = cursors[label]
                    extents[index, 0], extents[index, 1], extents[index, 2] = y, first, x
                cursors[label] += label != 0
                first = x


@kernel(allocates=True)
def _fill_shapes(
    runs: PixelRuns, first: int, last: int, borders: Array, shapes: RegionShapes
) -> None:
    """Measure the regions labelled `first + 1` to `last`, and store the results in `shapes`."""
    hull = np.empty((3 * len(borders), 2), np.int64)
    for index in range(first, last):
        extents = runs.extents[runs.starts[index] : runs.starts[index + 1]]
        _fill_moments(extents, index, shapes)
        if borders.size:  # `convex_areas` has no label map.
            _add_perimeter(extents, index + 1, borders, shapes.perimeter[index])
        sides = _hull_side(extents, 1, hull) + _hull_side(extents, -1, hull)
        shapes.convex_area[index] = shapes.box[index, 3] - sides


@kernel(inline=True)
def _fill_moments(extents: Array, index: int, shapes: RegionShapes) -> None:
    """Compute one region's area, bounding box, centroid and covariance from its runs."""
    area, left, right, sum_x, sum_y = 0, extents[0, 1], extents[0, 2], 0.0, 0.0
    for run in range(len(extents)):
        y, start, stop = extents[run, 0], extents[run, 1], extents[run, 2]
        area += stop - start
        left, right = min(left, start), max(right, stop)
        sum_x += (stop - start) * (start + stop - 1) / 2
        sum_y += (stop - start) * y
    mean_x, mean_y = sum_x / area, sum_y / area
    xx = xy = yy = 0.0
    for run in range(len(extents)):
        length = extents[run, 2] - extents[run, 1]
        dx, dy = extents[run, 1] + (length - 1) / 2 - mean_x, extents[run, 0] - mean_y
        xx += length * (dx * dx + (length * length - 1) / 12)
        xy += length * dx * dy
        yy += length * dy * dy
    box, covariance = shapes.box[index], shapes.covariance[index]
    shapes.area[index] = area
    box[0], box[1] = left, extents[0, 0]
    box[2], box[3] = right - left, extents[-1, 0] + 1 - extents[0, 0]
    shapes.centroid[index, 0], shapes.centroid[index, 1] = mean_x, mean_y
    covariance[0], covariance[1], covariance[2] = xx / area, xy / area, yy / area


@kernel(inline=True)
def _add_perimeter(extents: Array, label: int, borders: Array, perimeter: Array) -> None:
    """Add up one region's perimeter as three lengths: horizontal, vertical and diagonal.

    They are kept apart so that each can be scaled on its own when pixels are not square.
    """
    for run in range(len(extents)):
        y = extents[run, 0] + 1
        for x in range(extents[run, 1] + 1, extents[run, 2] + 1):
            if borders[y, x] != label:
                continue
            above, row, below = borders[y - 1], borders[y], borders[y + 1]
            across = (row[x - 1] == label) + (row[x + 1] == label)
            down = (above[x] == label) + (below[x] == label)
            diagonal = (above[x - 1] == label) + (above[x + 1] == label)
            diagonal += (below[x - 1] == label) + (below[x + 1] == label)
            length = _STEP_LENGTHS[across + down, diagonal]
            if length > 0:
                # Two neighbours along edges make a straight step, whatever lies at the corners.
                slanted = 0.0 if across + down > 1 else diagonal * math.sqrt(2)
                share = length / (across + down + slanted)
                perimeter[0] += share * across
                perimeter[1] += share * down
                perimeter[2] += share * slanted


@kernel
def _hull_side(extents: Array, sign: int, hull: Array) -> int:
    """Trace the left or right side of a region's convex hull, and sum its x over all rows.

    With `sign` 1 this sums the first column inside the hull, and with −1 the negated last column,
    so the two together give the convex area. The hull is that of the midpoints of the pixels'
    sides. It is built by Andrew's monotone chain, in units of half a pixel so that all coordinates
    are integers.
    """
    size = 0
    for run in range(len(extents)):
        centre = 2 * extents[run, 1] if sign > 0 else 2 - 2 * extents[run, 2]
        beside = run - sign
        if 0 <= beside < len(extents) and extents[beside, 0] == extents[run, 0]:
            continue
        for half in range(-1, 2):
            y, x = 2 * extents[run, 0] + half, centre - (half == 0)
            if size and hull[size - 1, 0] == y:
                size -= 1
                x = min(x, hull[size, 1])
            while size > 1:
                y0, x0 = hull[size - 2, 0], hull[size - 2, 1]
                if (hull[size - 1, 1] - x0) * (y - y0) < (x - x0) * (hull[size - 1, 0] - y0):
                    break
                size -= 1
            hull[size, 0], hull[size, 1] = y, x
            size += 1
    total = corner = 0
    for row in range(extents[0, 0], extents[-1, 0] + 1):
        while hull[corner + 1, 0] < 2 * row:
            corner += 1
        y0, x0 = hull[corner, 0], hull[corner, 1]
        rise, shift = hull[corner + 1, 0] - y0, hull[corner + 1, 1] - x0
        total -= -(x0 * rise + shift * (2 * row - y0)) // (2 * rise)
    return total


@kernel
def _fill_statistics(
    samples: Array, valid: Array | None, runs: PixelRuns, first: int, last: int, table: Array
) -> None:
    """Store the intensity statistics of the regions labelled `first + 1` to `last` in `table`."""
    for index in range(first, last):
        for channel in range(samples.shape[2]):
            count, origin, total, squares, least, most = 0, 0.0, 0.0, 0.0, np.inf, -np.inf
            for run in range(runs.starts[index], runs.starts[index + 1]):
                y = runs.extents[run, 0]
                for x in range(runs.extents[run, 1], runs.extents[run, 2]):
                    if valid is None or valid[y, x]:
                        value = np.float64(samples[y, x, channel])
                        # Subtracting the first value avoids cancellation in the variance.
                        origin = origin if count else value
                        count += 1
                        total += value - origin
                        squares += (value - origin) ** 2
                        least, most = min(least, value), max(most, value)
            if count:
                table[0, channel, index] = (origin * count + total) / count
                table[1, channel, index] = math.sqrt(max(squares / count - (total / count) ** 2, 0))
                table[2, channel, index], table[3, channel, index] = least, most
