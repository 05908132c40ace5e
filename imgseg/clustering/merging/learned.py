"""The learned linkage: Ward down to superpixels, then a fitted model of what people call objects.

`python -m scripts.fit` refits weights.json, which also credits the data that it was fitted on.
"""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from imgseg.clustering.merging.cues import RegionGraph, describe_regions
from imgseg.clustering.merging.graph import Merges, contacts
from imgseg.clustering.merging.network import Layer
from imgseg.clustering.merging.opponent import to_opponent
from imgseg.clustering.merging.pairs import Perceptron, merge_by_model
from imgseg.clustering.merging.superpixels import merge_to_superpixels
from imgseg.clustering.quadtree import Pyramid
from imgseg.clustering.segmentation import Segmentation
from imgseg.features.segments import look_up, segment_means
from imgseg.features.value_range import ValueRange
from imgseg.io.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import BAND_PIXELS, parallel_map, spans

WEIGHTS = Path(__file__).with_name("weights.json")
SUPERPIXELS = 600


class Model(NamedTuple):
    network: list[Layer]
    perceptron: Perceptron
    cut: float  # The height that scored best on the fitting data.


class Superpixels(NamedTuple):
    merges: Merges  # From the leaves to here.
    names: Array  # The leaf that each superpixel goes by.
    labels: Array  # H×W: superpixels from 1, with 0 for those that touch no other.
    graph: RegionGraph


@cache
def load_model() -> Model:
    stored = json.loads(WEIGHTS.read_bytes())

    def layers(part: str) -> list[Layer]:
        return [
            Layer(
                np.array(layer["weights"], np.float32).reshape(layer["shape"]),
                np.array(layer["biases"], np.float32),
            )
            for layer in stored[part]
        ]

    perceptron = Perceptron(*(array for layer in layers("perceptron") for array in layer))
    return Model(layers("network"), perceptron, stored["cut"])


def merge_learned(pyramid: Pyramid, leaves: Segmentation) -> Merges:
    model = load_model()
    early, names, _, graph = find_superpixels(pyramid, leaves, model.network)
    late = merge_by_model(graph, model.perceptron)
    pairs = np.concatenate([early.pairs, names[late.pairs]])
    return Merges(pairs, np.concatenate([early.heights, late.heights]))


def find_superpixels(
    pyramid: Pyramid, leaves: Segmentation, network: Sequence[Layer]
) -> Superpixels:
    image, limits = pyramid.image, pyramid.value_range
    merges, names, numbers = merge_to_superpixels(
        _leaf_colours(image, limits, leaves), contacts(leaves.labels), SUPERPIXELS
    )
    labels = look_up(np.append(np.int32(0), numbers), leaves.labels)
    return Superpixels(
        merges, names, labels, describe_regions(image, limits, labels, len(names), network)
    )


def _leaf_colours(image: Image, limits: ValueRange, leaves: Segmentation) -> Array:
    means, areas = segment_means(image.samples, leaves.labels, leaves.n_segments)
    regions = np.empty((len(areas), 4), np.float32)

    def fill(part: slice) -> None:
        regions[part, :3], regions[part, 3] = to_opponent(means[part], image, limits).T, areas[part]

    parallel_map(fill, spans(len(areas), BAND_PIXELS // 8))
    return regions
