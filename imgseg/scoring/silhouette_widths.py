"""The silhouette of single points against all others.

Every distance here is convex, so a cluster's mean distance is at least the distance to its
centroid. That bound rules out most clusters as the nearest without visiting their points.
"""

from typing import NamedTuple

import numpy as np

from imgseg.features.points import Points
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import parallel_map, spans

_STRIP = 1024  # Distances summed in float32 at a time: fits the L1 cache, and keeps 7 digits.
_PAIRS_PER_CALL = 1 << 23
_VISIT_COST = 100  # Starting on a cluster takes as long as this many of its points.
_POWER_COST = 100  # A general Minkowski power against a square.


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

    def score(part: slice) -> int:
        return _fill_widths(groups, queries[part], owners[part], scores[part])

    step = max(1, _PAIRS_PER_CALL // len(groups.weights))
    visited = sum(parallel_map(score, spans(len(queries), step)))
    cost = 1 if groups.order in (1, 2, np.inf) else _POWER_COST
    return scores, visited * cost * max(len(groups.coordinates), 3)


@kernel
def _fill_widths(groups: Groups, queries: Array, owners: Array, scores: Array) -> int:
    clusters = len(groups.sizes)
    bounds, strip = np.empty(clusters, np.float32), np.empty(_STRIP, np.float32)
    visited = 0
    for i in range(len(queries)):
        point, own = queries[i], owners[i]
        scores[i] = 0.0
        if groups.sizes[own] == 1:
            continue
        for start in range(0, clusters, _STRIP):
            _distances(groups, point, groups.centroids, start, bounds[start : start + _STRIP])
        bounds[own] = np.inf
        closest, least = own, np.inf
        for cluster in range(clusters):
            if bounds[cluster] < least:
                closest, least = cluster, bounds[cluster]
        within = _distance_sum(groups, point, own, strip) / (groups.sizes[own] - 1)
        between = _distance_sum(groups, point, closest, strip) / groups.sizes[closest]
        visited += 4 * clusters + _cost(groups, own) + _cost(groups, closest)
        for cluster in range(clusters):
            if bounds[cluster] < between and cluster != closest:
                mean = _distance_sum(groups, point, cluster, strip) / groups.sizes[cluster]
                between = min(between, mean)
                visited += _cost(groups, cluster)
        if within != between:
            scores[i] = (between - within) / max(within, between)
    return visited


@kernel(inline=True)
def _cost(groups: Groups, cluster: int) -> int:
    return int(groups.starts[cluster + 1] - groups.starts[cluster] + _VISIT_COST)


@kernel(fastmath=True)
def _distance_sum(groups: Groups, point: int, cluster: int, strip: Array) -> float:
    total, stop = 0.0, groups.starts[cluster + 1]
    for start in range(groups.starts[cluster], stop, _STRIP):
        distances, weights = strip[: stop - start], groups.weights[start:]
        _distances(groups, point, groups.coordinates, start, distances)
        partial = np.float32(0)
        for i in range(len(distances)):
            partial += distances[i] * weights[i]
        total += float(partial)
    return total


@kernel(inline=True, fastmath=True)
def _distances(groups: Groups, point: int, others: Array, start: int, out: Array) -> None:
    """Fill `out` with the distances from a point to the columns of `others` from `start` on."""
    order, first = groups.order, np.uint64(start)
    size = np.uint64(len(out))
    if order == 2 and len(others) == 3 and not groups.squared:  # The usual case, in one pass.
        r, g, b = (
            groups.coordinates[0, point],
            groups.coordinates[1, point],
            groups.coordinates[2, point],
        )
        for i in range(size):
            x, y, z = others[0, first + i] - r, others[1, first + i] - g, others[2, first + i] - b
            out[i] = np.sqrt(x * x + y * y + z * z)
    else:
        _any_distances(groups, point, others, first, out)


@kernel(fastmath=True)
def _any_distances(groups: Groups, point: int, others: Array, first: np.uint64, out: Array) -> None:
    order, size = groups.order, np.uint64(len(out))
    for i in range(size):
        out[i] = 0
    for axis in range(len(others)):
        position = groups.coordinates[axis, point]
        for i in range(size):
            gap = abs(others[axis, first + i] - position)
            if order == 2:
                out[i] += gap * gap
            else:
                out[i] = out[i] + gap if order == 1 else max(out[i], gap)
    if order == 2 and not groups.squared:
        for i in range(size):
            out[i] = np.sqrt(out[i])
    elif order != 1 and order != 2 and order != np.inf:
        for i in range(size):  # Relative to the largest gap, no power overflows.
            total = 0.0
            for axis in range(len(others) if out[i] > 0 else 0):
                gap = abs(others[axis, first + i] - groups.coordinates[axis, point])
                total += (gap / out[i]) ** order
            out[i] *= total ** (1 / order)
