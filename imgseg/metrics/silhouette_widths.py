"""The silhouette of single points against all others.

Every distance here is convex, so a cluster's mean distance is at least the distance to its
centroid. That bound rules out most clusters as the nearest without visiting their points.
"""

from typing import NamedTuple

import numpy as np

from imgseg.features.points import Points
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser
from imgseg.runtime.threads import parallel_map, spans

_STRIP = 1024  # Distances summed in float32 at a time: fits the L1 cache, and keeps 7 digits.
_PAIRS_PER_CALL = 1 << 23
_VISIT_COST = 100  # Starting on a cluster takes as long as this many of its points.
_POWER_COST = 100  # A general Minkowski power against a square.


class _Metric(NamedTuple):
    """Any distance but the usual one. For that, kernels get None, and compile a single pass."""

    order: float
    squared: bool


class _Scratch(NamedTuple):
    bounds: Array  # k: the distance to each centroid.
    strip: Array
    scores: Array


class Groups(NamedTuple):
    """Weighted points, sorted by cluster."""

    coordinates: Array  # D×n float32.
    weights: Array  # n float32.
    starts: Array  # k+1
    centroids: Array  # D×k float32.
    sizes: Array  # k: pixels in each cluster.
    order: float
    squared: bool


def group_points(points: Points, members: Array, counts: Array, starts: Array) -> Groups:
    values = points.distance.embed(points.values)
    sizes = np.add.reduceat(counts, starts[:-1], dtype=np.float64)
    coordinates = np.empty((values.shape[1], len(members)), np.float32)
    centroids = np.empty((values.shape[1], len(sizes)), np.float32)
    # Centred, and scaled by a power of two, any data fits float32 and whole numbers stay exact.
    middle = np.median(values[:: len(values) // 101 + 1], axis=0)
    scale = 2.0 ** -np.frexp(np.ptp(values))[1]
    for axis, column in enumerate(values.T):
        coordinates[axis] = ((column - middle[axis]) * scale).astype(np.float32)[members]
        weighted = np.multiply(coordinates[axis], counts, dtype=np.float64)
        centroids[axis] = np.add.reduceat(weighted, starts[:-1]) / sizes
    order, squared = points.distance.order, points.distance.squared
    return Groups(coordinates, counts.astype(np.float32), starts, centroids, sizes, order, squared)


def widths(groups: Groups, queries: Array) -> tuple[Array, int]:
    """The silhouette of each queried point, and a count of the operations that they took."""
    scores = np.empty(len(queries))
    queries = frozen(queries, np.int64)
    owners = np.searchsorted(groups.starts, queries, "right") - 1
    metric = _Metric(groups.order, groups.squared)
    usual = metric == (2, False) and len(groups.coordinates) == 3

    def score(part: slice) -> int:
        bounds, strip = np.empty(len(groups.sizes), np.float32), np.empty(_STRIP, np.float32)
        scratch = _Scratch(bounds, strip, scores[part])
        return _fill_widths(groups, None if usual else metric, queries[part], owners[part], scratch)

    step = max(1, _PAIRS_PER_CALL // len(groups.weights))
    visited = sum(parallel_map(score, spans(len(queries), step)))
    cost = 1 if groups.order in (1, 2, np.inf) else _POWER_COST
    return scores, visited * cost * max(len(groups.coordinates), 3)


@kernel
def _fill_widths(
    groups: Groups, metric: _Metric | None, queries: Array, owners: Array, scratch: _Scratch
) -> int:
    """Put each queried point's silhouette in `scratch.scores`. Returns the work that it took."""
    bounds, strip, scores = scratch
    visited = 0
    for i in range(len(queries)):
        point, own = queries[i], owners[i]
        scores[i] = 0.0
        if groups.sizes[own] == 1:
            continue
        _distances(groups, metric, point, groups.centroids, np.uint64(0), bounds)
        bounds[own] = np.inf
        closest, least = own, np.inf
        for cluster in range(len(bounds)):
            if bounds[cluster] < least:
                closest, least = cluster, bounds[cluster]
        within = _distance_sum(groups, metric, point, own, strip) / (groups.sizes[own] - 1)
        between = _distance_sum(groups, metric, point, closest, strip) / groups.sizes[closest]
        visited += 4 * len(bounds) + _cost(groups, own) + _cost(groups, closest)
        for cluster in range(len(bounds)):
            if bounds[cluster] < between and cluster != closest:
                mean = _distance_sum(groups, metric, point, cluster, strip) / groups.sizes[cluster]
                between = lesser(between, mean)
                visited += _cost(groups, cluster)
        if within != between:
            scores[i] = (between - within) / greater(within, between)
    return visited


@kernel(inline=True)
def _cost(groups: Groups, cluster: int) -> int:
    """The work of visiting a cluster, counted in points."""
    return int(groups.starts[cluster + 1] - groups.starts[cluster] + _VISIT_COST)


@kernel(fastmath=True)
def _distance_sum(
    groups: Groups, metric: _Metric | None, point: int, cluster: int, strip: Array
) -> float:
    """The sum of the distances from a point to every pixel of a cluster."""
    total, stop = 0.0, groups.starts[cluster + 1]
    for start in range(groups.starts[cluster], stop, _STRIP):
        distances, weights = strip[: stop - start], groups.weights[start:]
        _distances(groups, metric, point, groups.coordinates, np.uint64(start), distances)
        partial = np.float32(0)
        for i in range(len(distances)):
            partial += distances[i] * weights[i]
        total += float(partial)
    return total


@kernel(inline=True, fastmath=True)
def _distances(
    groups: Groups, metric: _Metric | None, point: int, others: Array, first: np.uint64, out: Array
) -> None:
    """Fill `out` with the distances from a point to the columns of `others` from `first` on."""
    origin = groups.coordinates[:, point]
    if metric is None:
        r, g, b = origin[0], origin[1], origin[2]
        for i in range(np.uint64(len(out))):
            x, y, z = others[0, first + i] - r, others[1, first + i] - g, others[2, first + i] - b
            out[i] = np.sqrt(x * x + y * y + z * z)
    else:
        _any_distances(metric, origin, others, first, out)


@kernel(fastmath=True)
def _any_distances(
    metric: _Metric, origin: Array, others: Array, first: np.uint64, out: Array
) -> None:
    """As `_distances`, from `origin`, under any Minkowski norm and in any number of dimensions."""
    order, size = metric.order, np.uint64(len(out))
    for i in range(size):
        out[i] = 0
    for axis in range(len(others)):
        position = origin[axis]
        for i in range(size):
            gap = abs(others[axis, first + i] - position)
            if order == 2:
                out[i] += gap * gap
            else:
                out[i] = out[i] + gap if order == 1 else greater(out[i], gap)
    if order == 2 and not metric.squared:
        for i in range(size):
            out[i] = np.sqrt(out[i])
    elif order != 1 and order != 2 and order != np.inf:
        for i in range(size):  # Relative to the largest gap, no power overflows.
            total = 0.0
            for axis in range(len(others) if out[i] > 0 else 0):
                total += (abs(others[axis, first + i] - origin[axis]) / out[i]) ** order
            out[i] *= total ** (1 / order)
