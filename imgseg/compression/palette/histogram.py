"""The weighted colour histogram, from which a palette is chosen and a picture is classified.

Besides counting each colour's pixels, it records whether they lie in flat areas, on gradients or on
edges. Histograms add, so one palette can serve many pictures or frames.
"""

from collections.abc import Iterable, Sized
from functools import reduce
from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.perception import activity_map
from imgseg.compression.palette.preparation import to_eight_bits, with_channels
from imgseg.core.animation import Animation
from imgseg.core.image import Image
from imgseg.features.histogram import Histogram, distinct_colours
from imgseg.io.colour import to_srgb
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import greater, kernel, signed, unrolled

# Alpha from this value up counts as solid, because background removers leave a subject anywhere in
# that range.
NEARLY_OPAQUE = 241
# The weight of a pixel, by the amount of texture around it (see `activity_map`). A poor palette
# shows as banding in smooth areas, so these weigh up to seven times as much. The weights are
# integers, so that histograms add exactly.
_WEIGHTS = np.rint(16 * (1 + 6 / (1 + (np.arange(256) / 3) ** 2))).astype(np.int64)
# Neighbours that differ by at most this in every channel form a gradient. Others form an edge.
_GRADIENT_STEP = 6
# A background is a colour whose flat areas cover more than this share of the picture.
_BACKGROUND_SHARE = 1e-3
_FEWEST_PIXELS = 16  # A background or a solid fill also needs more flat pixels than this.
# A colour is a step of a gradient, not a solid fill, if at least one in this many of its pixels
# lies on a gradient.
_RAMP_STEP = 32
# The least share of flat pixels in a drawing, and the most edges per pixel. A photo on a flat
# background has more edges.
_MOSTLY_FLAT, _FEW_EDGES = 0.5, 0.1
_ART_GRADIENTS = 0.08  # Flat art has at most this many gradient steps per pixel.
# Flat art with more colours than this must also have fewer edges than pixels, which rules out
# noise.
_ART_COLOURS = 64


class WeightedHistogram(NamedTuple):
    """The distinct colours of a picture, with statistics of the pixels that have each colour.

    Its properties classify the colours and the picture. The docstring of each says what the encoder
    does with the answer.
    """

    colours: Array  # n×3 or n×4 uint8.
    counts: Array  # The number of pixels of each colour.
    weights: Array  # That number, with each pixel weighted by how visible an error there is.
    flat_counts: Array  # The number of those pixels that have no texture around them.
    gradient_counts: Array  # How many of their left and upper neighbours differ slightly.
    edge_counts: Array  # How many of those neighbours differ by more.

    def only(self, rows: Array) -> "WeightedHistogram":
        """Select some of the colours, by a boolean mask or by row numbers."""
        return WeightedHistogram(*(column[rows] for column in self))

    def recoloured(self, colours: Array) -> "WeightedHistogram":
        """Give each row a new colour, and add up the rows that then have the same one."""
        distinct, _, rows = distinct_colours(colours[np.newaxis])
        sums = (np.bincount(rows[0], column).astype(column.dtype) for column in self[1:])
        return WeightedHistogram(distinct, *sums)

    @property
    def backgrounds(self) -> Array:
        """Whether each colour covers enough flat area that the palette should hold it exactly."""
        least = max(_BACKGROUND_SHARE * self.counts.sum(), _FEWEST_PIXELS)
        is_background: Array = self.flat_counts > least
        return is_background

    @property
    def solid_fills(self) -> Array:
        """Whether each colour is a flat fill outside any gradient, which dither would speckle."""
        off_gradients = self.gradient_counts * _RAMP_STEP < self.counts
        is_fill: Array = off_gradients & (self.flat_counts > _FEWEST_PIXELS)
        return is_fill

    @property
    def flat_share(self) -> float:
        """The share of the pixels that lie in flat areas."""
        return float(self.flat_counts.sum() / (self.counts.sum() + 1))

    @property
    def is_drawn(self) -> bool:
        """Whether the picture is a screenshot or a drawing, possibly shaded, and not a photo.

        Such a picture has no texture to mask errors, so the lossy GIF encoder allows it less error,
        and rate control drops colours before detail.
        """
        has_few_edges = bool(self.edge_counts.sum() < _FEW_EDGES * self.counts.sum())
        return self.is_flat_art or (self.flat_share > _MOSTLY_FLAT and has_few_edges)

    @property
    def is_flat_art(self) -> bool:
        """Whether colours meet at sharp edges and seldom shade into each other.

        Banding cannot form in such a picture, so it is not dithered by default.
        """
        edge_counts, pixels = self.edge_counts.sum(), self.counts.sum()
        drawn = len(self.colours) <= _ART_COLOURS or edge_counts < pixels
        return bool(
            drawn and self.gradient_counts.sum() <= min(edge_counts, _ART_GRADIENTS * pixels)
        )


def weighted_histogram(pixels: Array, distinct: Histogram, activity: Array) -> WeightedHistogram:
    """Count an 8-bit picture's colours, giving more weight to the pixels in smooth areas.

    `distinct` lists the colours of the H×W×C `pixels`, and `activity` is their H×W `activity_map`.
    """
    tallies = np.zeros((len(distinct.counts), 4), np.int64)
    _tally(frozen(pixels), unrolled(pixels.shape[2]), distinct.rows, activity, _WEIGHTS, tallies)
    return WeightedHistogram(distinct.colours, distinct.counts, *tallies.T)


def histogram_of_image(image: Image) -> WeightedHistogram:
    """Build an image's weighted histogram in sRGB, so that it can be added to another image's."""
    pixels = to_eight_bits(to_srgb(image))
    return weighted_histogram(pixels, distinct_colours(pixels), activity_map(pixels))


def histogram_of_animation(animation: Animation) -> WeightedHistogram:
    """Sum the weighted histograms of all the frames of an animation."""
    frames = (
        Image(frame.pixels, True, metadata=animation.metadata) for frame in animation.iter_frames()
    )
    histogram = sum_histograms(map(histogram_of_image, frames))
    assert histogram is not None
    return histogram


def sum_histograms(histograms: Iterable[WeightedHistogram]) -> WeightedHistogram | None:
    """Add histograms, holding only two in memory at a time. Returns None if there are none."""
    remaining = iter(histograms)
    first = next(remaining, None)
    return None if first is None else reduce(_add_histograms, remaining, first)


def without_alpha(histogram: WeightedHistogram) -> WeightedHistogram:
    """Drop the alpha channel of a histogram, counting each pixel in proportion to its opacity."""
    colours, *columns = histogram.only(histogram.colours[:, 3] > 0)
    weighted = WeightedHistogram(colours, *(column * (colours[:, 3] / 255) for column in columns))
    return weighted.recoloured(colours[:, :3])


def _add_histograms(first: WeightedHistogram, second: WeightedHistogram) -> WeightedHistogram:
    channels = max(first.colours.shape[1], second.colours.shape[1])
    both = np.vstack([with_channels(histogram.colours, channels) for histogram in (first, second)])
    columns = map(np.concatenate, zip(first[1:], second[1:], strict=True))
    return WeightedHistogram(both, *columns).recoloured(both)


@kernel
def _tally(
    pixels: Array, channels: Sized, index: Array, texture: Array, weights: Array, tallies: Array
) -> None:
    """Add each pixel to its colour's row of `tallies`: weight, flatness, gradients and edges."""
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
            tally[2] += (0 < across <= _GRADIENT_STEP) + (0 < down <= _GRADIENT_STEP)
            tally[3] += (across > _GRADIENT_STEP) + (down > _GRADIENT_STEP)
