"""One picture, prepared once and then compressed at any setting."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from imgseg.compression.entropy.streams import deflate_at
from imgseg.compression.palette.census import take_census, with_channels
from imgseg.compression.palette.choose import choose_palette
from imgseg.compression.palette.damage import DamageCheck
from imgseg.compression.palette.depth import eight_bit, unrounded
from imgseg.compression.palette.fitted import FittedPalette, Pixels
from imgseg.compression.palette.nine_patch import Frame
from imgseg.compression.palette.options import PaletteOptions
from imgseg.compression.palette.perception import busyness, over_grey
from imgseg.compression.palette.remapping.refit import MEANS_FOR_THE_EYE, refit
from imgseg.compression.palette.remapping.tradeoff import share_of_colours
from imgseg.core.image import Image
from imgseg.features.histogram import distinct_colours
from imgseg.io.chunks import Chunk
from imgseg.io.derived import for_palette
from imgseg.io.indexed import Deflate, bit_depth, encode_indexed
from imgseg.labels.segments import look_up
from imgseg.metrics.fidelity import fidelity
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import COLORS, EFFORT, LARGE_EFFORT, LARGE_PIXELS
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice
from imgseg.runtime.precompile import precompile_if_needed
from imgseg.runtime.threads import cached, row_bands

_MANY_COLOURS = 128  # Whoever asks for no more wants them all.


class Setting(NamedTuple):
    k: int
    loss: float
    dither: float | None


class Indexed(NamedTuple):
    indices: Array  # H×W
    palette: Array


class Compressed(NamedTuple):
    data: bytes
    psnr: float  # As seen on mid-grey. Infinite if no pixel changed.
    k: int  # The most colours that it was allowed.
    damage: str | None = None  # What is wrong, if some block is far worse than it should be.


class Compressor:
    """With `exact_frame`, the outermost pixels stay as they are: a nine-patch's markers."""

    def __init__(
        self,
        image: Image,
        options: PaletteOptions,
        file_format: str,
        notes: Sequence[Chunk] = (),
        exact_frame: bool = False,
    ) -> None:
        from imgseg.compression.palette.rehearsal import rehearse

        precompile_if_needed(rehearse)
        fixed = options.palette
        image = for_palette(image, file_format, srgb=fixed is not None)
        colours = eight_bit(image)
        if file_format == "gif" and colours.shape[2] == 4:
            colours = hard_edged(colours)
        if fixed is not None:
            fixed = usable_palette(fixed, colours)
            colours = with_channels(colours, fixed.shape[1])
        self._frame = Frame(colours, image) if exact_frame else None
        if self._frame and fixed is not None:
            fixed = self._frame.added_to(fixed)
        elif self._frame:
            self._frame.check_room(options.k)
        self._image, self._fixed, self._format = image, fixed, file_format
        self._notes, self._ordered = notes, options.dither_pattern == "ordered"
        self._means = MEANS_FOR_THE_EYE if options.min_psnr is None else 0.0
        large = image.width * image.height > LARGE_PIXELS
        self._effort = options.effort or (LARGE_EFFORT if large else EFFORT)
        self.deflate = partial(deflate_at, self._effort)
        histogram = distinct_colours(colours)
        self.pixels = Pixels(colours, busyness(colours), histogram.rows)
        self.census = take_census(colours, histogram, self.pixels.busyness)
        self.framed = exact_frame

    @property
    def distinct(self) -> int:
        return len(self.census.counts)

    @property
    def fewest(self) -> int:
        """The fewest colours that can be asked for."""
        return max(self._frame.fewest, 2) if self._frame else 2

    @property
    def undithered(self) -> bool:
        """Whether only a request for dither gets any. Stretching a nine-patch would streak it."""
        return not self._ordered and (self.framed or self.census.is_flat_art)

    def run_plainly(self, k: int, loss: float, dither: float | None) -> Compressed:
        """At the caller's settings, with no limit to meet."""
        fitted = self.fit(k)
        if self.census.is_flat_art and self._fixed is None and not fitted.exact:
            fewer = max(round(k * share_of_colours(fitted.error, loss)), self.fewest)
            fitted = self.fit(fewer) if k > _MANY_COLOURS and fewer < k else fitted
        setting = Setting(k, loss, dither)
        return self.finish(self.remap(fitted, setting), setting)

    def finish(self, picture: Indexed, setting: Setting, data: bytes | None = None) -> Compressed:
        """The picture's file, which may be given as `data`, and how true it is to the original."""
        shown = look_up(picture.palette, picture.indices)
        # A nine-patch's frame takes entries that the picture within it cannot use.
        free = setting.k - self._frame.fewest + 1 if self._frame else setting.k
        check = DamageCheck(max(free, 1), setting.loss, self._fixed is not None)
        check.compare(self.pixels.colours, shown)
        psnr = self.psnr(picture) if shown.shape[2] == 4 else self._psnr(shown)
        return Compressed(data or self.encode(picture), psnr, setting.k, check.damage)

    def fit(self, k: int) -> FittedPalette:
        if self._fixed is not None:
            palette = self._fixed
        elif self._frame is None or self.distinct <= k:
            palette = choose_palette(self.census, k)
        else:
            palette = self._frame.choose_palette(self.census, k)
        return FittedPalette(self.census, palette)

    def remap(self, fitted: FittedPalette, setting: Setting, rows: Pixels | None = None) -> Indexed:
        """The whole picture, or only some `rows` of it."""
        pixels, dither = rows or self.pixels, setting.dither
        if dither is None and self.undithered:
            dither = 0
        if self._ordered:
            indices = fitted.ordered(pixels, dither)
        elif self._format == "gif" and setting.loss and not fitted.exact:
            from imgseg.compression.palette.gif import remap_for_gif

            indices = remap_for_gif(fitted, pixels, setting.loss, dither, self.census.is_drawn)
        else:
            indices = fitted.diffused(pixels, setting.loss, dither, self._effort)
        if self._fixed is not None:  # Of equal entries, the first is used.
            firsts = (self._fixed[:, np.newaxis] == self._fixed).all(axis=2).argmax(axis=1)
            indices = look_up(firsts.astype(np.uint8), indices)
        if self._frame and rows is None:
            return Indexed(indices, self._frame.restore(indices, fitted.palette))
        if fitted.exact or not setting.loss or self._frame or self._fixed is not None:
            return Indexed(indices, fitted.palette)
        palette = refit(fitted.palette, fitted.movable, pixels.colours, indices, self._means)
        return Indexed(indices, palette)

    def encode(self, picture: Indexed, deflate: int | Deflate | None = None) -> bytes:
        if self._format == "gif":  # Untidied, since LZW's strings were chosen for these indices.
            from imgseg.compression.palette.gif import encode_gif

            return encode_gif(*picture, self._notes)
        indices, palette = _tidied(picture) if self._fixed is None else picture
        metadata, deflate = self._image.metadata, deflate or self.deflate
        return encode_indexed(indices, palette, metadata, self._format, deflate, self._notes)

    def header_bytes(self, palette: Array) -> int:
        """About what a file takes for all but its pixels."""
        every_entry = np.arange(len(palette), dtype=np.uint8)[np.newaxis]
        return len(self.encode(Indexed(every_entry, palette), 1)) - len(palette)

    def psnr(self, picture: Indexed) -> float:
        return self._psnr(look_up(over_grey(picture.palette), picture.indices))

    def _psnr(self, on_grey: Array) -> float:
        return fidelity(self._original, on_grey, 255).psnr

    @cached
    def _original(self) -> Image:
        return Image(unrounded(self._image, self.pixels.colours))


