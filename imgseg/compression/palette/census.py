"""The census of a picture's colours, which a palette is chosen from."""

from collections.abc import Iterable, Sized
from functools import reduce
from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.depth import eight_bit
from imgseg.compression.palette.perception import busyness
from imgseg.core.animation import Clip
from imgseg.core.image import Image
from imgseg.features.histogram import Histogram, distinct_colours
from imgseg.io.colour import to_srgb
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, signed, unrolled

NEARLY_OPAQUE = 241  # Background removers give a solid subject any alpha from this to 255.
# By busyness. A poor palette shows as bands in smooth areas, so these count several times over.
# Whole numbers, so that censuses add exactly.
_WEIGHTS = np.rint(16 * (1 + 6 / (1 + (np.arange(256) / 3) ** 2))).astype(np.int64)
_GENTLE_STEP = 6  # Neighbours that differ by no more, in any channel, lie on a slope.
_FLAT_SHARE = 1e-3  # A colour that fills this much of the picture flat is a background,
_FEWEST_PIXELS = 16  # if that is more pixels than this.
_RAMP_STEP = 32  # A colour is a step of a ramp if one in so many of its pixels is on a slope.
_MOSTLY_FLAT, _FEW_EDGES = 0.5, 0.1  # Of the pixels. A photo on a flat ground has more edges.
_ART_SLOPES = 0.08  # Flat art has at most this many slopes for each pixel.
_ART_COLOURS = 64  # With more colours, it also has fewer edges than pixels, unlike noise.


class Census(NamedTuple):
    colours: Array  # n×3 or n×4, distinct.
    counts: Array  # Pixels of each.
    weights: Array  # The same pixels, each weighted by how visible an error in it is.
    flats: Array  # How many of them lie in flat areas.
    slopes: Array  # How often the pixel to the left or above differs a little,
    edges: Array  # and how often by more.

    def only(self, rows: Array) -> "Census":
        """The census of some of the colours, given as a mask or as row numbers."""
        return Census(*(column[rows] for column in self))

    @property
    def backgrounds(self) -> Array:
        """For each colour, whether it fills enough flat area to be kept exactly."""
        enough: Array = self.flats > max(_FLAT_SHARE * self.counts.sum(), _FEWEST_PIXELS)
        return enough

    @property
    def panels(self) -> Array:
        """For each colour, whether it is a solid fill, which dither would only speckle."""
        wide: Array = (self.flats > _FEWEST_PIXELS) & (self.slopes * _RAMP_STEP < self.counts)
        return wide

    @property
    def flat_share(self) -> float:
        return float(self.flats.sum() / (self.counts.sum() + 1))

    @property
    def is_mostly_flat(self) -> bool:
        return self.flat_share > _MOSTLY_FLAT

    @property
    def is_drawn(self) -> bool:
        """Whether it is a screen or a drawing, perhaps with shading, as against a photo."""
        is_calm = bool(self.edges.sum() < _FEW_EDGES * self.counts.sum())
        return self.is_flat_art or (self.is_mostly_flat and is_calm)

    @property
    def is_flat_art(self) -> bool:
        """Whether colours meet at edges and seldom shade into each other: no bands can form."""
        edges, pixels = self.edges.sum(), self.counts.sum()
        drawn = len(self.colours) <= _ART_COLOURS or edges < pixels
        return bool(drawn and self.slopes.sum() <= min(edges, _ART_SLOPES * pixels))


def take_census(pixels: Array, histogram: Histogram, texture: Array) -> Census:
    tallies = np.zeros((len(histogram.counts), 4), np.int64)
    _tally(frozen(pixels), unrolled(pixels.shape[2]), histogram.rows, texture, _WEIGHTS, tallies)
    return Census(histogram.colours, histogram.counts, *tallies.T)


def census_of_image(image: Image) -> Census:
    """In sRGB, so that the censuses of different pictures add."""
    pixels = eight_bit(to_srgb(image))
    return take_census(pixels, distinct_colours(pixels), busyness(pixels))


def census_of_clip(clip: Clip) -> Census:
    frames = (Image(screen.pixels, True, metadata=clip.metadata) for screen in clip.screens())
    census = total_census(map(census_of_image, frames))
    assert census is not None
    return census


def total_census(censuses: Iterable[Census]) -> Census | None:
    """The sum, or None of none. Only two are in memory at a time."""
    remaining = iter(censuses)
    first = next(remaining, None)
    return None if first is None else reduce(_add_censuses, remaining, first)


def without_alpha(census: Census) -> Census:
    """The visible colours of an RGBA census as opaque ones, each counted by its opacity."""
    alpha = census.colours[:, 3]
    colours, _, index = distinct_colours(census.colours[np.newaxis, alpha > 0, :3])
    sums = (np.bincount(index[0], (column * (alpha / 255))[alpha > 0]) for column in census[1:])
    return Census(colours, *sums)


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


@kernel
def _tally(
    pixels: Array, channels: Sized, index: Array, texture: Array, weights: Array, tallies: Array
) -> None:
    """Add each pixel to its colour's row of `tallies`: the last four columns of the census."""
    for y in range(index.shape[0]):
        for x in range(index.shape[1]):
            across = down = 0
            for channel in range(len(channels)):
                value = signed(pixels[y, x, channel])
                across = greater(across, abs(value - signed(pixels[y, greater(x - 1, 0), channel])))
                down = greater(down, abs(value - signed(pixels[greater(y - 1, 0), x, channel])))
            tally = tallies[np.uint32(index[y, x])]
            tally[0] += weights[texture[y, x]]
            tally[1] += texture[y, x] == 0
            tally[2] += (0 < across <= _GENTLE_STEP) + (0 < down <= _GENTLE_STEP)
            tally[3] += (across > _GENTLE_STEP) + (down > _GENTLE_STEP)
