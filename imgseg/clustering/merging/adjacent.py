"""The classic linkages between neighbours: always merge the cheapest edge of the region graph."""

from typing import NamedTuple

import numpy as np

from imgseg.clustering.merging.graph import Merges, empty_merges
from imgseg.clustering.merging.heap import Heap, make_heap, remove, reprice
from imgseg.clustering.merging.linkages import CLASSIC_LINKAGES
from imgseg.features.distances import Distance
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel
from imgseg.runtime.threads import BAND_PIXELS, spans

_SINGLE, _COMPLETE, _AVERAGE, _WEIGHTED, _WARD = range(len(CLASSIC_LINKAGES))

# Under Ward, every edge of a region changes when it grows. To keep a background with a million
# specks from taking quadratic time, a region of more neighbours than this is rescored only once
# it has grown by that factor.
_MANY_NEIGHBOURS = 256
_RESCORE_GROWTH = 1.01
_MERGES_PER_CALL = 1 << 15


class _Graph(NamedTuple):
    """Edge e has the ends 2e and 2e + 1. Each region holds a linked list of its ends."""

    owners: Array  # For each end, its region, or −1 once the edge is gone.
    following: Array  # For each end, the next in its list, or −1.
    first: Array  # For each region.
    degrees: Array
    means: Array  # Ward only.
    areas: Array
    scored_areas: Array  # A region's area when its edges were last scored.
    weights: Array  # Average only: for each edge, the pairs of pixels that it stands for.


def merge_adjacent(
    means: Array, areas: Array, edges: Array, linkage: str, distance: Distance
) -> Merges:
    """Merge until no two clusters touch. `means` and `edges` are overwritten."""
    rule = CLASSIC_LINKAGES.index(linkage)
    means, areas = np.ascontiguousarray(distance.embed(means)), areas.astype(np.float64)
    heap = make_heap(_edge_costs(means, areas, edges, rule, distance))
    graph = _Graph(
        owners=edges.reshape(-1),
        following=np.empty(edges.size, np.int32),
        first=np.full(len(areas), -1, np.int32),
        degrees=np.zeros(len(areas), np.int32),
        means=means,
        areas=areas,
        scored_areas=areas.copy(),
        weights=areas[edges].prod(axis=1) if rule == _AVERAGE else np.empty(0),
    )
    _link_ends(graph)
    merges, done = empty_merges(len(areas)), 0
    while heap.size[0]:
        done = _merge_some(graph, heap, rule, merges, done)
    return Merges(merges.pairs[:done], merges.heights[:done])


def _edge_costs(means: Array, areas: Array, edges: Array, rule: int, distance: Distance) -> Array:
    costs = np.empty(len(edges))
    for part in spans(len(edges), BAND_PIXELS):
        a, b = edges[part].T
        costs[part] = distance.lengths(means[a] - means[b])
        if rule == _WARD:
            costs[part] *= np.sqrt(2 * areas[a] * areas[b] / (areas[a] + areas[b]))
    return costs


@kernel
def _link_ends(graph: _Graph) -> None:
    for end in range(len(graph.owners)):
        _attach(graph, end, graph.owners[end])


@kernel
def _merge_some(graph: _Graph, heap: Heap, rule: int, merges: Merges, done: int) -> int:
    stop = done + _MERGES_PER_CALL
    while heap.size[0] and done < stop:
        edge = heap.edges[0]
        keeper, absorbed = graph.owners[2 * edge], graph.owners[2 * edge + 1]
        if graph.degrees[keeper] < graph.degrees[absorbed]:  # Move the fewer edges.
            keeper, absorbed = absorbed, keeper
        merges.pairs[done, 0], merges.pairs[done, 1] = keeper, absorbed
        merges.heights[done] = _ward(graph, keeper, absorbed) if rule == _WARD else heap.costs[0]
        done += 1
        _drop(graph, heap, edge)
        moved = _move_edges(graph, heap, rule, keeper, absorbed)
        if rule == _WARD:
            _update_ward(graph, heap, keeper, absorbed, moved)
    return done


