"""The learned linkage's second stage: greedy merging of superpixels, scored by a perceptron.

A small multilayer perceptron predicts whether two adjacent regions belong to different objects. The
pair least likely to do so is merged, and the new region's edges are scored again. This is learned
agglomeration, as in Nunez-Iglesias et al. (2013).
"""

from typing import NamedTuple

import numpy as np

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser, signed
from imgseg.segmentation.merging.region_features import (
    AREA,
    LENGTH,
    PERIMETER,
    PairInputs,
    RegionGraph,
    fill_inputs,
    update_profile,
)
from imgseg.segmentation.merging.region_graph import Merges, empty_merges

_MIN_HEIGHT = 1e-9  # This keeps the perceptron's merges above all merges within a superpixel.
# Tiny regions hardly affect the training loss, so the perceptron does not learn to remove them. A
# region under a thousandth of the image therefore has its edges' logits lowered, by a penalty that
# grows as its log area falls. Baked into the weights: `cutout` was trained on these merges.
_LOG_SPECK_AREA = float(np.log(1e-3))
_SPECK_SLOPE, _MAX_PENALTY = 1.5, 2.0


class Perceptron(NamedTuple):
    """The float32 weights of a network with two ReLU layers and one output logit.

    Each weight matrix has the shape inputs × outputs.
    """

    first: Array
    first_biases: Array
    second: Array
    second_biases: Array
    last: Array
    last_biases: Array


class ScoredPairs(NamedTuple):
    """A log of the region pairs that the perceptron scored, which serve as training examples."""

    inputs: Array  # rows × inputs
    pairs: Array  # rows×3: the two regions, and how many merges came before.
    size: Array  # A single element: the number of rows that are filled.


def empty_scored_pairs(rows: int, model: Perceptron) -> ScoredPairs:
    """Allocate a log with room for `rows` scored pairs. With no rows, nothing is logged."""
    inputs = np.empty((rows, len(model.first)), np.float32)
    return ScoredPairs(inputs, np.empty((rows, 3), np.int32), np.zeros(1, int))


class _PerceptronBuffers(NamedTuple):
    """Working memory for scoring and merging the regions of one graph."""

    inputs: PairInputs
    first: Array  # The activations of the two hidden layers.
    second: Array
    logits: Array  # One for each edge.
    edge_to: Array  # For each region, its edge to the region that the latest merge made.

    @classmethod
    def of(cls, graph: RegionGraph, model: Perceptron) -> "_PerceptronBuffers":
        layers = model.first_biases.copy(), model.second_biases.copy()
        logits = np.empty(len(graph.edges), np.float32)
        return cls(PairInputs.of(graph), *layers, logits, np.empty(len(graph.regions), np.int32))


def merge_by_model(
    graph: RegionGraph, model: Perceptron, trace: ScoredPairs | None = None
) -> Merges:
    """Merge the adjacent pair that the perceptron scores lowest, until no two regions touch.

    The height of a merge is the predicted probability that its regions are different objects.
    """
    graph = RegionGraph(*(array.copy() for array in graph))
    merges, scratch = empty_merges(len(graph.regions)), _PerceptronBuffers.of(graph, model)
    done = _merge_all(graph, model, scratch, merges, trace or empty_scored_pairs(0, model))
    probabilities = (1 + np.tanh(merges.heights[:done] / 2)) / 2
    return Merges(merges.pairs[:done], np.maximum(probabilities, _MIN_HEIGHT))


def edge_logits(graph: RegionGraph, model: Perceptron) -> Array:
    """Return for each edge the logit that its two regions belong to different objects."""
    scratch = _PerceptronBuffers.of(graph, model)
    _merge_all(graph, model, scratch, empty_merges(0), empty_scored_pairs(0, model))
    return scratch.logits


