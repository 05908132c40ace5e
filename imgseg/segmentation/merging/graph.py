"""Which regions touch, and the record of merges that every linkage writes."""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, lesser, signed
from imgseg.runtime.threads import parallel_map, row_bands


class Merges(NamedTuple):
    """Merges in order. A cluster goes by the number, from 0, of one of its leaves."""

    pairs: Array  # m×2 int32: the cluster that lives on, then the one that it absorbs.
    heights: Array  # m


class Scratch(NamedTuple):
    """Room for `renumber_edges` to work in."""

    ends: Array
    partners: Array

    @classmethod
    def of(cls, edges: Array, count: int) -> "Scratch":
        return cls(np.empty(count + 1, np.int64), np.empty_like(edges))


def empty_merges(count: int) -> Merges:
    return Merges(np.empty((count, 2), np.int32), np.empty(count))


def join_islands(merges: Merges, labels: Array, count: int, height: float) -> Merges:
    """Complete the merges: what never touched joins the largest island last, smallest first."""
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
    """E×2 int32: each pair of regions that share an edge, once. Label i is region i − 1."""
    edges, unchanged = contacts(labels), np.arange(count, dtype=np.int32)
    return edges[: renumber_edges(edges, unchanged, count, Scratch.of(edges, count))]


def contacts(labels: Array) -> Array:
    """As `adjacent_pairs`, but a pair comes once for each stretch of its boundary."""
    labels = frozen(labels)

    def in_band(rows: slice) -> Array:
        found = np.empty((2 * labels[rows].size + 1, 2), np.int32)
        return found[: _find_contacts(labels, rows.start, rows.stop, found)].copy()

    return np.concatenate(parallel_map(in_band, row_bands(labels.shape)))


@kernel
def _find_contacts(labels: Array, top: int, bottom: int, found: Array) -> int:
    """List the pair of regions wherever a stretch of boundary starts. Returns the count."""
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
def renumber_edges(edges: Array, numbers: Array, count: int, scratch: Scratch) -> int:
    """Rename the ends in place, drop loops and repeats, and return how many edges are left."""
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
        ends[region] = -1  # From here on: the last region that was seen beside this one.
    kept = np.uint64(0)
    for edge in range(len(partners)):
        a, b = partners[edge, 0], np.uint32(partners[edge, 1])
        edges[kept, 0], edges[kept, 1] = a, b
        kept += np.uint64(ends[b] != a)
        ends[b] = a
    return signed(kept)


@kernel
def number_clusters(pairs: Array, numbers: Array) -> int:
    """Number each leaf's cluster after these merges, from 0 in order of first leaf."""
    leaves = len(numbers)
    for leaf in range(leaves):
        numbers[leaf] = leaf
    for merge in range(len(pairs) - 1, -1, -1):
        numbers[pairs[merge, 1]] = numbers[pairs[merge, 0]]
    count = 0
    for leaf in range(leaves):  # Each entry holds a root, until it gets its number's complement.
        root = numbers[leaf]
        if root >= 0:
            if numbers[root] >= 0:
                numbers[root] = ~count
                count += 1
            numbers[leaf] = numbers[root]
    for leaf in range(leaves):
        numbers[leaf] = ~numbers[leaf]
    return count


@kernel(inline=True)
def find_root(parents: Array, region: np.uint32) -> np.uint32:
    """The root of a region in a forest of `parents`. The path to it is halved on the way."""
    while parents[region] != region:
        parents[region] = parents[parents[region]]
        region = np.uint32(parents[region])
    return region
