"""Outline smoothing, which removes the quad-tree's staircase edges from all coarse cuts at once.

A pixel on an outline moves to an adjacent superpixel if that lowers an energy, as in iterated
conditional modes (Besag, 1986). The data term grows with the pixel's distance from its superpixel's
mean colour, so outlines stay on sharp edges and flat drawings never change. The smoothness term is
the mean, over a disc around the pixel, of the height at which it merges with each other pixel. It
straightens outlines, and those high in the dendrogram most strongly.

Moving pixels can cut a superpixel in two. `transfer_merges` then rebuilds the hierarchy on the
connected components, so that every region of every cut is connected.
"""

import math
from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from imgseg.core.image import Image
from imgseg.labels.components import connected_components
from imgseg.labels.segments import look_up, segment_means
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser, unrolled
from imgseg.runtime.threads import row_bands
from imgseg.runtime.union_find import find_root
from imgseg.segmentation.merging.region_features import WORKING_PIXELS, Cues
from imgseg.segmentation.merging.region_graph import (
    Merges,
    adjacent_pairs,
    empty_merges,
    number_clusters,
)

_GROUPS = 64  # Cuts into up to this many regions get smooth outlines. It must fit in a byte.
# The disc's radius in the first pass, in pixels of a 481×321 image. It scales with the image's
# size.
_RADIUS = 6.0
# Each further pass divides the radius by this step, down to the last radius in pixels.
_RADIUS_STEP, _LAST_RADIUS = 3.0, 2.5
_SAMPLE_PAIRS = 16  # The disc is sampled at this many points, and their opposites.
_SATURATION_HEIGHT = 0.8  # The smoothness penalty stops growing at this merge height.
# The weight of the data term, and how much more it is where the U-Net is sure of a boundary.
_DATA_WEIGHT, _EDGE_WEIGHT = 0.07, 0.5
# The least standard deviation of a superpixel's colours, as a share of the value range. It is so
# small that smoothing can never move a pixel into or out of a superpixel of one colour.
_MIN_DEVIATION = 1e-9
_QUEUE_SIZE = 1 << 16  # At most this many pixels wait to be tried. Any more are skipped.
_RUN_LENGTH = 64  # Rows are searched for outlines in runs of this many pixels.
_NEIGHBOURS = ((-1, 0), (0, -1), (0, 1), (1, 0))


class _DataTerm(NamedTuple):
    """The colour model of each superpixel, which says how well a pixel fits it."""

    samples: Array  # pixels×C
    channels: Sized
    means: Array  # Indexed by label, as are the variances.
    variances: Array
    weights: Array  # The term's weight at each place, as a downsampled map.
    step: int  # The downsampling factor of `weights`.


class _SmoothnessTerm(NamedTuple):
    """The penalties between nearby pixels of different regions, which straighten outlines."""

    # For each pixel, its group, or 0 if it is not to move. A group is a region in a coarse cut of
    # the dendrogram. The map is flat, and has a margin of zeros so that no disc leaves it.
    groups: Array
    margin: int
    disc: Array  # Offsets in `groups`.
    table: Array  # The penalty between two pixels, indexed by their groups.


def smooth_outlines(
    image: Image, span: float, cues: Cues, labels: Array, count: int, merges: Merges
) -> None:
    """Smooth the outlines in `labels` in place, by moving pixels between adjacent superpixels.

    The superpixels are labelled 1 to `count`, and `merges` is their hierarchy.
    """
    radii, radius = [], _RADIUS * math.sqrt(labels.size / WORKING_PIXELS)
    while radius > _LAST_RADIUS:
        radii.append(radius)
        radius /= _RADIUS_STEP
    radii.append(_LAST_RADIUS)
    margin = math.ceil(radii[0])
    data = _fit_data_term(image, span, cues, labels)
    numbers, table = _group_superpixels(merges, count, len(data.means))
    groups = np.pad(look_up(numbers, labels), margin)
    queue = np.empty((_QUEUE_SIZE, 2), np.int32)
    for radius in radii:
        # So small a disc cannot move an outline far, so edges need less protection.
        if radius == _LAST_RADIUS:
            data.weights[:] = _DATA_WEIGHT
        disc = _disc_offsets(radius) @ (groups.shape[1], 1)
        penalties = table / np.float32(len(disc))
        smoothness = _SmoothnessTerm(groups.reshape(-1), margin, disc, penalties)
        for rows in row_bands(labels.shape):
            _smooth_rows(labels, rows.start, rows.stop, data, smoothness, queue)


