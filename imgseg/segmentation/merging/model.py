"""The fitted weights of the learned and the semantic linkage.

`python -m scripts.fit` writes the two files, which also say how they were made, and from what.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgseg.core.image import Image
from imgseg.nn.unet import Layer
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.segmentation.merging.linkages import LINKAGES
from imgseg.segmentation.merging.pairs import Perceptron

LEARNED_WEIGHTS = Path(__file__).with_name("weights.json")
SEMANTIC_WEIGHTS = Path(__file__).with_name("semantic.json")


class Model(NamedTuple):
    network: list[Layer]
    perceptron: Perceptron
    cut: float  # The height that scored best on the fitting data.
    head: Array | None  # Semantic only: the projection of the transformer's tokens.


def model_for(image: Image, linkage: str) -> Model:
    """A fitted linkage's model, if it can take this image."""
    if image.bands > 3:
        raise InputError(
            f'the {linkage} linkage takes 3 bands, not {image.bands}; use `linkage="ward"`'
        )
    return load_model(linkage)


@cache
def load_model(linkage: str = "learned") -> Model:
    stored = json.loads(LEARNED_WEIGHTS.read_bytes())
    if LINKAGES[linkage].transformer:  # It shares the network, and has the rest of its own.
        stored |= json.loads(SEMANTIC_WEIGHTS.read_bytes())
    perceptron = Perceptron(*(array for layer in _layers(stored["perceptron"]) for array in layer))
    head = np.array(stored["head"], np.float32).T if "head" in stored else None
    return Model(_layers(stored["network"]), perceptron, stored["cut"], head)


def _layers(stored: list[dict[str, Any]]) -> list[Layer]:
    return [
        Layer(
            np.array(layer["weights"], np.float32).reshape(layer["shape"]),
            np.array(layer["biases"], np.float32),
        )
        for layer in stored
    ]
