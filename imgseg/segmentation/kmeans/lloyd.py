"""The project's one k-means, over weighted points."""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import check_choice, check_number
from imgseg.segmentation.kmeans.method import INITS
from imgseg.segmentation.kmeans.nearest import PointSet
from imgseg.segmentation.kmeans.starts import plus_plus_start, random_start, split_start

# Stop when moving the centres to their means would gain less than this share of the error.
TOLERANCE = 1e-4
_FEW_POINTS = 4096  # So few are cheap to iterate until nothing moves at all.
_OVERSHOOT = 1.8  # Any factor below 2 still lowers the error, and this one about halves the steps.
_MOST_RESTARTS = 10**9  # More would not finish on any image.
_MAX_STEPS = 300
_HOT_DEVIATIONS = 10  # Further from the mean than this, a pixel is hot,
_MOST_HOT, _MOST_HOT_SHARE = 3, 1e-5  # unless so many are that they make an object.


class Clusters(NamedTuple):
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
    """k clusters of n×D points with positive weights, or fewer if fewer points are distinct.

    The best of `restarts` runs is kept. Splitting is deterministic, so the runs after its first
    start from k-means++. With `ignore_hot_pixels`, weights count pixels, and a few far outliers
    have no say in the start.
    """
    if not len(points):
        return Clusters(points.astype(np.float64), np.empty(0, np.int32))
    arranged = PointSet(points, weights)
    k = min(int(k), len(points))
    usual = _without_hot_pixels(arranged, k) if ignore_hot_pixels else arranged
    random = np.random.default_rng(seed) if init != "split" or restarts > 1 else None

    def start(run: int) -> Array:
        if random is None or (init == "split" and run == 0):
            return split_start(usual, k)
        return (random_start if init == "random" else plus_plus_start)(usual, k, random)

    runs = (refine(arranged, start(run), tolerance) for run in range(restarts))
    centres, nearest = (
        min(runs, key=lambda run: _errors(arranged, *run).sum()) if restarts > 1 else next(runs)
    )
    return Clusters(centres, arranged.in_given_order(nearest))


def check_kmeans_options(k: int | str, init: str, restarts: int, seed: int) -> None:
    if k != "auto":
        check_number("k", k, 1, whole=True)
    check_choice("init", init, INITS)
    check_number("restarts", restarts, 1, _MOST_RESTARTS, whole=True)
    check_number("seed", seed, 0, whole=True)


def refine(points: PointSet, centres: Array, tolerance: float = TOLERANCE) -> Clusters:
    """Over-relaxed Lloyd's iteration from the given centres. `nearest` is in curve order."""
    nearest = np.empty(len(points), np.int32)
    middle, scatter = points.mean, np.einsum("n,n", points.deviations, points.weights)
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
        centres, previous = means if settled else centres + _OVERSHOOT * shift, means
    centres, _, _ = _assign_all(points, means, nearest)
    return Clusters(centres, nearest)


def _without_hot_pixels(points: PointSet, k: int) -> PointSet:
    """Less the few points, if any, that would each take a centre and so move every boundary."""
    pixels = points.weights.sum()
    variance = np.einsum("n,n", points.deviations, points.weights) / pixels
    hot = points.deviations > _HOT_DEVIATIONS**2 * variance
    few = 0 < points.weights[hot].sum() <= max(_MOST_HOT, _MOST_HOT_SHARE * pixels)
    if few and k <= np.count_nonzero(~hot):
        return PointSet(points.coordinates.T[~hot], points.weights[~hot])
    return points


def _assign_all(points: PointSet, centres: Array, nearest: Array) -> tuple[Array, Array, Array]:
    """Assign the points, refilling empty clusters. Returns centres, means and weights."""
    while True:
        totals = points.assign(centres, nearest)
        weights = totals[:, -1]
        if weights.all():
            return centres, totals[:, :-1] / weights[:, np.newaxis], weights
        errors = _errors(points, centres, nearest)
        worst = np.argsort(-errors, kind="stable")[: np.count_nonzero(weights == 0)]
        centres = np.vstack([centres[weights > 0], points.coordinates.T[worst[errors[worst] > 0]]])


def _errors(points: PointSet, centres: Array, nearest: Array) -> Array:
    squares = np.zeros(len(points))
    for row, column in zip(points.coordinates, centres.T, strict=True):
        squares += (row - column.take(nearest)) ** 2
    squares *= points.weights
    return squares
