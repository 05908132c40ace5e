"""Initial centres for k-means: principal-axis splitting, k-means++ and random choice.

Splitting follows Orchard and Bouman (1991) and is the default, since it needs no random numbers.
k-means++ is by Arthur and Vassilvitskii (2007). Splitting and k-means++ return fewer than k centres
if there are fewer distinct points.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser, signed
from imgseg.segmentation.kmeans.nearest import PointSet

_BINS = 64  # The number of split positions tried. Lloyd's iteration corrects the rest.
# If power iteration has not converged after this many steps, several axes are about equally good.
_POWER_STEPS = 12
# If there are this many bounding boxes of nearby points for each centre, the boxes' means are split
# in place of the points.
_BOXES_PER_CELL = 32
_POINTS_PER_CALL = 1 << 21  # One kernel call moves about this many points.


class _Partition(NamedTuple):
    """The points, divided into cells of consecutive columns, with each cell's best split."""

    rows: Array  # (D+1)×n: coordinates, then weights. Reordered as cells split.
    projections: Array  # n: each point's signed distance from its cell's cut.
    spare: Array  # n: working memory for reordering.
    bounds: Array  # k×2: the column at which each cell starts, and that at which it stops.
    means: Array  # k×D
    gains: Array  # k: the fall in squared error from making the cut.
    # The rest is working memory for planning one split.
    covariance: Array  # D×D
    direction: Array  # D
    product: Array  # D
    bins: Array  # _BINS×2


def split_centres(points: PointSet, k: int) -> Array:
    """Choose initial centres by repeatedly splitting one cell of points in two.

    Each step splits, across its principal axis, the cell whose split lowers the squared error most.
    The centres are the means of the final cells.
    """
    rows = points.condensed(_BOXES_PER_CELL * k)
    axes, size = len(rows) - 1, rows.shape[1]
    cells = _Partition(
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


def random_centres(points: PointSet, k: int, random: "np.random.Generator") -> Array:
    """Choose k different points as initial centres, with probabilities proportional to weight."""
    chosen = random.choice(len(points), k, replace=False, p=points.weights / points.weights.sum())
    return points.coordinates.T[chosen]


def kmeans_plus_plus(points: PointSet, k: int, random: "np.random.Generator") -> Array:
    """Choose initial centres by greedy k-means++, which keeps the best of a few draws per step."""
    chosen = [random.choice(len(points), p=points.weights / points.weights.sum())]
    errors = _weighted_squares(points, chosen[0])
    while len(chosen) < k and errors.any():
        draws = random.choice(len(points), 2 + int(np.log(k)), p=errors / errors.sum())
        outcomes = ((np.minimum(errors, _weighted_squares(points, draw)), draw) for draw in draws)
        errors, best = min(outcomes, key=lambda outcome: outcome[0].sum())
        chosen.append(best)
    return points.coordinates.T[chosen]


def _weighted_squares(points: PointSet, point: int) -> Array:
    """Return every point's weighted squared distance from the point with this index."""
    squares: Array = sum((row - row[point]) ** 2 for row in points.coordinates) * points.weights
    return squares


@kernel
def _split_cells(cells: _Partition, count: int) -> int:
    """Split cells of points in two, best split first, and return the new number of cells.

    `count` cells exist so far. If it is 0, the cell that holds all the points is set up first. The
    kernel returns after a bounded amount of work, so that Ctrl-C takes effect promptly.
    """
    if count == 0:
        _plan_split(cells, count)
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
            middle = start + _partition(row, cells.projections[start:stop], cells.spare)
        cells.bounds[cell, 1] = cells.bounds[count, 0] = middle
        cells.bounds[count, 1] = stop
        _plan_split(cells, cell)
        _plan_split(cells, count)
        count += 1
        moved += stop - start
    return count


@kernel(inline=True)
def _partition(values: Array, projections: Array, spare: Array) -> int:
    """Move the values whose projections are negative to the front, and return their number."""
    front = back = np.uint64(0)
    for i in range(len(values)):
        values[front] = spare[back] = values[i]
        front += np.uint64(projections[i] < 0)
        back += np.uint64(projections[i] >= 0)
    for i in range(back):
        values[front + i] = spare[i]
    return int(front)


@kernel(fastmath=True)
def _plan_split(cells: _Partition, cell: int) -> None:
    """Compute the mean of a cell of points, its best split, and the squared error that it saves.

    The split is across the cell's principal axis.
    """
    start, stop = cells.bounds[cell, 0], cells.bounds[cell, 1]
    rows, mean, projections = cells.rows, cells.means[cell], cells.projections[start:stop]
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
    _principal_axis(covariance, direction, cells.product)
    for i in range(len(projections)):
        projections[i] = 0.0
    for a in range(axes):
        first, centre, slope = rows[a][start:stop], mean[a], direction[a]
        for i in range(len(projections)):
            projections[i] += (first[i] - centre) * slope
    cells.gains[cell] = _best_split(projections, weights, cells.bins)


@kernel(inline=True)
def _principal_axis(covariance: Array, direction: Array, product: Array) -> None:
    """Write the covariance matrix's leading unit eigenvector to `direction`, by power iteration."""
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
def _best_split(projections: Array, weights: Array, bins: Array) -> float:
    """Find the threshold on centred 1-D projections that lowers their squared error most.

    Returns that fall in error. The projections are rescaled in place so that the threshold is at 0.
    """
    low = high = projections[0]
    for i in range(len(projections)):
        low, high = lesser(low, projections[i]), greater(high, projections[i])
    if high == low:
        return 0.0
    # With this irregular scale, evenly spaced values do not fall on the borders of the bins.
    scale = (_BINS - 0.618) / (high - low)
    for index in range(_BINS):
        bins[index, 0] = bins[index, 1] = 0.0
    for i in range(len(projections)):
        position = (projections[i] - low) * scale
        bins[np.uint32(position), 0] += weights[i]
        bins[np.uint32(position), 1] += weights[i] * projections[i]
        projections[i] = position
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
    for i in range(len(projections)):
        projections[i] -= cut
    return best
