"""The classic linkages between neighbours: always merge the cheapest edge of the region graph."""

from typing import NamedTuple

import numpy as np

from imgseg.features.distances import Distance
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, prefetch, signed
from imgseg.runtime.threads import BAND_PIXELS, parallel_map, spans
from imgseg.segmentation.merging.edge_queue import CURSOR, Queue, next_batch, pop, remove, reprice
from imgseg.segmentation.merging.graph import Merges, empty_merges
from imgseg.segmentation.merging.linkages import CLASSIC_LINKAGES
from imgseg.segmentation.merging.ward import inline_ward_weight, ward_weight

_SINGLE, _COMPLETE, _AVERAGE, _WEIGHTED, _WARD = range(len(CLASSIC_LINKAGES))

# Under Ward, every edge of a region changes when it grows. To keep a background with a million
# specks from taking quadratic time, a region of more neighbours than this is rescored only once
# it has grown by that factor.
_MANY_NEIGHBOURS = 256
_RESCORE_GROWTH = 1.01
_MERGES_PER_CALL = 1 << 15


# Merges hop all over the picture, and a linked list reveals one address at a time. So the memory
# for a coming merge is asked for in stages, this many places apart in the queue.
_STAGE_GAP = 3
_LIST_STAGES = 4

# Edge e has the ends 2e and 2e + 1, and each region holds a linked list of its ends. Columns are
# grouped so that what is read together shares a cache line.
_NONE = 2**32 - 1  # The tables are unsigned, which spares each look-up a test for a negative index.
_OWNER = 0  # Of an end: its region, or _NONE once the edge is gone.
_NEXT = 1  # The next end in that region's list, or _NONE.
_FIRST, _DEGREE = 0, 1  # Of a region: the head of its list, and how many edges it has.
# The last merge that found it beside the keeper, and by which edge.
_MARKED_BY, _MARKED_EDGE = 2, 3
_AREA = 0  # Of a cluster, under Ward.
_MEAN = 1  # The first of its coordinates.


class _Graph(NamedTuple):
    ends: Array
    regions: Array
    clusters: Array
    scored_areas: Array  # Ward only: a region's area when its edges were last scored.
    weights: Array  # Average only: for each edge, the pairs of pixels that it stands for.


def merge_adjacent(
    means: Array, areas: Array, edges: Array, linkage: str, distance: Distance
) -> Merges:
    """Merge until no two clusters touch."""
    rule = CLASSIC_LINKAGES.index(linkage)
    means, areas = distance.embed(means), areas.astype(np.float64)
    costs = _edge_costs(means, areas, edges, rule, distance)
    graph = _Graph(
        ends=np.empty((edges.size, 2), np.uint32),
        regions=np.tile(np.array([_NONE, 0, _NONE, _NONE], np.uint32), (len(areas), 1)),
        clusters=np.empty((len(areas), _MEAN + means.shape[1])),
        scored_areas=areas,
        weights=areas[edges].prod(axis=1) if rule == _AVERAGE else np.empty(0),
    )
    graph.clusters[:, _AREA], graph.clusters[:, _MEAN:] = areas, means
    _link_ends(graph, edges.reshape(-1))
    merges, done = empty_merges(len(areas)), 0
    while queue := next_batch(costs):
        stop = done
        while done == stop:  # Short calls, so that Ctrl-C is heard.
            stop += _MERGES_PER_CALL
            done = _merge_some(graph, queue, rule, merges, done, stop)
    return Merges(merges.pairs[:done], merges.heights[:done])


