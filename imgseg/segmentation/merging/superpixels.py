"""Superpixels: the learned linkage's first stage, which merges leaves into a few hundred regions.

It uses Ward's criterion (Ward, 1963), but in rounds like Borůvka's algorithm instead of through a
priority queue. In each round, every region joins its cheapest neighbour if the cost is under a
limit, which rises from round to round. The graph shrinks by a steady factor and is read
sequentially, so the time is linear. Unlike scikit-image's superpixels, these are unions of
quad-tree leaves, so the dendrogram can extend down to the leaves.

Baked into the weights: the perceptrons of `merge` and `cutout` were trained on these superpixels.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser
from imgseg.runtime.threads import BAND_PIXELS, spans
from imgseg.runtime.union_find import find_root
from imgseg.segmentation.merging.region_graph import (
    EdgeBuffers,
    Merges,
    empty_merges,
    inline_ward_weight,
    number_clusters,
    renumber_edges,
)

# Each round's cost limit lets about this share of the regions try to merge.
_SHARE_PER_ROUND = 0.75
_LIMIT_SHIFT = 21  # Dropping this many bits of a float32 cost gives four histogram bins an octave.
_FINITE_BINS = int(np.float32(np.inf).view(np.int32)) >> _LIMIT_SHIFT
# Every merge within a superpixel gets this height, except that equal colours merge at 0. It is
# below any height that the perceptron gives.
INNER_HEIGHT = 1e-12


class _CheapestNeighbours(NamedTuple):
    """For each region, the neighbour that is cheapest to merge with, and the cost of that merge."""

    costs: Array  # Infinite for a region with no neighbour.
    partners: Array


def merge_to_superpixels(regions: Array, edges: Array, wanted: int) -> tuple[Array, int]:
    """Merge quad-tree leaves into at most `wanted` superpixels, by Ward's criterion.

    `regions` is n×4, with each leaf's mean colour and area, and `edges` lists the adjacent pairs.

    Returns each leaf's label, from 1, and the number of superpixels. Islands, which are regions
    with no neighbour left, do not count as superpixels and get the labels after theirs.
    """
    numbers = np.empty(len(regions), np.int32)
    merges, first_leaves, edges = merge_in_rounds(regions, edges, wanted)
    number_clusters(merges.pairs, numbers)
    is_island = np.ones(len(first_leaves), bool)
    is_island[edges] = False
    labels = np.empty_like(first_leaves)
    labels[np.argsort(is_island, kind="stable")] = np.arange(1, len(first_leaves) + 1)
    return labels.take(numbers), len(first_leaves) - int(is_island.sum())


def merge_in_rounds(regions: Array, edges: Array, wanted: int) -> tuple[Merges, Array, Array]:
    """Merge adjacent regions by Ward's criterion, until at most `wanted` have neighbours.

    `regions` is n×4 float32: a mean colour, then an area. It and `edges` are overwritten.
    Returns the merges, the first leaf of each region that is left, and the edges between those.
    """
    leaves = len(regions)
    first_leaves = np.arange(leaves, dtype=np.int32)
    merges, done = empty_merges(leaves), 0
    # All rounds reuse these buffers, since allocating them is slow for a large image.
    numbers, parents = np.empty_like(first_leaves), np.empty_like(first_leaves)
    scratch = EdgeBuffers.of(edges, leaves)
    cheapest = _CheapestNeighbours(np.empty(leaves, np.float32), np.zeros_like(first_leaves))
    count, height = leaves, 0.0
    while len(edges):
        pairs = merges.pairs[done:]
        if height == 0:  # Equal colours merge first, so that no flat zone is ever split.
            pairs = pairs[: _join_equal_colours(regions, edges, parents, pairs)]
        else:
            cheapest = _CheapestNeighbours(*(array[:count] for array in cheapest))
            _choose_partners(regions, edges, cheapest)
            totals = _cost_histogram(cheapest.costs).cumsum()
            allowed = min(totals[-1] - wanted, int(_SHARE_PER_ROUND * totals[-1]))
            if allowed <= 0:
                break
            limit = _bin_start(np.searchsorted(totals, allowed))
            if limit < cheapest.costs.min():  # The allowed merges all lie in the lowest bin.
                limit = float(np.partition(cheapest.costs, allowed - 1)[allowed - 1])
            pairs = pairs[: totals[-1] - wanted]
            pairs = pairs[: _join_partners(regions, cheapest, limit, parents[:count], pairs)]
        count = _compact(regions, first_leaves, parents[:count], pairs, numbers)
        merges.heights[done : done + len(pairs)] = height
        done, height = done + len(pairs), INNER_HEIGHT
        edges = edges[: renumber_edges(edges, numbers, count, scratch)]
    return Merges(merges.pairs[:done], merges.heights[:done]), first_leaves[:count], edges


def _cost_histogram(costs: Array) -> Array:
    """Count the finite float32 merge costs in logarithmic bins, four to an octave.

    A round's cost limit is the start of a bin, so a local change to the image rarely moves it.
    """
    counts = np.zeros(_FINITE_BINS + 1, np.int64)
    for part in spans(len(costs), BAND_PIXELS):
        counts += np.bincount(costs[part].view(np.int32) >> _LIMIT_SHIFT, minlength=len(counts))
    return counts[:-1]


def _bin_start(number: np.intp) -> float:
    """Return the lowest cost in a bin of the cost histogram."""
    return float(np.int32(number << _LIMIT_SHIFT).view(np.float32))


@kernel(inline=True, fastmath=True)
def _ward_cost(regions: Array, a: np.uint32, b: np.uint32) -> float:
    """Return the increase in squared colour error that merging two regions would cause."""
    squares = np.float32(0)
    for axis in range(3):
        gap = regions[a, axis] - regions[b, axis]
        squares += gap * gap
    cost: float = squares * inline_ward_weight(regions[a, 3], regions[b, 3])
    return cost


@kernel
def _choose_partners(regions: Array, edges: Array, cheapest: _CheapestNeighbours) -> None:
    """Find for each region the neighbour with the lowest Ward cost, and that cost."""
    costs, partners = cheapest
    for region in range(len(costs)):
        costs[region] = np.inf
    for edge in range(len(edges)):
        a, b = np.uint32(edges[edge, 0]), np.uint32(edges[edge, 1])
        cost = _ward_cost(regions, a, b)
        # This uses arithmetic because branches here would often be mispredicted.
        partners[a] += (b - partners[a]) * (cost < costs[a])
        partners[b] += (a - partners[b]) * (cost < costs[b])
        costs[a], costs[b] = lesser(costs[a], cost), lesser(costs[b], cost)


@kernel
def _join_equal_colours(regions: Array, edges: Array, parents: Array, pairs: Array) -> int:
    """Merge all adjacent regions of exactly equal colour, and return the number of merges."""
    for region in range(len(parents)):
        parents[region] = region
    done = 0
    for edge in range(len(edges)):
        a, b = np.uint32(edges[edge, 0]), np.uint32(edges[edge, 1])
        if _ward_cost(regions, a, b) == 0:
            first, second = np.uint32(find_root(parents, a)), np.uint32(find_root(parents, b))
            if first != second:
                _join(regions, lesser(first, second), greater(first, second), parents, pairs[done])
                done += 1
    return done


@kernel
def _join_partners(
    regions: Array, cheapest: _CheapestNeighbours, limit: float, parents: Array, pairs: Array
) -> int:
    """Merge each region with its cheapest neighbour, and return the number of merges.

    A merge is skipped if its cost exceeds `limit`, as it may after the earlier merges of the round.
    """
    for region in range(len(parents)):
        parents[region] = region
    done = 0
    for region in range(len(parents)):
        if cheapest.costs[region] <= limit and done < len(pairs):
            a = np.uint32(find_root(parents, np.uint32(region)))
            b = np.uint32(find_root(parents, np.uint32(cheapest.partners[region])))
            # The first merge is always made, so that rounding error cannot stall a round.
            if a != b and (done == 0 or _ward_cost(regions, a, b) <= limit):
                _join(regions, lesser(a, b), greater(a, b), parents, pairs[done])
                done += 1
    return done


@kernel(inline=True)
def _join(regions: Array, a: np.uint32, b: np.uint32, parents: Array, pair: Array) -> None:
    """Merge region `b` into `a`, updating its mean colour and area, and record the `pair`."""
    parents[b], pair[0], pair[1] = a, a, b
    regions[a, 3] += regions[b, 3]
    share = regions[b, 3] / regions[a, 3]
    for axis in range(3):
        regions[a, axis] += share * (regions[b, axis] - regions[a, axis])


@kernel
def _compact(
    regions: Array, first_leaves: Array, parents: Array, pairs: Array, numbers: Array
) -> int:
    """Finish a round of merging by packing the surviving regions at the front of the arrays.

    `pairs` is rewritten from region numbers to leaf numbers, and `numbers` receives each old
    region's new number. Returns the number of survivors.
    """
    for pair in pairs:
        pair[0], pair[1] = first_leaves[pair[0]], first_leaves[pair[1]]
    count = 0
    for region in range(len(parents)):
        first_leaves[count], numbers[region] = first_leaves[region], count
        numbers[region] = numbers[parents[region]]  # A parent comes first, or is the region itself.
        for column in range(4):
            regions[count, column] = regions[region, column]
        count += parents[region] == region
    return count
