"""A small picture as a graph of regions, with all that is known of them before any hint."""

from typing import NamedTuple

import numpy as np
import scipy

from imgseg.core.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel
from imgseg.segmentation.cutout.colours import colour_bins, shared_colours
from imgseg.segmentation.merging import cues
from imgseg.segmentation.merging.cues import RegionGraph
from imgseg.segmentation.merging.graph import number_clusters
from imgseg.segmentation.merging.learned import superpixels_of
from imgseg.segmentation.merging.model import load_model
from imgseg.segmentation.merging.pairs import merge_by_model, pair_odds

MOST_REGIONS = 200  # Enough to follow an outline, and few enough for dense n×n tables.
_NEIGHBOURS = 8  # Each region listens to those with which it shares the most boundary.
_CUTS = (64, 20, 6)  # A region shares its state within its cluster at these counts.


class Regions(NamedTuple):
    """n regions. Places are in pixels, x first, and all real numbers are float32."""

    labels: Array  # H×W uint8, from 0.
    areas: Array  # As shares of the picture.
    centres: Array  # n×2
    boxes: Array  # n×4
    on_frame: Array  # The share of each outline that lies on the picture's frame.
    traits: Array  # n×T: what each looks like.
    neighbours: Array  # n×8
    shares: Array  # n×8: of each region's boundary, the part that a neighbour has.
    contacts: Array  # n×8×C: what that boundary is like.
    distances: Array  # D×n×n, from 0 to 1, in several senses.
    affinities: Array  # A×n×n: weights that predict a region from the others that look alike.
    pools: Array  # P×n×n: weights that give the mean over a region's cluster.
    clusters: Array  # (2n − 1)×n: the members of every cluster in the dendrogram.
    cluster_boxes: Array


def find_regions(pixels: Array) -> Regions | None:
    """The regions of H×W×3 `pixels`. None if it is flat."""
    if (pixels == pixels[0, 0]).all():
        return None
    model = load_model()
    labels, graph, seen = superpixels_of(Image(pixels), model)
    if len(graph.regions) < 2:
        return None
    merges = merge_by_model(graph, model.perceptron)
    early = max(len(graph.regions) - MOST_REGIONS, 0)
    numbers = np.empty(len(graph.regions), np.int32)
    count = number_clusters(merges.pairs[:early], numbers)
    labels, graph = numbers.astype(np.uint8)[labels - 1], _coarsened(graph, numbers, count)
    odds = pair_odds(graph, model.perceptron)

    sums, areas = graph.regions, graph.regions[:, cues.AREA]
    means = sums / areas[:, np.newaxis]
    centres = means[:, [cues.X, cues.Y]] * np.asarray(labels.shape[::-1], np.float32)
    boxes = np.asarray(
        [(x.start, y.start, x.stop, y.stop) for y, x in scipy.ndimage.find_objects(labels + 1)],
        np.float32,
    )
    clusters, cluster_boxes, joined = _clusters_of(numbers[merges.pairs[early:]], boxes)
    heights = np.append(0, np.maximum.accumulate(merges.heights)[early:])[joined]
    apart = _gaps(centres) / labels.size**0.5
    colour_gaps = _gaps(means[:, cues.COLOUR : cues.COLOUR + 3])
    appearance_gaps = _gaps(means[:, cues.APPEARANCE : cues.COLOUR_HISTOGRAMS])
    histogram_gaps = _gaps(np.sqrt(means[:, cues.COLOUR_HISTOGRAMS :]))
    steps = graph.boundaries[:, cues.COLOUR_STEP] / graph.boundaries[:, cues.LENGTH]
    distances = [
        heights,
        _squashed(apart, 0.25),
        _squashed(_shortest_paths(graph, np.logaddexp(0, odds)), 1),
        _squashed(_shortest_paths(graph, steps**2), 0.1),
        _squashed(colour_gaps, 0.2),
        _squashed(histogram_gaps, 1),
    ]
    grids = colour_bins(seen.colours[:, ::2, ::2].reshape(3, -1))
    likenesses = [
        np.exp(-6 * histogram_gaps),
        np.exp(-4 * histogram_gaps - 10 * apart),
        np.exp(-8 * appearance_gaps / (appearance_gaps.mean() + 1e-6)),
        *(shared_colours(labels[::2, ::2].ravel(), count, bins) for bins in grids),
    ]
    averaging = mean_weights(
        np.asarray(likenesses, np.float32) * (1 - np.eye(count, dtype=np.float32)), areas
    )
    regression = regression_weights(1 - distances[-1], areas, 0.15)
    pools = [*(joined <= max(count - cut, 0) for cut in _CUTS), (1 - heights) ** 3 + 1e-6]
    return Regions(
        labels,
        areas,
        centres,
        boxes,
        sums[:, cues.FRAME] / (sums[:, cues.FRAME] + sums[:, cues.PERIMETER]),
        _traits(sums, means),
        *_neighbourhoods(graph, odds, means, heights),
        np.asarray(distances, np.float32),
        np.vstack([averaging, regression[np.newaxis]]),
        mean_weights(np.asarray(pools, np.float32), areas),
        clusters,
        cluster_boxes,
    )


