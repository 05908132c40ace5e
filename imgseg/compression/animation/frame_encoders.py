"""Encodes the changed rectangle of one frame as APNG, WebP or GIF data.

The three encoders share an interface. `palette` is the file's global palette, `encode_rectangle`
compresses a `DirtyRectangle`, `alignment` is the grid on which a rectangle must start, and
`draws_transparency` says whether a frame can make a pixel transparent again.
"""

from typing import NamedTuple

import numpy as np
import PIL.Image

from imgseg.compression.animation.frames import as_uint32, is_pixel_art, pooled_histogram
from imgseg.compression.entropy.deflate import deflate_at
from imgseg.compression.entropy.lzw import DistortionModel, ExactSymbols, LzwResult, encode_lzw
from imgseg.compression.palette.gif import (
    distortion_model,
    error_scale,
    transparent_entry,
    visibility,
)
from imgseg.compression.palette.histogram import WeightedHistogram, weighted_histogram
from imgseg.compression.palette.mapping import AnalysedPixels, PaletteMapping
from imgseg.compression.palette.options import COLORS
from imgseg.compression.palette.perception import activity_map, perceptual
from imgseg.compression.palette.quantise import nearest_entries, quantise
from imgseg.features.histogram import distinct_colours
from imgseg.io.pillow import save_with_pillow
from imgseg.io.png.chunks import bit_depth
from imgseg.io.png.writing import deflate_rows, packed_rows
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel

_TRIAL_LEVEL = 5  # The level of deflate at which two ways to store an APNG frame are compared.
# A palette of 128 colours is enough if its mean squared error is below this share of the squared
# error that `loss` trades for bytes, which `error_scale` gives.
_SPARE_SHARE = 0.02

# The three bytes of an entry in a local colour table cost about as much as this many LZW codes.
_CODES_PER_ENTRY = 2
# A GIF of a video takes the first of these palette sizes whose mean squared error is at most this
# share of `error_scale`.
_SIZES = (48, 64, 96, 128, 192)
_PALETTE_SHARE = 0.04

# Text and drawings mask no error, so errors in them weigh this many times as much as in a photo.
_DRAWING_WEIGHT = 12
_LASTING_WEIGHT = 3  # The extra weight of an error in a pixel that stays on view in the next frame.
_WORTH_LOSS = 0.93  # A drawing is coded exactly, unless loss shrinks it to this share of the bytes.


class DirtyRectangle(NamedTuple):
    """The part of a frame that has to be encoded. Every array is H×W, or H×W×4 for colours."""

    source: Array  # The colours that the rectangle should show.
    shown: Array  # The colours that it shows so far. The frame encoder updates them.
    outdated: Array  # The pixels to draw. The others must stay as they are.
    lasting: Array  # The pixels that do not change in the next frame.


class FrameSettings(NamedTuple):
    """The user's settings, as they apply to every frame. `ordered` selects ordered dither."""

    loss: float
    dither: float | None
    ordered: bool
    effort: int


class EncodedRectangle(NamedTuple):
    """A rectangle's compressed pixels, its transparent index, and any local palette."""

    data: bytes
    transparent: int | None
    palette: Array | None = None


def remap_frame(source: Array, palette: Array, settings: FrameSettings) -> Array:
    """Return the H×W palette indices that the still-image encoder would choose for these pixels."""
    distinct, activity = distinct_colours(source), activity_map(source)
    mapping = PaletteMapping(weighted_histogram(source, distinct, activity), palette)
    pixels = AnalysedPixels(source, activity, distinct.rows)
    if settings.ordered:
        return mapping.ordered(pixels, settings.dither)
    return mapping.diffused(pixels, settings.loss, settings.dither, settings.effort)


def exact_indices(colours: Array, palette: Array) -> Array:
    """Return the index of each RGBA colour in the palette, or −1 where the palette lacks it."""
    order = np.argsort(as_uint32(palette), kind="stable").astype(np.int16)
    found = np.empty(colours.shape[:-1], np.int16)
    _find(frozen(as_uint32(colours)).ravel(), as_uint32(palette)[order], order, found.ravel())
    return found


