"""The network that maps objects: a U-Net, and a last convolution that restores the full size.

For each pixel it predicts whether that lies inside an object, and how deep, from 0 at the edge to
1 in the middle. Every object is thus a hill in the depth map, even where objects touch. The
weights and their model card are `objects` in `imgseg/nn/pretrained/`.
"""

from typing import NamedTuple

import numpy as np

from imgseg.nn.unet import Patch, for_each_tile, predict_logits
from imgseg.nn.weights import Layer, pretrained_weights, unpack_layers
from imgseg.runtime.arrays import Array
from imgseg.segmentation.objects.preprocessing import shrink

MAX_HEIGHT = 255  # The height of the middle of an object of which the network is certain.
LOGIT_SCALE = 16  # Logits are multiplied by this before they are rounded to bytes.


class ObjectMaps(NamedTuple):
    """The network's two predictions for each pixel, each stored in a byte to save memory."""

    logits: Array  # H×W int8: the scaled logit that the pixel is part of an object.
    heights: Array  # H×W uint8: 0 outside objects, and inside them the depth, up to `MAX_HEIGHT`.

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "ObjectMaps":
        return cls(np.empty(shape, np.int8), np.empty(shape, np.uint8))

    def store(self, logits: Array, tile: Patch) -> None:
        """Fill in a tile from the network's 2×h×w logits for it, which include its margin.

        Baked into stored models: they split objects by thresholds on these heights.
        """
        inside, depth = logits[:, *tile.inner]
        heights = 1 + (MAX_HEIGHT - 1) / 2 * (1 + np.tanh(depth / 2))
        self.logits[tile.place] = np.ceil(LOGIT_SCALE * inside).clip(-127, 127)
        self.heights[tile.place] = heights * (inside > 0)


def predict(planes: Array, zoom: int = 1) -> ObjectMaps:
    """Predict each pixel's foreground logit and depth, for K×H×W planes enlarged `zoom` times.

    The work is done in overlapping tiles, which bounds the memory.
    """
    _, height, width = planes.shape
    shape = (zoom * height, zoom * width)
    maps = ObjectMaps.empty(shape)

    def fill(tile: Patch) -> None:
        padded = planes[:, *tile.scaled(1 / zoom).outer]
        maps.store(run_network(shrink(padded, 1 / zoom)), tile)

    for_each_tile(shape, fill)
    return maps


def run_network(planes: Array) -> Array:
    """Return 2×H×W logits: one for lying inside an object, and one for the depth within it."""
    first, *rest = unpack_layers(pretrained_weights("objects"), "unet")
    # Planes that the image lacks would be 0, so their weights are left out instead.
    first = Layer(first.weights[:, : 4 * len(planes)].copy(), first.biases)
    return predict_logits([first, *rest], compress_range(planes))


def compress_range(planes: Array) -> Array:
    """Apply a curve that steepens values near 0, so that dim objects show beside bright ones.

    Baked into the weights: the network was trained on inputs that went through this curve.
    """
    curved: Array = np.copysign(0.85 * np.log(1 + 4 * np.abs(planes)), planes)
    return curved
