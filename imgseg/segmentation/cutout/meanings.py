"""What a vision transformer's tokens add to a graph of regions."""

from typing import NamedTuple

import numpy as np
import scipy

from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.regions import Regions, mean_weights, regression_weights

_PATCHES = 500
_WIDTH = 384  # Of a token.
_DEPTHS = 3  # The last of those that the tokens come from.


class Meanings(NamedTuple):
    """Each field but the first extends that of `Regions`."""

    vectors: Array  # n×384
    contacts: Array
    distances: Array
    affinities: Array

    @classmethod
    def none(cls, regions: Regions) -> "Meanings":
        """The zeros that the network takes in their place."""
        count, neighbours = regions.neighbours.shape
        shapes = (count, _WIDTH), (count, neighbours, _DEPTHS), (2, count, count), (6, count, count)
        return cls(*(np.zeros(shape, np.float32) for shape in shapes))


def find_tokens(colours: Array, patches: int = _PATCHES) -> Array:
    """The transformer's tokens for 3×H×W opponent colours."""
    from imgseg.nn.store import load_transformer
    from imgseg.segmentation.merging.tokens import patch_tokens

    return patch_tokens(load_transformer(), colours, patches)


def find_meanings(regions: Regions, tokens: Array) -> Meanings:
    """`tokens` is depths×rows×columns×384, and covers the picture."""
    shares = _patch_shares(regions, *tokens.shape[1:3])
    means = np.asarray(
        [shares @ each.reshape(-1, _WIDTH) for each in tokens[-_DEPTHS:]], np.float32
    )
    # What all regions have in common tells none from another.
    centred = _unit(means - (regions.areas @ means)[:, np.newaxis])
    vectors = _unit(means[-1])
    gaps, plain_gaps = 1 - centred @ centred.mT, 1 - vectors @ vectors.T
    likenesses = np.exp(np.asarray([*(-6 * gaps), -14 * plain_gaps], np.float32)) * (
        1 - np.eye(len(vectors))
    )
    own = np.arange(len(vectors))[:, np.newaxis]
    return Meanings(
        vectors,
        2 * np.dstack(list(gaps[:, own, regions.neighbours])),
        np.stack([gaps[-1], 2 * plain_gaps]),
        np.vstack(
            [
                mean_weights(np.asarray(likenesses, np.float32), regions.areas),
                _probes(vectors, regions.areas),
            ]
        ),
    )


def _probes(vectors: Array, areas: Array) -> Array:
    """The weights of two linear classifiers, one keen and one cautious."""
    centred = _unit(vectors - areas @ vectors)
    return np.stack([regression_weights(centred @ centred.T, areas, noise) for noise in (0.4, 4)])


def _patch_shares(regions: Regions, rows: int, columns: int) -> Array:
    """n × patches: the weights that give each region's mean of a bilinearly enlarged grid."""
    height, width = regions.labels.shape
    down, across = _tents(height, rows), _tents(width, columns)
    y, x = np.indices((height, width)).reshape(2, -1)
    lines = regions.labels.ravel().astype(np.intp) * height + y  # One for each row of each region.
    owned = scipy.sparse.coo_array((np.ones(len(x), np.float32), (lines, x)))
    owned.resize(len(regions.areas) * height, width)
    shares = down.T @ (owned @ across).reshape(-1, height, columns)
    flat: Array = shares.reshape(len(shares), -1)
    flat /= flat.sum(axis=1, keepdims=True)
    return flat


def _tents(pixels: int, cells: int) -> Array:
    """pixels×cells: the weights of linear interpolation."""
    places = ((np.arange(pixels) + 0.5) * cells / pixels - 0.5).clip(0, cells - 1)
    return np.asarray(1 - np.abs(places[:, np.newaxis] - np.arange(cells)), np.float32).clip(0)


def _unit(vectors: Array) -> Array:
    unit: Array = vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-9)[..., np.newaxis]
    return unit
