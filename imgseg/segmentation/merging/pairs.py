"""The second stage of the learned linkage: merge the pair least likely to be two objects.

A small perceptron scores each pair of neighbours from their sums, again after every merge.
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser, signed
from imgseg.segmentation.merging import cues
from imgseg.segmentation.merging.cues import RegionGraph
from imgseg.segmentation.merging.graph import Merges, empty_merges
from imgseg.segmentation.merging.pair_inputs import Inputs, fill_inputs, update_profile

LEAST_HEIGHT = 1e-9  # Above the heights of the merges within a superpixel.
# Specks hardly change a score, so fitting does not learn to remove them. A region under this share
# of the picture has its odds of staying lowered, by a slope times the shortfall in log area.
_LOG_SPECK_AREA = float(np.log(1e-3))
_SPECK_SLOPE, _LARGEST_PENALTY = 1.5, 2.0


class Perceptron(NamedTuple):
    """Two rectified layers and a logistic output, in float32. Weights are inputs × outputs."""

    first: Array
    first_biases: Array
    second: Array
    second_biases: Array
    last: Array
    last_biases: Array


class Trace(NamedTuple):
    """Every pair that was scored, for fitting. With no room in it, nothing is recorded."""

    inputs: Array  # rows × inputs
    pairs: Array  # rows×3: the two regions, and how many merges came before.
    size: Array  # One number.


def empty_trace(rows: int, model: Perceptron) -> Trace:
    inputs = np.empty((rows, len(model.first)), np.float32)
    return Trace(inputs, np.empty((rows, 3), np.int32), np.zeros(1, int))


class _Scratch(NamedTuple):
    inputs: Inputs
    first: Array  # The outputs of the two rectified layers.
    second: Array
    odds: Array  # For each edge.
    edge_to: Array  # For each region, its edge to the latest union.

    @classmethod
    def of(cls, graph: RegionGraph, model: Perceptron) -> "_Scratch":
        layers = model.first_biases.copy(), model.second_biases.copy()
        odds = np.empty(len(graph.edges), np.float32)
        return cls(Inputs.of(graph), *layers, odds, np.empty(len(graph.regions), np.int32))


def merge_by_model(graph: RegionGraph, model: Perceptron, trace: Trace | None = None) -> Merges:
    """Merge until no two regions touch. A height is the model's chance that they should not."""
    graph = RegionGraph(*(array.copy() for array in graph))
    merges, scratch = empty_merges(len(graph.regions)), _Scratch.of(graph, model)
    done = _merge_all(graph, model, scratch, merges, trace or empty_trace(0, model))
    chances = (1 + np.tanh(merges.heights[:done] / 2)) / 2
    return Merges(merges.pairs[:done], np.maximum(chances, LEAST_HEIGHT))


def pair_odds(graph: RegionGraph, model: Perceptron) -> Array:
    """For each edge, the log odds that its two regions lie in different objects."""
    scratch = _Scratch.of(graph, model)
    _merge_all(graph, model, scratch, empty_merges(0), empty_trace(0, model))
    return scratch.odds


@kernel
def _merge_all(
    graph: RegionGraph, model: Perceptron, scratch: _Scratch, merges: Merges, trace: Trace
) -> int:
    """Score every edge, then merge at the lowest odds while `merges` has room. Returns how many.

    It is one kernel, since each that called the perceptron would compile it again.
    """
    regions, edges, odds = graph.regions, graph.edges, scratch.odds
    for region in range(len(regions)):
        update_profile(graph, signed(region), scratch.inputs)
    count, done, keeper = len(edges), signed(0), signed(-1)
    while count:
        best = 0
        for edge in range(count):
            if done == 0 or edges[edge, 0] == keeper:
                fill_inputs(graph, edge, scratch.inputs)
                odds[edge] = _predict(model, scratch)
                _record(trace, scratch.inputs.vector, edges[edge], done)
                if len(merges.heights):
                    odds[edge] -= _speck_penalty(graph, edge)
            if odds[edge] < odds[best]:
                best = edge
        if done == len(merges.heights):
            break
        keeper, absorbed = signed(edges[best, 0]), signed(edges[best, 1])
        merges.pairs[done, 0], merges.pairs[done, 1] = keeper, absorbed
        merges.heights[done] = odds[best]
        done += 1
        _add(regions[keeper], regions[absorbed])
        _add(graph.features[keeper], graph.features[absorbed])
        regions[keeper, cues.PERIMETER] -= 2 * graph.boundaries[best, cues.LENGTH]
        update_profile(graph, keeper, scratch.inputs)
        count = _rewire(graph, odds, count, keeper, absorbed, scratch.edge_to)
    return done


