"""A window is a rectangle of a picture, which a method sees instead of the whole picture."""

from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from imgseg.core.geotags import Transform, rearranged
from imgseg.core.image import Image
from imgseg.core.metadata import Metadata
from imgseg.runtime.arrays import Array, locked
from imgseg.runtime.errors import InputError, OptionError
from imgseg.runtime.notices import notice


class Window(NamedTuple):
    """A rectangle in pixels of the upright picture. Column `x1` and row `y1` lie outside it."""

    x0: int
    y0: int
    x1: int
    y1: int

    @classmethod
    def of(cls, given: Any) -> "Window":
        """Validate four whole numbers, or the text "X0,Y0,X1,Y1"."""
        corners: list[Any]
        if isinstance(given, str):
            corners = [int(part) if part.strip().isdecimal() else None for part in given.split(",")]
        else:
            corners = list(given) if np.iterable(given) else []
        whole = [int(each) for each in corners if isinstance(each, Integral) and int(each) >= 0]
        if not len(whole) == len(corners) == 4:
            raise OptionError(
                f"`window` takes X0,Y0,X1,Y1 in whole pixels from the top left, not {given!r}"
            )
        window = cls(*whole)
        if window.x1 <= window.x0 or window.y1 <= window.y0:
            raise OptionError(
                f"`window` {window} is empty; give its top left and bottom right corners, "
                "not a width and a height"
            )
        return window

    def __str__(self) -> str:
        return ",".join(map(str, self))

    @property
    def slices(self) -> tuple[slice, slice]:
        """The window's rows and columns, for indexing an H×W array."""
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    @property
    def width(self) -> int:
        return self.x1 - self.x0

    @property
    def height(self) -> int:
        return self.y1 - self.y0

    def overlap(self, other: "Window") -> "Window":
        """Return the part that lies in both windows, which must have one."""
        return Window(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def widened(self, margin: int) -> "Window":
        return Window(self.x0 - margin, self.y0 - margin, self.x1 + margin, self.y1 + margin)

    def relative_to(self, outer: "Window") -> "Window":
        """Return the same rectangle, in pixels from the top left corner of `outer`."""
        x, y = outer[:2]
        return Window(self.x0 - x, self.y0 - y, self.x1 - x, self.y1 - y)

    def moved(self, metadata: Metadata) -> Metadata:
        """Return a picture's metadata for the window alone, which keeps its place on the map."""
        if not metadata.geotags:
            return metadata
        to_whole = Transform(1, 0, self.x0, 0, 1, self.y0)
        return replace(metadata, geotags=rearranged(metadata.geotags, to_whole))

    def clipped(self, width: int, height: int) -> "Window":
        """Return the part of the window that lies in a picture of this size."""
        if self.x0 >= width or self.y0 >= height:
            raise InputError(f"`window` {self} lies outside the {width}×{height} picture")
        inside = self._replace(x1=min(self.x1, width), y1=min(self.y1, height))
        if inside != self:
            notice(
                f"`window` reaches beyond the {width}×{height} picture, "
                f"so it is clipped to {inside}"
            )
        return inside

    def crop(self, image: Image) -> Image:
        """Return the part of an image in the window, which keeps its place on the map."""
        mask = None if image.mask is None else image.mask[self.slices].copy()
        pixels = locked(image.pixels[self.slices].copy())
        return replace(image, pixels=pixels, mask=mask, metadata=self.moved(image.metadata))

    def place(self, part: Array, width: int, height: int) -> Array:
        """Return an array of the picture's size, with `part` in the window and 0 elsewhere."""
        whole = np.zeros((height, width, *part.shape[2:]), part.dtype)
        whole[self.slices] = part
        return whole
