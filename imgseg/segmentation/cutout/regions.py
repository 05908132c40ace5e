"""Describes a small picture as a graph of at most 200 regions, which does not depend on the hints.

The regions come from the learned linkage of `merge`, stopped early. The rest of its dendrogram
supplies clusters of regions, which are candidates for the object.

Baked into the weights: every feature and number in this module is an input that the cutout
network was trained on, and so are the outputs of the merge model. Changing either calls for
training `cutout` again. Its model card records which merge weights it goes with.
"""

from typing import NamedTuple

import numpy as np
import scipy

from imgseg.core.image import Image
from imgseg.features.histogram import colour_bins, histogram_overlaps
from imgseg.runtime.arrays import Array
from imgseg.segmentation.merging.learned import load_model, superpixels_of
from imgseg.segmentation.merging.perceptron import edge_logits, merge_by_model
from imgseg.segmentation.merging.region_features import (
    APPEARANCE,
    AREA,
    COLOUR,
    COLOUR_HISTOGRAMS,
    COLOUR_SQUARE,
    COLOUR_STEP,
    EDGE_DENSITY,
    EDGE_PROBABILITY,
    FRAME,
    GRADIENT,
    LENGTH,
    MAJOR_EDGE_PROBABILITY,
    PERIMETER,
    RegionGraph,
    X,
    Y,
)
from imgseg.segmentation.merging.region_graph import number_clusters

MAX_REGIONS = 200  # This is enough to follow an outline, and few enough for dense n×n tables.
_NEIGHBOURS = 8  # A region gets messages from this many neighbours, those with the longest border.
# The network averages its messages over the clusters of cuts into these numbers of regions.
_CUTS = (64, 20, 6)


class CutoutGraph(NamedTuple):
    """The features of n regions. Positions are in pixels with x first, and floats are float32."""

    labels: Array  # H×W uint8: each pixel's region, from 0.
    areas: Array  # n: each region's share of the picture.
    centres: Array  # n×2
    boxes: Array  # n×4
    on_frame: Array  # n: the share of each region's outline that lies on the picture's border.
    node_features: Array  # n×T: each region's texture, colour and shape.
    neighbours: Array  # n×8: the numbers of each region's neighbours.
    shares: Array  # n×8: the share of the region's outline that it has in common with each.
    edge_features: Array  # n×8×C: how strong that common border is, and what changes across it.
    distances: Array  # D×n×n: several kinds of distance between regions, from 0 to 1.
    affinities: Array  # A×n×n: weights that predict a region from the others that look alike.
    pools: Array  # P×n×n: weights that give the mean over a region's cluster.
    clusters: Array  # (2n − 1)×n: 1 for the members of each cluster in the dendrogram.
    cluster_boxes: Array  # (2n − 1)×4


