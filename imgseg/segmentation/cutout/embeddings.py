"""The DINOv2 features that the semantic linkage adds to the graph of regions.

A region's embedding is the mean of the transformer's tokens over its pixels. Distances between
embeddings tell which regions show the same kind of thing, even where their colours differ.

Baked into the weights: the cutout network was trained on exactly these features.
"""

from typing import NamedTuple

import numpy as np
import scipy

from imgseg.nn.dinov2 import WIDTH, load_transformer
from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.regions import CutoutGraph, mean_weights, regression_weights
from imgseg.segmentation.merging.embeddings import patch_tokens, unit_vectors

_PATCHES = 500  # The picture is resized so that the transformer sees about this many patches.
_DEPTHS = 3  # Tokens are taken at several depths of the transformer, and the last three are used.
_EPSILON = 1e-9  # This is added to a vector's squared length when it is normalised.


class Embeddings(NamedTuple):
    """Each region's DINOv2 vector, and the graph features that are derived from those vectors.

    The last three fields are appended to the `CutoutGraph` fields of the same names.
    """

    vectors: Array  # n×384
    edge_features: Array
    distances: Array
    affinities: Array

    @classmethod
    def none(cls, graph: CutoutGraph) -> "Embeddings":
        """Return the zeros that stand in for embeddings when the transformer is not used."""
        count, neighbours = graph.neighbours.shape
        shapes = (count, WIDTH), (count, neighbours, _DEPTHS), (2, count, count), (6, count, count)
        return cls(*(np.zeros(shape, np.float32) for shape in shapes))


def find_tokens(colours: Array, patches: int = _PATCHES) -> Array:
    """Run DINOv2 on 3×H×W opponent colours, and return its depths×rows×columns×384 tokens."""
    return patch_tokens(load_transformer(), colours, patches)


def region_embeddings(graph: CutoutGraph, tokens: Array) -> Embeddings:
    """Average DINOv2's tokens over each region, and measure how alike the regions are.

    `tokens` is depths×rows×columns×384, on a grid that covers the whole picture.
    """
    shares = _patch_shares(graph, *tokens.shape[1:3])
    means = np.asarray([shares @ each.reshape(-1, WIDTH) for each in tokens[-_DEPTHS:]], np.float32)
    # The mean is removed, since what all regions share does not tell them apart.
    centred = unit_vectors(means - (graph.areas @ means)[:, np.newaxis], _EPSILON)
    vectors = unit_vectors(means[-1], _EPSILON)
    distances, raw_distances = 1 - centred @ centred.mT, 1 - vectors @ vectors.T
    similarities = np.exp(np.asarray([*(-6 * distances), -14 * raw_distances], np.float32))
    similarities *= 1 - np.eye(len(vectors), dtype=np.float32)
    affinities = [mean_weights(similarities, graph.areas), _linear_probes(vectors, graph.areas)]
    own = np.arange(len(vectors))[:, np.newaxis]
    return Embeddings(
        vectors,
        2 * np.dstack(list(distances[:, own, graph.neighbours])),
        np.stack([distances[-1], 2 * raw_distances]),
        np.vstack(affinities),
    )


def _linear_probes(vectors: Array, areas: Array) -> Array:
    """Return 2×n×n weights that predict a value of each region from those of the others.

    They come from a weakly and a strongly regularised ridge regression on the regions' embeddings.
    """
    centred = unit_vectors(vectors - areas @ vectors, _EPSILON)
    return np.stack([regression_weights(centred @ centred.T, areas, noise) for noise in (0.4, 4)])


def _patch_shares(graph: CutoutGraph, rows: int, columns: int) -> Array:
    """Return n×patches weights that average a rows×columns grid of values over each region.

    The grid is treated as if it were enlarged to the picture's size by bilinear interpolation. The
    picture is small, so every pixel counts. The semantic linkage's `pooling_weights` only samples
    them, and each model was trained on its own version.
    """
    height, width = graph.labels.shape
    down, across = (
        interpolation_matrix((np.arange(pixels) + 0.5) * cells / pixels, cells)
        for pixels, cells in ((height, rows), (width, columns))
    )
    y, x = np.indices((height, width)).reshape(2, -1)
    lines = graph.labels.ravel().astype(np.intp) * height + y  # Each row of each region.
    owned = scipy.sparse.coo_array((np.ones(len(x), np.float32), (lines, x)))
    owned.resize(len(graph.areas) * height, width)
    shares = down.T @ (owned @ across).reshape(-1, height, columns)
    flat: Array = shares.reshape(len(shares), -1)
    flat /= flat.sum(axis=1, keepdims=True)
    return flat


def interpolation_matrix(positions: Array, cells: int) -> Array:
    """Return the n×cells matrix that interpolates a row of cells linearly at n positions.

    A position is measured in cells, so the centre of the first cell is at 0.5.
    """
    places = (positions - 0.5).clip(0, cells - 1)
    return np.asarray(1 - np.abs(places[:, np.newaxis] - np.arange(cells)), np.float32).clip(0)
