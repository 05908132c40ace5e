"""The connected pieces of a label map, and a record of merges carried over to them."""

from typing import NamedTuple

import numpy as np

from imgseg.labels.components import connected_pieces
from imgseg.labels.segments import look_up
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import greater, kernel, lesser
from imgseg.runtime.threads import row_bands
from imgseg.segmentation.merging.graph import Merges, adjacent_pairs, empty_merges, find_root

# A cluster under this share of the picture, and under half of what it was, is a crumb.
_CRUMB_SHARE = 0.002


class _Tree(NamedTuple):
    """Room for a tree of merges, whose first nodes are the regions."""

    nodes: Array  # The node that each region's cluster is at.
    parents: Array
    sizes: Array


class _Forest(NamedTuple):
    """For each piece that is the root of a cluster, its area and the height at which it formed."""

    parents: Array
    areas: Array
    formed: Array


def find_pieces(labels: Array) -> tuple[Array, Array]:
    """The connected pieces, numbered in reading order, and the label that each comes from."""
    pieces, count = connected_pieces(labels)
    return pieces, _one_value_each(labels, pieces, count)[1:]


def divide_leaves(leaves: Array, count: int, pieces: Array) -> tuple[Array, Array]:
    """The connected parts that a leaf and a piece have in common, and the piece of each."""
    # Most leaves lie in one piece, so only the pixels of the others need a new label.
    strays = look_up(_one_value_each(pieces, leaves, count), leaves) != pieces
    pairs = leaves[strays].astype(np.int64) << 32 | pieces[strays]
    labels = leaves.copy()
    labels[strays] = count + 1 + np.unique(pairs, return_inverse=True)[1]
    parts, count = connected_pieces(labels)
    return parts, _one_value_each(pieces, parts, count)[1:]


def _one_value_each(values: Array, labels: Array, count: int) -> Array:
    """For each label from 0 to `count`, the value at one of its pixels."""
    found = np.zeros(count + 1, np.int32)
    for rows in row_bands(labels.shape):
        found.put(labels[rows], values[rows])
    return found


def carry_merges(merges: Merges, areas: Array, pieces: Array, owners: Array) -> Merges:
    """Merges of `pieces` that follow those of the regions that they came from.

    Two pieces that touch join at the height where their `owners`, counted from 0, did. So every
    cluster is connected. A crumb joins early instead. `areas` are those of the former regions.
    """
    edges = adjacent_pairs(pieces, len(owners))
    steps, sides = np.empty(len(edges), np.int64), np.empty((len(edges), 2))
    sizes = np.append(areas, np.zeros(len(areas)))
    tree = _Tree(np.arange(len(areas)), np.empty(len(sizes), np.int64), sizes)
    _find_meetings(merges.pairs, tree, owners[edges], steps, sides)
    crumb_areas = np.minimum(sides / 2, _CRUMB_SHARE * pieces.size)
    order = np.argsort(steps, kind="stable")
    heights = np.maximum.accumulate(merges.heights)[steps]
    piece_areas = sum(
        np.bincount(pieces[rows].ravel(), minlength=len(owners) + 1)[1:]
        for rows in row_bands(pieces.shape)
    )
    carried = empty_merges(len(owners))
    # The first pass lowers the crumbs' merges, and the second replays them in their new order.
    for limits in (crumb_areas, np.zeros_like(crumb_areas)):
        lowest = np.full(len(owners), heights[order[0]] if len(order) else 0.0)
        forest = _Forest(np.arange(len(owners), dtype=np.int32), np.array(piece_areas), lowest)
        order = order[: _span(edges, order, heights, limits, forest, carried)]
        order = order[np.argsort(heights[order], kind="stable")]
    return Merges(carried.pairs[: len(order)], carried.heights[: len(order)])


@kernel
def _find_meetings(pairs: Array, tree: _Tree, wanted: Array, steps: Array, sides: Array) -> None:
    """For each `wanted` pair of regions: the merge that unites them, and each side's area then."""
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
def _span(
    edges: Array, order: Array, heights: Array, limits: Array, forest: _Forest, merges: Merges
) -> int:
    """Kruskal's algorithm: merge along the edges in `order`, and keep there those that were used.

    Where a side's area is under the edge's limit for it, the edge's height drops to that at which
    the side was formed. Returns the number of merges.
    """
    (parents, areas, formed), done = forest, 0
    for edge in order:
        a = find_root(parents, np.uint32(edges[edge, 0]))
        b = find_root(parents, np.uint32(edges[edge, 1]))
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
