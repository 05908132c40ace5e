"""The learned and semantic linkages: their trained models, and the pipeline that runs them.

Ward's criterion first merges the quad-tree's leaves into superpixels (`superpixels.py`). A U-Net's
predictions and colour statistics describe these (`region_features.py`), to which the semantic
linkage adds DINOv2's tokens (`embeddings.py`). A perceptron then merges them (`perceptron.py`), and
finally their outlines are smoothed (`outlines.py`).

The weights and model cards are `merge` and `semantic` in `imgseg/nn/pretrained/`.
"""

from collections.abc import Callable
from functools import cache, partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from imgseg.core.image import Image
from imgseg.features.colour_spaces import to_opponent
from imgseg.features.value_range import ValueRange
from imgseg.labels.segments import look_up, segment_means
from imgseg.metrics.fidelity import fidelity
from imgseg.nn.dinov2 import load_transformer
from imgseg.nn.weights import Layer, pretrained_weights, unpack_layers
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.threads import BAND_PIXELS, parallel_map, spans
from imgseg.segmentation.merging.dendrogram import Dendrogram
from imgseg.segmentation.merging.embeddings import mean_tokens, patch_tokens, with_embeddings
from imgseg.segmentation.merging.hot_pixels import pyramid_without_hot_pixels
from imgseg.segmentation.merging.linkages import LINKAGES
from imgseg.segmentation.merging.outlines import (
    smooth_outlines,
    split_into_components,
    split_leaves,
    transfer_merges,
)
from imgseg.segmentation.merging.perceptron import Perceptron, merge_by_model
from imgseg.segmentation.merging.region_features import (
    AREA,
    BOUNDARY_COLUMNS,
    REGION_COLUMNS,
    Cues,
    RegionGraph,
    describe_regions,
    find_cues,
)
from imgseg.segmentation.merging.region_graph import Merges, boundary_pairs, join_islands
from imgseg.segmentation.merging.superpixels import merge_in_rounds, merge_to_superpixels
from imgseg.segmentation.quadtree import LEAF_THRESHOLD, Pyramid
from imgseg.segmentation.result import Segmentation

SUPERPIXELS = 600  # Baked into the weights: the perceptron starts from this many regions.


class MergeModel(NamedTuple):
    """Everything that a trained linkage needs in order to merge regions."""

    network: list[Layer]  # The U-Net that predicts boundaries and appearance.
    perceptron: Perceptron  # It scores a pair of adjacent regions.
    cut: float  # The height at which cutting the tree scored best on the training data.
    head: Array | None  # The projection of DINOv2's tokens, which only the semantic linkage has.


def model_for(image: Image, linkage: str) -> MergeModel:
    """Return a trained linkage's model, or raise an error if the image has too many bands."""
    if image.bands > 3:
        raise InputError(
            f'the {linkage} linkage takes 3 bands, not {image.bands}; use `linkage="ward"`'
        )
    return load_model(linkage)


@cache
def load_model(linkage: str = "learned") -> MergeModel:
    """Return the shipped model of a trained linkage. Both linkages share one U-Net."""
    network = unpack_layers(pretrained_weights("merge"), "unet")
    weights = pretrained_weights("semantic" if LINKAGES[linkage].transformer else "merge")
    layers = unpack_layers(weights, "perceptron")
    perceptron = Perceptron(*(array for layer in layers for array in layer))
    return MergeModel(network, perceptron, float(weights["cut"]), weights.get("head"))


class Superpixels(NamedTuple):
    """An image's superpixels, with their adjacency graph and features."""

    labels: Array  # H×W int32, from 1, with 0 where a pixel is left out.
    # Labels up to the graph's count are superpixels. Any higher ones are islands, which touch
    # nothing and so have no part in the graph.
    graph: RegionGraph
    cues: Cues


def superpixels_of(image: Image, model: MergeModel) -> Superpixels:
    """Return the superpixels that `merge` finds with its default options.

    The image must have at least one valid pixel.
    """
    _, pyramid = pyramid_without_hot_pixels(image, classic=False)
    return find_superpixels(pyramid, pyramid.segment(LEAF_THRESHOLD), model)