def mean_weights(likenesses: Array, areas: Array) -> Array:
    """Rows that add up to 1, in which each region counts by its likeness and its area."""
    weights: Array = likenesses * areas
    weights /= weights.sum(axis=-1, keepdims=True) + 1e-12
    return weights


def regression_weights(kernel: Array, areas: Array, noise: float) -> Array:
    """Rows that predict each region's value from all the others', by kernel ridge regression."""
    noises = noise / (len(areas) * np.float64(areas) + 0.05)
    inverse = np.linalg.inv(kernel + 1 + np.diag(noises))
    weights: Array = np.eye(len(areas)) - inverse / inverse.diagonal()[:, np.newaxis]
    return weights.astype(np.float32)


def _coarsened(graph: RegionGraph, numbers: Array, count: int) -> RegionGraph:
    """The graph in which superpixel i has become part of region `numbers[i]`."""
    ends = np.sort(numbers[graph.edges], axis=1)
    between = ends[:, 0] != ends[:, 1]
    keys, places = np.unique(ends[between] @ (count, 1), return_inverse=True)
    edges = np.column_stack(np.divmod(keys, count)).astype(np.int32)
    regions = _sums(graph.regions, numbers, count)
    boundaries = _sums(graph.boundaries[between], places, len(edges))
    regions[:, cues.PERIMETER] = np.bincount(edges.ravel(), boundaries[:, cues.LENGTH].repeat(2))
    features = _sums(graph.features, numbers, count)
    return graph._replace(regions=regions, edges=edges, boundaries=boundaries, features=features)


def _sums(rows: Array, groups: Array, count: int) -> Array:
    sums = np.zeros((count, rows.shape[1]), rows.dtype)
    np.add.at(sums, groups, rows)
    return sums


def _clusters_of(pairs: Array, boxes: Array) -> tuple[Array, Array, Array]:
    """Each cluster's members and box, and for two regions the merge, from 1, that joins them."""
    count = len(boxes)
    clusters = np.eye(2 * count - 1, count, dtype=np.float32)
    corners = np.zeros((len(clusters), 4), np.float32)
    corners[:count] = boxes * (-1, -1, 1, 1)  # So that every side of a union is a maximum.
    joined, latest = np.zeros((count, count), np.intp), list(range(count))
    for merge, (keeper, absorbed) in enumerate(pairs.tolist()):
        first, second, union = latest[keeper], latest[absorbed], count + merge
        joined[clusters[first].nonzero()[0][:, np.newaxis], clusters[second].nonzero()[0]] = (
            merge + 1
        )
        clusters[union] = clusters[first] + clusters[second]
        corners[union], latest[keeper] = np.maximum(corners[first], corners[second]), union
    return clusters, np.abs(corners), joined + joined.T


def _gaps(points: Array) -> Array:
    squares = np.vecdot(points, points)
    gaps: Array = np.sqrt(np.maximum(squares + squares[:, np.newaxis] - 2 * points @ points.T, 0))
    return gaps