def _fit_data_term(image: Image, span: float, cues: Cues, labels: Array) -> _DataTerm:
    """Measure each superpixel's colour mean and variance, for the smoothing's data term."""
    means, areas = segment_means(image.samples, labels, int(labels.max()))
    means = np.vstack([np.zeros(image.channels), means])
    samples, variances = image.samples.reshape(-1, image.channels), np.zeros(len(means))
    weights = _DATA_WEIGHT + _EDGE_WEIGHT * (1 + np.tanh(cues.planes[0] / 2)) / 2
    data = _DataTerm(samples, unrolled(image.channels), means, variances, weights, 2 * cues.cell)
    for rows in row_bands(labels.shape):
        _add_squared_errors(labels, rows.start, rows.stop, data)
    variances[1:] = variances[1:] / areas + (_MIN_DEVIATION * span) ** 2
    return data


def _group_superpixels(merges: Merges, count: int, n_labels: int) -> tuple[Array, Array]:
    """Cut the dendrogram into at most 64 groups of superpixels, whose outlines get smoothed.

    Returns each label's group, from 1, and a square table of the smoothness penalty, from 0 to 1,
    between the pixels of two groups. It grows with the height at which the groups merge.
    """
    first = min(max(count - _GROUPS, 0), len(merges.pairs))
    clusters = np.empty(count, np.int32)
    number_clusters(merges.pairs[:first], clusters)
    # A cluster that never merges again has no neighbour, and so no outline to smooth.
    active, pairs = np.unique(clusters[merges.pairs[first:]], return_inverse=True)
    groups = np.zeros(count, np.uint8)
    groups[active] = np.arange(1, len(active) + 1)
    numbers = np.zeros(n_labels, np.uint8)
    numbers[1 : count + 1] = groups[clusters]
    penalties = np.minimum(np.maximum.accumulate(merges.heights)[first:] / _SATURATION_HEIGHT, 1)
    table = np.zeros((len(active) + 1,) * 2, np.float32)
    # Undo the merges from the top. A cluster that splits off inherits the survivor's penalties.
    for (survivor, absorbed), penalty in zip(
        (pairs[::-1] + 1).tolist(), penalties[::-1], strict=True
    ):
        table[absorbed] = table[survivor]
        table[:, absorbed] = table[:, survivor]
        table[survivor, absorbed] = table[absorbed, survivor] = penalty
    return numbers, table


def _disc_offsets(radius: float) -> Array:
    """Return n×2 pixel offsets that sample a disc evenly, on a sunflower spiral."""
    turns = np.arange(_SAMPLE_PAIRS) + 0.5
    points = radius * np.sqrt(turns / _SAMPLE_PAIRS) * np.exp(0.5j * np.pi * (3 - 5**0.5) * turns)
    offsets = np.rint([points.imag, points.real]).T.astype(np.int64)
    # A symmetric disc ensures that every move lowers the total energy.
    offsets = np.vstack([offsets, -offsets])
    return np.unique(offsets[offsets.any(axis=1)], axis=0)


@kernel(fastmath=True)
def _add_squared_errors(labels: Array, top: int, bottom: int, data: _DataTerm) -> None:
    """Add each pixel's squared distance from its superpixel's mean colour to `data.variances`."""
    width = labels.shape[1]
    for y in range(top, bottom):
        label, total = np.uint32(0), 0.0  # The label of the current run, and its error so far.
        for x in range(width):
            if labels[y, x] != label:
                data.variances[label] += total
                label, total = np.uint32(labels[y, x]), 0.0
            total += _squared_error(data, y * width + x, label)
        data.variances[label] += total


@kernel
def _smooth_rows(
    labels: Array, top: int, bottom: int, data: _DataTerm, smoothness: _SmoothnessTerm, queue: Array
) -> None:
    """Try to move each outline pixel in rows `top` to `bottom` to an adjacent superpixel."""
    groups, margin, width = smoothness.groups, smoothness.margin, labels.shape[1]
    stride = width + 2 * margin
    for y in range(top, bottom):
        start = (y + margin) * stride + margin
        for left in range(0, width, _RUN_LENGTH):
            right, found = lesser(left + _RUN_LENGTH, width), False
            for x in range(left, right):  # With no branch in it, this skips a run quickly.
                found |= _on_outline(groups, start + x, stride)
            for x in range(left, right if found else left):
                if _on_outline(groups, start + x, stride):
                    _move_from(labels, y, x, data, smoothness, queue)


