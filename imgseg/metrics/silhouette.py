"""The silhouette score (Rousseeuw, 1987) of a segmentation, over all of an image's pixels.

scikit-learn's version compares every pair of pixels, which is far too slow for an image. This one
saves work in three ways. Pixels with the same features and label have the same score, so each such
group is scored once. Every distance here is convex, so the mean distance to a cluster is at least
the distance to its centroid, which rules out most clusters as the nearest one. If the work is still
too great, a sample of pixels is scored, and a margin of error is given.
"""

import math
from typing import Any, NamedTuple, Unpack

import numpy as np

from imgseg.core.image import ImageLike
from imgseg.features.points import Features, Points, feature_points
from imgseg.io.label_maps import as_label_array
from imgseg.io.read import as_image
from imgseg.metrics.contingency import label_indices
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.errors import check_same_size
from imgseg.runtime.jit import greater, kernel, lesser
from imgseg.runtime.threads import parallel_map, spans

# The score is exact up to this many operations, which take about half a second on two cores.
_EXACT_BUDGET = 4e9
_SAMPLE_BUDGET = 1e9  # A sampled score stops at this many operations.
_PILOT = 256  # This many pixels are scored first, to estimate the cost of one.
_SAMPLE = 4096  # A sample of this many pixels gives a margin under 0.01 on most photos.
_Z_95 = 1.96
# A plot shows about this many pixels in all, and at least this many of each cluster.
_PLOT_SAMPLE, _PLOT_FEWEST = 1024, 24

# This many distances are summed in float32 at a time, which fits the L1 cache and keeps 7 digits.
_STRIP = 1024
_PAIRS_PER_CALL = 1 << 23  # One kernel call handles at most about this many pairs of points.
_VISIT_COST = 100  # Starting on a cluster takes as long as this many of its points.
_POWER_COST = 100  # A general Minkowski power costs this many times as much as a square.


class Silhouette(NamedTuple):
    """The score and its margin of error, as `silhouette` returns them."""

    value: float | None  # From −1 to 1. None for one cluster, or one cluster per pixel.
    margin: float | None  # Half the 95% confidence interval: 0 when the value is exact.


class ClusterWidths(NamedTuple):
    """One cluster's part of a silhouette plot."""

    label: int
    share: float  # The cluster's share of all pixels.
    widths: Array  # The silhouettes of some of its pixels, highest first.


class _Minkowski(NamedTuple):
    """A Minkowski distance of some order, which may be squared.

    For the usual Euclidean distance in three dimensions, the kernels are given None instead, and
    compile a faster loop.
    """

    order: float
    squared: bool


class _WidthBuffers(NamedTuple):
    """The scratch arrays and the output with which a kernel computes points' silhouettes."""

    bounds: (
        Array  # The distance to each of the k centroids, which is a lower bound for its cluster.
    )
    strip: Array  # The distances to a run of one cluster's points.
    scores: Array  # The output.


class _ClusteredPoints(NamedTuple):
    """Distinct feature points with their pixel counts, sorted by cluster."""

    coordinates: Array  # D×n float32.
    weights: Array  # n float32: the number of pixels at each point.
    starts: Array  # k+1: the index of each cluster's first point.
    centroids: Array  # D×k float32.
    sizes: Array  # k: the number of pixels in each cluster.
    order: float
    squared: bool


def silhouette(
    image: ImageLike, labels: Any, exact: bool | None = None, **features: Unpack[Features]
) -> Silhouette:
    """Score how well the labels cluster the pixels, by the mean silhouette, from −1 to 1.

    As in scikit-learn, a pixel's silhouette is (b − a) / max(a, b), where a is its mean distance to
    the rest of its own cluster, and b is its mean distance to the nearest other cluster.

    Parameters
    ----------
    image : path, array, Pillow image or Image
        H×W or H×W×C, of any sample type.
    labels : Segmentation, path or H×W integers
        Every number is a cluster. Pixels that the image leaves out are not scored.
    exact : bool, optional
        By default the value is exact whenever that takes under about half a second. Otherwise a
        seeded sample of pixels is scored against all pixels. True never samples; False always does.
    **features
        `space`, `spatial`, `texture`, `normalize` and `distance`, as for `kmeans`, but with any
        distance. By default it is Euclidean on the samples.

    Returns
    -------
    Silhouette

    Examples
    --------
    >>> round(silhouette(np.array([[0, 1, 10]]), [[1, 1, 2]]).value, 4)
    0.5963
    """
    return silhouette_of_labels(feature_points(as_image(image), **features), labels, exact)


