"""The second stage of the learned linkage: merge the pair least likely to be two objects.

A small perceptron scores each pair of neighbours from their sums, again after every merge.
"""

from typing import NamedTuple

import numpy as np

from imgseg.clustering.merging import cues
from imgseg.clustering.merging.cues import RegionGraph
from imgseg.clustering.merging.graph import Merges, empty_merges
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed

_REGION_INPUTS = 13 + cues.EMBEDDING
INPUTS = 2 * _REGION_INPUTS + 23
_LEAST_HEIGHT = 1e-9
# No score minds a speck, but people do: under this share of the picture, it needs better odds.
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

    inputs: Array  # rows×INPUTS
    pairs: Array  # rows×3: the two regions, and how many merges came before.
    size: Array  # One number.


def empty_trace(rows: int) -> Trace:
    return Trace(
        np.empty((rows, INPUTS), np.float32), np.empty((rows, 3), np.int32), np.zeros(1, int)
    )


class _Scratch(NamedTuple):
    profiles: Array  # For each region, the inputs that depend on it alone.
    inputs: Array
    first: Array
    second: Array


def merge_by_model(graph: RegionGraph, model: Perceptron, trace: Trace | None = None) -> Merges:
    """Merge until no two regions touch. A height is the model's chance. `graph` is overwritten."""
    count = len(graph.regions)
    merges = empty_merges(count)
    sizes = ((count, _REGION_INPUTS), INPUTS, len(model.first_biases), len(model.second_biases))
    scratch = _Scratch(*(np.empty(size, np.float32) for size in sizes))
    done = _merge_all(graph, model, scratch, merges, trace or empty_trace(0))
    chances = (1 + np.tanh(merges.heights[:done] / 2)) / 2
    return Merges(merges.pairs[:done], np.maximum(chances, _LEAST_HEIGHT))


@kernel
def _merge_all(
    graph: RegionGraph, model: Perceptron, scratch: _Scratch, merges: Merges, trace: Trace
) -> int:
    regions, edges, _ = graph
    odds = np.empty(len(edges), np.float32)
    edge_to = np.empty(len(regions), np.int32)
    for region in range(len(regions)):
        _profile(regions[region], scratch.profiles[region])
    count, done, keeper = len(edges), signed(0), signed(-1)
    while count:
        best = 0
        for edge in range(count):
            if keeper < 0 or edges[edge, 0] == keeper:
                _pair_inputs(graph, edge, scratch)
                odds[edge] = _predict(model, scratch) - _speck_penalty(scratch.inputs[0])
                _record(trace, scratch.inputs, edges[edge], done)
            if odds[edge] < odds[best]:
                best = edge
        keeper, absorbed = edges[best, 0], edges[best, 1]
        merges.pairs[done, 0], merges.pairs[done, 1] = keeper, absorbed
        merges.heights[done] = odds[best]
        done += 1
        _add(regions[keeper], regions[absorbed])
        regions[keeper, cues.PERIMETER] -= 2 * graph.boundaries[best, cues.LENGTH]
        _profile(regions[keeper], scratch.profiles[keeper])
        count = _rewire(graph, odds, count, keeper, absorbed, edge_to)
    return done


@kernel(inline=True)
def _rewire(
    graph: RegionGraph, odds: Array, count: int, keeper: int, absorbed: int, edge_to: Array
) -> int:
    """Give the union one edge to each neighbour, starting from the keeper. Returns the count."""
    _, edges, boundaries = graph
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


@kernel(allocates=False, fastmath=True)
def _profile(sums: Array, out: Array) -> None:
    area = sums[cues.AREA]
    colour = sums[cues.COLOUR : cues.COLOUR + 3]
    squares = (colour[0] ** 2 + colour[1] ** 2 + colour[2] ** 2) / area
    out[0] = np.log(area)
    out[1] = np.sqrt(area)
    out[2] = _log((sums[cues.PERIMETER] + sums[cues.FRAME]) / np.sqrt(area))
    out[3] = sums[cues.FRAME] / (sums[cues.PERIMETER] + sums[cues.FRAME])
    out[4] = _log(sums[cues.EDGINESS] / area)
    out[5] = _log(sums[cues.GRADIENT] / area)
    out[6] = _log(np.sqrt(max(sums[cues.COLOUR_SQUARE] - squares, 0) / area))
    out[7] = sums[cues.Y] / area
    out[8] = abs(sums[cues.X] / area - 0.5)
    out[9] = np.sqrt(max(sums[cues.Y_SQUARE] / area - out[7] ** 2, 0))
    for channel in range(3):
        out[10 + channel] = colour[channel] / area
    for plane in range(cues.EMBEDDING):
        out[13 + plane] = sums[cues.APPEARANCE + plane] / area


