"""From the transformer's tokens to the sums that the perceptron reads."""

import numpy as np

from imgseg.nn.blas import one_blas_thread
from imgseg.runtime.arrays import Array
from imgseg.segmentation.merging.cues import AREA, LENGTH, RegionGraph, X, Y

_SAMPLES_PER_PATCH = 6  # Along each side, to measure how much of it each superpixel covers.


def mean_tokens(tokens: Array, labels: Array, graph: RegionGraph) -> Array:
    """regions × depths × WIDTH: the mean of the tokens over each region of the graph.

    Tokens are centred and brought to length 1 first, which drops what the whole picture shares.
    """
    depths, rows, columns, width = tokens.shape
    patches: Array = tokens.reshape(depths, -1, width).swapaxes(0, 1)
    patches = unit_vectors(patches - patches.mean(axis=0)).reshape(len(patches), -1)
    with one_blas_thread():
        means: Array = patch_shares(labels, graph, (rows, columns)) @ patches
    return means.reshape(-1, depths, width)


def with_features(graph: RegionGraph, means: Array, head: Array) -> RegionGraph:
    """The graph with the spaces of semantic features that follow from its `mean_tokens`.

    Those are the tokens at each depth but the first, and the fitted `head`'s projection of all.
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


def unit_vectors(vectors: Array) -> Array:
    """The vectors along the last axis, at length 1. One of no length stays as it is."""
    unit: Array = vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-12)[..., np.newaxis]
    return unit


def patch_shares(labels: Array, graph: RegionGraph, grid: tuple[int, ...]) -> Array:
    """regions × patches: the weights that give a region's mean of a bilinearly enlarged grid."""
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
    for row, row_share in _nearest_two(y, rows):
        for column, share in _nearest_two(x, columns):
            np.add.at(shares, (owners * rows + row) * columns + column, row_share * share)
    shares = shares.reshape(count, rows * columns)
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def _nearest_two(places: Array, count: int) -> list[tuple[Array, Array]]:
    """For places from 0 to 1 along `count` cells: the cell on either side, and its weight."""
    position = np.clip(places * count - 0.5, 0, count - 1)
    before, beyond = position.astype(int), (position % 1).astype(np.float32)
    return [(before, 1 - beyond), (np.minimum(before + 1, count - 1), beyond)]