def silhouette_of_labels(points: Points, labels: Any, exact: bool | None = None) -> Silhouette:
    """Return the silhouette of a label map, given the feature points of its image."""
    labels = as_label_array(labels)
    check_same_size("the label map", labels.shape, "the image", points.rows.shape)
    if not len(points.weights):
        return Silhouette(None, None)
    return _score(_group_by_label(points, labels)[0], exact)


def silhouettes_by_cluster(points: Points, labels: Array) -> list[ClusterWidths]:
    """Return the data of a silhouette plot, from evenly spaced pixels of each cluster.

    There must be at least two clusters.
    """
    groups, names = _group_by_label(points, labels)
    totals, shares = groups.weights.cumsum(dtype=np.float64), groups.sizes / groups.sizes.sum()
    firsts, clusters = groups.sizes.cumsum() - groups.sizes, []
    for name, first, size, share in zip(names, firsts, groups.sizes, shares, strict=True):
        count = max(round(share * _PLOT_SAMPLE), _PLOT_FEWEST)
        pixels = first + (np.arange(count) + 0.5) * size / count
        scores, _ = _widths(groups, np.searchsorted(totals, pixels, "right"))
        clusters.append(ClusterWidths(int(name), float(share), np.sort(scores)[::-1]))
    return clusters


def silhouette_of_clusters(points: Points, nearest: Array) -> Silhouette:
    """Return the silhouette of a clustering in which `nearest` gives the cluster of each point."""
    if not len(nearest):
        return Silhouette(None, None)
    members = np.argsort(nearest, kind="stable")
    starts = np.append(0, np.bincount(nearest).cumsum())
    return _score(_cluster_points(points, members, points.weights[members], starts), None)


def _group_by_label(points: Points, labels: Array) -> tuple[_ClusteredPoints, Array]:
    """Group the distinct points by label. Also returns the labels that occur, in the same order."""
    index, labels = points.rows.ravel(), labels.ravel()
    if points.weights.sum() < index.size:
        index, labels = index[index >= 0], labels[index >= 0]
    numbers, names = label_indices(labels, labels.size + 1)
    starts = np.zeros(len(names) + 1, np.int64)
    members, counts = np.empty((2, index.size), np.int32)
    last_seen = np.full(len(points.weights), -1, np.int32)
    _distinct_pairs(frozen(index), frozen(numbers), starts, last_seen, members, counts)
    occurs = starts[1:] > starts[:-1]
    starts = starts[np.append(True, occurs)]
    groups = _cluster_points(points, members[: starts[-1]], counts[: starts[-1]], starts)
    return groups, names[occurs]


def _score(groups: _ClusteredPoints, exact: bool | None) -> Silhouette:
    """Return the mean silhouette over all pixels, or over a sample if all would take too long.

    If `exact` is not None, it makes that choice instead.
    """
    pixels = int(groups.sizes.sum())
    if not 1 < len(groups.sizes) < pixels:
        return Silhouette(None, None)
    pairs = len(groups.weights)
    if not exact:
        draws = np.random.default_rng(0).integers(pixels, size=_SAMPLE)
        sample = np.searchsorted(groups.weights.cumsum(dtype=np.float64), draws, "right")
        pilot, operations = _widths(groups, sample[:_PILOT])
        cost = max(operations, 1) / _PILOT
        if exact is not None or cost * pairs > _EXACT_BUDGET:
            rest, _ = _widths(groups, sample[_PILOT : int(_SAMPLE_BUDGET / cost)])
            scores = np.concatenate([pilot, rest])
            # By the rule of three, a kind of pixel that none of n draws hit may still be a share
            # 3/n of the image.
            margin = max(_Z_95 * scores.std(ddof=1) / math.sqrt(len(scores)), 3 / len(scores))
            return Silhouette(float(scores.mean()), float(margin))
    scores, _ = _widths(groups, np.arange(pairs))
    return Silhouette(float((scores * groups.weights).sum() / pixels), 0.0)


