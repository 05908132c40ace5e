"""Android's nine-patch pictures (`.9.png`), whose one-pixel border must stay exact.

The border marks which parts of the picture may stretch. `NinePatchEncoder` reserves palette entries
for its colours, and restores its pixels after remapping.
"""

from collections.abc import Sequence

import numpy as np

from imgseg.compression.palette.encoder import EncoderSetting, StillEncoder
from imgseg.compression.palette.histogram import WeightedHistogram
from imgseg.compression.palette.mapping import PaletteMapping
from imgseg.compression.palette.options import COLORS, PaletteOptions
from imgseg.compression.palette.quantise import quantise
from imgseg.core.image import Image
from imgseg.core.metadata import Chunk
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OutputError
from imgseg.runtime.notices import notice


class NinePatchEncoder(StillEncoder):
    """An encoder of still images that leaves the outermost pixels exactly as they are."""

    def __init__(
        self,
        image: Image,
        options: PaletteOptions,
        file_format: str,
        ancillary: Sequence[Chunk] = (),
    ) -> None:
        super().__init__(image, options, file_format, ancillary)
        self._border = _NinePatchBorder(self.pixels.colours, self._image)
        if self._fixed is None:
            self._border.check_room(options.k)
        else:
            self._fixed = self._border.added_to(self._fixed)

    @property
    def fewest(self) -> int:
        return max(self._border.fewest, 2)

    @property
    def undithered(self) -> bool:
        return not self._ordered  # Stretching would turn dither into streaks.

    @property
    def dither_does_harm(self) -> bool:
        return self.undithered

    def _quantise(self, k: int) -> Array:
        if self.distinct <= k:
            return super()._quantise(k)
        return self._border.quantise(self.histogram, k)

    def _free_colours(self, k: int) -> int:
        return max(k - self._border.fewest + 1, 1)

    def _final_palette(
        self, mapping: PaletteMapping, setting: EncoderSetting, indices: Array
    ) -> Array:
        """Restore the border in `indices`, and skip the refit, which would move its colours."""
        return self._border.restore(indices, mapping.palette)


class _NinePatchBorder:
    """The border's pixels, and the palette entries that are reserved for them.

    `pixels` is `image` as 8-bit colour, and `fewest` is the smallest palette that can hold it.
    """

    def __init__(self, pixels: Array, image: Image) -> None:
        self._where = np.ones(pixels.shape[:2], bool)
        self._where[1:-1, 1:-1] = False
        self._colours, self._which = np.unique(pixels[self._where], axis=0, return_inverse=True)
        invisible = pixels[(pixels[..., 3:] == 0).any(axis=2)][:1]
        self._reserved = np.unique(np.vstack([self._colours, invisible]), axis=0)
        opaque_inside = (pixels[..., 3:] == 255).any() and (self._colours[:, 3:] < 255).all()
        self.fewest = len(self._reserved) + int(opaque_inside)
        self._hidden = np.zeros(4, np.uint8)  # The colour under the border's transparent pixels.
        if image.alpha and image.samples.dtype == np.uint8:
            stored = image.samples[self._where]
            if len(hidden := stored[stored[:, -1] == 0]):
                self._hidden[:3] = hidden[0, :-1]

    def check_room(self, k: int) -> None:
        if self.fewest > k:
            remedy = "raise `k`" if k < COLORS else "rename the file if it is not a nine-patch"
            raise OutputError(f"a nine-patch with this frame needs {self.fewest} colours; {remedy}")

    def quantise(self, histogram: WeightedHistogram, k: int) -> Array:
        """Return the reserved colours, followed by a palette for the others in the room left."""
        room = max(k, self.fewest) - len(self._reserved)
        others = histogram.only(~_among(histogram.colours, self._reserved))
        return np.vstack([self._reserved, quantise(others, room)]) if room else self._reserved

    def added_to(self, palette: Array) -> Array:
        """Extend a palette that the user gave with the border's colours that it lacks."""
        missing = self._colours[~_among(self._colours, palette)]
        if len(palette) + len(missing) > COLORS:
            raise OutputError("`palette` has no room for the nine-patch's frame; remove colours")
        if len(missing):
            notice("the colours of the nine-patch's frame were added to the palette")
        return np.vstack([palette, missing])

    def restore(self, indices: Array, palette: Array) -> Array:
        """Write the border into `indices`, and return the palette with its transparent colour."""
        entries = (self._colours[:, np.newaxis] == palette).all(axis=2).argmax(axis=1)
        indices[self._where] = entries[self._which]
        if palette.shape[1] == 3:
            return palette
        return np.where(palette[:, 3:] == 0, self._hidden, palette)


def _among(colours: Array, others: Array) -> Array:
    """Return whether each of the colours is one of the `others`."""
    places = 256 ** np.arange(colours.shape[1])
    return np.isin(colours @ places, others @ places)
