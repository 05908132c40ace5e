"""Weighted k-means by Lloyd's algorithm (Lloyd, 1982), for both segmentation and palettes.

Each iteration assigns the points to their nearest centres and moves the centres past their
clusters' means, which converges in fewer steps. It is written here because SciPy's k-means takes no
weights, and so cannot cluster a colour histogram in place of the pixels.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import check_choice, check_number
from imgseg.segmentation.kmeans.initialisation import (
    kmeans_plus_plus,
    random_centres,
    split_centres,
)
from imgseg.segmentation.kmeans.nearest import PointSet

INITS = ("split", "kmeans++", "random")  # The ways to choose the initial centres.

# Stop when moving the centres to their means would gain less than this share of the error.
TOLERANCE = 1e-4
_FEW_POINTS = 4096  # Up to this many points are cheap enough to iterate until nothing moves.
# Centres move this many times as far as to their means. Any factor below 2 still lowers the error,
# and this one about halves the number of iterations.
_OVER_RELAXATION = 1.8
_MAX_RESTARTS = 10**9  # More would not finish on any image.
_MAX_STEPS = 300
_HOT_DEVIATIONS = 10  # A pixel further than this many standard deviations from the mean is hot.
# If both this count and this share of the pixels are exceeded, the outliers are a real object.
_MAX_HOT, _MAX_HOT_SHARE = 3, 1e-5


class Clusters(NamedTuple):
    """The result of k-means: the centres, and the centre that each point is assigned to."""

    centres: Array  # k×D
    nearest: Array  # n int32: each point's row in `centres`. No centre is without a point.


def cluster_points(
    points: Array,
    weights: Array,
    k: int,
    *,
    init: str = "split",
    restarts: int = 1,
    seed: int = 0,
    tolerance: float = TOLERANCE,
    ignore_hot_pixels: bool = False,
) -> Clusters:
    """Cluster n×D points with positive weights into k clusters, or fewer if fewer are distinct.

    The best of `restarts` runs is kept. The "split" initialisation is deterministic, so the runs
    after its first use k-means++. With `ignore_hot_pixels`, weights count pixels, and a few far
    outliers are left out of the initialisation.
    """
    if not len(points):
        return Clusters(points.astype(np.float64), np.empty(0, np.int32))
    point_set = PointSet(points, weights)
    k = min(int(k), len(points))
    inliers = _without_hot_pixels(point_set, k) if ignore_hot_pixels else point_set
    random = np.random.default_rng(seed) if init != "split" or restarts > 1 else None

    def start(run: int) -> Array:
        if random is None or (init == "split" and run == 0):
            return split_centres(inliers, k)
        return (random_centres if init == "random" else kmeans_plus_plus)(inliers, k, random)

    runs = (refine(point_set, start(run), tolerance) for run in range(restarts))
    centres, nearest = (
        min(runs, key=lambda run: _squared_errors(point_set, *run).sum())
        if restarts > 1
        else next(runs)
    )
    return Clusters(centres, point_set.in_given_order(nearest))


def check_kmeans_options(k: int | str, init: str, restarts: int, seed: int) -> None:
    """Raise an error if an option of k-means is out of range."""
    if k != "auto":
        check_number("k", k, 1, whole=True)
    check_choice("init", init, INITS)
    check_number("restarts", restarts, 1, _MAX_RESTARTS, whole=True)
    check_number("seed", seed, 0, whole=True)


def refine(points: PointSet, centres: Array, tolerance: float = TOLERANCE) -> Clusters:
    """Run over-relaxed Lloyd iterations from the given centres until they converge.

    The assignments are returned in the point set's internal Z-order, not in the caller's order.
    """
    nearest = np.empty(len(points), np.int32)
    middle, scatter = points.mean, points.scatter
    if len(points) <= _FEW_POINTS:
        tolerance = 0
    previous = None
    for _ in range(_MAX_STEPS):
        centres, means, weights = _assign_all(points, centres, nearest)
        shift = means - centres
        gain = np.einsum("k,kd,kd", weights, shift, shift)
        error = scatter - np.einsum("k,kd->", weights, (means - middle) ** 2)
        if gain <= tolerance * max(error, 0):
            break
        settled = previous is not None and np.array_equal(means, previous)
        centres, previous = means if settled else centres + _OVER_RELAXATION * shift, means
    centres, _, _ = _assign_all(points, means, nearest)
    return Clusters(centres, nearest)


def _without_hot_pixels(points: PointSet, k: int) -> PointSet:
    """Return the points without their far outliers, if there are only a few of those.

    Each outlier would otherwise take a centre for itself, and so move every cluster boundary.
    """
    pixels = points.weights.sum()
    hot = points.further_than(_HOT_DEVIATIONS * np.sqrt(points.scatter / pixels))
    few = 0 < points.weights[hot].sum() <= max(_MAX_HOT, _MAX_HOT_SHARE * pixels)
    if few and k <= len(points) - len(hot):
        return PointSet(np.delete(points.coordinates.T, hot, 0), np.delete(points.weights, hot))
    return points


def _assign_all(points: PointSet, centres: Array, nearest: Array) -> tuple[Array, Array, Array]:
    """Assign each point to its nearest centre, and return the centres, cluster means and weights.

    The centre of an empty cluster is moved to the point with the largest error, or dropped if every
    point already lies on a centre.
    """
    while True:
        totals = points.assign(centres, nearest)
        weights = totals[:, -1]
        if weights.all():
            return centres, totals[:, :-1] / weights[:, np.newaxis], weights
        errors = _squared_errors(points, centres, nearest)
        worst = np.argsort(-errors, kind="stable")[: np.count_nonzero(weights == 0)]
        centres = np.vstack([centres[weights > 0], points.coordinates.T[worst[errors[worst] > 0]]])


def _squared_errors(points: PointSet, centres: Array, nearest: Array) -> Array:
    """Return each point's weighted squared distance from the centre that it is assigned to."""
    squares = np.zeros(len(points))
    for row, column in zip(points.coordinates, centres.T, strict=True):
        squares += (row - column.take(nearest)) ** 2
    squares *= points.weights
    return squares
