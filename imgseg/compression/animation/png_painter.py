"""Paints the frames of an APNG or a WebP, which share one palette and code as stills do."""

import numpy as np
import PIL.Image

from imgseg.compression.animation.changes import packed
from imgseg.compression.animation.painting import Change, Painted, Style, exact_indices, remapped
from imgseg.compression.entropy.loss import error_scale
from imgseg.compression.entropy.streams import deflate_at
from imgseg.compression.palette.census import Census
from imgseg.compression.palette.choose import choose_palette
from imgseg.compression.palette.fitted import FittedPalette
from imgseg.io.indexed import bit_depth, deflate_rows, packed_rows, save_with_pillow
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import COLORS

_TRIAL_LEVEL = 5
_SPARE_SHARE = 0.02  # Half the colours serve if their error is under this share of the loss's.


class PngPainter:
    alignment, draws_transparency = 1, True

    def __init__(self, census: Census, k: int, fixed: Array | None, style: Style) -> None:
        fixed = _chosen(census, k, style.loss) if fixed is None else fixed
        self.palette, self._style, self._started = fixed, style, False
        # A transparent entry lets a pixel stay, but is not worth more bits for every pixel.
        has_room = len(fixed) < 1 << bit_depth(len(fixed))
        if fixed[:, 3].all() and has_room:
            self.palette = np.vstack([fixed, np.zeros((1, 4), np.uint8)])
        self._colours = fixed
        self._keep = next(iter(np.flatnonzero(self.palette[:, 3] == 0).tolist()), None)

    def paint(self, change: Change) -> Painted:
        indices = remapped(change.source, self._colours, self._style)
        before = exact_indices(change.shown, self.palette)
        indices = np.where(change.outdated, indices, before).astype(np.uint8)
        stays = indices == before
        packed(change.shown)[:] = packed(self.palette)[indices]
        ways: list[tuple[Array, int | None]] = [(indices, None)]
        # Decoders round differently where they blend, so only what is opaque is laid over.
        if self._started and self._keep is not None and (change.shown[~stays, 3] == 255).all():
            ways.append((np.where(stays, self._keep, indices).astype(np.uint8), self._keep))
        self._started = True
        best, transparent = min(ways, key=lambda way: len(deflate_rows(way[0], _TRIAL_LEVEL)))
        return Painted(self._encode(best), transparent)

    def _encode(self, indices: Array) -> bytes:
        rows = packed_rows(indices, bit_depth(len(self.palette)))
        return deflate_rows(rows, lambda lines: deflate_at(self._style.effort, lines))


class WebpPainter(PngPainter):
    alignment = 2

    def _encode(self, indices: Array) -> bytes:
        picture = PIL.Image.fromarray(self.palette[indices])
        return save_with_pillow(picture, "webp", lossless=True, exact=True)


def _chosen(census: Census, k: int, loss: float) -> Array:
    if len(census.colours) <= k or k < COLORS:
        return choose_palette(census, k)
    half = choose_palette(census, COLORS // 2)
    if FittedPalette(census, half).error < _SPARE_SHARE * error_scale(loss):
        return half
    return choose_palette(census, COLORS - int(census.colours[:, 3].all()))
