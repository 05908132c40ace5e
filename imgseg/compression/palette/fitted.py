"""A palette fitted to a picture's colours, and the picture's indices in it at any setting."""

from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.census import NEARLY_OPAQUE, Census
from imgseg.compression.palette.choose import nearest_entries, pinned_colours
from imgseg.compression.palette.perception import perceptual
from imgseg.compression.palette.remapping.ordered import MIXED_ENTRIES, apply_pattern, mix_colours
from imgseg.compression.palette.remapping.remap import Picture, entries_of, remap
from imgseg.compression.palette.remapping.tradeoff import choose_tradeoff
from imgseg.io.indexed import bit_depth
from imgseg.labels.segments import look_up
from imgseg.runtime.arrays import Array


class Pixels(NamedTuple):
    """H×W arrays, of a whole picture or of some of its rows."""

    colours: Array  # RGB or RGBA.
    busyness: Array
    census_rows: Array  # Each pixel's row in the census.


class FittedPalette:
    def __init__(self, census: Census, palette: Array) -> None:
        self.palette, self._census = palette, census
        self._nearest = nearest_entries(census.colours, palette)
        differences = perceptual(census.colours) - perceptual(palette)[:, self._nearest]
        errors = np.square(differences).sum(axis=0)
        self.exact = not errors.any()
        # Colours that keep their nearest entry, whatever the dither and the loss.
        self._kept = (errors == 0) & census.backgrounds
        pinned = np.empty(0, np.intp) if self.exact else pinned_colours(census, len(palette))
        held = (palette[self._nearest[pinned], :3] == census.colours[pinned, :3]).all(axis=1)
        self._kept[pinned] = held
        # If a logo has all its flat colours, dither could only fray its edges.
        self._is_whole_logo = len(pinned) > 0 and held.all()
        if palette.shape[1] == 4:
            self._kept |= census.colours[:, 3] == 0
        # Entries that a refit may move.
        self.movable: Array = np.all(palette[:, 3:] >= NEARLY_OPAQUE, axis=1)
        self.movable[self._nearest[self._kept]] = False
        free = ~self._kept
        self.error = (
            0.0 if self.exact else float(np.average(errors[free], weights=census.counts[free]))
        )

    def nearest_and_kept(self, pixels: Pixels, dither: float | None) -> tuple[Array, Array]:
        """H×W: each pixel's nearest entry, and whether it must keep that."""
        kept = self._kept | self._census.panels if dither is None else self._kept
        return look_up(self._nearest, pixels.census_rows), look_up(kept, pixels.census_rows)

    def diffused(self, pixels: Pixels, loss: float, dither: float | None, effort: int) -> Array:
        """H×W indices, with error diffusion and loss."""
        census, (nearest, kept) = self._census, self.nearest_and_kept(pixels, dither)
        dither = 0 if dither is None and self._is_whole_logo else dither
        if self.exact or (loss == 0 and dither == 0):
            return nearest
        tradeoff = choose_tradeoff(self.error, census.flat_share, loss, dither, effort)
        picture = Picture(pixels.colours, pixels.busyness, nearest, kept)
        return remap(picture, self.palette, bit_depth(len(self.palette)), tradeoff)

    def ordered(self, pixels: Pixels, dither: float | None) -> Array:
        """H×W indices, in Bayer's pattern."""
        shares = np.where(self._kept, 0, 1 if dither is None else dither)
        entries = entries_of(self.palette, MIXED_ENTRIES)
        mixes = mix_colours(self._census.colours, self._nearest, shares, entries)
        return apply_pattern(mixes, pixels.census_rows)
