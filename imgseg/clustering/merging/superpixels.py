"""The first stage of the learned linkage: from leaves down to some hundreds of regions.

Ward's criterion, in rounds instead of through a heap. In each round every region joins its
cheapest neighbour if that costs less than a limit, which then rises. The graph shrinks by a
steady factor and is read in order, so the time is linear.
"""

from typing import NamedTuple

import numpy as np

from imgseg.clustering.merging.graph import Merges, empty_merges, number_clusters, renumber_edges
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel

_SHARE_PER_ROUND = 0.75  # The limit lets about this share of the regions try to merge.
_LIMIT_SHIFT = 21  # The bits of a float32 that a limit drops, which leaves four steps an octave.
# Above zero, which marks equal colours, and below any height that the model gives.
_HEIGHT = 1e-12


class _Choices(NamedTuple):
    costs: Array  # For each region: the cost of its cheapest edge, or infinity.
    partners: Array


def merge_to_superpixels(regions: Array, edges: Array, wanted: int) -> tuple[Merges, Array, Array]:
    """Merge until at most `wanted` regions have neighbours: those are the superpixels.

    `regions` is n×4 float32: a mean colour, then an area. It and `edges` are overwritten.
    Returns the merges, the leaf that each superpixel goes by, and each leaf's superpixel from 1.
    """
    leaves = len(regions)
    names = np.arange(leaves, dtype=np.int32)
    merges, done = empty_merges(leaves), 0
    only_equal = True  # Equal colours go first, so that a flat patch is never in parts.
    while len(edges):
        choices = _Choices(np.full(len(names), np.inf, np.float32), np.zeros_like(names))
        _choose_partners(regions, edges, choices)
        costs = choices.costs[choices.costs < np.inf]
        only_equal = only_equal and costs.min() == 0
        room = len(costs) - (0 if only_equal else wanted)
        if room <= 0:
            break
        limit = 0.0 if only_equal else _limit(costs, min(room, int(_SHARE_PER_ROUND * len(costs))))
        pairs = merges.pairs[done : done + room]
        pairs = pairs[: _join_partners(regions, choices, limit, pairs)]
        numbers = np.empty_like(names)
        count = number_clusters(pairs, numbers)
        pairs[:] = names.take(pairs)
        merges.heights[done : done + len(pairs)] = 0 if only_equal else _HEIGHT
        done += len(pairs)
        _compact(regions, names, numbers, count)
        names, edges = names[:count], edges[: renumber_edges(edges, numbers, count)]
    numbers = np.empty(leaves, np.int32)
    number_clusters(merges.pairs[:done], numbers)
    touching = np.zeros(len(names), bool)
    touching[edges] = True
    superpixels = (touching.cumsum(dtype=np.int32) * touching).take(numbers)
    return Merges(merges.pairs[:done], merges.heights[:done]), names[touching], superpixels


def _limit(costs: Array, count: int) -> float:
    """About the `count`th lowest cost, in steps so coarse that a local change leaves it alone."""
    totals = np.bincount(costs.view(np.int32) >> _LIMIT_SHIFT).cumsum()
    step = np.int32(np.searchsorted(totals, count) << _LIMIT_SHIFT)
    return float(max(step.view(np.float32), costs.min()))


@kernel(inline=True, fastmath=True)
def _ward(regions: Array, a: np.uint32, b: np.uint32) -> float:
    squares = np.float32(0)
    for axis in range(3):
        gap = regions[a, axis] - regions[b, axis]
        squares += gap * gap
    cost: float = squares * regions[a, 3] * regions[b, 3] / (regions[a, 3] + regions[b, 3])
    return cost


@kernel(allocates=False)
def _choose_partners(regions: Array, edges: Array, choices: _Choices) -> None:
    costs, partners = choices
    for edge in range(len(edges)):
        a, b = np.uint32(edges[edge, 0]), np.uint32(edges[edge, 1])
        cost = _ward(regions, a, b)
        # Arithmetic, because branches here would be mispredicted.
        partners[a] += (b - partners[a]) * (cost < costs[a])
        partners[b] += (a - partners[b]) * (cost < costs[b])
        costs[a], costs[b] = min(costs[a], cost), min(costs[b], cost)


@kernel
def _join_partners(regions: Array, choices: _Choices, limit: float, pairs: Array) -> int:
    """Make the chosen merges that are still within the limit. The lower number lives on."""
    parents = np.empty(len(choices.costs), np.uint32)
    for region in range(len(parents)):
        parents[region] = region
    done = 0
    for region in range(len(parents)):
        if choices.costs[region] <= limit and done < len(pairs):
            a, b = (
                _root(parents, np.uint32(region)),
                _root(parents, np.uint32(choices.partners[region])),
            )
            # The first goes unchecked, so that rounding can never stall a round.
            if a != b and (done == 0 or _ward(regions, a, b) <= limit):
                a, b = min(a, b), max(a, b)
                parents[b], pairs[done, 0], pairs[done, 1] = a, a, b
                done += 1
                regions[a, 3] += regions[b, 3]
                share = regions[b, 3] / regions[a, 3]
                for axis in range(3):
                    regions[a, axis] += share * (regions[b, axis] - regions[a, axis])
    return done


@kernel(inline=True)
def _root(parents: Array, region: np.uint32) -> np.uint32:
    while parents[region] != region:
        parents[region] = parents[parents[region]]
        region = parents[region]
    return region


@kernel(allocates=False)
def _compact(regions: Array, names: Array, numbers: Array, count: int) -> None:
    """Move each cluster's first region, which is the one that lived on, to its new number."""
    placed = 0
    for region in range(len(numbers)):
        names[placed] = names[region]
        for column in range(4):
            regions[placed, column] = regions[region, column]
        placed += numbers[region] == placed
        if placed == count:
            break