@kernel(inline=True)
def _rewire(
    graph: RegionGraph, odds: Array, count: int, keeper: int, absorbed: int, edge_to: Array
) -> int:
    """Give the union one edge to each neighbour, keeper first. Returns the new count of edges."""
    edges, boundaries = graph.edges, graph.boundaries
    for region in range(len(edge_to)):
        edge_to[region] = -1
    edge = 0
    while edge < count:
        a, b = edges[edge, 0], edges[edge, 1]
        from_a, from_b = (a == keeper) | (a == absorbed), (b == keeper) | (b == absorbed)
        neighbour = b if from_a else a
        if from_a == from_b:
            stays = not from_a
        elif edge_to[neighbour] < 0:
            stays, edge_to[neighbour] = True, edge
            edges[edge, 0], edges[edge, 1] = keeper, neighbour
        else:
            stays = False
            _add(boundaries[edge_to[neighbour]], boundaries[edge])
        if stays:
            edge += 1
        else:
            count -= 1
            edges[edge, 0], edges[edge, 1] = edges[count, 0], edges[count, 1]
            odds[edge] = odds[count]
            _copy(boundaries[edge], boundaries[count])
    return count


@kernel(inline=True, fastmath=True)
def _predict(model: Perceptron, scratch: _Scratch) -> float:
    """The log odds that a pixel from each of the inputs' regions lies in different objects."""
    _dense(scratch.inputs.vector, model.first, model.first_biases, scratch.first)
    _dense(scratch.first, model.second, model.second_biases, scratch.second)
    odds: float = model.last_biases[0]
    for unit in range(len(scratch.second)):
        odds += scratch.second[unit] * model.last[unit, 0]
    return odds


@kernel(inline=True)
def _speck_penalty(graph: RegionGraph, edge: int) -> float:
    """What to take off the edge's odds if one of its regions is tiny."""
    areas = graph.regions[:, cues.AREA]
    log_area: float = np.log(lesser(areas[graph.edges[edge, 0]], areas[graph.edges[edge, 1]]))
    return lesser(greater(_LOG_SPECK_AREA - log_area, 0) * _SPECK_SLOPE, _LARGEST_PENALTY)


@kernel(inline=True, fastmath=True)
def _dense(inputs: Array, weights: Array, biases: Array, outputs: Array) -> None:
    """One rectified layer."""
    _copy(outputs, biases)
    for source in range(len(inputs)):
        value = inputs[source]
        for unit in range(len(outputs)):
            outputs[unit] += value * weights[source, unit]
    for unit in range(len(outputs)):
        outputs[unit] = greater(outputs[unit], np.float32(0))


@kernel(inline=True)
def _record(trace: Trace, inputs: Array, pair: Array, done: int) -> None:
    """Add a scored pair to the trace, if there is room."""
    row = trace.size[0]
    if row < len(trace.inputs):
        _copy(trace.inputs[row], inputs)
        _copy(trace.pairs[row], pair)
        trace.pairs[row, 2], trace.size[0] = done, row + 1


@kernel(inline=True)
def _copy(target: Array, source: Array) -> None:
    """`target[:] = source`, which compiles much faster as a loop."""
    for index in range(len(source)):
        target[index] = source[index]


@kernel(inline=True)
def _add(target: Array, source: Array) -> None:
    """`target += source`, with no temporary array."""
    for index in range(len(source)):
        target[index] += source[index]
