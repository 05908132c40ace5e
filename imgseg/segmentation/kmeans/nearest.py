"""Exact nearest-centre search, at a cost that hardly grows with the number of centres.

The points are sorted along a Z-order curve and grouped into bounding boxes. A centre is ruled out
for a whole box when another centre is nearer to every corner of it. This is the filtering algorithm
of Kanungo et al. (2002), with two levels of boxes in place of a k-d tree.
"""

from collections.abc import Sized
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser, signed, unrolled
from imgseg.runtime.threads import cached, parallel_map, spans

_BLOCK = 32  # A small box holds this many points, which fill a few vector registers.
_GROUP = 16  # A large box holds this many small ones.
_TASK = 32  # A task holds this many large boxes, whose totals one thread adds up.
# One kernel call takes this many tasks, divided by the number of centres. Less work would not pay
# for the call and for waking a thread.
_CALL_SIZE = 64
# `condensed` replaces a box by its mean only if it spans less than this share of all the points'
# extent. A wider box may hide a rare colour.
_TIGHT_SHARE = 1 / 6
_CURVE_BITS = 30  # The length of a point's key on the curve, which the axes share.
_CURVE_AXES = 6  # The curve uses at most this many axes, or each would get too few bits.


class _Boxes(NamedTuple):
    """The lower and upper corners of axis-aligned bounding boxes."""

    low: Array  # boxes×D
    high: Array


class _BoxedPoints(NamedTuple):
    """Points in Z-order, with two levels of bounding boxes around runs of consecutive points."""

    coordinates: Array  # D×n, in curve order.
    weights: Array
    small: _Boxes
    large: _Boxes
    totals: Array  # For each small box, the weighted sum of its points and then their weight.
    axes: Sized  # Its length is D, which the compiler thus knows.


class _SearchBuffers(NamedTuple):
    """Working memory for one thread's nearest-centre search."""

    all_centres: Array  # The numbers of all the centres.
    nearby: Array  # Those that are not ruled out for the current large box.
    finalists: Array  # Those that are not ruled out for the current small box.
    least: Array  # For each point of a small box, the least distance so far.


