"""Android's nine-patch pictures, whose one-pixel frame marks what stretches and must stay exact."""

import numpy as np

from imgseg.compression.palette.census import Census
from imgseg.compression.palette.choose import choose_palette
from imgseg.core.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import COLORS
from imgseg.runtime.errors import OutputError
from imgseg.runtime.notices import notice


class Frame:
    def __init__(self, pixels: Array, image: Image) -> None:
        """`pixels` is `image` as 8-bit colour, in which all that is invisible is black."""
        self._where = np.ones(pixels.shape[:2], bool)
        self._where[1:-1, 1:-1] = False
        self._colours, self._which = np.unique(pixels[self._where], axis=0, return_inverse=True)
        invisible = pixels[(pixels[..., 3:] == 0).any(axis=2)][:1]
        self._reserved = np.unique(np.vstack([self._colours, invisible]), axis=0)
        opaque_inside = (pixels[..., 3:] == 255).any() and (self._colours[:, 3:] < 255).all()
        self.fewest = len(self._reserved) + int(opaque_inside)
        self._hidden = np.zeros(4, np.uint8)  # The colour under the frame's transparent pixels.
        if image.alpha and image.samples.dtype == np.uint8:
            stored = image.samples[self._where]
            if len(hidden := stored[stored[:, -1] == 0]):
                self._hidden[:3] = hidden[0, :-1]

    def check_room(self, k: int) -> None:
        if self.fewest > k:
            remedy = "raise `k`" if k < COLORS else "rename the file if it is no nine-patch"
            raise OutputError(f"a nine-patch with this frame needs {self.fewest} colours; {remedy}")

    def choose_palette(self, census: Census, k: int) -> Array:
        """The reserved colours, and as many for the others as there is room for."""
        room = max(k, self.fewest) - len(self._reserved)
        others = census.only(~_among(census.colours, self._reserved))
        return np.vstack([self._reserved, choose_palette(others, room)]) if room else self._reserved

    def added_to(self, palette: Array) -> Array:
        """A fixed palette, followed by those of the frame's colours that it lacks."""
        missing = self._colours[~_among(self._colours, palette)]
        if len(palette) + len(missing) > COLORS:
            raise OutputError("`palette` has no room for the nine-patch's frame; remove colours")
        if len(missing):
            notice("the colours of the nine-patch's frame were added to the palette")
        return np.vstack([palette, missing])

    def restore(self, indices: Array, palette: Array) -> Array:
        """Write the frame into `indices`, and return the palette with its hidden colour."""
        entries = (self._colours[:, np.newaxis] == palette).all(axis=2).argmax(axis=1)
        indices[self._where] = entries[self._which]
        if palette.shape[1] == 3:
            return palette
        return np.where(palette[:, 3:] == 0, self._hidden, palette)


def _among(colours: Array, others: Array) -> Array:
    places = 256 ** np.arange(colours.shape[1])
    return np.isin(colours @ places, others @ places)
