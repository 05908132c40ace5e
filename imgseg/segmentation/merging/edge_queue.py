"""A priority queue of edges whose costs change. Equal costs go to the lower edge number.

One heap of millions of edges would spend its time waiting for memory. So only the edges under a
limit are kept in order, in a sorted batch. Most changes of cost end above the limit and are a
single store. The few that do not go into a small heap. An entry whose cost is no longer its
edge's is skipped when its turn comes.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel

_BATCHES = 24  # A batch holds about one in this many of all edges: each takes a scan to find.
_LEAST_BATCH = 4096
_SAMPLE = 1 << 14  # Costs from which to estimate the limit.
CURSOR, _HEAP_SIZE = range(2)


class Queue(NamedTuple):
    costs: Array  # For each edge, or NaN once it is removed.
    limit: float
    batch_edges: Array  # In order.
    batch_costs: Array
    heap_edges: Array
    heap_costs: Array
    state: Array  # CURSOR is the next place in the batch.


def next_batch(costs: Array) -> Queue | None:
    """A queue of the cheapest edges, or None if no edge is left."""
    stride = len(costs) // _SAMPLE | 1
    sample = np.sort(costs[::stride])  # Removed edges come last.
    left = stride * int(np.count_nonzero(~np.isnan(sample)))
    room = max(len(costs) // _BATCHES, _LEAST_BATCH)
    size = min(room, max(left // 3, _LEAST_BATCH))
    limit = sample[size // stride] if size < left else np.inf
    edges = np.flatnonzero(costs <= limit)
    if not len(edges):
        return None
    # A stable sort is slow unless its input is nearly in order. Sorting each cost's leading half
    # together with its edge number, as one integer, gets it there.
    edges |= costs[edges].view(np.int64) >> 32 << 32
    edges.sort()
    edges = edges.astype(np.uint32)
    edges = edges[np.argsort(costs[edges], kind="stable")]
    heap = np.empty(room, np.uint32), np.empty(room)
    return Queue(costs, float(limit), edges, costs[edges], *heap, np.zeros(2, np.int64))


@kernel(inline=True)
def pop(queue: Queue) -> int:
    """The cheapest edge, which the caller must remove, or −1 if it is time for the next batch."""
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
def remove(queue: Queue, edge: int) -> None:
    """Take an edge out for good."""
    queue.costs[edge] = np.nan


@kernel(inline=True)
def reprice(queue: Queue, edge: int, cost: float) -> None:
    """Give an edge a new cost."""
    if cost <= queue.limit and cost != queue.costs[edge]:
        _push(queue, edge, cost)
    queue.costs[edge] = cost


@kernel(inline=True)
def _push(queue: Queue, edge: int, cost: float) -> None:
    """Add an entry to the heap, unless that is full."""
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
def _remove_top(queue: Queue) -> None:
    """Take the first entry off the heap."""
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
    """Whether the first entry comes before the other."""
    return (cost < other_cost) | ((cost == other_cost) & (edge < other_edge))
