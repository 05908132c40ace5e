"""Semantic embeddings of regions, for the semantic linkage.

DINOv2 (Oquab et al., 2023) gives a token for each patch of the image. The tokens are averaged over
each region and added to the region graph, where the perceptron compares them.
"""

import math

import numpy as np
import PIL.Image

from imgseg.features.colour_spaces import opponent_to_rgb
from imgseg.nn.dinov2 import PATCH, run_transformer
from imgseg.nn.weights import Weights
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import one_blas_thread
from imgseg.segmentation.merging.region_features import AREA, LENGTH, RegionGraph, X, Y

# Baked into the weights: the transformer blocks whose tokens are used. Early blocks tell textures
# apart, and late ones objects.
DEPTHS = (3, 6, 9, 12)
_PATCHES = 784  # The time grows a little faster than the number of patches.
_MIN_PATCH_SIDE = 4  # In image pixels. Enlarging the image further would show the model only blur.
_SAMPLES_PER_PATCH = 6  # Regions are sampled at this many points along each side of a patch.


def patch_tokens(weights: Weights, colours: Array, patches: int = _PATCHES) -> Array:
    """Run DINOv2 on 3×h×w opponent colours, and return depths × rows × columns × width tokens.

    The image is first resized to about `patches` patches, so a large image takes no longer.
    """
    _, height, width = colours.shape
    side = max(math.sqrt(height * width / patches), max(height, width) / patches, _MIN_PATCH_SIDE)
    size = PATCH * max(round(width / side), 1), PATCH * max(round(height / side), 1)
    planes = [
        np.asarray(PIL.Image.fromarray(plane).resize(size, PIL.Image.Resampling.BICUBIC))
        for plane in opponent_to_rgb(colours) + np.float32(0.5)
    ]
    return run_transformer(weights, np.dstack(planes).clip(0, 1), DEPTHS)


def mean_tokens(tokens: Array, labels: Array, graph: RegionGraph) -> Array:
    """Average DINOv2's tokens over each region, giving regions × depths × width.

    The tokens are first centred and normalised, which removes what the whole image has in common.
    """
    depths, rows, columns, width = tokens.shape
    patches: Array = tokens.reshape(depths, -1, width).swapaxes(0, 1)
    patches = unit_vectors(patches - patches.mean(axis=0)).reshape(len(patches), -1)
    with one_blas_thread():
        means: Array = pooling_weights(labels, graph, (rows, columns)) @ patches
    return means.reshape(-1, depths, width)


def with_embeddings(graph: RegionGraph, means: Array, head: Array) -> RegionGraph:
    """Return the region graph with DINOv2 embeddings added to its regions and boundaries.

    `means` holds each region's mean token at several depths of the transformer, as regions × depths
    × width. There is one embedding for each depth but the first, and one more that the trained
    matrix `head` projects from all depths together.
    """
    with one_blas_thread():
        projected = unit_vectors(means.reshape(len(means), len(head)) @ head)
    spaces = [*means.swapaxes(0, 1)[1:], projected]
    first, second = graph.edges.T
    distances = [1 - np.vecdot(unit[first], unit[second]) for unit in map(unit_vectors, spaces)]
    columns = [distance * graph.boundaries[:, LENGTH] for distance in distances]
    return graph._replace(
        boundaries=np.column_stack([graph.boundaries, *columns]),
        features=np.hstack(spaces) * graph.regions[:, AREA, np.newaxis],
        space_ends=np.cumsum([space.shape[1] for space in spaces]),
    )


def unit_vectors(vectors: Array, epsilon: float = 1e-12) -> Array:
    """Scale the vectors along the last axis to length 1. A zero vector stays zero."""
    unit: Array = vectors / np.sqrt(np.vecdot(vectors, vectors) + epsilon)[..., np.newaxis]
    return unit


def pooling_weights(labels: Array, graph: RegionGraph, grid: tuple[int, ...]) -> Array:
    """Return the regions × patches matrix that averages a grid of patches over each region.

    The grid is treated as if it were enlarged to the image's size by bilinear interpolation. The
    labels are at full resolution, so they are sampled, which keeps the time independent of the
    image's size.
    """
    count, (rows, columns) = len(graph.regions), grid
    y, x = ((np.arange(steps) + 0.5) / steps for steps in np.multiply(grid, _SAMPLES_PER_PATCH))
    owners = labels[np.ix_((y * labels.shape[0]).astype(int), (x * labels.shape[1]).astype(int))]
    y, x = np.meshgrid(y, x, indexing="ij")
    kept = (owners > 0) & (owners <= count)
    # The centroid is one more sample, so that even the thinnest region has one.
    owners = np.append(owners[kept] - 1, np.arange(count))
    y = np.append(y[kept], graph.regions[:, Y] / graph.regions[:, AREA])
    x = np.append(x[kept], graph.regions[:, X] / graph.regions[:, AREA])
    shares: Array = np.zeros(count * rows * columns, np.float32)
    for row, row_share in _linear_weights(y, rows):
        for column, share in _linear_weights(x, columns):
            np.add.at(shares, (owners * rows + row) * columns + column, row_share * share)
    shares = shares.reshape(count, rows * columns)
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def _linear_weights(places: Array, count: int) -> list[tuple[Array, Array]]:
    """Return the indices and weights for linear interpolation between `count` cell centres.

    `places` run from 0 to 1. The result holds an (index, weight) pair for the cell on each side.
    """
    position = np.clip(places * count - 0.5, 0, count - 1)
    before, beyond = position.astype(int), (position % 1).astype(np.float32)
    return [(before, 1 - beyond), (np.minimum(before + 1, count - 1), beyond)]
