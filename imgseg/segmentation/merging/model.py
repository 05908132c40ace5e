"""The trained models of the learned and the semantic linkage.

Their weights and model cards are `merge` and `semantic` in `imgseg/nn/pretrained/`.
"""

from functools import cache
from typing import NamedTuple

from imgseg.core.image import Image
from imgseg.nn.weights import Layer, pretrained_weights, unpack_layers
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.segmentation.merging.linkages import LINKAGES
from imgseg.segmentation.merging.pairs import Perceptron


class MergeModel(NamedTuple):
    """Everything that a trained linkage needs in order to merge regions."""

    network: list[Layer]  # The U-Net that predicts boundaries and appearance.
    perceptron: Perceptron  # It scores a pair of adjacent regions.
    cut: float  # The height at which cutting the tree scored best on the training data.
    head: Array | None  # The projection of DINOv2's tokens, which only the semantic linkage has.


Model = MergeModel  # SHIM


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