@kernel
def _find(colours: Array, entries: Array, numbers: Array, found: Array) -> None:
    """Fill `found` with each packed colour's palette index, or with −1 if the palette lacks it.

    `entries` is the sorted palette, and `numbers` has their original indices. A run of equal
    colours needs only one binary search.
    """
    for at in range(len(colours)):
        if at and colours[at] == colours[at - 1]:
            found[at] = found[at - 1]
            continue
        low, high = 0, len(entries) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if entries[middle] < colours[at] else (low, middle)
        found[at] = numbers[low] if entries[low] == colours[at] else -1


class PngFrameEncoder:
    """Encodes the frames of an APNG, which share one palette and are remapped like stills."""

    alignment, draws_transparency = 1, True

    def __init__(
        self, histogram: WeightedHistogram, k: int, fixed: Array | None, settings: FrameSettings
    ) -> None:
        fixed = _shared_palette(histogram, k, settings.loss) if fixed is None else fixed
        self.palette, self._settings, self._started = fixed, settings, False
        # A transparent entry lets a pixel show the previous frame, but is not worth a greater bit
        # depth.
        has_room = len(fixed) < 1 << bit_depth(len(fixed))
        if fixed[:, 3].all() and has_room:
            self.palette = np.vstack([fixed, np.zeros((1, 4), np.uint8)])
        self._colours, self._keep = fixed, transparent_entry(self.palette)

    def encode_rectangle(self, change: DirtyRectangle) -> EncodedRectangle:
        """Encode a rectangle, with unchanged pixels made transparent if that deflates better."""
        indices = remap_frame(change.source, self._colours, self._settings)
        before = exact_indices(change.shown, self.palette)
        indices = np.where(change.outdated, indices, before).astype(np.uint8)
        stays = indices == before
        as_uint32(change.shown)[:] = as_uint32(self.palette)[indices]
        variants: list[tuple[Array, int | None]] = [(indices, None)]
        # Decoders round differently when they blend, so only opaque pixels are drawn over a frame.
        if self._started and self._keep is not None and (change.shown[~stays, 3] == 255).all():
            variants.append((np.where(stays, self._keep, indices).astype(np.uint8), self._keep))
        self._started = True
        best, transparent = min(
            variants, key=lambda variant: len(deflate_rows(variant[0], _TRIAL_LEVEL))
        )
        return EncodedRectangle(self._encode(best), transparent)

    def _encode(self, indices: Array) -> bytes:
        rows = packed_rows(indices, bit_depth(len(self.palette)))
        return deflate_rows(rows, lambda lines: deflate_at(self._settings.effort, lines))


class WebpFrameEncoder(PngFrameEncoder):
    """Encodes frames as lossless WebP, whose rectangles must start at even coordinates."""

    alignment = 2

    def _encode(self, indices: Array) -> bytes:
        picture = PIL.Image.fromarray(self.palette[indices])
        return save_with_pillow(picture, "webp", lossless=True, exact=True)


