"""The palette of a whole GIF, and those of the frames that are better off with their own."""

import numpy as np

from imgseg.compression.animation.painting import exact_indices
from imgseg.compression.animation.survey import pooled_census
from imgseg.compression.entropy.loss import error_scale
from imgseg.compression.palette.census import Census
from imgseg.compression.palette.choose import choose_palette, nearest_entries
from imgseg.compression.palette.perception import perceptual
from imgseg.features.histogram import distinct_colours
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import COLORS

_CODES_PER_ENTRY = 2  # A table's three bytes for each colour are the room of so many codes.
_SIZES = (48, 64, 96, 128, 192)
_PALETTE_SHARE = 0.04  # Of the error that a code is worth, what the palette may add to each pixel.


class GifPalettes:
    def __init__(self, census: Census, k: int, fixed: Array | None, loss: float) -> None:
        self.is_opaque, self._loss = bool(census.colours[:, 3].all()), loss
        census = _visible(census)
        # One index is left for transparency, unless every pixel can be exact without it.
        room = COLORS if self.is_opaque and loss == 0 else COLORS - 1
        self._size = min(k, COLORS - 1)
        if fixed is not None:
            self.shared = fixed
        elif not len(census.colours):
            self.shared = np.array([[0, 0, 0, 255]], np.uint8)
        elif loss and not census.is_drawn:
            self.shared = self._smallest_that_serves(census)
        elif len(census.colours) <= min(k, room):  # Common colours first, for shorter codes.
            self.shared = census.colours[np.argsort(-census.counts, kind="stable")]
        else:
            self.shared = choose_palette(census, self._size)
        self._may_vary = fixed is None and k == COLORS and len(census.colours) > len(self.shared)

    def for_frame(self, source: Array, colours: Array, counts: Array) -> Array:
        """For drawing these colours: the shared one, unless another saves more than it costs."""
        if not (self._may_vary and len(colours)):
            return self.shared
        cost = _CODES_PER_ENTRY * min(len(colours), self._size) * error_scale(self._loss)
        error = _error(colours, counts, self.shared)
        if error <= 2 * cost:
            return self.shared
        if len(colours) <= self._size:
            return _filled(colours[np.argsort(-counts, kind="stable")], source)
        census = _visible(pooled_census(source))
        if self._loss == 0 and self.is_opaque and len(census.colours) == COLORS:
            return census.colours
        own = choose_palette(census, self._size)
        return own if error - _error(colours, counts, own) > cost else self.shared

    def _smallest_that_serves(self, census: Census) -> Array:
        """In a photo, colours that are much closer than the loss only crowd LZW's dictionary."""
        allowed = _PALETTE_SHARE * error_scale(self._loss) * census.counts.sum()
        for size in [*(each for each in _SIZES if each < self._size), self._size]:
            palette = choose_palette(census, size)
            if _error(census.colours, census.counts, palette) <= allowed:
                break
        self._size = size
        return palette


def _visible(census: Census) -> Census:
    return Census(*(column[census.colours[:, 3] > 0] for column in census))


def _error(colours: Array, counts: Array, palette: Array) -> float:
    gaps = perceptual(colours) - perceptual(palette)[:, nearest_entries(colours, palette)]
    return float(np.square(gaps).sum(axis=0) @ counts)


def _filled(palette: Array, source: Array) -> Array:
    """With the commonest other colours, as far as the table has room: they lengthen strings."""
    colours, counts, _ = distinct_colours(source)
    others = (colours[:, 3] > 0) & (exact_indices(colours, palette) < 0)
    room = max(1 << len(palette).bit_length(), 4) - 1 - len(palette)
    return np.vstack([palette, colours[others][np.argsort(-counts[others], kind="stable")[:room]]])
