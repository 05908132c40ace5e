"""Paints a GIF's frames: which index is transparent, and what each pixel may be coded as."""

import numpy as np

from imgseg.compression.animation.changes import packed
from imgseg.compression.animation.gif_palettes import GifPalettes
from imgseg.compression.animation.painting import Change, Painted, Style, exact_indices, remapped
from imgseg.compression.animation.survey import is_pixel_art
from imgseg.compression.entropy.coder import Coded, encode
from imgseg.compression.entropy.loss import freedom_of, visibility
from imgseg.compression.entropy.strings import Choices, Freedom
from imgseg.compression.palette.census import Census
from imgseg.compression.palette.choose import nearest_entries
from imgseg.features.histogram import distinct_colours
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.defaults import COLORS
from imgseg.runtime.jit import kernel

_DRAWN = 12  # Letters hide no error, and so are drawn this much closer than a photo.
_LASTING = 3  # A pixel that stays for the next frame is seen longer, and so is drawn closer.
_WORTH_LOSS = 0.93  # Text is drawn exactly, unless loss gets the bytes down to this share.


class GifPainter:
    """GIF cannot draw transparency, so whoever calls this clears what is to vanish."""

    alignment, draws_transparency = 1, False

    def __init__(self, census: Census, k: int, fixed: Array | None, style: Style) -> None:
        self._palettes, self._style = GifPalettes(census, k, fixed, style.loss), style
        self.palette = self._palettes.shared
        self._is_drawn, self._is_pixel_art = census.is_drawn, is_pixel_art(census)
        self._backgrounds = packed(census.colours[census.backgrounds])

    def paint(self, change: Change) -> Painted:
        source, shown, style = change.source, change.shown, self._style
        drawn = change.outdated & (source[..., 3] > 0)
        colours, counts, rows = distinct_colours(source, drawn)
        palette = self._palettes.for_frame(source, colours, counts)
        nearest = self._nearest(source, palette, colours, rows)
        target = shown.copy()
        np.copyto(packed(target), packed(palette).take(nearest, mode="clip"), where=drawn)
        own, stays = exact_indices(target, palette), packed(target) == packed(shown)
        keep = self._transparent_index(len(palette), own[~stays], stays)
        table = np.vstack([palette, np.zeros((int(keep == len(palette)), 4), np.uint8)])
        if keep is None:  # Then the palette has every colour of the source.
            choices = Choices(*[np.where(own < 0, exact_indices(source, palette), own)] * 2)
        else:
            choices = Choices(np.where(own < 0, keep, own), np.where(stays, keep, own))
        freedom = None
        is_free = np.append(~np.isin(packed(colours), self._backgrounds), False)
        if style.loss and not (style.ordered or self._is_pixel_art) and is_free.any():
            seen = (
                _DRAWN if self._is_drawn else visibility(source) * (1 + _LASTING * change.lasting)
            )
            dither = (style.dither or 0) if self._is_drawn else style.dither
            freedom = freedom_of(
                source, nearest, table, is_free[rows] * seen, style.loss, dither, keep, shown
            )
        indices, data = self._code(choices, freedom)
        indices = indices.reshape(drawn.shape)
        np.copyto(packed(shown), packed(table)[indices], where=keep is None or indices != keep)
        return Painted(data, keep, None if palette is self.palette else palette)

    def _nearest(self, source: Array, palette: Array, colours: Array, rows: Array) -> Array:
        """H×W indices. They are dithered here only where the coder will have no freedom to."""
        if not len(colours):
            return np.zeros(rows.shape, np.uint8)
        entries, style = nearest_entries(colours, palette), self._style
        if np.array_equal(palette[entries], colours) or (style.loss and not style.ordered):
            return entries.take(rows)
        invisible = np.zeros((int(source[..., 3].min() == 0), 4), np.uint8)
        return remapped(source, np.vstack([palette, invisible]), style)

    def _transparent_index(self, entries: int, needed: Array, stays: Array) -> int | None:
        """An index that no drawn pixel needs: the first past the palette, if that costs no bit."""
        if self._palettes.is_opaque and not stays.any():
            return None
        spare = np.flatnonzero(np.bincount(needed, minlength=entries) == 0)
        if entries.bit_count() == 1 and len(spare):
            return int(spare[-1])
        return entries if entries < COLORS else None

    def _code(self, choices: Choices, freedom: Freedom | None) -> Coded:
        if freedom is not None and not self._is_drawn:
            return encode(choices, freedom)
        exact = encode(choices, look_ahead=self._style.effort > 2)
        if freedom is not None:
            lossy = encode(choices, freedom)
            return lossy if len(lossy.data) < _WORTH_LOSS * len(exact.data) else exact
        other = encode(Choices(choices.first, _kept_where_busy(choices)))
        return min(exact, other, key=lambda coded: len(coded.data))


def _kept_where_busy(choices: Choices) -> Array:
    """Transparency only where it hides detail, which suits sprites on a plain ground."""
    own, kept = (frozen(each, np.uint8).ravel() for each in choices)
    symbols = own.copy()
    _keep_busy_spans(own, kept, symbols)
    return symbols


@kernel
def _keep_busy_spans(own: Array, kept: Array, symbols: Array) -> None:
    """In each span of unchanged pixels, keep all after the first run, unless that is one run."""
    start = 1
    while start < len(own):
        while start < len(own) and (own[start] == kept[start] or own[start] == own[start - 1]):
            start += 1
        stop, is_busy = start + 1, False
        while stop < len(own) and own[stop] != kept[stop]:
            is_busy |= own[stop] != own[stop - 1]
            stop += 1
        for at in range(start, stop if is_busy else start):
            symbols[at] = kept[at]
        start = stop
