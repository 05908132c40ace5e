"""The part of a picture that is looked at, and its small copy."""

import math
from typing import NamedTuple

import numpy as np
import PIL.Image

from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.hints import Box, Hints, covering
from imgseg.segmentation.merging.cues import WORKING_PIXELS

_MARGIN = 0.2  # Of the box's mean side: enough background to know it by.


class Window(NamedTuple):
    box: Box

    @classmethod
    def around(cls, box: Box, shape: tuple[int, ...], margin: float = _MARGIN) -> "Window":
        x0, y0, x1, y1 = box
        return cls(box).padded(math.ceil(margin * (x1 - x0 + y1 - y0) / 2) + 2, shape)

    def padded(self, more: int, shape: tuple[int, ...]) -> "Window":
        """Larger by so many pixels on each side, within a picture of this shape."""
        x0, y0, x1, y1 = self.box
        left, top = max(x0 - more, 0), max(y0 - more, 0)
        return Window((left, top, min(x1 + more, shape[1]), min(y1 + more, shape[0])))

    @property
    def slices(self) -> tuple[slice, slice]:
        x0, y0, x1, y1 = self.box
        return slice(y0, y1), slice(x0, x1)

    @property
    def size(self) -> tuple[int, int]:
        x0, y0, x1, y1 = self.box
        return x1 - x0, y1 - y0

    @property
    def small_size(self) -> tuple[int, int]:
        """The width and height of the small copy."""
        width, height = self.size
        scale = min(math.sqrt(WORKING_PIXELS / (width * height)), 1)
        return math.ceil(width * scale), math.ceil(height * scale)

    def full_box(self, small: Box) -> Box:
        """A box of the small copy, in the picture."""
        return covering(np.reshape(small, (2, 2)) * self.size / self.small_size + self.box[:2])

    def hints(self, hints: Hints, size: tuple[int, int]) -> Hints:
        """The picture's hints, for a copy of the window at this size."""

        def moved(points: Array) -> Array:
            shifted = points - self.box[:2]
            within: Array = shifted[((shifted >= 0) & (shifted < self.size)).all(axis=1)]
            if size == self.size:
                return within
            x, y = ((within + 0.5) * size // self.size).astype(np.intp).T
            rows, columns = np.divmod(np.unique(y * size[0] + x), size[0])
            return np.column_stack([columns, rows])

        box = hints.box
        if box:
            corners = (np.reshape(box, (2, 2)) - self.box[:2]).clip(0, self.size)
            box = covering(corners * size / self.size)
        return Hints(box, moved(hints.keep), moved(hints.drop))


def bounds(mask: Array) -> Box:
    """The tightest box around what is not 0, of which there must be some."""
    (top, bottom), (left, right) = (
        np.flatnonzero(mask.any(axis=axis))[[0, -1]].tolist() for axis in (1, 0)
    )
    return left, top, right + 1, bottom + 1


def resized(pixels: Array, size: tuple[int, int]) -> Array:
    """By the mean of each cell if that is smaller, and else by linear interpolation."""
    smaller = size[0] * size[1] < pixels.shape[0] * pixels.shape[1]
    kind = PIL.Image.Resampling.BOX if smaller else PIL.Image.Resampling.BILINEAR
    return np.asarray(PIL.Image.fromarray(pixels).resize(size, kind))
