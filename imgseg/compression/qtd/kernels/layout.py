"""What the kernels that code graphics work on, and where their adaptive models lie."""

from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd.kernels.predictor import CHANNEL, ERROR, NODATA, Plane
from imgseg.compression.qtd.kernels.range_coder import SIGNED_MODELS
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel, signed

MIN_LEVEL, MAX_LEVEL = 2, 6  # Leaves are single pixels, or from 4 to 64 on a side.
CACHE_BITS = 14
CANDIDATES, CACHE_CONTEXTS, LEAF_CONTEXTS, BANDS = 4, 512, 12, 64

# Where each family of models starts.
LEAF_MODELS = 0
CACHE_MODELS = LEAF_MODELS + (MAX_LEVEL + 1) * LEAF_CONTEXTS
NODATA_MODELS = CACHE_MODELS + CANDIDATES * CACHE_CONTEXTS
WEIGHT_MODELS = NODATA_MODELS + 9
SAMPLE_MODELS = WEIGHT_MODELS + SIGNED_MODELS


class Rules(NamedTuple):
    turns: Array  # See `table_of_turns`.
    highest: int


class Tile(NamedTuple):
    height: int
    width: int
    plane: Plane
    levels: Array  # For each 4×4 cell, log₂ of the side of the leaf that covers it, or 0.
    hits: Array  # For each column, which candidate its latest coded pixel took, from 1, or 0.
    cache: Array  # By hash of the neighbours, the pixel that last followed them. May be empty.
    weights: Array


class Source(NamedTuple):
    """What only the encoder knows. When decoding, the arrays are empty."""

    samples: Array  # Laid out as the plane is.
    flat: Array  # For each 2×2 cell, the level of the largest block that is one colour.
    close: Array  # Likewise, of the largest whose range is small enough for a leaf.


def model_count(channels: int) -> int:
    return SAMPLE_MODELS + channels * BANDS * SIGNED_MODELS


@kernel(inline=True)
def colour_key(plane: Plane, pixel: int) -> int:
    """A number for a decoded colour. Up to three channels, equal keys mean equal colours."""
    key = 0
    for channel in range(len(plane.channels)):
        key = key * 65537 + signed(plane.values[np.uint64(pixel + channel)])
    return key


@kernel(inline=True)
def may_stand_for(rules: Rules, plane: Plane, colour: int, source: Source, pixel: int) -> bool:
    """Whether the decoded pixel `colour` is close enough to the original at `pixel`."""
    fits = True
    for turn in range(len(plane.channels)):
        row = rules.turns[turn]
        value = signed(plane.values[np.uint64(colour + row[CHANNEL])])
        wanted = signed(source.samples[np.uint64(pixel + row[CHANNEL])])
        fits &= abs(value - wanted) <= row[ERROR]
        fits &= (value == row[NODATA]) == (wanted == row[NODATA])
    return fits