@kernel(inline=True)
def _move_from(
    labels: Array, y: int, x: int, data: _DataTerm, smoothness: _SmoothnessTerm, queue: Array
) -> None:
    """Try to move one pixel to an adjacent superpixel, then the neighbours of each that moves."""
    groups, margin = smoothness.groups, smoothness.margin
    stride = labels.shape[1] + 2 * margin
    queue[0, 0], queue[0, 1] = y, x
    head, tail = 0, 1
    while head < tail:
        y, x = queue[head % _QUEUE_SIZE, 0], queue[head % _QUEUE_SIZE, 1]
        head += 1
        if _try_move(labels, y, x, data, smoothness) and tail - head <= _QUEUE_SIZE - 4:
            at = (y + margin) * stride + x + margin
            for down, across in _NEIGHBOURS:
                other = groups[at + down * stride + across]
                if other != 0 and other != groups[at]:
                    queue[tail % _QUEUE_SIZE, 0], queue[tail % _QUEUE_SIZE, 1] = (
                        y + down,
                        x + across,
                    )
                    tail += 1


@kernel(inline=True)
def _on_outline(groups: Array, at: int, stride: int) -> bool:
    """Return whether a pixel lies on the outline of its region in the flat map `groups`.

    Only its four edge neighbours count. Pixels that may not move are 0 in the map, and give false.
    """
    own = groups[np.uint64(at)]
    horizontal = (own ^ groups[np.uint64(at - 1)]) | (own ^ groups[np.uint64(at + 1)])
    vertical = (own ^ groups[np.uint64(at - stride)]) | (own ^ groups[np.uint64(at + stride)])
    return bool((horizontal | vertical != 0) & (own != 0))