@kernel
def _distinct_pairs(
    index: Array, labels: Array, starts: Array, last_seen: Array, members: Array, counts: Array
) -> None:
    """List the distinct points under each label in `members`, with their pixel counts in `counts`.

    The pixels are counting-sorted by label, and repeats within a label are then merged.
    """
    for label in labels:
        starts[label + 1] += 1
    for label in range(1, len(starts)):
        starts[label] += starts[label - 1]
    for pixel in range(len(labels)):
        members[starts[labels[pixel]]] = index[pixel]
        starts[labels[pixel]] += 1
    found = pixel = 0
    for label in range(len(starts) - 1):
        end, starts[label] = starts[label], found
        while pixel < end:
            point = members[pixel]
            if last_seen[point] < starts[label]:
                last_seen[point], members[found], counts[found] = found, point, 0
                found += 1
            counts[last_seen[point]] += 1
            pixel += 1
    starts[-1] = found


def _cluster_points(
    points: Points, members: Array, counts: Array, starts: Array
) -> _ClusteredPoints:
    """Gather the points `members`, which are sorted by cluster, and compute the centroids."""
    values = points.distance.embed(points.values)
    sizes = np.add.reduceat(counts, starts[:-1], dtype=np.float64)
    coordinates = np.empty((values.shape[1], len(members)), np.float32)
    centroids = np.empty((values.shape[1], len(sizes)), np.float32)
    # Centring and scaling by a power of two makes any data fit float32, and keeps integers exact.
    middle = np.median(values[:: len(values) // 101 + 1], axis=0)
    scale = 2.0 ** -np.frexp(np.ptp(values))[1]
    for axis, column in enumerate(values.T):
        coordinates[axis] = ((column - middle[axis]) * scale).astype(np.float32)[members]
        weighted = np.multiply(coordinates[axis], counts, dtype=np.float64)
        centroids[axis] = np.add.reduceat(weighted, starts[:-1]) / sizes
    order, squared = points.distance.order, points.distance.squared
    return _ClusteredPoints(
        coordinates, counts.astype(np.float32), starts, centroids, sizes, order, squared
    )


def _widths(groups: _ClusteredPoints, queries: Array) -> tuple[Array, int]:
    """Return the silhouette of each queried point, and the number of operations that this took."""
    scores = np.empty(len(queries))
    queries = frozen(queries, np.int64)
    owners = np.searchsorted(groups.starts, queries, "right") - 1
    metric = _Minkowski(groups.order, groups.squared)
    usual = metric == (2, False) and len(groups.coordinates) == 3

    def score(part: slice) -> int:
        bounds, strip = np.empty(len(groups.sizes), np.float32), np.empty(_STRIP, np.float32)
        scratch = _WidthBuffers(bounds, strip, scores[part])
        return _fill_widths(groups, None if usual else metric, queries[part], owners[part], scratch)

    step = max(1, _PAIRS_PER_CALL // len(groups.weights))
    visited = sum(parallel_map(score, spans(len(queries), step)))
    cost = 1 if groups.order in (1, 2, np.inf) else _POWER_COST
    return scores, visited * cost * max(len(groups.coordinates), 3)


@kernel
def _fill_widths(
    groups: _ClusteredPoints,
    metric: _Minkowski | None,
    queries: Array,
    owners: Array,
    scratch: _WidthBuffers,
) -> int:
    """Write each queried point's silhouette to `scratch.scores`, and return the work done."""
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
def _cost(groups: _ClusteredPoints, cluster: int) -> int:
    """Return the work of measuring the distance to a whole cluster, counted in points."""
    return int(groups.starts[cluster + 1] - groups.starts[cluster] + _VISIT_COST)


@kernel(fastmath=True)
def _distance_sum(
    groups: _ClusteredPoints, metric: _Minkowski | None, point: int, cluster: int, strip: Array
) -> float:
    """Return the sum of the distances from a point to every pixel of a cluster."""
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
    groups: _ClusteredPoints,
    metric: _Minkowski | None,
    point: int,
    others: Array,
    first: np.uint64,
    out: Array,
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
    metric: _Minkowski, origin: Array, others: Array, first: np.uint64, out: Array
) -> None:
    """Fill `out` with the Minkowski distances from `origin` to the columns of `others`.

    The columns start at `first`. This handles any order and any number of dimensions.
    """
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
