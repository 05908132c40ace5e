"""A priority queue of graph edges whose costs change. Ties go to the lower edge number.

A single heap of millions of edges would spend its time waiting for memory. So only the edges whose
costs are under a limit are kept in order, as a sorted batch. Most updates leave a cost above the
limit and need only one store. The few others are pushed onto a small heap. An entry whose cost is
out of date is skipped when it reaches the front.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel

_BATCHES = 24  # All edges make about this many batches. Finding each batch takes a full scan.
_MIN_BATCH = 4096
_SAMPLE_SIZE = 1 << 14  # A batch's limit is estimated from about this many costs.
CURSOR, _HEAP_SIZE = range(2)


class EdgeQueue(NamedTuple):
    """The edges whose costs are at most `limit`, as a sorted batch plus a heap of later changes."""

    costs: Array  # The current cost of each edge, or NaN once it is removed.
    limit: float
    batch_edges: Array  # Sorted by cost.
    batch_costs: Array
    heap_edges: Array
    heap_costs: Array
    state: Array  # The position in the batch at CURSOR, and the heap's length at _HEAP_SIZE.


def next_batch(costs: Array) -> EdgeQueue | None:
    """Return a queue of the cheapest remaining edges, or None if no edge is left."""
    stride = len(costs) // _SAMPLE_SIZE | 1
    sample = np.sort(costs[::stride])  # Removed edges come last.
    left = stride * int(np.count_nonzero(~np.isnan(sample)))
    capacity = max(len(costs) // _BATCHES, _MIN_BATCH)
    size = min(capacity, max(left // 3, _MIN_BATCH))
    limit = sample[size // stride] if size < left else np.inf
    edges = np.flatnonzero(costs <= limit)
    if not len(edges):
        return None
    # A stable sort is slow unless its input is nearly sorted. So the edges are first sorted as
    # integers that hold the top 32 bits of the cost above the edge number.
    edges |= costs[edges].view(np.int64) >> 32 << 32
    edges.sort()
    edges = edges.astype(np.uint32)
    edges = edges[np.argsort(costs[edges], kind="stable")]
    heap = np.empty(capacity, np.uint32), np.empty(capacity)
    return EdgeQueue(costs, float(limit), edges, costs[edges], *heap, np.zeros(2, np.int64))


@kernel(inline=True)
def pop(queue: EdgeQueue) -> int:
    """Return the cheapest edge, which the caller must remove, or −1 if a new batch is needed."""
    state = queue.state
    while state[_HEAP_SIZE] < len(queue.heap_edges):  # A full heap may have turned an edge away.
        edge, cost = -1, np.inf
        if state[CURSOR] < len(queue.batch_edges):
            edge, cost = queue.batch_edges[state[CURSOR]], queue.batch_costs[state[CURSOR]]
        if state[_HEAP_SIZE] and _precedes(queue.heap_costs[0], queue.heap_edges[0], cost, edge):
            edge, cost = queue.heap_edges[0], queue.heap_costs[0]
            _remove_top(queue)
        else:
            state[CURSOR] += 1
        if edge < 0 or queue.costs[edge] == cost:
            return edge
    return -1


@kernel(inline=True)
def remove(queue: EdgeQueue, edge: int) -> None:
    """Remove an edge permanently, by setting its cost to NaN."""
    queue.costs[edge] = np.nan


@kernel(inline=True)
def update_cost(queue: EdgeQueue, edge: int, cost: float) -> None:
    """Change an edge's cost, and queue the edge again if that cost is at most `queue.limit`."""
    if cost <= queue.limit and cost != queue.costs[edge]:
        _push(queue, edge, cost)
    queue.costs[edge] = cost


@kernel(inline=True)
def _push(queue: EdgeQueue, edge: int, cost: float) -> None:
    """Add an edge to the binary heap. If the heap is full, the next batch will find the edge."""
    costs, edges, place = queue.heap_costs, queue.heap_edges, queue.state[_HEAP_SIZE]
    if place < len(edges):
        queue.state[_HEAP_SIZE] += 1
        while place > 0:
            parent = (place - 1) >> 1
            if _precedes(costs[parent], edges[parent], cost, edge):
                break
            costs[place], edges[place], place = costs[parent], edges[parent], parent
        costs[place], edges[place] = cost, edge


@kernel(inline=True)
def _remove_top(queue: EdgeQueue) -> None:
    """Remove the cheapest entry from the binary heap."""
    costs, edges, size = queue.heap_costs, queue.heap_edges, queue.state[_HEAP_SIZE] - 1
    queue.state[_HEAP_SIZE], cost, edge, place = size, costs[size], edges[size], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += _precedes(costs[child + 1], edges[child + 1], costs[child], edges[child])
        if not _precedes(costs[child], edges[child], cost, edge):
            break
        costs[place], edges[place], place = costs[child], edges[child], child
    costs[place], edges[place] = cost, edge


@kernel(inline=True)
def _precedes(cost: float, edge: int, other_cost: float, other_edge: int) -> bool:
    """Return whether one queue entry sorts before another: by cost, and then by edge number."""
    return (cost < other_cost) | ((cost == other_cost) & (edge < other_edge))
