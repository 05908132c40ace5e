"""Segmentations as pictures: outlines, thumbnails, and the colours that they share."""

import math
from dataclasses import replace

import numpy as np
import PIL.Image

from imgseg.core.image import Image
from imgseg.features.display import display_pixels
from imgseg.features.value_range import display_range, value_range
from imgseg.labels.overlays import BLACK, SPARSE, painted, widened
from imgseg.labels.segments import boundaries
from imgseg.runtime.arrays import Array

# Okabe and Ito's, which are safe for colour blindness, with brown and grey for yellow and black.
COLOURS = ("#009e73", "#0072b2", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#777777")
# Dark to bright through purple and orange, with lightness rising steadily.
_HEAT_STOPS = np.array([[0, 0, 8], [70, 16, 105], [180, 54, 90], [248, 140, 20], [252, 250, 170]])
_WHITE = np.full(4, 255, np.uint8)
_DARK = 80  # Where green is below this, a black line would not show.
_DIM = 0.4  # Of white. A picture with nothing brighter is too dark to judge.
_BACKDROP = (221, 221, 221, 255)


def viewing_limits(image: Image) -> tuple[float, float]:
    """The samples to show as black and white, in the picture and in all its results alike."""
    black, white = display_range(image)
    low, high, _ = value_range(image)
    return (low, high) if black <= low < high < black + _DIM * (white - black) else (black, white)


class Thumbnails:
    """Reduces an image and its results to no more than `side` pixels a side."""

    def __init__(self, image: Image, side: int) -> None:
        self._image, self._limits = image, viewing_limits(image)
        self._step = math.ceil(max(image.height, image.width) / side)

    def picture(self, pixels: Array) -> Array:
        """H×W×3, of the image's own pixels or of others like them."""
        shown = display_pixels(replace(self._image, pixels=pixels), self._limits)
        small = PIL.Image.fromarray(shown).reduce(self._step)
        if small.mode == "RGBA":
            backdrop = PIL.Image.new("RGBA", small.size, _BACKDROP)
            small = PIL.Image.alpha_composite(backdrop, small).convert("RGB")
        return np.asarray(small)

    def labels(self, labels: Array) -> Array:
        """Of a stack of truths, the first."""
        return labels.reshape(-1, *labels.shape[-2:])[0, :: self._step, :: self._step]


def outlined(pixels: Array, labels: Array) -> Array:
    """With fine lines, except around single pixels, where they would only veil the whole."""
    lines = boundaries(labels)
    opacity = 220 if lines.mean() < SPARSE else 110
    lines &= widened(~lines, (1, -1))
    dark = pixels[..., 1] < _DARK
    return painted(
        pixels, [(lines & ~dark, BLACK, opacity), (lines & dark, _WHITE, opacity * 2 // 3)]
    )


def heat_colours(count: int) -> Array:
    places, stops = np.linspace(0, 1, count), np.linspace(0, 1, len(_HEAT_STOPS))
    return np.column_stack([np.interp(places, stops, band) for band in _HEAT_STOPS.T]).astype("u1")


def as_hex(colours: Array) -> list[str]:
    return [f"#{colour[:3].tobytes().hex()}" for colour in colours]