@kernel(inline=True, fastmath=True)
def _pair_inputs(graph: RegionGraph, edge: int, scratch: _Scratch) -> None:
    """The smaller region's profile, the larger's, their boundary, and how they differ."""
    a, b = graph.edges[edge, 0], graph.edges[edge, 1]
    if graph.regions[a, cues.AREA] > graph.regions[b, cues.AREA]:
        a, b = b, a
    small, large, boundary = graph.regions[a], graph.regions[b], graph.boundaries[edge]
    first, second = scratch.profiles[a], scratch.profiles[b]
    _copy(scratch.inputs, first)
    _copy(scratch.inputs[_REGION_INPUTS:], second)
    out = scratch.inputs[2 * _REGION_INPUTS :]
    length = boundary[cues.LENGTH]
    out[0] = np.log(length)
    out[1] = length / max(small[cues.PERIMETER], length)
    out[2] = length / max(large[cues.PERIMETER], length)
    for column in range(1, cues.BOUNDARY_COLUMNS):
        out[2 + column] = boundary[column] / length
    out[2 + cues.ANY_SQUARE] = np.sqrt(max(out[2 + cues.ANY_SQUARE] - out[2 + cues.ANY] ** 2, 0))
    out[2 + cues.STEP] = _log(out[2 + cues.STEP])
    out[11] = _log(abs(first[10] - second[10]))
    out[12] = _log(_gap(first[11:13], second[11:]))
    out[13] = _log(_gap(first[10:13], second[10:]))
    out[14] = _gap(first[13:], second[13:])
    out[15] = _log(out[14])
    out[16] = abs(first[4] - second[4])
    out[17] = abs(first[5] - second[5])
    out[18] = abs(first[7] - second[7])
    for histogram in range(4):
        start = cues.HISTOGRAMS + histogram * cues.BINS
        out[19 + histogram] = _chi(small[start:], small[cues.AREA], large[start:], large[cues.AREA])


@kernel(inline=True, fastmath=True)
def _chi(first: Array, first_total: float, second: Array, second_total: float) -> float:
    """The root of the χ² distance between two histograms."""
    total = np.float32(0)
    for index in range(cues.BINS):
        p, q = first[index] / first_total, second[index] / second_total
        total += (p - q) * (p - q) / (p + q + np.float32(1e-6))
    return float(np.sqrt(total))


@kernel(inline=True, fastmath=True)
def _gap(first: Array, second: Array) -> float:
    total = 0.0
    for index in range(len(first)):
        total += (first[index] - second[index]) ** 2
    return float(np.sqrt(total))


@kernel(inline=True)
def _log(value: float) -> float:
    """A logarithm that levels off at about one grey level."""
    return float(np.log(np.float32(max(value, 0) + 0.005)))


@kernel(inline=True, fastmath=True)
def _predict(model: Perceptron, scratch: _Scratch) -> float:
    """The log odds that a pixel from each region lies in different objects."""
    _dense(scratch.inputs, model.first, model.first_biases, scratch.first)
    _dense(scratch.first, model.second, model.second_biases, scratch.second)
    odds: float = model.last_biases[0]
    for unit in range(len(scratch.second)):
        odds += scratch.second[unit] * model.last[unit, 0]
    return odds


@kernel(inline=True)
def _speck_penalty(log_area: float) -> float:
    return min(max(_LOG_SPECK_AREA - log_area, 0) * _SPECK_SLOPE, _LARGEST_PENALTY)


@kernel(inline=True, fastmath=True)
def _dense(inputs: Array, weights: Array, biases: Array, outputs: Array) -> None:
    _copy(outputs, biases)
    for source in range(len(inputs)):
        value = inputs[source]
        for unit in range(len(outputs)):
            outputs[unit] += value * weights[source, unit]
    for unit in range(len(outputs)):
        outputs[unit] = max(outputs[unit], np.float32(0))


@kernel(inline=True)
def _record(trace: Trace, inputs: Array, pair: Array, done: int) -> None:
    row = trace.size[0]
    if row < len(trace.inputs):
        _copy(trace.inputs[row], inputs)
        _copy(trace.pairs[row], pair)
        trace.pairs[row, 2], trace.size[0] = done, row + 1


@kernel(inline=True)
def _copy(target: Array, source: Array) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@kernel(inline=True)
def _add(target: Array, source: Array) -> None:
    for index in range(len(source)):
        target[index] += source[index]