def best_result(compressor: Compressor, options: PaletteOptions) -> Compressed:
    """At the given settings, or at the best that meet a limit."""
    if options.limited:
        from imgseg.compression.palette.search import within_limits

        return within_limits(compressor, options)
    loss = options.plain_loss(compressor.census.is_flat_art)
    return compressor.run_plainly(options.k, loss, options.dither)


def vetted(result: Compressed, replaces: bytes | None = None) -> Compressed:
    """The result, with a notice if it is damaged. A damaged one never `replaces` a file."""
    if result.damage is None:
        return result
    if replaces is None:
        notice(f"check the result, since {result.damage}")
        return result
    notice(f"the original is kept, since in the result {result.damage}")
    return Compressed(replaces, math.inf, result.k)


def _tidied(picture: Indexed) -> Indexed:
    """Without unused entries. A background comes first, so that the filter byte is in its run."""
    indices, palette = picture
    counts = np.zeros(len(palette), np.int64)
    for rows in row_bands(indices.shape):
        counts += np.bincount(indices[rows].ravel(), minlength=len(palette))
    order = np.flatnonzero(counts)
    if palette.shape[1] == 3 and 2 * counts.max() > indices.size:
        order = np.roll(order, -counts[order].argmax())
    if np.array_equal(order, np.arange(len(palette))):
        return picture
    places = np.zeros(len(palette), np.uint8)
    places[order] = np.arange(len(order))
    return Indexed(look_up(places, indices), palette[order])


def hard_edged(pixels: Array) -> Array:
    """RGBA for a GIF, in which a pixel is opaque or invisible."""
    alpha = pixels[..., 3:]
    if ((alpha > 0) & (alpha < 255)).any():
        notice("GIF has no partial transparency, so soft edges become hard; PNG and WebP keep them")
    hard: Array = with_channels(pixels[..., :3], 4) * (alpha >= 128)
    return hard


def usable_palette(palette: Array, pixels: Array) -> Array:
    """The palette with an invisible entry if the picture needs one, and alpha if either has it."""
    palette, size = with_channels(palette, 4), len(palette)
    transparent = pixels.shape[2] == 4
    if (palette[:, 3] < 255).all() and not (transparent and (pixels[..., 3] < 255).all()):
        raise InputError("`palette` has no opaque colour, and the picture has; add one")
    if transparent and palette[:, 3].all() and pixels[..., 3].min() < 128:
        if size == COLORS:
            raise InputError("`palette` has no room for transparency; remove one of its colours")
        text = f"a transparent entry was added to the palette, as index {size}"
        if (depth := bit_depth(size + 1)) > bit_depth(size):
            text += f", so a pixel takes {depth} bits and not {bit_depth(size)}"
            text += "; to avoid that, make one of its colours transparent, as in #ff00ff00"
        notice(text)
        palette = np.vstack([palette, np.zeros((1, 4), np.uint8)])
    return palette if transparent or (palette[:, 3] < 255).any() else palette[:, :3]
