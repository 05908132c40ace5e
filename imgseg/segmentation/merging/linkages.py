"""The table of linkages, and the classic ones: single, complete, average, weighted and Ward.

`merge_adjacent` joins only regions that touch, always along the cheapest edge of the region
adjacency graph. `merge_unconstrained` joins any two clusters, by the nearest-neighbour chain
algorithm (Murtagh, 1983) and the distance updates of Lance and Williams (1967).

Both are written here because SciPy's `linkage` can neither weight a leaf by its area nor restrict
merges to neighbours. The tests use it as their oracle.
"""

from typing import NamedTuple

import numpy as np

from imgseg.features.distances import Distance
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, prefetch, signed
from imgseg.runtime.threads import BAND_PIXELS, parallel_map, spans
from imgseg.segmentation.merging.edge_queue import (
    CURSOR,
    EdgeQueue,
    next_batch,
    pop,
    remove,
    update_cost,
)
from imgseg.segmentation.merging.region_graph import (
    Merges,
    empty_merges,
    inline_ward_weight,
    ward_weight,
)

MAX_LEAVES = 10_000  # The limit for `merge_unconstrained`, whose distance matrix then takes 800 MB.


class Linkage(NamedTuple):
    """A rule for choosing the two clusters that merge next."""

    # A classic linkage is a formula on the leaves' features. The others are trained models, which
    # compute their own features, take up to three bands and join only neighbours.
    classic: bool
    # The height of a classic linkage's automatic cut, as a multiple of the pixels' root mean square
    # distance from their mean. For Ward it is also multiplied by the square root of the image's
    # area.
    auto_height: float = 0.0
    transformer: bool = False  # Whether it runs DINOv2, which needs the extra `semantic`.


LINKAGES = {
    "learned": Linkage(classic=False),
    "semantic": Linkage(classic=False, transformer=True),
    "single": Linkage(classic=True, auto_height=0.3),
    "complete": Linkage(classic=True, auto_height=2.0),
    "average": Linkage(classic=True, auto_height=0.75),
    "weighted": Linkage(classic=True, auto_height=1.2),
    "ward": Linkage(classic=True, auto_height=0.2),
}
CLASSIC_LINKAGES = tuple(name for name, linkage in LINKAGES.items() if linkage.classic)
# The kernels know a classic linkage by its place in that list.
_SINGLE, _COMPLETE, _AVERAGE, _WEIGHTED, _WARD = range(len(CLASSIC_LINKAGES))

# Under Ward's linkage, the cost of every edge of a region changes when the region grows. So that a
# background with a million specks does not take quadratic time, a region with more than this many
# neighbours is rescored only once its area has grown by the factor below.
_MANY_NEIGHBOURS = 256
_RESCORE_GROWTH = 1.01
_MERGES_PER_CALL = 1 << 15  # One kernel call makes at most this many merges.


# Successive merges lie far apart in memory, and a linked list reveals one address at a time. The
# data for a coming merge is therefore prefetched in stages, this many queue entries apart.
_STAGE_GAP = 3
_LIST_STAGES = 4  # This many entries of each adjacency list are prefetched.

# Edge e consists of the half-edges, or ends, 2e and 2e + 1. Each region has a linked list of its
# ends. The constants below name table columns, grouped so that what is read together shares a cache
# line.
_NONE = 2**32 - 1  # This is not −1, because unsigned tables need no test for a negative index.
_OWNER = 0  # In `ends`: the region that owns the end, or _NONE once the edge is removed.
_NEXT = 1  # The next end in that region's list, or _NONE.
_FIRST, _DEGREE = 0, 1  # In `regions`: the head of the list, and the number of edges.
# In `regions`: the last merge whose survivor this region touched, and the edge between them.
_MARKED_BY, _MARKED_EDGE = 2, 3
_AREA = 0  # In `clusters`, which only Ward's linkage uses: the area.
_MEAN = 1  # In `clusters`: the first coordinate of the mean.