@kernel(inline=True, fastmath=True)
def _try_move(labels: Array, y: int, x: int, data: _DataTerm, smoothness: _SmoothnessTerm) -> bool:
    """Move a pixel across an outline if that lowers the energy, and return whether it moved.

    The pixel takes the label of the first of its four neighbours that lies in another region of the
    coarse cut, and whose label lowers the sum of the data and smoothness terms.
    """
    groups, margin, disc, table = smoothness
    stride = labels.shape[1] + 2 * margin
    at, pixel = (y + margin) * stride + x + margin, y * labels.shape[1] + x
    own = tried = groups[at]
    for down, across in _NEIGHBOURS:
        other = groups[at + down * stride + across]
        if other == 0 or other in (own, tried):
            continue
        tried, gain = other, np.float32(0)
        for offset in disc:
            group = groups[np.uint64(at + offset)]
            gain += table[own, group] - table[other, group]
        before, after = np.uint32(labels[y, x]), np.uint32(labels[y + down, x + across])
        ratio = (_squared_error(data, pixel, after) + data.variances[after]) / (
            _squared_error(data, pixel, before) + data.variances[before]
        )
        weight = data.weights[np.uint32(y) // data.step, np.uint32(x) // data.step]
        # The small constant keeps rounding error from moving a pixel to and fro.
        if gain > weight * np.log(np.float32(ratio)) + 1e-4:
            labels[y, x], groups[at] = after, other
            return True
    return False


@kernel(inline=True, fastmath=True)
def _squared_error(data: _DataTerm, pixel: int, label: np.uint32) -> float:
    """Return the squared distance between a pixel's colour and a superpixel's mean colour."""
    total = 0.0
    for channel in range(len(data.channels)):
        total += (data.samples[np.uint64(pixel), channel] - data.means[label, channel]) ** 2
    return total


# Smoothing can cut a fragment off a region. A cluster counts as one if it is smaller than both this
# share of the image and half of the area that it had before smoothing.
_FRAGMENT_SHARE = 0.002


class _MergeTree(NamedTuple):
    """Working memory for a binary tree of merges, whose first nodes are the regions."""

    nodes: Array  # The node that each region's cluster is at.
    parents: Array
    sizes: Array


class _SpanningForest(NamedTuple):
    """A union-find forest, with each root's area and the height at which its cluster formed."""

    parents: Array
    areas: Array
    formed: Array


def split_into_components(labels: Array) -> tuple[Array, Array]:
    """Return a label map's connected components in reading order, and each one's original label."""
    components, count = connected_components(labels)
    return components, _value_per_label(labels, components, count)[1:]


def split_leaves(leaves: Array, count: int, components: Array) -> tuple[Array, Array]:
    """Split the quad-tree's leaves wherever an outline of `components` crosses them.

    Returns the labels of the connected parts, and the component that each part lies in.
    """
    # Most leaves lie within one component, so only the pixels of the others need a new label.
    strays = look_up(_value_per_label(components, leaves, count), leaves) != components
    pairs = leaves[strays].astype(np.int64) << 32 | components[strays]
    labels = leaves.copy()
    labels[strays] = count + 1 + np.unique(pairs, return_inverse=True)[1]
    parts, count = connected_components(labels)
    return parts, _value_per_label(components, parts, count)[1:]


def _value_per_label(values: Array, labels: Array, count: int) -> Array:
    """Return, for each label from 0 to `count`, the entry of `values` at any one of its pixels."""
    found = np.zeros(count + 1, np.int32)
    for rows in row_bands(labels.shape):
        found.put(labels[rows], values[rows])
    return found


def transfer_merges(merges: Merges, areas: Array, components: Array, owners: Array) -> Merges:
    """Turn a hierarchy of regions into a hierarchy of their connected components.

    `owners` gives each component's region, from 0, and `areas` gives the regions' areas. Two
    adjacent components merge at the height at which their regions did, so every cluster is
    connected. A small fragment that was cut off from its region merges early instead.
    """
    edges = adjacent_pairs(components, len(owners))
    steps, sides = np.empty(len(edges), np.int64), np.empty((len(edges), 2))
    sizes = np.append(areas, np.zeros(len(areas)))
    tree = _MergeTree(np.arange(len(areas)), np.empty(len(sizes), np.int64), sizes)
    _lowest_common_ancestors(merges.pairs, tree, owners[edges], steps, sides)
    fragment_areas = np.minimum(sides / 2, _FRAGMENT_SHARE * components.size)
    order = np.argsort(steps, kind="stable")
    heights = np.maximum.accumulate(merges.heights)[steps]
    component_areas = sum(
        np.bincount(components[rows].ravel(), minlength=len(owners) + 1)[1:]
        for rows in row_bands(components.shape)
    )
    transferred = empty_merges(len(owners))
    # The first pass lowers the fragments' merges, and the second replays them in their new order.
    for limits in (fragment_areas, np.zeros_like(fragment_areas)):
        lowest = np.full(len(owners), heights[order[0]] if len(order) else 0.0)
        forest = _SpanningForest(
            np.arange(len(owners), dtype=np.int32), np.array(component_areas), lowest
        )
        order = order[: _kruskal(edges, order, heights, limits, forest, transferred)]
        order = order[np.argsort(heights[order], kind="stable")]
    return Merges(transferred.pairs[: len(order)], transferred.heights[: len(order)])


@kernel
def _lowest_common_ancestors(
    pairs: Array, tree: _MergeTree, wanted: Array, steps: Array, sides: Array
) -> None:
    """Find the merge that first puts each `wanted` pair of regions in one cluster.

    Its index is written to `steps`, and the areas of its two clusters to `sides`.
    """
    (nodes, parents, sizes), count = tree, len(tree.nodes)
    for step in range(len(pairs)):
        a, b = nodes[pairs[step, 0]], nodes[pairs[step, 1]]
        parents[a] = parents[b] = nodes[pairs[step, 0]] = count + step
        sizes[count + step] = sizes[a] + sizes[b]
    for pair in range(len(wanted)):
        a, b = wanted[pair, 0], wanted[pair, 1]
        while parents[a] != parents[b]:
            if parents[a] < parents[b]:
                a = parents[a]
            else:
                b = parents[b]
        steps[pair], sides[pair, 0], sides[pair, 1] = parents[a] - count, sizes[a], sizes[b]


@kernel
def _kruskal(
    edges: Array,
    order: Array,
    heights: Array,
    limits: Array,
    forest: _SpanningForest,
    merges: Merges,
) -> int:
    """Run Kruskal's algorithm over the edges in `order`, and return the number of merges.

    The edges that were used are moved to the front of `order`. If a cluster's area is below the
    edge's limit for that side, the edge's height drops to the height at which the cluster formed.
    """
    (parents, areas, formed), done = forest, 0
    for edge in order:
        a = np.uint32(find_root(parents, np.uint32(edges[edge, 0])))
        b = np.uint32(find_root(parents, np.uint32(edges[edge, 1])))
        if a != b:
            if areas[a] < limits[edge, 0]:
                heights[edge] = lesser(heights[edge], formed[a])
            if areas[b] < limits[edge, 1]:
                heights[edge] = lesser(heights[edge], formed[b])
            parents[b], formed[a] = a, greater(greater(formed[a], formed[b]), heights[edge])
            areas[a] += areas[b]
            merges.pairs[done, 0], merges.pairs[done, 1] = a, b
            order[done], merges.heights[done] = edge, heights[edge]
            done += 1
    return done
