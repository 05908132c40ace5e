"""A priority queue of edges whose costs change. Equal costs go to the lower edge number."""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel

_ARITY = 4  # Half the levels of a binary heap, with a node's children in one cache line.


class Heap(NamedTuple):
    costs: Array  # In heap order.
    edges: Array  # In heap order.
    places: Array  # For each edge, its place in the heap, or −1 once it is removed.
    size: Array  # One number.


def make_heap(costs: Array) -> Heap:
    edges = np.argsort(costs, kind="stable").astype(np.int32)
    places = np.empty_like(edges)
    places[edges] = np.arange(len(edges), dtype=np.int32)
    return Heap(costs[edges], edges, places, np.array([len(edges)]))


@kernel(inline=True)
def remove(heap: Heap, edge: int) -> None:
    place, last = heap.places[edge], heap.size[0] - 1
    heap.places[edge], heap.size[0] = -1, last
    if place != last:
        _settle(heap, place, heap.edges[last], heap.costs[last])


@kernel(inline=True)
def reprice(heap: Heap, edge: int, cost: float) -> None:
    _settle(heap, heap.places[edge], edge, cost)


@kernel(inline=True)
def _settle(heap: Heap, start: int, edge: int, cost: float) -> None:
    """Put `edge` where it belongs, from a hole at `start`."""
    costs, edges, places, size = heap
    place = start
    while place > 0:
        parent = (place - 1) // _ARITY
        if _precedes(costs[parent], edges[parent], cost, edge):
            break
        costs[place], edges[place], places[edges[parent]] = costs[parent], edges[parent], place
        place = parent
    while _ARITY * place + 1 < size[0]:
        child = _ARITY * place + 1
        for other in range(child + 1, min(child + _ARITY, size[0])):
            if _precedes(costs[other], edges[other], costs[child], edges[child]):
                child = other
        if _precedes(cost, edge, costs[child], edges[child]):
            break
        costs[place], edges[place], places[edges[child]] = costs[child], edges[child], place
        place = child
    costs[place], edges[place], places[edge] = cost, edge, place


@kernel(inline=True)
def _precedes(cost: float, edge: int, other_cost: float, other_edge: int) -> bool:
    return (cost < other_cost) | ((cost == other_cost) & (edge < other_edge))
