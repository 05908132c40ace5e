"""The shape and the samples of each label, from its runs of pixels.

Perimeter and convex area are defined as in scikit-image's `regionprops`.
"""

import math
from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import parallel_map, row_bands, spans

_LABELS_PER_CALL = 1 << 10

# The length of outline that a border pixel stands for, by how many of its neighbours along an
# edge (row) and across a corner (column) are on the border too (Benkrid and Crookes, 2000).
_STEP_LENGTHS = np.zeros((5, 5))
_STEP_LENGTHS[2:4, :3] = 1
_STEP_LENGTHS[0, 2] = _STEP_LENGTHS[1, 3] = math.sqrt(2)
_STEP_LENGTHS[1, 1:3] = (1 + math.sqrt(2)) / 2


class Runs(NamedTuple):
    """Horizontal runs, sorted by label and then in reading order. Label i + 1 is item i."""

    starts: Array  # n+1: where each label's runs begin.
    places: Array  # runs×3 int32: y, the first x, and the x after the last.


class Shapes(NamedTuple):
    area: Array  # n
    box: Array  # n×4: x, y, width, height.
    centroid: Array  # n×2: x, y.
    covariance: Array  # n×3: xx, xy, yy.
    outline: Array  # n×3: the perimeter's length across, down and diagonally.
    convex_area: Array  # n


def runs_of(labels: Array, count: int) -> Runs:
    """Of the labels 1…count."""
    labels, bands = frozen(labels, np.int32), row_bands(labels.shape)
    cursors = np.zeros(count + 2, np.int64)
    for rows in bands:
        _add_runs(labels, rows.start, rows.stop, cursors[1:], np.empty((0, 3), np.int32))
    np.cumsum(cursors, out=cursors)
    runs = Runs(cursors[1:].copy(), np.empty((cursors[-1], 3), np.int32))
    for rows in bands:
        _add_runs(labels, rows.start, rows.stop, cursors, runs.places)
    return runs


def shapes_of(labels: Array, runs: Runs) -> Shapes:
    """Every label must have a pixel."""
    count = len(runs.starts) - 1
    shapes = Shapes(
        np.zeros(count, np.int64),
        np.zeros((count, 4), np.int64),
        np.zeros((count, 2)),
        np.zeros((count, 3)),
        np.zeros((count, 3)),
        np.zeros(count, np.int64),
    )
    borders = _border_labels(labels)
    parallel_map(
        lambda part: _fill_shapes(runs, part.start, part.stop, borders, shapes),
        spans(count, _LABELS_PER_CALL),
    )
    return shapes


def statistics_of(samples: Array, valid: Array | None, runs: Runs) -> Array:
    """4×C×n: mean, deviation, least and greatest, over the valid pixels. NaN if there is none."""
    table = np.full((4, samples.shape[2], len(runs.starts) - 1), np.nan)
    parallel_map(
        lambda part: _fill_statistics(samples, valid, runs, part.start, part.stop, table),
        spans(table.shape[2], _LABELS_PER_CALL),
    )
    return table


def _border_labels(labels: Array) -> Array:
    """The labels in a frame of 0, and 0 too wherever all four neighbours have the same."""
    framed = np.pad(labels.astype(np.int32, copy=False), 1)
    inside = (labels == framed[:-2, 1:-1]) & (labels == framed[2:, 1:-1])
    inside &= (labels == framed[1:-1, :-2]) & (labels == framed[1:-1, 2:])
    framed[1:-1, 1:-1] *= ~inside
    return framed


@kernel
def _add_runs(labels: Array, top: int, bottom: int, cursors: Array, places: Array) -> None:
    """Advance each label's cursor by its runs in these rows, and note them if there is room."""
    width = labels.shape[1]
    for y in range(top, bottom):
        first = 0
        for x in range(1, width + 1):
            label = labels[y, first]
            if x == width or labels[y, x] != label:
                if label and len(places):
                    at = cursors[label]
                    places[at, 0], places[at, 1], places[at, 2] = y, first, x
                cursors[label] += label != 0
                first = x