def _squashed(distances: Array, half: float) -> Array:
    return 1 - half / (distances + half)


def _shortest_paths(graph: RegionGraph, costs: Array) -> Array:
    lengths = np.full((len(graph.regions),) * 2, np.inf, np.float32)
    lengths[*graph.edges.T] = lengths[*graph.edges.T[::-1]] = costs
    np.fill_diagonal(lengths, 0)
    shorten_paths(lengths)
    return lengths


@kernel(allocates=True)
def shorten_paths(lengths: Array) -> None:
    """Floyd and Warshall's shortest paths between all pairs. SciPy takes ten times as long."""
    for via in range(len(lengths)):
        onward = lengths[via].copy()
        for start in range(len(lengths)):
            row, first = lengths[start], lengths[start, via]
            if first < np.inf:
                for end in range(len(row)):
                    row[end] = min(row[end], first + onward[end])


def _traits(sums: Array, means: Array) -> Array:
    colour = means[:, cues.COLOUR : cues.COLOUR + 3]
    deviation = np.sqrt(np.maximum(means[:, cues.COLOUR_SQUARE] - np.vecdot(colour, colour), 0))
    raggedness = (sums[:, cues.PERIMETER] + sums[:, cues.FRAME]) / np.sqrt(sums[:, cues.AREA])
    # Against the frame's colour, a shadow is darker and has much the same hue.
    offset = colour - np.average(colour, axis=0, weights=sums[:, cues.FRAME])
    amounts = [
        means[:, cues.EDGINESS],
        means[:, cues.GRADIENT],
        deviation,
        np.hypot(*colour[:, 1:].T),
        np.hypot(*offset[:, 1:].T),
    ]
    busyness = np.full(len(sums), _log(sums[:, cues.GRADIENT].sum()))
    return np.column_stack([*map(_log, amounts), np.log(raggedness / 6), offset[:, 0], busyness])


def _neighbourhoods(
    graph: RegionGraph, odds: Array, means: Array, heights: Array
) -> tuple[Array, Array, Array]:
    """`Regions.neighbours`, `shares` and `contacts`."""
    count, (first, second) = len(means), graph.edges.T
    lengths = np.zeros((count, max(count, _NEIGHBOURS)), np.float32)
    edge_numbers = np.zeros(lengths.shape, np.intp)
    lengths[first, second] = lengths[second, first] = graph.boundaries[:, cues.LENGTH]
    edge_numbers[first, second] = edge_numbers[second, first] = np.arange(len(first))
    own = np.arange(count)[:, np.newaxis]
    nearest = np.argsort(-lengths, axis=1, kind="stable")[:, :_NEIGHBOURS]
    shares, edges = lengths[own, nearest], edge_numbers[own, nearest]
    neighbours = np.minimum(nearest, count - 1)
    along = (graph.boundaries / graph.boundaries[:, [cues.LENGTH]])[edges]
    change = means[neighbours, : cues.EDGINESS] - means[own, : cues.EDGINESS]
    areas = graph.regions[:, cues.AREA]
    contacts = [
        odds[edges] / 3,
        heights[own, neighbours],
        along[..., cues.EDGE_CHANCE],
        along[..., cues.MAJOR_EDGE_CHANCE],
        _log(along[..., cues.COLOUR_STEP]),
        _log(np.abs(change[..., cues.COLOUR])),
        _log(np.hypot(change[..., cues.COLOUR + 1], change[..., cues.COLOUR + 2])),
        np.tanh(10 * change[..., cues.Y]),
        np.log(areas[neighbours] / areas[own]) / 3,
    ]
    return (
        neighbours,
        shares / shares.sum(axis=1, keepdims=True),
        np.asarray(np.dstack(contacts), np.float32),
    )


def _log(amounts: Array) -> Array:
    """From about −1 at one grey level to 1 at the whole range."""
    logarithms: Array = np.log(amounts + 0.01) / 2 + 1.2
    return logarithms