def build_graph(pixels: Array) -> CutoutGraph | None:
    """Divide H×W×3 bytes into regions and describe them. Return None if there is only one."""
    if (pixels == pixels[0, 0]).all():
        return None
    model = load_model()
    labels, graph, cues = superpixels_of(Image(pixels), model)
    if len(graph.regions) < 2:
        return None
    merges = merge_by_model(graph, model.perceptron)
    early = max(len(graph.regions) - MAX_REGIONS, 0)
    numbers = np.empty(len(graph.regions), np.int32)
    count = number_clusters(merges.pairs[:early], numbers)
    labels, graph = numbers.astype(np.uint8)[labels - 1], _coarsened(graph, numbers, count)
    logits = edge_logits(graph, model.perceptron)

    sums, areas = graph.regions, graph.regions[:, AREA]
    means = sums / areas[:, np.newaxis]
    centres = means[:, [X, Y]] * np.asarray(labels.shape[::-1], np.float32)
    boxes = np.asarray(
        [(x.start, y.start, x.stop, y.stop) for y, x in scipy.ndimage.find_objects(labels + 1)],
        np.float32,
    )
    clusters, cluster_boxes, joined = _clusters_of(numbers[merges.pairs[early:]], boxes)
    heights = np.append(0, np.maximum.accumulate(merges.heights)[early:])[joined]
    apart = _pairwise_distances(centres) / labels.size**0.5
    colour_distances = _pairwise_distances(means[:, COLOUR : COLOUR + 3])
    appearance_distances = _pairwise_distances(means[:, APPEARANCE:COLOUR_HISTOGRAMS])
    histogram_distances = _pairwise_distances(np.sqrt(means[:, COLOUR_HISTOGRAMS:]))
    steps = graph.boundaries[:, COLOUR_STEP] / graph.boundaries[:, LENGTH]
    distances = [
        heights,  # `enforce_on_regions` relies on this being the first.
        _saturated(apart, 0.25),
        _saturated(_shortest_paths(graph, np.logaddexp(0, logits)), 1),
        _saturated(_shortest_paths(graph, steps**2), 0.1),
        _saturated(colour_distances, 0.2),
        _saturated(histogram_distances, 1),
    ]
    grids = colour_bins(cues.colours[:, ::2, ::2].reshape(3, -1))
    similarities = [
        np.exp(-6 * histogram_distances),
        np.exp(-4 * histogram_distances - 10 * apart),
        np.exp(-8 * appearance_distances / (appearance_distances.mean() + 1e-6)),
        *(histogram_overlaps(labels[::2, ::2].ravel(), count, bins) for bins in grids),
    ]
    averaging = mean_weights(
        np.asarray(similarities, np.float32) * (1 - np.eye(count, dtype=np.float32)), areas
    )
    regression = regression_weights(1 - distances[-1], areas, 0.15)
    pools = [*(joined <= max(count - cut, 0) for cut in _CUTS), (1 - heights) ** 3 + 1e-6]
    return CutoutGraph(
        labels,
        areas,
        centres,
        boxes,
        sums[:, FRAME] / (sums[:, FRAME] + sums[:, PERIMETER]),
        _node_features(sums, means),
        *_neighbourhoods(graph, logits, means, heights),
        np.asarray(distances, np.float32),
        np.vstack([averaging, regression[np.newaxis]]),
        mean_weights(np.asarray(pools, np.float32), areas),
        clusters,
        cluster_boxes,
    )


def mean_weights(similarities: Array, areas: Array) -> Array:
    """Turn similarities between regions into averaging weights.

    Each row adds up to 1, and a region counts by both its similarity and its area.
    """
    weights: Array = similarities * areas
    weights /= weights.sum(axis=-1, keepdims=True) + 1e-12
    return weights


def regression_weights(kernel: Array, areas: Array, noise: float) -> Array:
    """Return the n×n weights that predict each region's value from those of all the others.

    This is leave-one-out kernel ridge regression, in which small regions are taken to be noisier.
    """
    noises = noise / (len(areas) * np.float64(areas) + 0.05)
    inverse = np.linalg.inv(kernel + 1 + np.diag(noises))
    weights: Array = np.eye(len(areas)) - inverse / inverse.diagonal()[:, np.newaxis]
    return weights.astype(np.float32)


def _coarsened(graph: RegionGraph, numbers: Array, count: int) -> RegionGraph:
    """Return the region graph in which superpixel i has been merged into region `numbers[i]`."""
    ends = np.sort(numbers[graph.edges], axis=1)
    between = ends[:, 0] != ends[:, 1]
    keys, places = np.unique(ends[between] @ (count, 1), return_inverse=True)
    edges = np.column_stack(np.divmod(keys, count)).astype(np.int32)
    regions = _group_sums(graph.regions, numbers, count)
    boundaries = _group_sums(graph.boundaries[between], places, len(edges))
    regions[:, PERIMETER] = np.bincount(edges.ravel(), boundaries[:, LENGTH].repeat(2))
    features = _group_sums(graph.features, numbers, count)
    return graph._replace(regions=regions, edges=edges, boundaries=boundaries, features=features)


def _group_sums(rows: Array, groups: Array, count: int) -> Array:
    sums = np.zeros((count, rows.shape[1]), rows.dtype)
    np.add.at(sums, groups, rows)
    return sums


def _clusters_of(pairs: Array, boxes: Array) -> tuple[Array, Array, Array]:
    """Replay a dendrogram's merges, and return its clusters' members and bounding boxes.

    The third result is an n×n table of the merge, counted from 1, that first joins each two
    regions.
    """
    count = len(boxes)
    clusters = np.eye(2 * count - 1, count, dtype=np.float32)
    corners = np.zeros((len(clusters), 4), np.float32)
    corners[:count] = boxes * (-1, -1, 1, 1)  # With these signs, a union is a maximum.
    joined, latest = np.zeros((count, count), np.intp), list(range(count))
    for merge, (survivor, absorbed) in enumerate(pairs.tolist()):
        first, second, union = latest[survivor], latest[absorbed], count + merge
        joined[np.ix_(clusters[first] > 0, clusters[second] > 0)] = merge + 1
        clusters[union] = clusters[first] + clusters[second]
        corners[union], latest[survivor] = np.maximum(corners[first], corners[second]), union
    return clusters, np.abs(corners), joined + joined.T


