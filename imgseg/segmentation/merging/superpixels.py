"""The first stage of the learned linkage: from leaves down to some hundreds of regions.

Ward's criterion, in rounds instead of through a heap. In each round every region joins its
cheapest neighbour if that costs less than a limit, which then rises. The graph shrinks by a
steady factor and is read in order, so the time is linear.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser
from imgseg.runtime.threads import BAND_PIXELS, spans
from imgseg.segmentation.merging.graph import (
    Merges,
    Scratch,
    empty_merges,
    find_root,
    number_clusters,
    renumber_edges,
)
from imgseg.segmentation.merging.ward import inline_ward_weight

_SHARE_PER_ROUND = 0.75  # The limit lets about this share of the regions try to merge.
_LIMIT_SHIFT = 21  # The bits of a float32 that a limit drops, which leaves four steps an octave.
_FINITE_STEPS = int(np.float32(np.inf).view(np.int32)) >> _LIMIT_SHIFT
# Of every merge here, except that equal colours merge at 0. It is below any that the model gives.
INNER_HEIGHT = 1e-12


class _Choices(NamedTuple):
    costs: Array  # For each region: the cost of its cheapest edge, or infinity.
    partners: Array


def merge_to_superpixels(regions: Array, edges: Array, wanted: int) -> tuple[Array, int]:
    """Each leaf's region from 1, and how many of those are superpixels: at most `wanted`.

    Islands, which have no neighbour left, are numbered after the superpixels.
    """
    numbers = np.empty(len(regions), np.int32)
    merges, names, edges = merge_in_rounds(regions, edges, wanted)
    number_clusters(merges.pairs, numbers)
    is_island = np.ones(len(names), bool)
    is_island[edges] = False
    labels = np.empty_like(names)
    labels[np.argsort(is_island, kind="stable")] = np.arange(1, len(names) + 1)
    return labels.take(numbers), len(names) - int(is_island.sum())


def merge_in_rounds(regions: Array, edges: Array, wanted: int) -> tuple[Merges, Array, Array]:
    """Merge until at most `wanted` regions have neighbours.

    `regions` is n×4 float32: a mean colour, then an area. It and `edges` are overwritten.
    Returns the merges, the first leaf of each region that is left, and the edges between those.
    """
    leaves = len(regions)
    names = np.arange(leaves, dtype=np.int32)
    merges, done = empty_merges(leaves), 0
    # Every round works in the same memory, since a large picture's is slow to get.
    numbers, parents = np.empty_like(names), np.empty_like(names)
    scratch = Scratch.of(edges, leaves)
    choices = _Choices(np.empty(leaves, np.float32), np.zeros_like(names))
    count, height = leaves, 0.0
    while len(edges):
        pairs = merges.pairs[done:]
        if height == 0:  # Equal colours go first, so that a flat patch is never in parts.
            pairs = pairs[: _join_equals(regions, edges, parents, pairs)]
        else:
            choices = _Choices(*(array[:count] for array in choices))
            _choose_partners(regions, edges, choices)
            totals = _count_by_step(choices.costs).cumsum()
            room = min(totals[-1] - wanted, int(_SHARE_PER_ROUND * totals[-1]))
            if room <= 0:
                break
            limit = _step(np.searchsorted(totals, room))
            if limit < choices.costs.min():  # Less than a step is left.
                limit = float(np.partition(choices.costs, room - 1)[room - 1])
            pairs = pairs[: totals[-1] - wanted]
            pairs = pairs[: _join_partners(regions, choices, limit, parents[:count], pairs)]
        count = _compact(regions, names, parents[:count], pairs, numbers)
        merges.heights[done : done + len(pairs)] = height
        done, height = done + len(pairs), INNER_HEIGHT
        edges = edges[: renumber_edges(edges, numbers, count, scratch)]
    return Merges(merges.pairs[:done], merges.heights[:done]), names[:count], edges


def _count_by_step(costs: Array) -> Array:
    """How many finite costs lie in each step. A local change hardly ever moves a limit a step."""
    counts = np.zeros(_FINITE_STEPS + 1, np.int64)
    for part in spans(len(costs), BAND_PIXELS):
        counts += np.bincount(costs[part].view(np.int32) >> _LIMIT_SHIFT, minlength=len(counts))
    return counts[:-1]


def _step(number: np.intp) -> float:
    return float(np.int32(number << _LIMIT_SHIFT).view(np.float32))


@kernel(inline=True, fastmath=True)
def _ward(regions: Array, a: np.uint32, b: np.uint32) -> float:
    """The squared error that merging two regions would add."""
    squares = np.float32(0)
    for axis in range(3):
        gap = regions[a, axis] - regions[b, axis]
        squares += gap * gap
    cost: float = squares * inline_ward_weight(regions[a, 3], regions[b, 3])
    return cost


@kernel
def _choose_partners(regions: Array, edges: Array, choices: _Choices) -> None:
    """Find each region's cheapest neighbour, and its cost."""
    costs, partners = choices
    for region in range(len(costs)):
        costs[region] = np.inf
    for edge in range(len(edges)):
        a, b = np.uint32(edges[edge, 0]), np.uint32(edges[edge, 1])
        cost = _ward(regions, a, b)
        # Arithmetic, because branches here would be mispredicted.
        partners[a] += (b - partners[a]) * (cost < costs[a])
        partners[b] += (a - partners[b]) * (cost < costs[b])
        costs[a], costs[b] = lesser(costs[a], cost), lesser(costs[b], cost)


