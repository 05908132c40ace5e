"""Codes all the channels of a picture together, with a colour cache and a quad-tree.

It suits screenshots, maps and masks. It can also round each sample about its own prediction,
which suits colour photos at a large bound. Every tile of a version 1 file is coded this way.
"""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from imgseg.compression.qtd.kernels.layout import (
    CACHE_BITS,
    MIN_LEVEL,
    Rules,
    Source,
    Tile,
    model_count,
)
from imgseg.compression.qtd.kernels.predictor import MARGIN, Plane, default_weights, table_of_turns
from imgseg.compression.qtd.kernels.range_coder import Coder, new_models
from imgseg.compression.qtd.kernels.scan import code_tile, code_weights
from imgseg.compression.qtd.stream import Family, put, take_field
from imgseg.core.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import unrolled
from imgseg.segmentation.quadtree import Pyramid

HIGHEST = 65535
_NO_LEVELS = np.empty((0, 0), np.uint8)
_NO_SOURCE = Source(np.empty(0, np.uint16), _NO_LEVELS, _NO_LEVELS)

# The medians of weights fitted to photos at a bound of 8: green, red, and then the others.
_LOOSE_WEIGHTS = np.array(
    [
        [35, -5, 15, -3, 3, -8, -2, -5, 1, 2, 1, 2, 7, 9, 11],
        [31, -3, 16, 46, -21, -1, -13, -2, -1, 5, 5, 1, 5, 2, 10],
        [29, -2, 13, 30, -14, 0, -10, 20, -10, 5, 5, 1, 18, 2, 11],
    ]
)

Limits = Sequence[tuple[int, int]]  # For each turn: its bound, and a value to keep exact or −1.


class Style(Enum):
    CACHED = "the colour cache, and the default weights"
    LOOSE = "weights for photos at a large bound"


def write_graphics(
    coder: Coder, values: Array, highest: int, limits: Limits = (), style: Style = Style.CACHED
) -> Array:
    """`values` are H×W×C, in the order of coding. Returns what they will decode to."""
    cached, channels = style == Style.CACHED, values.shape[2]
    limits = limits or [(0, -1)] * channels
    put(coder, Family.FIELD, np.r_[cached, np.ravel(limits)])
    padded = np.pad(values.astype(np.uint16, "C"), ((MARGIN, 0), (MARGIN, MARGIN), (0, 0)))
    pyramid = Pyramid(Image(padded[MARGIN:, MARGIN:-MARGIN]))
    # Only a block whose range is at most twice the bound can be one colour.
    flat, close = (pyramid.leaf_levels(limit) for limit in (0, 2 * limits[0][0]))
    source = Source(padded.reshape(-1), flat, close)
    weights = _LOOSE_WEIGHTS[np.minimum(range(channels), 2)] if style == Style.LOOSE else None
    rules = rules_of(range(channels), limits, highest)
    return code_pixels(coder, rules, values.shape, cached, source, weights)


def read_graphics(coder: Coder, shape: tuple[int, ...], highest: int) -> Array:
    cached = bool(take_field(coder, 0, 1))
    limits = [
        (take_field(coder, 0, HIGHEST), take_field(coder, -1, highest)) for _ in range(shape[2])
    ]
    return code_pixels(coder, rules_of(range(shape[2]), limits, highest), shape, cached)


def rules_of(order: Sequence[int], limits: Limits, highest: int) -> Rules:
    bounds, kept = zip(*limits, strict=True)
    return Rules(table_of_turns(list(order), list(bounds), list(kept)), highest)


def code_pixels(
    coder: Coder,
    rules: Rules,
    shape: tuple[int, ...],
    cached: bool,
    source: Source = _NO_SOURCE,
    wanted: Array | None = None,
) -> Array:
    """Code weights and pixels with new models, in either direction. Returns the decoded values."""
    height, width, channels = shape
    coder = coder._replace(models=new_models(model_count(channels)))
    changes = np.zeros_like(weights := default_weights(channels))
    if wanted is not None:
        changes[:] = wanted - weights
    code_weights(coder, changes.reshape(-1))
    values, misses = np.zeros((2, height + MARGIN, width + 2 * MARGIN, channels), np.uint16)
    cell = 1 << MIN_LEVEL
    tile = Tile(
        height,
        width,
        Plane(values.reshape(-1), misses.reshape(-1), values[0].size, unrolled(channels)),
        levels=np.zeros((-(-height // cell), -(-width // cell)), np.uint8),
        hits=np.zeros(width + 1, np.uint8),
        cache=np.zeros(cached * 2 << CACHE_BITS, np.int32),
        weights=weights + changes,
    )
    code_tile(coder, rules, tile, source)
    decoded: Array = values[MARGIN:, MARGIN:-MARGIN]
    return decoded
