"""The census of a picture's colours, which a palette is chosen from."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.depth import eight_bit
from imgseg.compression.palette.perception import VISIBILITY, busyness
from imgseg.features.histogram import Histogram, distinct_colours
from imgseg.io.colour import to_srgb
from imgseg.io.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel

# Texture hides a poor palette only a little. Whole numbers, so that censuses add exactly.
_WEIGHTS = np.rint(256 * VISIBILITY**0.3).astype(np.int64)


class Census(NamedTuple):
    colours: Array  # n×3 or n×4, distinct.
    counts: Array  # Pixels of each.
    weights: Array  # The same pixels, each weighted by how visible an error in it is.
    flats: Array  # How many of them lie in flat areas.


def take_census(histogram: Histogram, texture: Array) -> Census:
    weights, flats = np.zeros((2, len(histogram.counts)), np.int64)
    _weigh(histogram.rows.reshape(-1), texture.reshape(-1), _WEIGHTS, weights, flats)
    return Census(histogram.colours, histogram.counts, weights, flats)


def census_of_image(image: Image) -> Census:
    """In sRGB, so that the censuses of different pictures add."""
    pixels = eight_bit(to_srgb(image))
    return take_census(distinct_colours(pixels), busyness(pixels))


def total_census(censuses: Iterable[Census]) -> Census | None:
    """The sum, or None of none. Only two are in memory at a time."""
    remaining = iter(censuses)
    first = next(remaining, None)
    return None if first is None else reduce(_add_censuses, remaining, first)


def with_channels(colours: Array, channels: int) -> Array:
    """RGB on the last axis as opaque RGBA, if `channels` is 4."""
    if colours.shape[-1] >= channels:
        return colours
    return np.concatenate([colours, np.full_like(colours[..., :1], 255)], axis=-1)


def _add_censuses(first: Census, second: Census) -> Census:
    channels = max(first.colours.shape[1], second.colours.shape[1])
    both = np.vstack([with_channels(census.colours, channels) for census in (first, second)])
    colours, _, index = distinct_colours(both[np.newaxis])
    sums = (
        np.bincount(index[0], np.concatenate(columns)).astype(np.int64)
        for columns in zip(first[1:], second[1:], strict=True)
    )
    return Census(colours, *sums)


@kernel(allocates=False)
def _weigh(index: Array, texture: Array, weight_of: Array, weights: Array, flats: Array) -> None:
    """Add each pixel's visibility to its colour's `weights`, and count it in `flats` if flat."""
    for pixel in range(len(index)):
        colour = np.uint32(index[pixel])
        weights[colour] += weight_of[texture[pixel]]
        flats[colour] += texture[pixel] == 0