@kernel(inline=True)
def _move_edges(graph: _Graph, heap: Heap, rule: int, keeper: int, absorbed: int) -> int:
    """Hand over the edges, folding those to a common neighbour. Returns how many were new."""
    moved = 0
    end = graph.first[absorbed]
    while end >= 0:
        upcoming = graph.following[end]
        if graph.owners[end] >= 0:
            twin = _edge_between(graph, keeper, graph.owners[end ^ 1])
            if twin < 0:
                _attach(graph, end, keeper)
                moved += 1
            else:
                if rule != _WARD:
                    reprice(heap, twin, _folded_cost(graph, heap, rule, twin, end >> 1))
                _drop(graph, heap, end >> 1)
        end = upcoming
    return moved


@kernel(inline=True)
def _update_ward(graph: _Graph, heap: Heap, keeper: int, absorbed: int, moved: int) -> None:
    """Join the means and rescore the edges, of which the `moved` ones head the list."""
    graph.areas[keeper] += graph.areas[absorbed]
    share = graph.areas[absorbed] / graph.areas[keeper]
    for axis in range(graph.means.shape[1]):
        gap = graph.means[absorbed, axis] - graph.means[keeper, axis]
        graph.means[keeper, axis] += share * gap
    grown = graph.areas[keeper] >= _RESCORE_GROWTH * graph.scored_areas[keeper]
    if grown or graph.degrees[keeper] <= _MANY_NEIGHBOURS:
        graph.scored_areas[keeper], moved = graph.areas[keeper], graph.degrees[keeper]
    end = graph.first[keeper]
    while moved:
        if graph.owners[end] >= 0:
            reprice(heap, end >> 1, _ward(graph, keeper, graph.owners[end ^ 1]))
            moved -= 1
        end = _next_end(graph, end)


@kernel(inline=True)
def _folded_cost(graph: _Graph, heap: Heap, rule: int, kept: int, other: int) -> float:
    first: float = heap.costs[heap.places[kept]]
    second: float = heap.costs[heap.places[other]]
    if rule == _SINGLE:
        return min(first, second)
    if rule == _COMPLETE:
        return max(first, second)
    if rule == _WEIGHTED:
        return (first + second) / 2
    graph.weights[kept] += graph.weights[other]
    return first + (second - first) * float(graph.weights[other] / graph.weights[kept])


@kernel(inline=True)
def _ward(graph: _Graph, a: int, b: int) -> float:
    squares = 0.0
    for axis in range(graph.means.shape[1]):
        squares += (graph.means[a, axis] - graph.means[b, axis]) ** 2
    pull = 2 * graph.areas[a] * graph.areas[b] / (graph.areas[a] + graph.areas[b])
    return float(np.sqrt(pull * squares))


@kernel(inline=True)
def _edge_between(graph: _Graph, a: int, b: int) -> int:
    if graph.degrees[b] < graph.degrees[a]:
        a, b = b, a
    end: int = graph.first[a]
    while end >= 0 and graph.owners[end ^ 1] != b:
        end = _next_end(graph, end)
    return end >> 1


@kernel(inline=True)
def _next_end(graph: _Graph, end: int) -> int:
    """The next end whose edge still exists. Those passed over are unlinked."""
    upcoming: int = graph.following[end]
    while upcoming >= 0 and graph.owners[upcoming] < 0:
        upcoming = graph.following[end] = graph.following[upcoming]
    return upcoming


@kernel(inline=True)
def _attach(graph: _Graph, end: int, region: int) -> None:
    graph.owners[end], graph.following[end] = region, graph.first[region]
    graph.first[region] = end
    graph.degrees[region] += 1


@kernel(inline=True)
def _drop(graph: _Graph, heap: Heap, edge: int) -> None:
    remove(heap, edge)
    for end in (2 * edge, 2 * edge + 1):
        graph.degrees[graph.owners[end]] -= 1
        graph.owners[end] = -1
