"""Each point's nearest centre, exactly, at a cost that hardly grows with the number of centres.

Points are sorted along a Z-order curve and cut into boxes. A centre is dropped for a whole box
when another is nearer to every corner of it: the filtering algorithm of Kanungo et al. (2002).
"""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser, signed, unrolled
from imgseg.runtime.threads import cached, parallel_map, spans

_BLOCK = 32  # Points in a small box: a few vector registers' worth.
_GROUP = 16  # Small boxes in a large one.
_TASK = 32  # Large boxes in one kernel call.
_TIGHT = 1 / 6  # Of the whole extent. A wider box may hold a rare colour unlike its others.
_CURVE_BITS = 30
_CURVE_AXES = 6  # With more, each would get too few bits to help.


class _Boxes(NamedTuple):
    low: Array  # boxes×D
    high: Array


class _Blocks(NamedTuple):
    coordinates: Array  # D×n, in curve order.
    weights: Array
    small: _Boxes
    large: _Boxes
    totals: Array  # For each small box, the weighted sum of its points and then their weight.
    axes: Sized


class _Scratch(NamedTuple):
    everyone: Array  # Three lists of centres: all, those near a large box, and near a small one.
    nearby: Array
    rivals: Array
    least: Array  # For each point of a small box, the least distance so far.