def _edge_costs(means: Array, areas: Array, edges: Array, rule: int, distance: Distance) -> Array:
    costs = np.empty(len(edges))

    def fill(part: slice) -> None:
        a, b = edges[part].T
        costs[part] = distance.lengths(means.take(a, axis=0) - means.take(b, axis=0))
        if rule == _WARD:
            costs[part] *= np.sqrt(2 * ward_weight(areas[a], areas[b]))

    parallel_map(fill, spans(len(edges), BAND_PIXELS // 8))
    return costs


@kernel
def _link_ends(graph: _Graph, owners: Array) -> None:
    """Put each end in its owner's list."""
    for end in range(len(owners)):
        _attach(graph, end, owners[end])


@kernel
def _merge_some(
    graph: _Graph, queue: Queue, rule: int, merges: Merges, done: int, stop: int
) -> int:
    """Merge until `stop` merges are done, or the queue's batch is. Returns the new `done`."""
    while done < stop:
        before = queue.state[CURSOR]
        edge = pop(queue)
        if edge < 0:
            break
        for place in range(before, queue.state[CURSOR]):
            _look_ahead(graph, queue, place)
        keeper, absorbed = graph.ends[2 * edge, _OWNER], graph.ends[2 * edge + 1, _OWNER]
        if graph.regions[keeper, _DEGREE] < graph.regions[absorbed, _DEGREE]:
            keeper, absorbed = absorbed, keeper  # Move the fewer edges.
        merges.pairs[done, 0], merges.pairs[done, 1] = keeper, absorbed
        merges.heights[done] = (
            _ward(graph, keeper, absorbed) if rule == _WARD else queue.costs[edge]
        )
        _drop(graph, queue, edge)
        moved = _move_edges(graph, queue, rule, keeper, absorbed, done)
        if rule == _WARD:
            _update_ward(graph, queue, keeper, absorbed, moved)
        done += 1
    return done


@kernel(inline=True)
def _look_ahead(graph: _Graph, queue: Queue, place: int) -> None:
    """Start loading what coming merges need: an edge, then its regions, then their lists."""
    edges, costs = queue.batch_edges[place:], queue.batch_costs[place:]
    farthest = (_LIST_STAGES + 2) * _STAGE_GAP
    if len(edges) <= farthest:
        return
    prefetch(queue.costs, edges[farthest])
    prefetch(graph.ends, 2 * edges[farthest])
    for stage in range(_LIST_STAGES + 1):
        ahead = np.uint32(farthest - (stage + 1) * _STAGE_GAP)
        edge = edges[ahead]
        if queue.costs[edge] == costs[ahead]:
            _load_region(graph, graph.ends[2 * edge, _OWNER], stage)
            _load_region(graph, graph.ends[2 * edge + 1, _OWNER], stage)


@kernel(inline=True)
def _load_region(graph: _Graph, region: int, stage: int) -> None:
    """Ask for a region at stage 0. At each later one, ask for one more end of its list."""
    if stage == 0:
        prefetch(graph.regions, region)
        prefetch(graph.clusters, region)
        return
    end = graph.regions[region, _FIRST]
    for step in range(1, stage):
        if end == _NONE:
            return
        if step == stage - 1:
            prefetch(graph.regions, graph.ends[_opposite(end), _OWNER])
            prefetch(graph.clusters, graph.ends[_opposite(end), _OWNER])
        end = graph.ends[end, _NEXT]
    prefetch(graph.ends, end)


@kernel(inline=True)
def _move_edges(
    graph: _Graph, queue: Queue, rule: int, keeper: int, absorbed: int, merge: int
) -> int:
    """Hand over the edges, folding those to a common neighbour. Returns how many were new."""
    ends, regions = graph.ends, graph.regions
    marked = regions[keeper, _DEGREE] <= _MANY_NEIGHBOURS
    if marked:
        _mark_neighbours(graph, queue, keeper, merge)
    moved, end = 0, regions[absorbed, _FIRST]
    while end != _NONE:
        upcoming, neighbour = ends[end, _NEXT], ends[_opposite(end), _OWNER]
        if neighbour != _NONE:
            prefetch(graph.clusters, neighbour)
            if not marked:
                twin = _edge_between(graph, keeper, neighbour)
            else:
                twin = regions[neighbour, _MARKED_EDGE]
                twin = twin if regions[neighbour, _MARKED_BY] == merge else _NONE
            if twin == _NONE:
                _attach(graph, end, keeper)
                moved += 1
            else:
                if rule != _WARD:
                    reprice(queue, twin, _folded_cost(graph, queue, rule, twin, end >> 1))
                _drop(graph, queue, end >> 1)
        end = upcoming
    return moved


@kernel(inline=True)
def _mark_neighbours(graph: _Graph, queue: Queue, region: int, merge: int) -> None:
    """Note at each neighbour of the region which edge leads there."""
    end = graph.regions[region, _FIRST]
    while end != _NONE:
        neighbour = graph.ends[_opposite(end), _OWNER]
        if neighbour != _NONE:
            prefetch(graph.clusters, neighbour)
            prefetch(queue.costs, end >> 1)
            graph.regions[neighbour, _MARKED_BY] = merge
            graph.regions[neighbour, _MARKED_EDGE] = end >> 1
        end = _next_end(graph, end)


@kernel(inline=True)
def _update_ward(graph: _Graph, queue: Queue, keeper: int, absorbed: int, moved: int) -> None:
    """Join the means and rescore the edges, of which the `moved` ones head the list."""
    kept, gone = graph.clusters[keeper], graph.clusters[absorbed]
    kept[_AREA] += gone[_AREA]
    share = gone[_AREA] / kept[_AREA]
    for axis in range(_MEAN, len(kept)):
        kept[axis] += share * (gone[axis] - kept[axis])
    degree = graph.regions[keeper, _DEGREE]
    if degree <= _MANY_NEIGHBOURS or kept[_AREA] >= _RESCORE_GROWTH * graph.scored_areas[keeper]:
        graph.scored_areas[keeper], moved = kept[_AREA], degree
    end = graph.regions[keeper, _FIRST]
    while moved:
        neighbour = graph.ends[_opposite(end), _OWNER]
        if neighbour != _NONE:
            reprice(queue, end >> 1, _ward(graph, keeper, neighbour))
            moved -= 1
        end = _next_end(graph, end)


@kernel(inline=True)
def _folded_cost(graph: _Graph, queue: Queue, rule: int, kept: int, other: int) -> float:
    """The cost of the edge that replaces two edges to one neighbour."""
    first: float = queue.costs[kept]
    second: float = queue.costs[other]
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
    """Ward's distance between two clusters, on SciPy's scale."""
    first, second = graph.clusters[a], graph.clusters[b]
    squares = 0.0
    for axis in range(_MEAN, len(first)):
        squares += (first[np.uint32(axis)] - second[np.uint32(axis)]) ** 2
    return float(np.sqrt(2 * inline_ward_weight(first[_AREA], second[_AREA]) * squares))


@kernel(inline=True)
def _edge_between(graph: _Graph, a: int, b: int) -> int:
    """The edge that joins two regions, or _NONE, by a search of the shorter list."""
    if graph.regions[b, _DEGREE] < graph.regions[a, _DEGREE]:
        a, b = b, a
    end: int = graph.regions[a, _FIRST]
    while end != _NONE and graph.ends[_opposite(end), _OWNER] != b:
        end = _next_end(graph, end)
    return _NONE if end == _NONE else signed(end) >> 1


@kernel(inline=True)
def _opposite(end: int) -> np.uint32:
    """The other end of the same edge."""
    return np.uint32(end ^ 1)


@kernel(inline=True)
def _next_end(graph: _Graph, end: int) -> int:
    """The next end whose edge still exists. Those passed over are unlinked."""
    upcoming: int = graph.ends[end, _NEXT]
    while upcoming != _NONE and graph.ends[upcoming, _OWNER] == _NONE:
        upcoming = graph.ends[end, _NEXT] = graph.ends[upcoming, _NEXT]
    return upcoming


@kernel(inline=True)
def _attach(graph: _Graph, end: int, region: int) -> None:
    """Put an end at the head of a region's list."""
    graph.ends[end, _OWNER], graph.ends[end, _NEXT] = region, graph.regions[region, _FIRST]
    graph.regions[region, _FIRST] = end
    graph.regions[region, _DEGREE] += 1


@kernel(inline=True)
def _drop(graph: _Graph, queue: Queue, edge: int) -> None:
    """Remove an edge. Its ends stay in their lists until a walk passes them."""
    remove(queue, edge)
    for end in (2 * edge, 2 * edge + 1):
        graph.regions[graph.ends[end, _OWNER], _DEGREE] -= 1
        graph.ends[end, _OWNER] = _NONE
