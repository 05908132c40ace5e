"""Starting centres. Each way gives k of them, or fewer if there are fewer distinct points."""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser, signed
from imgseg.segmentation.kmeans.nearest import PointSet

_BINS = 64  # Candidate cuts along an axis; Lloyd's iteration corrects what is left.
_POWER_STEPS = 12  # Where this is too few, the leading axes are nearly as good as each other.
_BOXES_PER_CELL = 32  # With this many, the means of boxes of points can stand for the points.
_POINTS_PER_CALL = 1 << 21


class _Cells(NamedTuple):
    """A partition of the points into consecutive ranges, each with its best cut worked out."""

    rows: Array  # (D+1)×n: coordinates, then weights. Reordered as cells split.
    along: Array  # n: each point's signed distance from its cell's cut.
    spare: Array  # n
    bounds: Array  # k×2
    means: Array  # k×D
    gains: Array  # k: the fall in squared error from making the cut.
    # Room in which to plan one cut.
    covariance: Array  # D×D
    direction: Array  # D
    product: Array  # D
    bins: Array  # _BINS×2


def split_start(points: PointSet, k: int) -> Array:
    """Keep cutting the cell that gains most, across its direction of most variance."""
    rows = points.condensed(_BOXES_PER_CELL * k)
    axes, size = len(rows) - 1, rows.shape[1]
    cells = _Cells(
        rows,
        np.empty(size),
        np.empty(size),
        np.tile([0, size], (k, 1)),
        np.empty((k, axes)),
        np.zeros(k),
        np.empty((axes, axes)),
        np.empty(axes),
        np.empty(axes),
        np.empty((_BINS, 2)),
    )
    count = _split_cells(cells, 0)
    while count < k and cells.gains.max() > 0:
        count = _split_cells(cells, count)
    return cells.means[:count]


def random_start(points: PointSet, k: int, random: np.random.Generator) -> Array:
    chosen = random.choice(len(points), k, replace=False, p=points.weights / points.weights.sum())
    return points.coordinates.T[chosen]


def plus_plus_start(points: PointSet, k: int, random: np.random.Generator) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): the best of a few draws each time."""
    chosen = [random.choice(len(points), p=points.weights / points.weights.sum())]
    errors = _weighted_squares(points, chosen[0])
    while len(chosen) < k and errors.any():
        draws = random.choice(len(points), 2 + int(np.log(k)), p=errors / errors.sum())
        outcomes = ((np.minimum(errors, _weighted_squares(points, draw)), draw) for draw in draws)
        errors, best = min(outcomes, key=lambda outcome: outcome[0].sum())
        chosen.append(best)
    return points.coordinates.T[chosen]


def _weighted_squares(points: PointSet, point: int) -> Array:
    squares: Array = sum((row - row[point]) ** 2 for row in points.coordinates) * points.weights
    return squares


@kernel
def _split_cells(cells: _Cells, count: int) -> int:
    """Split for a short while, and return the new number of cells. A `count` of 0 starts afresh."""
    if count == 0:
        _plan_cut(cells, count)
        count += 1
    moved = 0
    while count < len(cells.gains) and moved < _POINTS_PER_CALL:
        cell = signed(0)
        for other in range(count):
            if cells.gains[other] > cells.gains[cell]:
                cell = other
        if cells.gains[cell] <= 0:
            break
        start, stop = cells.bounds[cell, 0], cells.bounds[cell, 1]
        middle = start
        for axis in range(len(cells.rows)):
            row = cells.rows[axis][start:stop]
            middle = start + _partition(row, cells.along[start:stop], cells.spare)
        cells.bounds[cell, 1] = cells.bounds[count, 0] = middle
        cells.bounds[count, 1] = stop
        _plan_cut(cells, cell)
        _plan_cut(cells, count)
        count += 1
        moved += stop - start
    return count


@kernel(inline=True)
def _partition(values: Array, along: Array, spare: Array) -> int:
    """Move the values with negative `along` to the front, without branching, and count them."""
    front = back = np.uint64(0)
    for i in range(len(values)):
        values[front] = spare[back] = values[i]
        front += np.uint64(along[i] < 0)
        back += np.uint64(along[i] >= 0)
    for i in range(back):
        values[front + i] = spare[i]
    return int(front)


@kernel(fastmath=True)
def _plan_cut(cells: _Cells, cell: int) -> None:
    """Work out a cell's mean, its best cut across the direction of most variance, and the gain."""
    start, stop = cells.bounds[cell, 0], cells.bounds[cell, 1]
    rows, mean, along = cells.rows, cells.means[cell], cells.along[start:stop]
    axes, covariance, direction = len(mean), cells.covariance, cells.direction
    weights = rows[axes][start:stop]
    for a in range(axes):
        first = rows[a][start:stop]
        total = weight = 0.0
        for i in range(len(weights)):
            total += weights[i] * (first[i] - first[0])
            weight += weights[i]
        mean[a] = first[0] + total / weight
        for b in range(a + 1):
            second, total = rows[b][start:stop], 0.0
            for i in range(len(weights)):
                total += weights[i] * (first[i] - mean[a]) * (second[i] - mean[b])
            covariance[a, b] = covariance[b, a] = total
    _leading_axis(covariance, direction, cells.product)
    for i in range(len(along)):
        along[i] = 0.0
    for a in range(axes):
        first, centre, slope = rows[a][start:stop], mean[a], direction[a]
        for i in range(len(along)):
            along[i] += (first[i] - centre) * slope
    cells.gains[cell] = _best_cut(along, weights, cells.bins)


@kernel(inline=True)
def _leading_axis(covariance: Array, direction: Array, product: Array) -> None:
    """Make `direction` a unit vector by power iteration, from the axis of most variance."""
    axes = len(covariance)
    widest = 0
    for a in range(axes):
        direction[a] = 0.0
        if covariance[a, a] > covariance[widest, widest]:
            widest = a
    direction[widest] = 1.0
    for _ in range(_POWER_STEPS if covariance[widest, widest] > 0 else 0):
        length = 0.0
        for a in range(axes):
            product[a] = 0.0
            for b in range(axes):
                product[a] += covariance[a, b] / covariance[widest, widest] * direction[b]
            length += product[a] * product[a]
        for a in range(axes):
            direction[a] = product[a] / np.sqrt(length)


@kernel(inline=True)
def _best_cut(along: Array, weights: Array, bins: Array) -> float:
    """The gain of the best cut of centred positions, which are shifted to put it at zero."""
    low = high = along[0]
    for i in range(len(along)):
        low, high = lesser(low, along[i]), greater(high, along[i])
    if high == low:
        return 0.0
    scale = (_BINS - 0.618) / (high - low)  # Keeps evenly spaced levels off the borders.
    for index in range(_BINS):
        bins[index, 0] = bins[index, 1] = 0.0
    for i in range(len(along)):
        position = (along[i] - low) * scale
        bins[np.uint32(position), 0] += weights[i]
        bins[np.uint32(position), 1] += weights[i] * along[i]
        along[i] = position
    total = weight = moment = best = 0.0
    for index in range(_BINS):
        total += bins[index, 0]
    cut = 1
    for index in range(_BINS - 1):
        weight += bins[index, 0]
        moment += bins[index, 1]
        gain = moment * moment * total / (weight * (total - weight))
        if weight < total and gain > best:
            best, cut = gain, index + 1
    for i in range(len(along)):
        along[i] -= cut
    return best
