"""The classic linkages between any two clusters, by the nearest-neighbour chain.

It equals SciPy's `linkage` with each leaf repeated by its area, and is quadratic in the leaves.
"""

import numpy as np

from imgseg.features.distances import Distance
from imgseg.runtime.arrays import Array
from imgseg.segmentation.merging.graph import Merges, empty_merges
from imgseg.segmentation.merging.ward import ward_weight

MAX_LEAVES = 10_000  # Their distances take 800 MB.


def merge_any(means: Array, areas: Array, linkage: str, distance: Distance) -> Merges:
    points, areas = np.asfortranarray(distance.embed(means)), areas.astype(np.float64)
    count = len(areas)
    table = np.empty((count, count))
    for leaf in range(count):
        table[leaf] = distance.lengths(points - points[leaf])
        if linkage == "ward":
            table[leaf] *= np.sqrt(2 * ward_weight(areas, areas[leaf]))
    np.fill_diagonal(table, np.inf)
    merges = empty_merges(max(count - 1, 0))
    formed = np.zeros(count)  # The height at which each cluster came about.
    gone = np.zeros(count)  # Infinite once a cluster is absorbed.
    chain: list[int] = []
    for step in range(count - 1):
        keeper, absorbed = _mutual_neighbours(table, gone, chain)
        height = max(table[keeper, absorbed], formed[keeper], formed[absorbed])
        merges.pairs[step], merges.heights[step] = (keeper, absorbed), height
        table[keeper] = table[:, keeper] = _lance_williams(table, areas, keeper, absorbed, linkage)
        table[keeper, keeper] = gone[absorbed] = np.inf
        areas[keeper] += areas[absorbed]
        formed[keeper] = height
    order = np.argsort(merges.heights, kind="stable")
    return Merges(merges.pairs[order], merges.heights[order])


def _mutual_neighbours(table: Array, gone: Array, chain: list[int]) -> list[int]:
    """Follow nearest neighbours until two are each other's, and take those off the chain."""
    if not chain:
        chain.append(0)  # The lower number lives on, so cluster 0 is always there.
    while True:
        row = table[chain[-1]] + gone
        nearest = int(row.argmin())
        if len(chain) > 1 and row[chain[-2]] <= row[nearest]:
            return sorted((chain.pop(), chain.pop()))
        chain.append(nearest)


def _lance_williams(table: Array, areas: Array, a: int, b: int, linkage: str) -> Array:
    """The distance from the union of `a` and `b` to every cluster."""
    first, second = table[a], table[b]
    if linkage == "single":
        joined: Array = np.minimum(first, second)
    elif linkage == "complete":
        joined = np.maximum(first, second)
    elif linkage == "weighted":
        joined = (first + second) / 2
    elif linkage == "average":
        joined = (areas[a] * first + areas[b] * second) / (areas[a] + areas[b])
    else:
        squares = (areas + areas[a]) * first**2 + (areas + areas[b]) * second**2
        squares -= areas * table[a, b] ** 2
        joined = np.sqrt(np.maximum(squares, 0) / (areas + areas[a] + areas[b]))
    return joined