@kernel
def _join_equals(regions: Array, edges: Array, parents: Array, pairs: Array) -> int:
    """Merge all neighbours of equal colour. Returns the number of merges."""
    for region in range(len(parents)):
        parents[region] = region
    done = 0
    for edge in range(len(edges)):
        a, b = np.uint32(edges[edge, 0]), np.uint32(edges[edge, 1])
        if _ward(regions, a, b) == 0:
            first, second = find_root(parents, a), find_root(parents, b)
            if first != second:
                _join(regions, lesser(first, second), greater(first, second), parents, pairs[done])
                done += 1
    return done


@kernel
def _join_partners(
    regions: Array, choices: _Choices, limit: float, parents: Array, pairs: Array
) -> int:
    """Make the chosen merges that are still within the limit. Returns their number."""
    for region in range(len(parents)):
        parents[region] = region
    done = 0
    for region in range(len(parents)):
        if choices.costs[region] <= limit and done < len(pairs):
            a = find_root(parents, np.uint32(region))
            b = find_root(parents, np.uint32(choices.partners[region]))
            # The first goes unchecked, so that rounding can never stall a round.
            if a != b and (done == 0 or _ward(regions, a, b) <= limit):
                _join(regions, lesser(a, b), greater(a, b), parents, pairs[done])
                done += 1
    return done


@kernel(inline=True)
def _join(regions: Array, a: np.uint32, b: np.uint32, parents: Array, pair: Array) -> None:
    """Let region `a` absorb `b`, and write the two into `pair`."""
    parents[b], pair[0], pair[1] = a, a, b
    regions[a, 3] += regions[b, 3]
    share = regions[b, 3] / regions[a, 3]
    for axis in range(3):
        regions[a, axis] += share * (regions[b, axis] - regions[a, axis])


@kernel
def _compact(regions: Array, names: Array, parents: Array, pairs: Array, numbers: Array) -> int:
    """Name the merged pairs by their leaves, then number and move up the regions that live on."""
    for pair in pairs:
        pair[0], pair[1] = names[pair[0]], names[pair[1]]
    count = 0
    for region in range(len(parents)):
        names[count], numbers[region] = names[region], count
        numbers[region] = numbers[parents[region]]  # A parent comes first, or is the region itself.
        for column in range(4):
            regions[count, column] = regions[region, column]
        count += parents[region] == region
    return count