class _AdjacencyLists(NamedTuple):
    """The region adjacency graph as linked lists of half-edges, which merging edits in place."""

    ends: Array
    regions: Array
    clusters: Array
    scored_areas: Array  # Ward only: a region's area when its edges were last scored.
    weights: Array  # Average only: for each edge, the pairs of pixels that it stands for.


def merge_adjacent(
    means: Array, areas: Array, edges: Array, linkage: str, distance: Distance
) -> Merges:
    """Repeatedly merge the cheapest pair of adjacent clusters, until no two clusters touch."""
    rule = CLASSIC_LINKAGES.index(linkage)
    means, areas = distance.embed(means), areas.astype(np.float64)
    costs = _edge_costs(means, areas, edges, rule, distance)
    graph = _AdjacencyLists(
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
        while done == stop:  # Kernel calls are kept short, so that Ctrl-C takes effect promptly.
            stop += _MERGES_PER_CALL
            done = _merge_some(graph, queue, rule, merges, done, stop)
    return Merges(merges.pairs[:done], merges.heights[:done])


def _edge_costs(means: Array, areas: Array, edges: Array, rule: int, distance: Distance) -> Array:
    """Return the linkage's distance between the two leaves of each edge."""
    costs = np.empty(len(edges))

    def fill(part: slice) -> None:
        a, b = edges[part].T
        costs[part] = distance.lengths(means.take(a, axis=0) - means.take(b, axis=0))
        if rule == _WARD:
            costs[part] *= np.sqrt(2 * ward_weight(areas[a], areas[b]))

    parallel_map(fill, spans(len(edges), BAND_PIXELS // 8))
    return costs


@kernel
def _link_ends(graph: _AdjacencyLists, owners: Array) -> None:
    """Build the adjacency lists, by adding each half-edge to the list of its region."""
    for end in range(len(owners)):
        _attach(graph, end, owners[end])


@kernel
def _merge_some(
    graph: _AdjacencyLists, queue: EdgeQueue, rule: int, merges: Merges, done: int, stop: int
) -> int:
    """Merge along the cheapest edges, until `stop` merges are done or the queue needs refilling.

    `done` is the number of merges made so far, and the new number is returned.
    """
    while done < stop:
        before = queue.state[CURSOR]
        edge = pop(queue)
        if edge < 0:
            break
        for place in range(before, queue.state[CURSOR]):
            _prefetch_upcoming(graph, queue, place)
        survivor, absorbed = graph.ends[2 * edge, _OWNER], graph.ends[2 * edge + 1, _OWNER]
        if graph.regions[survivor, _DEGREE] < graph.regions[absorbed, _DEGREE]:
            survivor, absorbed = absorbed, survivor  # This leaves fewer edges to transfer.
        merges.pairs[done, 0], merges.pairs[done, 1] = survivor, absorbed
        merges.heights[done] = (
            _ward_distance(graph, survivor, absorbed) if rule == _WARD else queue.costs[edge]
        )
        _remove_edge(graph, queue, edge)
        moved = _move_edges(graph, queue, rule, survivor, absorbed, done)
        if rule == _WARD:
            _update_ward(graph, queue, survivor, absorbed, moved)
        done += 1
    return done


@kernel(inline=True)
def _prefetch_upcoming(graph: _AdjacencyLists, queue: EdgeQueue, place: int) -> None:
    """Prefetch the memory that the next few merges in the queue will read.

    The edge is fetched first, then its two regions, and then their adjacency lists, so that each
    address is already in the cache when the next stage needs it.
    """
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
            _prefetch_region(graph, graph.ends[2 * edge, _OWNER], stage)
            _prefetch_region(graph, graph.ends[2 * edge + 1, _OWNER], stage)


@kernel(inline=True)
def _prefetch_region(graph: _AdjacencyLists, region: int, stage: int) -> None:
    """Prefetch a region's data into the CPU's cache: more of its adjacency list at each `stage`.

    Stage 0 fetches the region's own table rows, and each later stage one more entry of the list.
    """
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
    graph: _AdjacencyLists, queue: EdgeQueue, rule: int, survivor: int, absorbed: int, merge: int
) -> int:
    """Transfer the absorbed region's edges to the surviving region.

    Where both had an edge to the same neighbour, the two edges are combined into one. Returns the
    number of neighbours that are new to the survivor.
    """
    ends, regions = graph.ends, graph.regions
    marked = regions[survivor, _DEGREE] <= _MANY_NEIGHBOURS
    if marked:
        _mark_neighbours(graph, queue, survivor, merge)
    moved, end = 0, regions[absorbed, _FIRST]
    while end != _NONE:
        following, neighbour = ends[end, _NEXT], ends[_opposite(end), _OWNER]
        if neighbour != _NONE:
            prefetch(graph.clusters, neighbour)
            if not marked:
                parallel = _edge_between(graph, survivor, neighbour)
            else:
                parallel = regions[neighbour, _MARKED_EDGE]
                parallel = parallel if regions[neighbour, _MARKED_BY] == merge else _NONE
            if parallel == _NONE:
                _attach(graph, end, survivor)
                moved += 1
            else:
                if rule != _WARD:
                    update_cost(
                        queue, parallel, _combined_cost(graph, queue, rule, parallel, end >> 1)
                    )
                _remove_edge(graph, queue, end >> 1)
        end = following
    return moved


@kernel(inline=True)
def _mark_neighbours(graph: _AdjacencyLists, queue: EdgeQueue, region: int, merge: int) -> None:
    """Record in each neighbour of `region` the edge that joins them, for constant-time look-up."""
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
def _update_ward(
    graph: _AdjacencyLists, queue: EdgeQueue, survivor: int, absorbed: int, moved: int
) -> None:
    """Combine the means of two merged clusters, and update the Ward costs of the union's edges.

    The first `moved` edges of its list came from the absorbed cluster and are always updated. A
    region with very many neighbours updates the others only once it has grown enough.
    """
    kept, other = graph.clusters[survivor], graph.clusters[absorbed]
    kept[_AREA] += other[_AREA]
    share = other[_AREA] / kept[_AREA]
    for axis in range(_MEAN, len(kept)):
        kept[axis] += share * (other[axis] - kept[axis])
    degree = graph.regions[survivor, _DEGREE]
    if degree <= _MANY_NEIGHBOURS or kept[_AREA] >= _RESCORE_GROWTH * graph.scored_areas[survivor]:
        graph.scored_areas[survivor], moved = kept[_AREA], degree
    end = graph.regions[survivor, _FIRST]
    while moved:
        neighbour = graph.ends[_opposite(end), _OWNER]
        if neighbour != _NONE:
            update_cost(queue, end >> 1, _ward_distance(graph, survivor, neighbour))
            moved -= 1
        end = _next_end(graph, end)


@kernel(inline=True)
def _combined_cost(
    graph: _AdjacencyLists, queue: EdgeQueue, rule: int, kept: int, other: int
) -> float:
    """Return the cost of the edge that replaces two merged regions' edges to one neighbour."""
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
def _ward_distance(graph: _AdjacencyLists, a: int, b: int) -> float:
    """Return Ward's distance between two clusters, scaled as SciPy scales it."""
    first, second = graph.clusters[a], graph.clusters[b]
    squares = 0.0
    for axis in range(_MEAN, len(first)):
        squares += (first[np.uint32(axis)] - second[np.uint32(axis)]) ** 2
    return float(np.sqrt(2 * inline_ward_weight(first[_AREA], second[_AREA]) * squares))


@kernel(inline=True)
def _edge_between(graph: _AdjacencyLists, a: int, b: int) -> int:
    """Return the edge that joins two regions, by searching the shorter of their edge lists.

    If they do not touch, the result is the sentinel `_NONE`.
    """
    if graph.regions[b, _DEGREE] < graph.regions[a, _DEGREE]:
        a, b = b, a
    end: int = graph.regions[a, _FIRST]
    while end != _NONE and graph.ends[_opposite(end), _OWNER] != b:
        end = _next_end(graph, end)
    return _NONE if end == _NONE else signed(end) >> 1


@kernel(inline=True)
def _opposite(end: int) -> np.uint32:
    """Return the other half-edge of the same edge."""
    return np.uint32(end ^ 1)


@kernel(inline=True)
def _next_end(graph: _AdjacencyLists, end: int) -> int:
    """Return the next half-edge in an adjacency list, unlinking any removed ones on the way."""
    following: int = graph.ends[end, _NEXT]
    while following != _NONE and graph.ends[following, _OWNER] == _NONE:
        following = graph.ends[end, _NEXT] = graph.ends[following, _NEXT]
    return following


@kernel(inline=True)
def _attach(graph: _AdjacencyLists, end: int, region: int) -> None:
    """Insert a half-edge at the head of a region's adjacency list."""
    graph.ends[end, _OWNER], graph.ends[end, _NEXT] = region, graph.regions[region, _FIRST]
    graph.regions[region, _FIRST] = end
    graph.regions[region, _DEGREE] += 1


@kernel(inline=True)
def _remove_edge(graph: _AdjacencyLists, queue: EdgeQueue, edge: int) -> None:
    """Remove an edge from the graph and the queue.

    Its two half-edges are only marked as removed. They are unlinked when a list is next traversed.
    """
    remove(queue, edge)
    for end in (2 * edge, 2 * edge + 1):
        graph.regions[graph.ends[end, _OWNER], _DEGREE] -= 1
        graph.ends[end, _OWNER] = _NONE


def merge_unconstrained(means: Array, areas: Array, linkage: str, distance: Distance) -> Merges:
    """Merge the closest two clusters, adjacent or not, until one is left.

    This is the nearest-neighbour chain algorithm, which takes quadratic time and memory. The result
    equals that of SciPy's `linkage` with each leaf repeated once for each of its pixels.
    """
    points, areas = np.asfortranarray(distance.embed(means)), areas.astype(np.float64)
    count = len(areas)
    distances = np.empty((count, count))
    for leaf in range(count):
        distances[leaf] = distance.lengths(points - points[leaf])
        if linkage == "ward":
            distances[leaf] *= np.sqrt(2 * ward_weight(areas, areas[leaf]))
    np.fill_diagonal(distances, np.inf)
    merges = empty_merges(max(count - 1, 0))
    formed_at = np.zeros(count)  # The height at which each cluster was formed.
    removed = np.zeros(count)  # Infinite once a cluster is absorbed.
    chain: list[int] = []
    for step in range(count - 1):
        survivor, absorbed = _reciprocal_neighbours(distances, removed, chain)
        height = max(distances[survivor, absorbed], formed_at[survivor], formed_at[absorbed])
        merges.pairs[step], merges.heights[step] = (survivor, absorbed), height
        distances[survivor] = distances[:, survivor] = _lance_williams(
            distances, areas, survivor, absorbed, linkage
        )
        distances[survivor, survivor] = removed[absorbed] = np.inf
        areas[survivor] += areas[absorbed]
        formed_at[survivor] = height
    order = np.argsort(merges.heights, kind="stable")
    return Merges(merges.pairs[order], merges.heights[order])


def _reciprocal_neighbours(distances: Array, removed: Array, chain: list[int]) -> list[int]:
    """Grow a chain of nearest neighbours until its last two clusters are mutual, and pop them."""
    if not chain:
        chain.append(0)  # The lower number survives each merge, so cluster 0 always exists.
    while True:
        row = distances[chain[-1]] + removed
        nearest = int(row.argmin())
        if len(chain) > 1 and row[chain[-2]] <= row[nearest]:
            return sorted((chain.pop(), chain.pop()))
        chain.append(nearest)


def _lance_williams(distances: Array, areas: Array, a: int, b: int, linkage: str) -> Array:
    """Return each cluster's distance to the union of `a` and `b` (the Lance–Williams formula)."""
    first, second = distances[a], distances[b]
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
        squares -= areas * distances[a, b] ** 2
        joined = np.sqrt(np.maximum(squares, 0) / (areas + areas[a] + areas[b]))
    return joined
