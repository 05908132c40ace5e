"""The fitted linkages: Ward down to superpixels, then a model of what people call objects."""

from functools import partial
from typing import NamedTuple

import numpy as np

from imgseg.core.image import Image
from imgseg.features.value_range import ValueRange
from imgseg.labels.segments import look_up, segment_means
from imgseg.nn.store import load_transformer
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import LEAF_THRESHOLD
from imgseg.runtime.threads import BAND_PIXELS, parallel_map, spans
from imgseg.segmentation.merging.cues import AREA, Cues, RegionGraph, describe_regions, find_cues
from imgseg.segmentation.merging.embeddings import mean_tokens, with_features
from imgseg.segmentation.merging.graph import Merges, contacts, join_islands
from imgseg.segmentation.merging.hot_pixels import mended_pyramid
from imgseg.segmentation.merging.model import Model
from imgseg.segmentation.merging.opponent import to_opponent
from imgseg.segmentation.merging.outlines import smooth_outlines
from imgseg.segmentation.merging.pairs import merge_by_model
from imgseg.segmentation.merging.pieces import carry_merges, divide_leaves, find_pieces
from imgseg.segmentation.merging.superpixels import merge_in_rounds, merge_to_superpixels
from imgseg.segmentation.merging.tokens import patch_tokens
from imgseg.segmentation.merging.tree import Dendrogram
from imgseg.segmentation.quadtree import Pyramid
from imgseg.segmentation.result import Segmentation

SUPERPIXELS = 600


class Superpixels(NamedTuple):
    labels: Array  # H×W int32, from 1, with 0 where a pixel is left out.
    # Labels up to the graph's count are superpixels. Any higher ones are islands, which touch
    # nothing and so have no part in the graph.
    graph: RegionGraph
    cues: Cues


def superpixels_of(image: Image, model: Model) -> Superpixels:
    """Those that the default options give. The image must have a pixel that is not left out."""
    _, pyramid = mended_pyramid(image, classic=False)
    return find_superpixels(pyramid, pyramid.segment(LEAF_THRESHOLD), model)


def find_superpixels(pyramid: Pyramid, leaves: Segmentation, model: Model) -> Superpixels:
    """Merge the leaves down to superpixels, and describe those for the model's perceptron."""
    image, limits = pyramid.image, pyramid.value_range
    colours = _leaf_colours(image, limits, leaves.labels, leaves.n_segments)
    numbers, count = merge_to_superpixels(colours, contacts(leaves.labels), SUPERPIXELS)
    labels = look_up(np.append(np.int32(0), numbers), leaves.labels)
    described = labels if numbers.max(initial=0) == count else labels * (labels <= count)
    cues = find_cues(image, limits, model.network)
    graph = describe_regions(image, limits, cues, described, count)
    if model.head is not None and count:
        tokens = patch_tokens(load_transformer(), cues.colours)
        graph = with_features(graph, mean_tokens(tokens, labels, graph), model.head)
    return Superpixels(labels, graph, cues)


def merge_learned(
    image: Image, pyramid: Pyramid, leaves: Segmentation, model: Model, smooth: bool
) -> Dendrogram:
    """The dendrogram of `image`, whose hot pixels are gone from the pyramid's copy."""
    labels, graph, cues = find_superpixels(pyramid, leaves, model)
    merges, count = merge_by_model(graph, model.perceptron), len(graph.regions)
    if smooth:
        smooth_outlines(pyramid.image, pyramid.value_range.span, cues, labels, count, merges)
    labels, owners = find_pieces(labels)
    merges = carry_merges(merges, graph.regions[:, AREA] * labels.size, labels, owners - 1)
    merges = join_islands(merges, labels, len(owners), 1.0)
    top = Segmentation(image, labels, len(owners))
    divide = partial(_down_to_leaves, pyramid.image, pyramid.value_range, leaves, labels, merges)
    return Dendrogram(image, top, merges, model.cut, divide)


def _down_to_leaves(
    image: Image, limits: ValueRange, leaves: Segmentation, pieces: Array, late: Merges
) -> tuple[Array, Merges]:
    """The leaves, divided where an outline of `pieces` crosses one, and all the merges of those."""
    labels, owners = divide_leaves(leaves.labels, leaves.n_segments, pieces)
    edges = contacts(labels)
    inner = edges[np.equal(*owners[edges].T)]
    early, names, _ = merge_in_rounds(_leaf_colours(image, limits, labels, len(owners)), inner, 0)
    pairs = np.concatenate([early.pairs, names[late.pairs]])
    return labels, Merges(pairs, np.concatenate([early.heights, late.heights]))


def _leaf_colours(image: Image, limits: ValueRange, labels: Array, count: int) -> Array:
    """count×4 float32: each leaf's mean opponent colour, and its area."""
    means, areas = segment_means(image.samples, labels, count)
    regions = np.empty((len(areas), 4), np.float32)

    def fill(part: slice) -> None:
        regions[part, :3], regions[part, 3] = to_opponent(means[part], image, limits).T, areas[part]

    parallel_map(fill, spans(len(areas), BAND_PIXELS // 8))
    return regions
