"""Small pictures of an image and its results, for the contact sheet and the gallery."""

import math
from dataclasses import replace

import numpy as np
import PIL.Image
from PIL import ImageColor

from imgseg.batch.figures import heat_colours
from imgseg.comparison.disagreement import MATCHED, OUTCOME_COLOURS
from imgseg.comparison.palettes import Compressed, reconstruction
from imgseg.core.image import Image
from imgseg.features.value_range import display_pixels, display_range, value_range
from imgseg.labels.overlays import OverlayStyle, composite, draw_segments
from imgseg.labels.segments import boundaries
from imgseg.runtime.arrays import Array
from imgseg.segmentation.pipeline import Result

_WHITE = np.full(4, 255, np.uint8)
_DIM = 0.4  # An image whose brightest sample is below this fraction of white is stretched.
LARGEST_SHOWN_ERROR = 0.25  # The heat map ends at this fraction of the value range.
_BACKDROP = (221, 221, 221, 255)  # The grey that shows through transparent pixels.


def viewing_limits(image: Image) -> tuple[float, float]:
    """The sample values to show as black and as white, in an image and in all of its results.

    They are the image's usual display range, unless it would then be too dark to judge.
    """
    black, white = display_range(image)
    low, high, _ = value_range(image)
    return (low, high) if black <= low < high < black + _DIM * (white - black) else (black, white)


class Thumbnailer:
    """Reduces an image and its results alike, to at most `side` pixels in width and height."""

    def __init__(self, image: Image, side: int) -> None:
        self._image, self._limits = image, viewing_limits(image)
        self._step = math.ceil(max(image.height, image.width) / side)
        self.original = self.picture(image.pixels)

    def picture(self, pixels: Array) -> Array:
        """An 8-bit RGB thumbnail of `pixels`, which have the shape and type of the image's own."""
        shown = display_pixels(replace(self._image, pixels=pixels), self._limits)
        small = PIL.Image.fromarray(shown).reduce(self._step)
        if small.mode == "RGBA":
            backdrop = PIL.Image.new("RGBA", small.size, _BACKDROP)
            small = PIL.Image.alpha_composite(backdrop, small).convert("RGB")
        return np.asarray(small)

    def labels(self, labels: Array) -> Array:
        """Subsample a label map to the thumbnail's size. From a stack of maps, take the first."""
        return labels.reshape(-1, *labels.shape[-2:])[0, :: self._step, :: self._step]

    def result(self, result: Result) -> Array:
        """A thumbnail of a result, drawn as `--export overlay` draws it."""
        if isinstance(result, Compressed):
            return self.picture(result.pixels)
        found = result.segmentation
        return draw_segments(self.original, self.labels(found.labels), found.overlay_style)

    def error(self, result: Result) -> Array:
        """A heat map of each pixel's largest error, on one scale for all images and results."""
        image, kept = self._image, (slice(None, None, self._step),) * 2
        pixels = reconstruction(result).reshape(image.samples.shape)
        errors = np.abs(np.subtract(pixels[kept], image.samples[kept], dtype=float)).max(axis=2)
        if image.valid is not None:
            errors[~image.valid[kept]] = 0
        return error_colours(errors / (np.ptp(display_range(image)) or 1))

    def disagreement(self, result: Result, outcomes: Array) -> Array:
        """A grey thumbnail with the result's outlines, and its wrong objects in colour."""
        grey = np.repeat(self.original[..., 1:2] // 2 + 30, 3, axis=2)
        inks = np.array([ImageColor.getrgb(colour) for colour in OUTCOME_COLOURS], np.uint8)
        outcomes, lines = self.labels(outcomes), boundaries(self.labels(result.segmentation.labels))
        return composite(grey, [(outcomes != MATCHED, inks[outcomes], 190), (lines, _WHITE, 150)])

    def outlined(self, labels: Array) -> Array:
        """A thumbnail of the image with the outlines of a ground truth."""
        return draw_segments(self.original, self.labels(labels), OverlayStyle.OUTLINES)


def error_colours(fractions: Array) -> Array:
    """The heat map's colours for errors that are fractions of the value range.

    The scale follows the square root, so that small errors are visible too.
    """
    levels = np.sqrt(np.clip(np.nan_to_num(fractions) / LARGEST_SHOWN_ERROR, 0, 1)) * 255
    colours: Array = heat_colours(256)[levels.astype(np.uint8)]
    return colours


def as_hex(colours: Array) -> list[str]:
    """Each row of 8-bit RGB or RGBA values as "#rrggbb"."""
    return [f"#{colour[:3].tobytes().hex()}" for colour in colours]
