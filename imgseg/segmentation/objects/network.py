"""The network that maps objects: a U-Net, and a last convolution that restores the full size.

For each pixel it predicts whether that lies inside an object, and how deep, from 0 at the edge to
1 in the middle. Every object is thus a hill in the depth map, even where objects touch. The
weights and their model card are `objects` in `imgseg/nn/pretrained/`.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from imgseg.nn.unet import predict_logits
from imgseg.nn.weights import Layer, pretrained_weights, unpack_layers
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import parallel_map, spans
from imgseg.segmentation.objects.preprocessing import shrink

MAX_HEIGHT = 255  # The height of the middle of an object of which the network is certain.

# The side of a tile, and the overlap around it, which covers the network's receptive field. Both
# are multiples of 16, so that every tile is pooled on the same grid.
_TILE = 1024
_MARGIN = 96
_LOGIT_SCALE = 16  # Logits are multiplied by this before they are rounded to bytes.


class ObjectMaps(NamedTuple):
    """The network's two predictions for each pixel, each stored in a byte to save memory."""

    logits: Array  # H×W int8: the scaled logit that the pixel is part of an object.
    heights: Array  # H×W uint8: 0 outside objects, and inside them the depth, up to `MAX_HEIGHT`.


def predict(planes: Array, zoom: int = 1) -> ObjectMaps:
    """Predict each pixel's foreground logit and depth, for K×H×W planes enlarged `zoom` times.

    The work is done in overlapping tiles, which bounds the memory.
    """
    _, height, width = planes.shape
    shape = (zoom * height, zoom * width)
    maps = ObjectMaps(np.empty(shape, np.int8), np.empty(shape, np.uint8))
    margin = _MARGIN // zoom

    def fill(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        top, left = max(0, rows.start - margin), max(0, columns.start - margin)
        padded = planes[:, top : rows.stop + margin, left : columns.stop + margin]
        inside, depth = run_network(shrink(padded, 1 / zoom))[
            :, _zoomed(rows, top, zoom), _zoomed(columns, left, zoom)
        ]
        here = _zoomed(rows, 0, zoom), _zoomed(columns, 0, zoom)
        maps.logits[here] = np.ceil(_LOGIT_SCALE * inside).clip(-127, 127)
        maps.heights[here] = (1 + (MAX_HEIGHT - 1) / 2 * (1 + np.tanh(depth / 2))) * (inside > 0)

    parallel_map(fill, product(spans(height, _TILE // zoom), spans(width, _TILE // zoom)))
    return maps


def _zoomed(span: slice, origin: int, zoom: int) -> slice:
    """Return where a span of pixels lies in an enlarged copy that starts at `origin`."""
    return slice((span.start - origin) * zoom, (span.stop - origin) * zoom)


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