def _shared_palette(histogram: WeightedHistogram, k: int, loss: float) -> Array:
    """Choose the one palette, of at most `k` colours, that all frames of an APNG or WebP use.

    When an opaque animation has to be reduced to 256 colours, one entry is left free for
    transparency.
    """
    if len(histogram.colours) <= k or k < COLORS:
        return quantise(histogram, k)
    half = quantise(histogram, COLORS // 2)
    if PaletteMapping(histogram, half).error < _SPARE_SHARE * error_scale(loss):
        return half
    return quantise(histogram, COLORS - int(histogram.colours[:, 3].all()))


class GifPalettes:
    """Chooses a GIF's global palette, and a local palette for any frame that gains by one."""

    def __init__(
        self, histogram: WeightedHistogram, k: int, fixed: Array | None, loss: float
    ) -> None:
        self.is_opaque, self._loss = bool(histogram.colours[:, 3].all()), loss
        histogram = _visible(histogram)
        # One index is left for transparency, unless every pixel can be exact without it.
        room = COLORS if self.is_opaque and loss == 0 else COLORS - 1
        self._size = min(k, COLORS - 1)
        if fixed is not None:
            self.shared = fixed
        elif not len(histogram.colours):
            self.shared = np.array([[0, 0, 0, 255]], np.uint8)
        elif loss and not histogram.is_drawn:
            self.shared = self._smallest_adequate_palette(histogram)
        elif len(histogram.colours) <= min(k, room):  # Common colours first, for shorter codes.
            self.shared = histogram.colours[np.argsort(-histogram.counts, kind="stable")]
        else:
            self.shared = quantise(histogram, self._size)
        self._may_vary = fixed is None and k == COLORS and len(histogram.colours) > len(self.shared)

    def for_frame(self, source: Array, colours: Array, counts: Array) -> Array:
        """Return the global palette, or a local one if it removes enough error to pay for itself.

        `source` is the frame's changed rectangle. `colours` are the distinct colours to draw in it,
        and `counts` their numbers of pixels.
        """
        if not (self._may_vary and len(colours)):
            return self.shared
        cost = _CODES_PER_ENTRY * min(len(colours), self._size) * error_scale(self._loss)
        error = _total_error(colours, counts, self.shared)
        if error <= 2 * cost:
            return self.shared
        if len(colours) <= self._size:
            return _fill_colour_table(colours[np.argsort(-counts, kind="stable")], source)
        histogram = _visible(pooled_histogram(source))
        if self._loss == 0 and self.is_opaque and len(histogram.colours) == COLORS:
            return histogram.colours
        own = quantise(histogram, self._size)
        return own if error - _total_error(colours, counts, own) > cost else self.shared

    def _smallest_adequate_palette(self, histogram: WeightedHistogram) -> Array:
        """Return the smallest palette whose error is negligible beside that of lossy LZW.

        In a photo, colours that are much closer together than LZW's errors only crowd its
        dictionary. Local palettes are then limited to the same size.
        """
        allowed = _PALETTE_SHARE * error_scale(self._loss) * histogram.counts.sum()
        for size in [*(each for each in _SIZES if each < self._size), self._size]:
            palette = quantise(histogram, size)
            if _total_error(histogram.colours, histogram.counts, palette) <= allowed:
                break
        self._size = size
        return palette


def _visible(histogram: WeightedHistogram) -> WeightedHistogram:
    """Drop the fully transparent colours from a histogram."""
    return histogram.only(histogram.colours[:, 3] > 0)


def _total_error(colours: Array, counts: Array, palette: Array) -> float:
    """Sum the squared perceptual errors of mapping pixels to their nearest palette entries.

    `colours` is N×4, and `counts` has the number of pixels of each.
    """
    gaps = perceptual(colours) - perceptual(palette)[:, nearest_entries(colours, palette)]
    return float(np.square(gaps).sum(axis=0) @ counts)


def _fill_colour_table(palette: Array, source: Array) -> Array:
    """Fill the spare rows of a local colour table with the frame's commonest other colours.

    Unchanged pixels can then be coded as their own colour too, which allows longer strings.
    """
    colours, counts, _ = distinct_colours(source)
    others = (colours[:, 3] > 0) & (exact_indices(colours, palette) < 0)
    room = max(1 << len(palette).bit_length(), 4) - 1 - len(palette)
    return np.vstack([palette, colours[others][np.argsort(-counts[others], kind="stable")[:room]]])


class GifFrameEncoder:
    """Encodes the frames of a GIF, letting LZW choose between a pixel's colour and transparency.

    A GIF frame cannot make a pixel transparent again, so the caller clears whatever is to vanish.
    """

    alignment, draws_transparency = 1, False

    def __init__(
        self, histogram: WeightedHistogram, k: int, fixed: Array | None, settings: FrameSettings
    ) -> None:
        self._palettes, self._settings = GifPalettes(histogram, k, fixed, settings.loss), settings
        self.palette = self._palettes.shared
        self._is_drawn, self._is_pixel_art = histogram.is_drawn, is_pixel_art(histogram)
        self._backgrounds = as_uint32(histogram.colours[histogram.backgrounds])

    def encode_rectangle(self, change: DirtyRectangle) -> EncodedRectangle:
        """Encode a rectangle, and update `change.shown` to what a player will show."""
        source, shown, settings = change.source, change.shown, self._settings
        drawn = change.outdated & (source[..., 3] > 0)
        colours, counts, rows = distinct_colours(source, drawn)
        palette = self._palettes.for_frame(source, colours, counts)
        nearest = self._nearest(source, palette, colours, rows)
        target = shown.copy()  # What the rectangle shows if LZW adds no error.
        np.copyto(as_uint32(target), as_uint32(palette).take(nearest, mode="clip"), where=drawn)
        own, stays = exact_indices(target, palette), as_uint32(target) == as_uint32(shown)
        keep = self._transparent_index(len(palette), own[~stays], stays)
        table = np.vstack([palette, np.zeros((int(keep == len(palette)), 4), np.uint8)])
        if keep is None:  # Then the palette has every colour of the source.
            choices = ExactSymbols(*[np.where(own < 0, exact_indices(source, palette), own)] * 2)
        else:
            choices = ExactSymbols(np.where(own < 0, keep, own), np.where(stays, keep, own))
        distortion = None
        # Backgrounds get no error. Nor do pixels that are not drawn, whose row is −1.
        is_free = np.append(~np.isin(as_uint32(colours), self._backgrounds), False)
        if settings.loss and not (settings.ordered or self._is_pixel_art) and is_free.any():
            importance = is_free[rows] * (
                _DRAWING_WEIGHT
                if self._is_drawn
                else visibility(source) * (1 + _LASTING_WEIGHT * change.lasting)
            )
            dither = (settings.dither or 0) if self._is_drawn else settings.dither
            distortion = distortion_model(
                source, nearest, table, importance, settings.loss, dither, keep, shown
            )
        indices, data = self._code(choices, distortion)
        indices = indices.reshape(drawn.shape)
        np.copyto(
            as_uint32(shown), as_uint32(table)[indices], where=keep is None or indices != keep
        )
        return EncodedRectangle(data, keep, None if palette is self.palette else palette)

    def _nearest(self, source: Array, palette: Array, colours: Array, rows: Array) -> Array:
        """Return H×W palette indices, dithered unless lossy LZW will do the dithering later.

        `rows` gives each pixel's index in `colours`, the distinct colours to draw.
        """
        if not len(colours):
            return np.zeros(rows.shape, np.uint8)
        entries, settings = nearest_entries(colours, palette), self._settings
        if np.array_equal(palette[entries], colours) or (settings.loss and not settings.ordered):
            return entries.take(rows)
        invisible = np.zeros((int(source[..., 3].min() == 0), 4), np.uint8)
        return remap_frame(source, np.vstack([palette, invisible]), settings)

    def _transparent_index(self, entries: int, needed: Array, stays: Array) -> int | None:
        """Choose a frame's transparent index, or return None if none is free or none is needed.

        It is normally the first index past the palette's `entries`. If that would widen the LZW
        codes, an entry that the frame does not use is taken instead. `needed` has the indices of
        the pixels to draw, and `stays` masks the unchanged pixels.
        """
        if self._palettes.is_opaque and not stays.any():
            return None
        spare = np.flatnonzero(np.bincount(needed, minlength=entries) == 0)
        if entries.bit_count() == 1 and len(spare):
            return int(spare[-1])
        return entries if entries < COLORS else None

    def _code(self, choices: ExactSymbols, distortion: DistortionModel | None) -> LzwResult:
        """Compress a rectangle's indices with LZW, which is lossy if `distortion` is given.

        A lossy drawing is also coded exactly, in case that takes hardly more bytes. Without loss,
        two ways of coding the unchanged pixels are tried.
        """
        if distortion is not None and not self._is_drawn:
            return encode_lzw(choices, distortion)
        exact = encode_lzw(choices, look_ahead=self._settings.effort > 2)
        if distortion is not None:
            lossy = encode_lzw(choices, distortion)
            return lossy if len(lossy.data) < _WORTH_LOSS * len(exact.data) else exact
        other = encode_lzw(ExactSymbols(choices.first, _kept_where_busy(choices)))
        return min(exact, other, key=lambda coded: len(coded.data))


def _kept_where_busy(choices: ExactSymbols) -> Array:
    """Return palette indices in which only unchanged spans of several colours are transparent.

    This suits sprites on a plain background, whose runs are better left unbroken.
    """
    own, kept = (frozen(each, np.uint8).ravel() for each in choices)
    symbols = own.copy()
    _keep_busy_spans(own, kept, symbols)
    return symbols


@kernel
def _keep_busy_spans(own: Array, kept: Array, symbols: Array) -> None:
    """Write the transparent index into each span of unchanged pixels that holds several colours.

    Pixels at the start of a span that continue the previous run keep their own index.
    """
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