def find_superpixels(pyramid: Pyramid, leaves: Segmentation, model: MergeModel) -> Superpixels:
    """Merge quad-tree leaves into superpixels, and compute the features for merging those."""
    image, limits = pyramid.image, pyramid.value_range
    colours = _leaf_colours(image, limits, leaves.labels, leaves.n_segments)
    # Merging is sequential, so the U-Net runs meanwhile on another thread.
    stages: list[Callable[[], Any]] = [
        partial(merge_to_superpixels, colours, boundary_pairs(leaves.labels), SUPERPIXELS),
        partial(find_cues, image, limits, model.network),
    ]
    (numbers, count), cues = parallel_map(call, stages)
    del stages  # This frees the leaves' edges.
    labels = look_up(np.append(np.int32(0), numbers), leaves.labels)
    described = labels if numbers.max(initial=0) == count else labels * (labels <= count)
    graph = describe_regions(image, limits, cues, described, count)
    if model.head is not None and count:
        tokens = patch_tokens(load_transformer(), cues.colours)
        graph = with_embeddings(graph, mean_tokens(tokens, labels, graph), model.head)
    return Superpixels(labels, graph, cues)


def merge_learned(
    image: Image, pyramid: Pyramid, leaves: Segmentation, model: MergeModel, smooth: bool
) -> Dendrogram:
    """Build the dendrogram of `image` with a learned linkage.

    All measurements are made on the pyramid's copy of the image, which has no hot pixels.
    """
    labels, graph, cues = find_superpixels(pyramid, leaves, model)
    merges, count = merge_by_model(graph, model.perceptron), len(graph.regions)
    if smooth:
        smooth_outlines(pyramid.image, pyramid.value_range.span, cues, labels, count, merges)
    labels, owners = split_into_components(labels)
    merges = transfer_merges(merges, graph.regions[:, AREA] * labels.size, labels, owners - 1)
    merges = join_islands(merges, labels, len(owners), 1.0)
    top = Segmentation(image, labels, len(owners))
    refine = partial(_extend_to_leaves, pyramid.image, pyramid.value_range, leaves, labels, merges)
    return Dendrogram(image, top, merges, model.cut, refine)


def _extend_to_leaves(
    image: Image, limits: ValueRange, leaves: Segmentation, components: Array, late: Merges
) -> tuple[Array, Merges]:
    """Extend a hierarchy of smoothed superpixels down to the quad-tree's leaves.

    Leaves are split where a superpixel's outline crosses them. Returns their labels, and the merges
    within each superpixel followed by `late`, the merges between superpixels.
    """
    labels, owners = split_leaves(leaves.labels, leaves.n_segments, components)
    edges = boundary_pairs(labels)
    inner = edges[np.equal(*owners[edges].T)]
    colours = _leaf_colours(image, limits, labels, len(owners))
    early, first_leaves, _ = merge_in_rounds(colours, inner, 0)
    pairs = np.concatenate([early.pairs, first_leaves[late.pairs]])
    return labels, Merges(pairs, np.concatenate([early.heights, late.heights]))


def _leaf_colours(image: Image, limits: ValueRange, labels: Array, count: int) -> Array:
    """Return each leaf's mean opponent colour and its area, as count×4 float32."""
    means, areas = segment_means(image.samples, labels, count)
    regions = np.empty((len(areas), 4), np.float32)

    def fill(part: slice) -> None:
        regions[part, :3], regions[part, 3] = to_opponent(means[part], image, limits).T, areas[part]

    parallel_map(fill, spans(len(areas), BAND_PIXELS // 8))
    return regions


def precompile_stages() -> None:
    """Run the later stages of a learned linkage on three pixels, so that their kernels get cached.

    On a first run, a child process calls this while the command compiles the early stages (see
    `runtime.precompile`). The slowest kernel comes first. The others follow from last to first, so
    that the two processes meet in the middle.
    """
    pixels, labels = np.eye(3, dtype=np.uint8)[np.newaxis], np.array([[1, 1, 2]], np.int32)
    graph = RegionGraph(
        regions=np.ones((2, REGION_COLUMNS), np.float32),
        edges=np.array([[0, 1]], np.int32),
        boundaries=np.ones((1, BOUNDARY_COLUMNS), np.float32),
        features=np.empty((2, 0), np.float32),
        space_ends=np.empty(0, np.int64),
    )
    merges = merge_by_model(graph, load_model().perceptron)
    fidelity(Image(pixels), pixels)
    transfer_merges(merges, np.ones(2), labels, np.arange(2, dtype=np.int32))
    split_into_components(labels)
    planes = np.zeros((3, 1, 3), np.float32)
    smooth_outlines(Image(pixels), 255.0, Cues(planes, planes, 1), labels, 2, merges)