@kernel
def _merge_all(
    graph: RegionGraph,
    model: Perceptron,
    scratch: _PerceptronBuffers,
    merges: Merges,
    trace: ScoredPairs,
) -> int:
    """Score every edge, then merge along the lowest-scoring edge for as long as `merges` has room.

    Only the edges of the new region are scored again after a merge. Returns the number of merges.
    It is all one kernel because each kernel that inlined the perceptron would compile it again.
    """
    regions, edges, logits = graph.regions, graph.edges, scratch.logits
    for region in range(len(regions)):
        update_profile(graph, signed(region), scratch.inputs)
    count, done, survivor = len(edges), signed(0), signed(-1)
    while count:
        best = 0
        for edge in range(count):
            if done == 0 or edges[edge, 0] == survivor:
                fill_inputs(graph, edge, scratch.inputs)
                logits[edge] = _predict(model, scratch)
                _record(trace, scratch.inputs.vector, edges[edge], done)
                if len(merges.heights):
                    logits[edge] -= _speck_penalty(graph, edge)
            if logits[edge] < logits[best]:
                best = edge
        if done == len(merges.heights):
            break
        survivor, absorbed = signed(edges[best, 0]), signed(edges[best, 1])
        merges.pairs[done, 0], merges.pairs[done, 1] = survivor, absorbed
        merges.heights[done] = logits[best]
        done += 1
        _add(regions[survivor], regions[absorbed])
        _add(graph.features[survivor], graph.features[absorbed])
        regions[survivor, PERIMETER] -= 2 * graph.boundaries[best, LENGTH]
        update_profile(graph, survivor, scratch.inputs)
        count = _contract_edge(graph, logits, count, survivor, absorbed, scratch.edge_to)
    return done


@kernel(inline=True)
def _contract_edge(
    graph: RegionGraph, logits: Array, count: int, survivor: int, absorbed: int, edge_to: Array
) -> int:
    """Update the graph's edge list after two regions merge, and return the new number of edges.

    The union keeps one edge to each neighbour, with the survivor as its first end. The boundary
    sums of parallel edges are added together.
    """
    edges, boundaries = graph.edges, graph.boundaries
    for region in range(len(edge_to)):
        edge_to[region] = -1
    edge = 0
    while edge < count:
        a, b = edges[edge, 0], edges[edge, 1]
        from_a, from_b = (a == survivor) | (a == absorbed), (b == survivor) | (b == absorbed)
        neighbour = b if from_a else a
        if from_a == from_b:
            stays = not from_a
        elif edge_to[neighbour] < 0:
            stays, edge_to[neighbour] = True, edge
            edges[edge, 0], edges[edge, 1] = survivor, neighbour
        else:
            stays = False
            _add(boundaries[edge_to[neighbour]], boundaries[edge])
        if stays:
            edge += 1
        else:
            count -= 1
            edges[edge, 0], edges[edge, 1] = edges[count, 0], edges[count, 1]
            logits[edge] = logits[count]
            _copy(boundaries[edge], boundaries[count])
    return count


@kernel(inline=True, fastmath=True)
def _predict(model: Perceptron, scratch: _PerceptronBuffers) -> float:
    """Run the perceptron on the current input vector.

    It returns the logit that two pixels, one from each region, belong to different objects.
    """
    _dense_relu(scratch.inputs.vector, model.first, model.first_biases, scratch.first)
    _dense_relu(scratch.first, model.second, model.second_biases, scratch.second)
    logits: float = model.last_biases[0]
    for unit in range(len(scratch.second)):
        logits += scratch.second[unit] * model.last[unit, 0]
    return logits


@kernel(inline=True)
def _speck_penalty(graph: RegionGraph, edge: int) -> float:
    """Return the amount to subtract from an edge's logit, so that tiny regions merge early."""
    areas = graph.regions[:, AREA]
    log_area: float = np.log(lesser(areas[graph.edges[edge, 0]], areas[graph.edges[edge, 1]]))
    penalty: float = lesser(greater(_LOG_SPECK_AREA - log_area, 0) * _SPECK_SLOPE, _MAX_PENALTY)
    return penalty


@kernel(inline=True, fastmath=True)
def _dense_relu(inputs: Array, weights: Array, biases: Array, outputs: Array) -> None:
    """Apply one fully connected layer and a ReLU."""
    _copy(outputs, biases)
    for source in range(len(inputs)):
        value = inputs[source]
        for unit in range(len(outputs)):
            outputs[unit] += value * weights[source, unit]
    for unit in range(len(outputs)):
        outputs[unit] = greater(outputs[unit], np.float32(0))


@kernel(inline=True)
def _record(trace: ScoredPairs, inputs: Array, pair: Array, done: int) -> None:
    """Append a scored pair of regions to the training log, if the log has room."""
    row = trace.size[0]
    if row < len(trace.inputs):
        _copy(trace.inputs[row], inputs)
        _copy(trace.pairs[row], pair)
        trace.pairs[row, 2], trace.size[0] = done, row + 1


@kernel(inline=True)
def _copy(target: Array, source: Array) -> None:
    """Do `target[:] = source` as a loop, which numba compiles much faster."""
    for index in range(len(source)):
        target[index] = source[index]


@kernel(inline=True)
def _add(target: Array, source: Array) -> None:
    """Do `target += source` without a temporary array."""
    for index in range(len(source)):
        target[index] += source[index]
