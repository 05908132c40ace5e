"""One picture, prepared once and then compressed at any setting."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.census import Census, take_census, with_channels
from imgseg.compression.palette.choose import choose_palette, is_background, nearest_entries
from imgseg.compression.palette.depth import eight_bit, unrounded
from imgseg.compression.palette.nine_patch import Frame
from imgseg.compression.palette.options import PaletteOptions
from imgseg.compression.palette.perception import busyness, over_grey, perceptual
from imgseg.compression.palette.remapping.remap import Picture, remap
from imgseg.compression.palette.remapping.tradeoff import choose_tradeoff
from imgseg.features.histogram import distinct_colours
from imgseg.features.segments import look_up
from imgseg.io.chunks import Chunk
from imgseg.io.colour import to_srgb
from imgseg.io.image import Image
from imgseg.io.indexed import bit_depth, encode_indexed
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import COLORS, EFFORT, LARGE_EFFORT, LARGE_PIXELS
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice
from imgseg.scoring.fidelity import fidelity

_DEFLATE_LEVELS = (4, 6, 7, 10, 10, 11, 12, 12, 12, 12)  # By effort.


class Setting(NamedTuple):
    k: int
    loss: float
    dither: float | None


class Compressed(NamedTuple):
    data: bytes
    psnr: float  # As seen on mid-grey. Infinite if no pixel changed.
    k: int  # The most colours that it was allowed.


class Compressor:
    """With `exact_frame`, the outermost pixels stay as they are: a nine-patch's markers."""

    def __init__(
        self,
        image: Image,
        options: PaletteOptions,
        file_format: str,
        annotations: Sequence[Chunk] = (),
        exact_frame: bool = False,
    ) -> None:
        fixed = options.palette
        # A fixed palette is in sRGB, a GIF holds no profile, and a grey one suits no palette.
        if fixed is not None or file_format == "gif" or image.bands == 1:
            image = to_srgb(image)
        pixels = eight_bit(image)
        if file_format == "gif" and pixels.shape[2] == 4:
            pixels = _hard_edged(pixels)
        if fixed is not None:
            fixed = _usable_palette(fixed, pixels)
            pixels = with_channels(pixels, fixed.shape[1])
        self._frame = Frame(pixels, image) if exact_frame else None
        if self._frame and fixed is not None:
            fixed = self._frame.added_to(fixed)
        elif self._frame:
            self._frame.check_room(options.k)
        self._image, self._pixels, self._fixed = image, pixels, fixed
        self._format, self._annotations = file_format, annotations
        large = pixels[..., 0].size > LARGE_PIXELS
        self._effort = options.effort or (LARGE_EFFORT if large else EFFORT)
        self._metadata = replace(image.metadata, geotags=())
        self._busyness = busyness(pixels)
        self.histogram = distinct_colours(pixels)
        self.level = _DEFLATE_LEVELS[self._effort - 1]

    @property
    def distinct(self) -> int:
        return len(self.histogram.counts)

    @cached_property
    def census(self) -> Census:
        return take_census(self.histogram, self._busyness)

    @cached_property
    def _original(self) -> Image:
        return Image(unrounded(self._image, self._pixels))

    def run(self, setting: Setting) -> Compressed:
        palette = self._choose(setting.k) if self._fixed is None else self._fixed
        if self._frame and setting.dither is None:  # Stretching turns dither into streaks.
            setting = setting._replace(dither=0)
        indices = self._remap(palette, setting)
        if self._frame:
            palette = self._frame.restore(indices, palette)
        if self._fixed is None:
            used = np.zeros(len(palette), bool)
            used[indices] = True
            if not used.all():
                palette, indices = palette[used], look_up((used.cumsum() - 1).astype("u1"), indices)
        data = encode_indexed(
            indices, palette, self._metadata, self._format, self.level, self._annotations
        )
        psnr = fidelity(self._original, look_up(over_grey(palette), indices), 255).psnr
        return Compressed(data, psnr, setting.k)

    def _choose(self, k: int) -> Array:
        if self._frame is None or self.distinct <= k:
            return choose_palette(self.census, k)
        return self._frame.choose_palette(self.census, k)

    def _remap(self, palette: Array, setting: Setting) -> Array:
        census, index = self.census, self.histogram.rows
        nearest = nearest_entries(census.colours, palette)
        errors = np.square(perceptual(census.colours) - perceptual(palette)[:, nearest]).sum(axis=0)
        if not errors.any() or (setting.loss == 0 and setting.dither == 0):
            return look_up(nearest, index)
        exact = (errors == 0) & is_background(census)
        if palette.shape[1] == 4:
            exact |= census.colours[:, 3] == 0
        error = float(np.average(errors[~exact], weights=census.weights[~exact]))
        natural = 1 - census.flats.sum() / (census.counts.sum() + 1)
        tradeoff = choose_tradeoff(error, natural, setting.loss, setting.dither, self._effort)
        picture = Picture(
            self._pixels, self._busyness, look_up(nearest, index), look_up(exact, index)
        )
        return remap(picture, palette, bit_depth(len(palette)), tradeoff)


def _hard_edged(pixels: Array) -> Array:
    alpha = pixels[..., 3:]
    if ((alpha > 0) & (alpha < 255)).any():
        notice("GIF has no partial transparency, so soft edges become hard; PNG and WebP keep them")
    hard: Array = with_channels(pixels[..., :3], 4) * (alpha >= 128)
    return hard


def _usable_palette(palette: Array, pixels: Array) -> Array:
    """The palette with an invisible entry if the picture needs one, and alpha if either has it."""
    palette = with_channels(palette, 4)
    transparent = pixels.shape[2] == 4
    if (palette[:, 3] < 255).all() and not (transparent and (pixels[..., 3] < 255).all()):
        raise InputError("the palette has no opaque colour, and the picture has; add one")
    if transparent and palette[:, 3].all() and pixels[..., 3].min() < 128:
        if len(palette) == COLORS:
            raise InputError("the palette has no room for transparency; remove one of its colours")
        notice("a transparent entry was added to the palette")
        palette = np.vstack([palette, np.zeros((1, 4), np.uint8)])
    return palette if transparent or (palette[:, 3] < 255).any() else palette[:, :3]