def _pairwise_distances(points: Array) -> Array:
    squares = np.vecdot(points, points)
    squares = squares + squares[:, np.newaxis] - 2 * points @ points.T
    distances: Array = np.sqrt(np.maximum(squares, 0))
    return distances


def _saturated(distances: Array, half: float) -> Array:
    """Map distances to the range from 0 to 1, so that a distance of `half` becomes 0.5."""
    return 1 - half / (distances + half)


def _shortest_paths(graph: RegionGraph, costs: Array) -> Array:
    """Return the n×n lengths of the shortest paths between regions, given a cost for each edge."""
    count = len(graph.regions)
    edges = scipy.sparse.csr_array((costs, tuple(graph.edges.T)), shape=(count, count))
    lengths: Array = scipy.sparse.csgraph.floyd_warshall(edges, directed=False)
    return lengths.astype(np.float32)


def _node_features(sums: Array, means: Array) -> Array:
    """Return n×8 features of the regions' texture, colour and shape.

    `sums` has a row for each region, with the columns that `region_features` names, and `means` is
    the same divided by the region's area.
    """
    colour = means[:, COLOUR : COLOUR + 3]
    deviation = np.sqrt(np.maximum(means[:, COLOUR_SQUARE] - np.vecdot(colour, colour), 0))
    raggedness = (sums[:, PERIMETER] + sums[:, FRAME]) / np.sqrt(sums[:, AREA])
    # The offset from the border's colour reveals shadows, which are darker but of the same hue.
    offset = colour - np.average(colour, axis=0, weights=sums[:, FRAME])
    amounts = [
        means[:, EDGE_DENSITY],
        means[:, GRADIENT],
        deviation,
        np.hypot(*colour[:, 1:].T),
        np.hypot(*offset[:, 1:].T),
    ]
    total_gradient = np.full(len(sums), _log(sums[:, GRADIENT].sum()))
    return np.column_stack(
        [*map(_log, amounts), np.log(raggedness / 6), offset[:, 0], total_gradient]
    )


def _neighbourhoods(
    graph: RegionGraph, logits: Array, means: Array, heights: Array
) -> tuple[Array, Array, Array]:
    """Return each region's main neighbours, and describe its border with each of them.

    The results are the neighbours' numbers (n×8), their shares of the border that the region has
    with all eight (n×8), and the features of each border (n×8×9).
    """
    count, (first, second) = len(means), graph.edges.T
    lengths = np.zeros((count, max(count, _NEIGHBOURS)), np.float32)
    edge_numbers = np.zeros(lengths.shape, np.intp)
    lengths[first, second] = lengths[second, first] = graph.boundaries[:, LENGTH]
    edge_numbers[first, second] = edge_numbers[second, first] = np.arange(len(first))
    own = np.arange(count)[:, np.newaxis]
    nearest = np.argsort(-lengths, axis=1, kind="stable")[:, :_NEIGHBOURS]
    shares, edges = lengths[own, nearest], edge_numbers[own, nearest]
    neighbours = np.minimum(nearest, count - 1)
    along = (graph.boundaries / graph.boundaries[:, [LENGTH]])[edges]
    change = means[neighbours, :EDGE_DENSITY] - means[own, :EDGE_DENSITY]
    areas = graph.regions[:, AREA]
    edge_features = [
        logits[edges] / 3,
        heights[own, neighbours],
        along[..., EDGE_PROBABILITY],
        along[..., MAJOR_EDGE_PROBABILITY],
        _log(along[..., COLOUR_STEP]),
        _log(np.abs(change[..., COLOUR])),
        _log(np.hypot(change[..., COLOUR + 1], change[..., COLOUR + 2])),
        np.tanh(10 * change[..., Y]),
        np.log(areas[neighbours] / areas[own]) / 3,
    ]
    return (
        neighbours,
        shares / shares.sum(axis=1, keepdims=True),
        np.asarray(np.dstack(edge_features), np.float32),
    )


def _log(amounts: Array) -> Array:
    """Take a logarithm that is scaled to give about −1 for 1/255, and about 1 for 1."""
    logarithms: Array = np.log(amounts + 0.01) / 2 + 1.2
    return logarithms