class PointSet:
    """Weighted points, sorted into bounding boxes for repeated nearest-centre searches.

    `order` holds the caller's row for each point in the internal Z-order.
    """

    def __init__(self, points: Array, weights: Array) -> None:
        points, axes = frozen(points, np.float64), unrolled(points.shape[1])
        self.order = _curve_order(points, axes)
        self.coordinates: Array = np.empty(points.shape[::-1])
        self.weights = weights.take(self.order).astype(np.float64, copy=False)
        count = -(-len(points) // _BLOCK)
        small = _Boxes(*np.empty((2, count, len(axes))))
        totals = np.zeros((count, len(axes) + 1))
        blocks = _BoxedPoints(self.coordinates, self.weights, small, small, totals, axes)
        self._scatter_in_boxes = _fill_blocks(points, self.order, blocks)
        groups = np.arange(0, count, _GROUP)
        large = _Boxes(
            np.minimum.reduceat(small.low, groups), np.maximum.reduceat(small.high, groups)
        )
        self._blocks = blocks._replace(large=large)

    def __len__(self) -> int:
        return len(self.weights)

    def assign(self, centres: Array, nearest: Array) -> Array:
        """Write each point's nearest centre to `nearest`, in the internal Z-order.

        Returns k×(D+1) totals: the weighted sum of each centre's points, and then their weight.
        """
        centres = frozen(centres, np.float64)
        tasks = -(-len(self._blocks.large.low) // _TASK)
        totals = np.zeros((tasks, len(centres), centres.shape[1] + 1))

        def run(part: slice) -> None:
            all_centres, nearby, finalists = np.empty((3, len(centres)), np.uint32)
            scratch = _SearchBuffers(all_centres, nearby, finalists, np.empty(_BLOCK))
            _assign_tasks(self._blocks, part.start, part.stop, centres, scratch, nearest, totals)

        parallel_map(run, spans(tasks, max(_CALL_SIZE // len(centres), 1)))
        summed: Array = totals.sum(axis=0)
        return summed

    def condensed(self, fewest: int) -> Array:
        """Return fewer weighted points, by replacing each tight box of 32 points by its mean.

        The result is (D+1)×m: coordinates, then weights. With fewer than `fewest` boxes, all the
        points are returned.
        """
        small, totals = self._blocks.small, self._blocks.totals
        if len(totals) < fewest:
            return np.vstack([self.coordinates, self.weights])
        large = self._blocks.large
        extent = (large.high.max(axis=0) - large.low.min(axis=0)).max()
        tight = reduce(np.maximum, (small.high - small.low).T) < _TIGHT_SHARE * extent
        loose = np.add.outer(_BLOCK * np.flatnonzero(~tight), np.arange(_BLOCK))
        means, loose = totals.compress(tight, axis=0).T, loose[loose < len(self)]
        means[:-1] /= means[-1]
        rest = np.vstack([self.coordinates.take(loose, axis=1), self.weights[loose]])
        return np.ascontiguousarray(np.hstack([means, rest]))

    @cached
    def mean(self) -> Array:
        totals = self._blocks.totals.sum(axis=0)
        return np.asarray(totals[:-1] / totals[-1])

    @cached
    def scatter(self) -> float:
        """The weighted sum of the points' squared distances from the mean."""
        *sums, weights = self._blocks.totals.T
        offsets = np.array(sums) / weights - self.mean[:, np.newaxis]
        return self._scatter_in_boxes + float(np.einsum("db,db,b", offsets, offsets, weights))

    def further_than(self, distance: float) -> Array:
        """Return the indices of the points that lie further than this from the mean."""
        low, high = self._blocks.large
        corners = np.maximum(self.mean - low, high - self.mean)
        if np.square(corners).sum(axis=1).max() <= distance**2:
            return np.empty(0, np.intp)
        squares = np.zeros(len(self))
        for row, middle in zip(self.coordinates, self.mean, strict=True):
            squares += np.square(row - middle)
        return np.flatnonzero(squares > distance**2)

    def in_given_order(self, values: Array) -> Array:
        """Reorder one value for each point from the internal Z-order to the caller's order."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored


def nearest_centres(points: Array, centres: Array) -> Array:
    """Return the index of the nearest centre for each of n×D points. Ties go to the first."""
    point_set = PointSet(points, np.ones(len(points)))
    nearest = np.empty(len(points), np.int32)
    point_set.assign(centres, nearest)
    return point_set.in_given_order(nearest)


def _curve_order(points: Array, all_axes: Sized) -> Array:
    """Return the permutation that sorts the points along a Z-order (Morton) curve."""
    low, high = points[0].copy(), points[0].copy()
    _extend_bounds(points, all_axes, low, high)
    axes = np.sort(np.argsort(low - high, kind="stable")[:_CURVE_AXES])
    bits = _interleaved_bits(len(axes))
    # With this irregular scale, evenly spaced values do not fall on the borders of the cells.
    scale = (bits.shape[1] - 0.618) / ((high - low).max() or 1)
    keys = np.arange(len(points))
    for place, axis in enumerate(axes):
        _interleave_axis(points, axis, low[axis], scale, bits[place], keys)
    keys.sort()
    return keys.astype(np.int32)


@cache
def _interleaved_bits(axes: int) -> Array:
    """Return, for each axis and each cell along it, the bits that it sets in a key on the curve.

    They lie above the lowest 32 bits, which hold the point's index.
    """
    bits = min(_CURVE_BITS // axes, 10)
    cells = np.arange(1 << bits)
    spaced = np.sum([(cells >> bit & 1) << bit * axes for bit in range(bits)], axis=0)
    return np.array([spaced << 32 + place for place in range(axes)])


@kernel
def _extend_bounds(points: Array, axes: Sized, low: Array, high: Array) -> None:
    """Widen `low` and `high` until they enclose every point."""
    for axis in range(len(axes)):
        least, most = low[axis], high[axis]
        for point in range(len(points)):
            least, most = lesser(least, points[point, axis]), greater(most, points[point, axis])
        low[axis], high[axis] = least, most


@kernel
def _interleave_axis(
    points: Array, axis: int, low: float, scale: float, bits: Array, keys: Array
) -> None:
    """Interleave one axis's bits into each point's key on the Z-order curve."""
    for point in range(len(points)):
        keys[point] |= bits[np.uint32((points[point, axis] - low) * scale)]


@kernel
def _fill_blocks(points: Array, order: Array, blocks: _BoxedPoints) -> float:
    """Copy the points into `blocks` in `order`, and compute each box's bounds and sums.

    A box holds 32 consecutive points. Returns the weighted sum of the points' squared distances
    from the means of their boxes.
    """
    scatter = 0.0
    for block in range(len(blocks.totals)):
        part = slice(block * _BLOCK, (block + 1) * _BLOCK)
        members, weights = order[part], blocks.weights[part]
        for axis in range(len(blocks.axes)):
            row = blocks.coordinates[axis][part]
            low, high, total, weight = np.inf, -np.inf, 0.0, 0.0
            # Squares are measured from one of the points, which avoids catastrophic cancellation.
            first, moment, squares = points[np.uint32(members[0]), axis], 0.0, 0.0
            for i in range(len(members)):
                row[i] = value = points[np.uint32(members[i]), axis]
                low, high = lesser(low, value), greater(high, value)
                total, weight = total + weights[i] * value, weight + weights[i]
                moment += weights[i] * (value - first)
                squares += weights[i] * (value - first) ** 2
            scatter += greater(squares - moment * (moment / weight), 0.0)
            blocks.small.low[block, axis], blocks.small.high[block, axis] = low, high
            blocks.totals[block, axis], blocks.totals[block, -1] = total, weight
    return scatter


@kernel
def _assign_tasks(
    blocks: _BoxedPoints,
    first: int,
    last: int,
    centres: Array,
    scratch: _SearchBuffers,
    nearest: Array,
    task_totals: Array,
) -> None:
    """Write to `nearest` the nearest centre of each point in the tasks from `first` to `last`.

    A task is a fixed run of consecutive points. Each point's weighted coordinates and weight are
    also added to `task_totals`, which is tasks × centres × (D+1).
    """
    count, (all_centres, nearby, finalists, least) = len(centres), scratch
    for centre in range(count):
        all_centres[centre] = centre
    for group in range(first * _TASK, lesser(last * _TASK, len(blocks.large.low))):
        totals = task_totals[group // _TASK]
        n_nearby = _filter_centres(
            blocks.large, group, blocks.axes, centres, all_centres, count, nearby
        )
        for block in range(group * _GROUP, lesser((group + 1) * _GROUP, len(blocks.totals))):
            n_finalists = _filter_centres(
                blocks.small, block, blocks.axes, centres, nearby, n_nearby, finalists
            )
            if n_finalists == 1:
                _assign_box(blocks, block, finalists[0], nearest, totals)
            else:
                _search_box(blocks, block, centres, finalists, n_finalists, least, nearest)
                _accumulate_points(blocks, block, nearest, totals)


@kernel(inline=True)
def _filter_centres(
    boxes: _Boxes, box: int, axes: Sized, centres: Array, candidates: Array, count: int, kept: Array
) -> int:
    """Copy to `kept` the candidate centres that could be the nearest to some point in a box.

    A candidate is dropped if the centre closest to the box's middle beats it at every corner.
    Returns the number that are kept.
    """
    low, high = boxes.low[box], boxes.high[box]
    closest, least = candidates[0], np.inf
    for i in range(count):
        distance = 0.0
        for axis in range(len(axes)):
            distance += (centres[candidates[i], axis] - (low[axis] + high[axis]) / 2) ** 2
        closest = candidates[i] if distance < least else closest
        least = lesser(least, distance)
    n_kept = np.uint64(0)
    for i in range(count):
        advantage = 0.0  # Its lead over `closest`, at the corner most in its favour.
        for axis in range(len(axes)):
            mine, theirs = centres[candidates[i], axis], centres[closest, axis]
            step, between = mine - theirs, (mine + theirs) / 2
            advantage += greater(step * (high[axis] - between), step * (low[axis] - between))
        kept[n_kept] = candidates[i]
        n_kept += np.uint64(advantage >= 0)
    return signed(n_kept)


@kernel(inline=True)
def _search_box(
    blocks: _BoxedPoints,
    block: int,
    centres: Array,
    finalists: Array,
    n_finalists: int,
    least: Array,
    nearest: Array,
) -> None:
    """Find the nearest of the `finalists` centres for each point of one box, by brute force."""
    start = np.uint64(block * _BLOCK)
    winners = nearest[block * _BLOCK : (block + 1) * _BLOCK]
    for i in range(len(winners)):
        least[i] = np.inf
    for finalist in range(n_finalists):
        centre, number = centres[finalists[finalist]], np.int32(finalists[finalist])
        for i in range(len(winners)):
            distance = 0.0
            for axis in range(len(blocks.axes)):
                distance += (blocks.coordinates[axis, start + np.uint64(i)] - centre[axis]) ** 2
            # Arithmetic replaces a conditional store, which is slow in vector code.
            winners[i] += (number - winners[i]) * np.int32(distance < least[i])
            least[i] = lesser(least[i], distance)


@kernel(inline=True)
def _assign_box(
    blocks: _BoxedPoints, block: int, winner: int, nearest: Array, totals: Array
) -> None:
    """Assign all the points of a small box to one centre, and add the box's sums to its totals."""
    winners = nearest[block * _BLOCK : (block + 1) * _BLOCK]
    for i in range(len(winners)):
        winners[i] = winner
    for axis in range(len(blocks.axes) + 1):
        totals[winner, axis] += blocks.totals[block, axis]


@kernel(inline=True)
def _accumulate_points(blocks: _BoxedPoints, block: int, nearest: Array, totals: Array) -> None:
    """Add each point of a small box to the totals of the centre that it is assigned to."""
    stop = lesser((block + 1) * _BLOCK, len(nearest))
    for point in range(np.uint64(block * _BLOCK), np.uint64(stop)):
        winner, weight = np.uint32(nearest[point]), blocks.weights[point]
        for axis in range(len(blocks.axes)):
            totals[winner, axis] += weight * blocks.coordinates[axis, point]
        totals[winner, len(blocks.axes)] += weight
