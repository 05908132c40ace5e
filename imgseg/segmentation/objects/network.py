"""The network that maps objects: merging's U-Net, with a last layer that restores the full size.

`python -m scripts.fit_objects` refits weights.npz. weights.json says how, and on what data.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from imgseg.nn.unet import convolve, run_network
from imgseg.nn.weights import Layer, pretrained_weights, unpack_layers
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import parallel_map, spans
from imgseg.segmentation.objects.planes import shrink

TOP = 255  # The height of the middle of an object that is beyond doubt.

# Both are multiples of 16, so that every tile is pooled on the same grid.
_TILE = 1024
_MARGIN = 96  # As far as the network sees.
_LARGEST_INPUT = 4
_STEPS_OF_ODDS = 16


class Maps(NamedTuple):
    """What the network says of each pixel, in a byte each."""

    odds: Array  # In proportion to the log odds that it is part of an object.
    heights: Array  # 0 outside objects, and within each from 1 at its edge to `TOP` at its middle.


def load_layers() -> list[Layer]:
    return unpack_layers(pretrained_weights("objects"), "unet")


def compand(planes: Array) -> Array:
    """Steep near the background and flat far from it, so dim objects show beside bright ones."""
    curved: Array = 4 * planes / np.sqrt(1 + 8 * np.abs(planes))
    return curved.clip(-_LARGEST_INPUT, _LARGEST_INPUT, out=curved)


def predict(planes: Array, zoom: int = 1) -> Maps:
    """The maps of K×H×W planes, at `zoom` times their size. Tiles bound the memory."""
    _, height, width = planes.shape
    shape = (zoom * height, zoom * width)
    maps = Maps(np.empty(shape, np.int8), np.empty(shape, np.uint8))
    margin = _MARGIN // zoom

    def fill(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        top, left = max(0, rows.start - margin), max(0, columns.start - margin)
        seen = planes[:, top : rows.stop + margin, left : columns.stop + margin]
        inside, depth = log_odds(shrink(seen, 1 / zoom))[
            :, _zoomed(rows, top, zoom), _zoomed(columns, left, zoom)
        ]
        here = _zoomed(rows, 0, zoom), _zoomed(columns, 0, zoom)
        maps.odds[here] = np.ceil(_STEPS_OF_ODDS * inside).clip(-127, 127)
        maps.heights[here] = (1 + (TOP - 1) / 2 * (1 + np.tanh(depth / 2))) * (inside > 0)

    parallel_map(fill, product(spans(height, _TILE // zoom), spans(width, _TILE // zoom)))
    return maps


def _zoomed(span: slice, origin: int, zoom: int) -> slice:
    return slice((span.start - origin) * zoom, (span.stop - origin) * zoom)


def log_odds(planes: Array) -> Array:
    """2×H×W: the network's output for being inside an object, and for the depth in it."""
    count, height, width = planes.shape
    first, *middle, last = load_layers()
    # Planes that the image lacks would be 0, so their weights are left out instead.
    first = Layer(first.weights[:, : 4 * count].copy(), first.biases)
    features = np.maximum(run_network([first, *middle], compand(planes)), 0)
    quarters = convolve(features, last, floor=-np.inf)
    maps = np.empty((2, height + height % 2, width + width % 2), np.float32)
    for quarter, (plane, y, x) in zip(quarters, product((0, 1), repeat=3), strict=True):
        maps[plane, y::2, x::2] = quarter
    return maps[:, :height, :width]