@kernel(allocates=True)
def _fill_shapes(runs: Runs, first: int, last: int, borders: Array, shapes: Shapes) -> None:
    """Measure the labels `first` + 1 to `last`."""
    hull = np.empty((3 * len(borders), 2), np.int64)
    for at in range(first, last):
        places = runs.places[runs.starts[at] : runs.starts[at + 1]]
        _fill_moments(places, at, shapes)
        _add_outline(places, at + 1, borders, shapes.outline[at])
        sides = _hull_side(places, 1, hull) + _hull_side(places, -1, hull)
        shapes.convex_area[at] = shapes.box[at, 3] - sides


@kernel(inline=True)
def _fill_moments(places: Array, at: int, shapes: Shapes) -> None:
    """One label's area, box, centroid and covariance."""
    area, left, right, sum_x, sum_y = 0, places[0, 1], places[0, 2], 0.0, 0.0
    for run in range(len(places)):
        y, start, stop = places[run, 0], places[run, 1], places[run, 2]
        area += stop - start
        left, right = min(left, start), max(right, stop)
        sum_x += (stop - start) * (start + stop - 1) / 2
        sum_y += (stop - start) * y
    mean_x, mean_y = sum_x / area, sum_y / area
    xx = xy = yy = 0.0
    for run in range(len(places)):
        length = places[run, 2] - places[run, 1]
        dx, dy = places[run, 1] + (length - 1) / 2 - mean_x, places[run, 0] - mean_y
        xx += length * (dx * dx + (length * length - 1) / 12)
        xy += length * dx * dy
        yy += length * dy * dy
    box, covariance = shapes.box[at], shapes.covariance[at]
    shapes.area[at] = area
    box[0], box[1] = left, places[0, 0]
    box[2], box[3] = right - left, places[-1, 0] + 1 - places[0, 0]
    shapes.centroid[at, 0], shapes.centroid[at, 1] = mean_x, mean_y
    covariance[0], covariance[1], covariance[2] = xx / area, xy / area, yy / area


@kernel(inline=True)
def _add_outline(places: Array, label: int, borders: Array, outline: Array) -> None:
    """Add up one label's perimeter, shared out among the directions of each pixel's neighbours."""
    for run in range(len(places)):
        y = places[run, 0] + 1
        for x in range(places[run, 1] + 1, places[run, 2] + 1):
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
                outline[0] += share * across
                outline[1] += share * down
                outline[2] += share * slanted


@kernel
def _hull_side(places: Array, sign: int, hull: Array) -> int:
    """The sum over rows of the first column in the convex hull; with `sign` −1, minus the last.

    The hull is that of the midpoints of the pixels' sides. It is built by Andrew's monotone
    chain, in half pixels so that all is whole.
    """
    size = 0
    for run in range(len(places)):
        centre = 2 * places[run, 1] if sign > 0 else 2 - 2 * places[run, 2]
        beside = run - sign
        if 0 <= beside < len(places) and places[beside, 0] == places[run, 0]:
            continue
        for half in range(-1, 2):
            y, x = 2 * places[run, 0] + half, centre - (half == 0)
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
    for row in range(places[0, 0], places[-1, 0] + 1):
        while hull[corner + 1, 0] < 2 * row:
            corner += 1
        y0, x0 = hull[corner, 0], hull[corner, 1]
        rise, shift = hull[corner + 1, 0] - y0, hull[corner + 1, 1] - x0
        total -= -(x0 * rise + shift * (2 * row - y0)) // (2 * rise)
    return total


@kernel
def _fill_statistics(
    samples: Array, valid: Array | None, runs: Runs, first: int, last: int, table: Array
) -> None:
    """Fill the columns `first` to `last` of the table that `statistics_of` returns."""
    for at in range(first, last):
        for channel in range(samples.shape[2]):
            count, origin, total, squares, least, most = 0, 0.0, 0.0, 0.0, np.inf, -np.inf
            for run in range(runs.starts[at], runs.starts[at + 1]):
                y = runs.places[run, 0]
                for x in range(runs.places[run, 1], runs.places[run, 2]):
                    if valid is None or valid[y, x]:
                        value = np.float64(samples[y, x, channel])
                        # Measured from the first value, the squares lose no digits.
                        origin = origin if count else value
                        count += 1
                        total += value - origin
                        squares += (value - origin) ** 2
                        least, most = min(least, value), max(most, value)
            if count:
                table[0, channel, at] = (origin * count + total) / count
                table[1, channel, at] = math.sqrt(max(squares / count - (total / count) ** 2, 0))
                table[2, channel, at], table[3, channel, at] = least, most
