"""Small renderings of a sweep's results, made while each exists, for the figure and the page."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import PIL.Image

from imgseg.clustering.segmentation import Segmentation
from imgseg.features.display import display_pixels
from imgseg.features.segments import boundaries
from imgseg.features.value_range import display_range
from imgseg.io.image import Image
from imgseg.io.indexed import save_with_pillow
from imgseg.runtime.arrays import Array
from imgseg.views.pictures import error_map, outlined

VIEWS = ("mean", "outlines", "error")
ERROR_SCALE = 64  # Of 255: the error that is shown brightest.
_THUMBNAIL_SIDE = 520
_PAGE_SIDE = 1024
_DETAIL_SIDE = 512
_PAGE_BYTES = 6_500_000  # Base64 adds a third, and the page stays under 10 MB.
_BACKDROP = (221, 221, 221, 255)


class Frame(NamedTuple):
    """A part of the picture, as the page shows it."""

    name: str
    window: tuple[slice, slice]
    step: int  # Pixels of the picture to one of the page.


class Previews:
    def __init__(self, image: Image, settings: int, *, figure: bool, page: bool) -> None:
        self._image, self._limits = image, display_range(image)
        self._original = display_pixels(image, self._limits)
        self._figure = figure
        self.frames = _frames(self._original) if page else []
        areas = [self._original[frame.window].size / frame.step**2 for frame in self.frames]
        shares = len(VIEWS) * settings + 3  # The original, which is shown most, gets three.
        self._budgets = [_PAGE_BYTES * area / sum(areas) / shares for area in areas]
        self.originals = [
            _encoded(_shrunk(self._original[frame.window], frame.step), 3 * budget)
            for frame, budget in zip(self.frames, self._budgets, strict=True)
        ]
        self.thumbnails: list[Array] = []
        self.pictures: list[list[dict[str, bytes]]] = []  # By setting, frame and view.

    def add(self, segmentation: Segmentation) -> None:
        mean = display_pixels(replace(self._image, pixels=segmentation.mean_image()), self._limits)
        if self._figure:
            step = math.ceil(max(mean.shape[:2]) / _THUMBNAIL_SIDE)
            self.thumbnails.append(
                outlined(_shrunk(mean, step), segmentation.labels[::step, ::step])
            )
        frames = zip(self.frames, self._budgets, strict=True)
        self.pictures.append([self._views(mean, segmentation.labels, *each) for each in frames])

    def _views(self, mean: Array, labels: Array, frame: Frame, budget: float) -> dict[str, bytes]:
        _, window, step = frame
        small = _shrunk(mean[window], step)
        errors = error_map(self._original[window][..., :3], mean[window][..., :3], ERROR_SCALE)
        pictures = (small, outlined(small, labels[window][::step, ::step]), _shrunk(errors, step))
        return {view: _encoded(each, budget) for view, each in zip(VIEWS, pictures, strict=True)}


def _frames(pixels: Array) -> list[Frame]:
    """The whole picture and, if that has to shrink, its busiest part at full size."""
    step = math.ceil(max(pixels.shape[:2]) / _PAGE_SIDE)
    frames = [Frame("Whole picture", (slice(None), slice(None)), step)]
    if step > 1:
        busy = PIL.Image.fromarray(boundaries(pixels[..., 1] >> 5) * np.uint8(255))
        cells = np.asarray(busy.reduce(_DETAIL_SIDE))
        whole = cells[: max(len(pixels) // _DETAIL_SIDE, 1), : max(busy.width // _DETAIL_SIDE, 1)]
        y, x = (int(at) * _DETAIL_SIDE for at in np.unravel_index(whole.argmax(), whole.shape))
        window = (slice(y, y + _DETAIL_SIDE), slice(x, x + _DETAIL_SIDE))
        frames.append(Frame("Full-size detail", window, 1))
    return frames


def _shrunk(pixels: Array, step: int) -> Array:
    picture = PIL.Image.fromarray(pixels).reduce(step)
    if picture.mode == "RGBA":
        backdrop = PIL.Image.new("RGBA", picture.size, _BACKDROP)
        picture = PIL.Image.alpha_composite(backdrop, picture).convert("RGB")
    return np.asarray(picture)


def _encoded(pixels: Array, budget: float) -> bytes:
    """WebP: lossless if that fits, else at the best quality and then size that does."""
    picture = PIL.Image.fromarray(pixels)
    data = save_with_pillow(picture, "webp", lossless=True, quality=20, method=1)
    for quality, step in ((92, 1), (75, 1), (50, 1), (25, 1), (50, 2), (50, 4), (25, 8), (0, 32)):
        if len(data) <= budget:
            break
        data = save_with_pillow(picture.reduce(step), "webp", quality=quality, method=2)
    return data
