"""The building blocks of every linkage: region adjacency, the list of merges and Ward's factor.

The graph is a plain array of edges, because an image can have millions of leaves and scikit-image's
region adjacency graph keeps a Python object for each node and edge.
"""

from typing import NamedTuple, TypeVar

import numpy as np

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser, signed
from imgseg.runtime.threads import parallel_map, row_bands

Area = TypeVar("Area", float, Array)


class Merges(NamedTuple):
    """A sequence of merges. Each cluster is identified by the index of one of its leaves."""

    pairs: Array  # m×2 int32: the surviving cluster, then the one that it absorbs.
    heights: Array  # m


class EdgeBuffers(NamedTuple):
    """Working memory for `renumber_edges`, which can be reused from call to call."""

    ends: Array
    partners: Array

    @classmethod
    def of(cls, edges: Array, count: int) -> "EdgeBuffers":
        return cls(np.empty(count + 1, np.int64), np.empty_like(edges))


def empty_merges(count: int) -> Merges:
    """Allocate uninitialised room for `count` merges."""
    return Merges(np.empty((count, 2), np.int32), np.empty(count))


def join_islands(merges: Merges, labels: Array, count: int, height: float) -> Merges:
    """Extend a list of merges to one cluster, when masked pixels separate parts of the image.

    Each isolated part, or island, joins the largest one at `height`, smallest first.
    """
    if len(merges.pairs) >= count - 1:
        return merges
    numbers = np.empty(count, np.int32)
    number_clusters(merges.pairs, numbers)
    areas: Array = np.bincount(numbers, np.bincount(labels.ravel())[1:])
    islands = np.setdiff1d(np.arange(count, dtype=np.int32), merges.pairs[:, 1])
    *others, largest = islands[np.argsort(areas[numbers[islands]], kind="stable")]
    pairs = np.column_stack([np.full(len(others), largest), others])
    heights = np.full(len(others), height)
    return Merges(np.vstack([merges.pairs, pairs]), np.concatenate([merges.heights, heights]))


def adjacent_pairs(labels: Array, count: int) -> Array:
    """Return each pair of adjacent regions once, as E×2 int32. Label i is region i − 1."""
    edges, unchanged = boundary_pairs(labels), np.arange(count, dtype=np.int32)
    return edges[: renumber_edges(edges, unchanged, count, EdgeBuffers.of(edges, count))]


def boundary_pairs(labels: Array) -> Array:
    """Return the pairs of adjacent regions, repeated once for each straight run of their boundary.

    This is faster than `adjacent_pairs`, for callers that do not mind the repeats.
    """
    labels = frozen(labels)

    def in_band(rows: slice) -> Array:
        found = np.empty((2 * labels[rows].size + 1, 2), np.int32)
        return found[: _find_boundary_pairs(labels, rows.start, rows.stop, found)].copy()

    return np.concatenate(parallel_map(in_band, row_bands(labels.shape)))


@kernel
def _find_boundary_pairs(labels: Array, top: int, bottom: int, found: Array) -> int:
    """Write to `found` the two regions at the start of each straight run of boundary.

    Only the rows from `top` to `bottom` are scanned. Returns the number of pairs written.
    """
    count = np.uint64(0)
    for y in range(top, bottom):
        row, above = labels[y], labels[greater(y - 1, 0)]
        left, corner = row[0], above[0]
        for x in range(len(row)):
            here, up = row[x], above[x]
            # Always write, and then keep the entry or not, since branches would be mispredicted.
            found[count, 0], found[count, 1] = here - 1, left - 1
            starts = (here != up) | (left != corner) | (y == 0)
            count += np.uint64((here != left) & (lesser(here, left) > 0) & starts)
            found[count, 0], found[count, 1] = here - 1, up - 1
            starts = (here != left) | (up != corner) | (x == 0)
            count += np.uint64((here != up) & (lesser(here, up) > 0) & starts)
            left, corner = here, up
    return signed(count)


@kernel
def renumber_edges(edges: Array, numbers: Array, count: int, scratch: EdgeBuffers) -> int:
    """Map both ends of each edge through `numbers`, then drop self-loops and duplicates.

    The remaining edges are moved to the front of `edges`, and their number is returned. A counting
    sort keeps the time linear.
    """
    ends = scratch.ends
    for region in range(count + 1):
        ends[region] = 0
    kept = np.uint64(0)
    for edge in range(len(edges)):
        a, b = numbers[np.uint32(edges[edge, 0])], numbers[np.uint32(edges[edge, 1])]
        edges[kept, 0], edges[kept, 1] = lesser(a, b), greater(a, b)
        ends[np.uint32(lesser(a, b) + 1)] += a != b
        kept += np.uint64(a != b)
    for region in range(count):
        ends[region + 1] += ends[region]
    partners = scratch.partners[:kept]
    for at in range(kept):
        a = np.uint32(edges[at, 0])
        partners[ends[a], 0], partners[ends[a], 1] = a, edges[at, 1]
        ends[a] += 1
    for region in range(count):
        ends[region] = -1  # From here on, this holds the last region seen next to each region.
    kept = np.uint64(0)
    for edge in range(len(partners)):
        a, b = partners[edge, 0], np.uint32(partners[edge, 1])
        edges[kept, 0], edges[kept, 1] = a, b
        kept += np.uint64(ends[b] != a)
        ends[b] = a
    return signed(kept)


@kernel
def number_clusters(pairs: Array, numbers: Array) -> int:
    """Write to `numbers` the cluster that each leaf is in after the merges `pairs`.

    Clusters are numbered from 0 in the order of their first leaves. Returns how many there are.
    """
    leaves = len(numbers)
    for leaf in range(leaves):
        numbers[leaf] = leaf
    for merge in range(len(pairs) - 1, -1, -1):
        numbers[pairs[merge, 1]] = numbers[pairs[merge, 0]]
    count = 0
    # An entry holds the leaf that names its cluster, until it becomes ~(cluster number).
    for leaf in range(leaves):
        root = numbers[leaf]
        if root >= 0:
            if numbers[root] >= 0:
                numbers[root] = ~count
                count += 1
            numbers[leaf] = numbers[root]
    for leaf in range(leaves):
        numbers[leaf] = ~numbers[leaf]
    return count


def ward_weight(first: Area, second: Area) -> Area:
    """Return Ward's size factor for two clusters with these areas.

    Merging them raises the total squared error by this factor times the squared distance between
    their means.
    """
    weight: Area = first * second / (first + second)
    return weight


inline_ward_weight = kernel(inline=True)(ward_weight)  # The same function, for kernels to call.