class PointSet:
    """Weighted points, arranged for repeated searches. `order` maps back to the caller's rows."""

    def __init__(self, points: Array, weights: Array) -> None:
        points, axes = frozen(points, np.float64), unrolled(points.shape[1])
        self.order = _curve_order(points, axes)
        self.coordinates: Array = np.empty(points.shape[::-1])
        self.weights = weights.take(self.order).astype(np.float64, copy=False)
        count = -(-len(points) // _BLOCK)
        small = _Boxes(*np.empty((2, count, len(axes))))
        totals = np.zeros((count, len(axes) + 1))
        blocks = _Blocks(self.coordinates, self.weights, small, small, totals, axes)
        _fill_blocks(points, self.order, blocks)
        groups = np.arange(0, count, _GROUP)
        large = _Boxes(
            np.minimum.reduceat(small.low, groups), np.maximum.reduceat(small.high, groups)
        )
        self._blocks = blocks._replace(large=large)
        self._tasks = spans(len(groups), _TASK)

    def __len__(self) -> int:
        return len(self.weights)

    def assign(self, centres: Array, nearest: Array) -> Array:
        """Fill `nearest`, in curve order. Returns k×(D+1): each centre's sums, then its weight."""
        centres = frozen(centres, np.float64)

        def run(task: slice) -> Array:
            totals = np.zeros((len(centres), centres.shape[1] + 1))
            everyone, nearby, rivals = np.empty((3, len(centres)), np.uint32)
            scratch = _Scratch(everyone, nearby, rivals, np.empty(_BLOCK))
            _assign_groups(self._blocks, task.start, task.stop, centres, scratch, nearest, totals)
            return totals

        first, *rest = parallel_map(run, self._tasks)
        return sum(rest, first)

    def condensed(self, fewest: int) -> Array:
        """(D+1)×m: coordinates, then weights. Tight boxes become one point, if `fewest` remain."""
        small, totals = self._blocks.small, self._blocks.totals
        if len(totals) < fewest:
            return np.vstack([self.coordinates, self.weights])
        sides = small.high - small.low
        tight = sides.max(axis=1) < _TIGHT * (small.high.max(axis=0) - small.low.min(axis=0)).max()
        means, loose = totals[tight].T, np.flatnonzero(np.repeat(~tight, _BLOCK)[: len(self)])
        means[:-1] /= means[-1]
        rest = np.vstack([self.coordinates.take(loose, axis=1), self.weights[loose]])
        return np.ascontiguousarray(np.hstack([means, rest]))

    @cached
    def mean(self) -> Array:
        totals = self._blocks.totals.sum(axis=0)
        return np.asarray(totals[:-1] / totals[-1])

    @cached
    def deviations(self) -> Array:
        """Each point's squared distance from the mean."""
        squares = np.zeros(len(self))
        for row, middle in zip(self.coordinates, self.mean, strict=True):
            squares += np.square(row - middle)
        return squares

    def in_given_order(self, values: Array) -> Array:
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored


def nearest_centres(points: Array, centres: Array) -> Array:
    """For each of n×D points, the row of its nearest centre. Ties go to the first."""
    arranged = PointSet(points, np.ones(len(points)))
    nearest = np.empty(len(points), np.int32)
    arranged.assign(centres, nearest)
    return arranged.in_given_order(nearest)


def _curve_order(points: Array, all_axes: Sized) -> Array:
    low, high = points[0].copy(), points[0].copy()
    _widen(points, all_axes, low, high)
    axes = np.sort(np.argsort(low - high, kind="stable")[:_CURVE_AXES])
    bits = min(_CURVE_BITS // len(axes), 10)
    cells = np.arange(1 << bits)
    spaced = np.sum([(cells >> bit & 1) << bit * len(axes) for bit in range(bits)], axis=0)
    # The odd fraction keeps evenly spaced levels off the cell borders, whatever their unit.
    scale = (len(cells) - 0.618) / ((high - low).max() or 1)
    keys = np.arange(len(points))
    for place, axis in enumerate(axes):
        _add_axis(points, axis, low[axis], scale, spaced << 32 + place, keys)
    keys.sort()
    return keys.astype(np.int32)


@kernel
def _widen(points: Array, axes: Sized, low: Array, high: Array) -> None:
    """Widen `low` and `high` until they enclose every point."""
    for point in range(len(points)):
        for axis in range(len(axes)):
            if points[point, axis] < low[axis]:
                low[axis] = points[point, axis]
            if points[point, axis] > high[axis]:
                high[axis] = points[point, axis]


@kernel
def _add_axis(points: Array, axis: int, low: float, scale: float, bits: Array, keys: Array) -> None:
    """Interleave one axis's bits into each point's key on the Z-order curve."""
    for point in range(len(points)):
        keys[point] |= bits[np.uint32((points[point, axis] - low) * scale)]


@kernel
def _fill_blocks(points: Array, order: Array, blocks: _Blocks) -> None:
    """Copy the points in that order, and give each small box its limits and totals."""
    for block in range(len(blocks.totals)):
        part = slice(block * _BLOCK, (block + 1) * _BLOCK)
        members, weights = order[part], blocks.weights[part]
        for axis in range(len(blocks.axes)):
            row = blocks.coordinates[axis][part]
            low, high, total, weight = np.inf, -np.inf, 0.0, 0.0
            for i in range(len(members)):
                row[i] = value = points[np.uint32(members[i]), axis]
                low, high = lesser(low, value), greater(high, value)
                total, weight = total + weights[i] * value, weight + weights[i]
            blocks.small.low[block, axis], blocks.small.high[block, axis] = low, high
            blocks.totals[block, axis], blocks.totals[block, -1] = total, weight


@kernel
def _assign_groups(
    blocks: _Blocks,
    first: int,
    last: int,
    centres: Array,
    scratch: _Scratch,
    nearest: Array,
    totals: Array,
) -> None:
    """Give the points of these large boxes their nearest centres, and add them to `totals`."""
    count, (everyone, nearby, rivals, least) = len(centres), scratch
    for centre in range(count):
        everyone[centre] = centre
    for group in range(first, last):
        n_nearby = _filter(blocks.large, group, blocks.axes, centres, everyone, count, nearby)
        for block in range(group * _GROUP, lesser((group + 1) * _GROUP, len(blocks.totals))):
            n_rivals = _filter(blocks.small, block, blocks.axes, centres, nearby, n_nearby, rivals)
            if n_rivals == 1:
                _take_whole(blocks, block, rivals[0], nearest, totals)
            else:
                _contest(blocks, block, centres, rivals, n_rivals, least, nearest)
                _take_points(blocks, block, nearest, totals)


@kernel(inline=True)
def _filter(
    boxes: _Boxes, box: int, axes: Sized, centres: Array, candidates: Array, count: int, kept: Array
) -> int:
    """Keep the candidates that may be the nearest somewhere in the box, and count them."""
    low, high = boxes.low[box], boxes.high[box]
    leader, least = candidates[0], np.inf
    for i in range(count):
        distance = 0.0
        for axis in range(len(axes)):
            distance += (centres[candidates[i], axis] - (low[axis] + high[axis]) / 2) ** 2
        leader = candidates[i] if distance < least else leader
        least = lesser(least, distance)
    n_kept = np.uint64(0)
    for i in range(count):
        advantage = 0.0  # Over the leader, at the corner that suits this candidate best.
        for axis in range(len(axes)):
            mine, theirs = centres[candidates[i], axis], centres[leader, axis]
            step, between = mine - theirs, (mine + theirs) / 2
            advantage += greater(step * (high[axis] - between), step * (low[axis] - between))
        kept[n_kept] = candidates[i]
        n_kept += np.uint64(advantage >= 0)
    return signed(n_kept)


@kernel(inline=True)
def _contest(
    blocks: _Blocks,
    block: int,
    centres: Array,
    rivals: Array,
    n_rivals: int,
    least: Array,
    nearest: Array,
) -> None:
    """Brute force over one small box, a vector of points at a time."""
    start = np.uint64(block * _BLOCK)
    winners = nearest[block * _BLOCK : (block + 1) * _BLOCK]
    for i in range(len(winners)):
        least[i] = np.inf
    for rival in range(n_rivals):
        centre = centres[rivals[rival]]
        for i in range(len(winners)):
            distance = 0.0
            for axis in range(len(blocks.axes)):
                distance += (blocks.coordinates[axis, start + np.uint64(i)] - centre[axis]) ** 2
            if distance < least[i]:
                least[i], winners[i] = distance, rivals[rival]


@kernel(inline=True)
def _take_whole(blocks: _Blocks, block: int, winner: int, nearest: Array, totals: Array) -> None:
    """Give a whole small box to the one centre that is left for it."""
    winners = nearest[block * _BLOCK : (block + 1) * _BLOCK]
    for i in range(len(winners)):
        winners[i] = winner
    for axis in range(len(blocks.axes) + 1):
        totals[winner, axis] += blocks.totals[block, axis]


@kernel(inline=True)
def _take_points(blocks: _Blocks, block: int, nearest: Array, totals: Array) -> None:
    """Add each point of a small box to the totals of the centre that won it."""
    stop = lesser((block + 1) * _BLOCK, len(nearest))
    for point in range(np.uint64(block * _BLOCK), np.uint64(stop)):
        winner, weight = np.uint32(nearest[point]), blocks.weights[point]
        for axis in range(len(blocks.axes)):
            totals[winner, axis] += weight * blocks.coordinates[axis, point]
        totals[winner, len(blocks.axes)] += weight
