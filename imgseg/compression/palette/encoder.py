"""The encoder of still images, which runs the stages of palette compression in order.

It builds the weighted histogram, quantises it to a palette, remaps the pixels, refits the palette,
checks for damage and writes the file. Only the first stage is independent of the setting, so rate
control can repeat the others cheaply.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from imgseg.compression.entropy.deflate import deflate_at
from imgseg.compression.palette.damage import DamageCheck
from imgseg.compression.palette.gif import encode_gif, remap_for_gif
from imgseg.compression.palette.histogram import weighted_histogram
from imgseg.compression.palette.mapping import (
    BLOCK_MEAN_WEIGHT,
    AnalysedPixels,
    PaletteMapping,
    refit,
)
from imgseg.compression.palette.options import PaletteOptions
from imgseg.compression.palette.perception import (
    activity_map,
    choose_tradeoff,
    over_grey,
    share_of_colours,
)
from imgseg.compression.palette.preparation import (
    binarise_alpha,
    to_eight_bits,
    unrounded_reference,
    usable_palette,
    with_channels,
)
from imgseg.compression.palette.quantise import nearest_entries, quantise
from imgseg.compression.palette.remap import RemapInput, remap
from imgseg.core.image import Image
from imgseg.core.metadata import Chunk
from imgseg.features.histogram import distinct_colours
from imgseg.io.derived import for_palette
from imgseg.io.png.writing import encode_indexed
from imgseg.labels.segments import look_up
from imgseg.metrics.fidelity import fidelity
from imgseg.runtime.arrays import Array
from imgseg.runtime.notices import notice
from imgseg.runtime.precompile import precompile_if_needed
from imgseg.runtime.threads import cached, row_bands

# Flat art may get fewer colours than `k` only if `k` exceeds this. A smaller `k` is taken to be
# deliberate.
_MANY_COLOURS = 128


class EncoderSetting(NamedTuple):
    """The parameters that trade size against quality. A `dither` of None suits the picture."""

    k: int
    loss: float
    dither: float | None


class IndexedImage(NamedTuple):
    """A picture as palette indices and the colours that they stand for."""

    indices: Array  # H×W
    palette: Array


class CompressedFile(NamedTuple):
    """The bytes of a compressed file, with what is known of its quality."""

    data: bytes
    psnr: float  # In dB, with transparency shown over mid-grey. It is infinite if no pixel changed.
    k: int  # The most colours that the encoder was allowed.
    damage: str | None = None  # This says where the colours are badly off, if they are anywhere.
    quality: float | None = None  # Its SSIMULACRA2, if the options asked for that.

    @classmethod
    def unchanged(cls, data: bytes, k: int) -> "CompressedFile":
        """Return a file's own bytes as the result of compressing it."""
        return cls(data, math.inf, k, quality=100.0)


class StillEncoder:
    """Analyses one picture once, and then encodes it at any setting.

    `ancillary` holds the metadata chunks that the output should carry.
    """

    def __init__(
        self,
        image: Image,
        options: PaletteOptions,
        file_format: str,
        ancillary: Sequence[Chunk] = (),
    ) -> None:
        precompile_if_needed(precompile_stages)
        fixed = options.palette
        image = for_palette(image, file_format, srgb=fixed is not None)
        colours = to_eight_bits(image)
        if file_format == "gif" and colours.shape[2] == 4:
            colours = binarise_alpha(colours)
        if fixed is not None:
            fixed = usable_palette(fixed, colours)
            colours = with_channels(colours, fixed.shape[1])
        self._image, self._fixed, self._format = image, fixed, file_format
        self._ancillary, self._ordered = ancillary, options.dither_pattern == "ordered"
        self._mean_weight = BLOCK_MEAN_WEIGHT if options.min_psnr is None else 0.0
        self._effort = options.effort_for(image.width * image.height)
        self.deflate = partial(deflate_at, self._effort)
        distinct = distinct_colours(colours)
        self.pixels = AnalysedPixels(colours, activity_map(colours), distinct.rows)
        self.histogram = weighted_histogram(colours, distinct, self.pixels.activity)

    @property
    def distinct(self) -> int:
        """The number of distinct colours in the picture."""
        return len(self.histogram.counts)

    @property
    def fewest(self) -> int:
        """The fewest colours that can be asked for."""
        return 2

    @property
    def undithered(self) -> bool:
        """Whether the picture gets no dither unless the user asks for it."""
        return not self._ordered and self.histogram.is_flat_art

    @property
    def dither_does_harm(self) -> bool:
        """Whether rate control must not try dither. That is so for flat art in a fixed palette."""
        return self.undithered and self._fixed is not None

    def remap_at(self, setting: EncoderSetting) -> IndexedImage:
        """Choose a palette and each pixel's index, when there is no limit on size or quality.

        Flat art that a full palette fits almost exactly may get fewer colours than the setting
        allows.
        """
        k, loss, _ = setting
        mapping = self.fit(k)
        if self.histogram.is_flat_art and self._fixed is None and not mapping.exact:
            fewer = max(round(k * share_of_colours(mapping.error, loss)), self.fewest)
            mapping = self.fit(fewer) if k > _MANY_COLOURS and fewer < k else mapping
        return self.remap(mapping, setting)

    def finish(self, picture: IndexedImage, setting: EncoderSetting, data: bytes) -> CompressedFile:
        """Wrap the encoded file `data` with its PSNR, and a note of any badly changed block."""
        shown = look_up(picture.palette, picture.indices)
        check = DamageCheck(self._free_colours(setting.k), setting.loss, self._fixed is not None)
        check.compare(self.pixels.colours, shown)
        psnr = self.psnr(picture) if shown.shape[2] == 4 else self._psnr(shown)
        return CompressedFile(data, psnr, setting.k, check.damage)

    def fit(self, k: int) -> PaletteMapping:
        """Choose a palette of at most `k` colours, and find each colour's nearest entry in it.

        A palette that the user gave is used as it is.
        """
        palette = self._quantise(k) if self._fixed is None else self._fixed
        return PaletteMapping(self.histogram, palette)

    def remap(self, mapping: PaletteMapping, setting: EncoderSetting) -> IndexedImage:
        """Choose each pixel's palette index, with the setting's dither and loss.

        The palette that is returned with the indices may have been refitted to them.
        """
        pixels, dither = self.pixels, setting.dither
        if dither is None and self.undithered:
            dither = 0
        if self._ordered:
            indices = mapping.ordered(pixels, dither)
        elif self._format == "gif" and setting.loss and not mapping.exact:
            indices = remap_for_gif(mapping, pixels, setting.loss, dither, self.histogram.is_drawn)
        else:
            indices = mapping.diffused(pixels, setting.loss, dither, self._effort)
        if self._fixed is not None:  # If the user's palette repeats a colour, the first is used.
            firsts = (self._fixed[:, np.newaxis] == self._fixed).all(axis=2).argmax(axis=1)
            indices = look_up(firsts.astype(np.uint8), indices)
        return IndexedImage(indices, self._final_palette(mapping, setting, indices))

    def encode(self, picture: IndexedImage) -> bytes:
        """Write an indexed picture in the output format."""
        # The indices are not renumbered, since LZW's strings were chosen for them.
        if self._format == "gif":
            return encode_gif(*picture, self._ancillary)
        indices, palette = _compact_palette(picture) if self._fixed is None else picture
        return encode_indexed(
            indices, palette, self._image.metadata, self._format, self.deflate, self._ancillary
        )

    def psnr(self, picture: IndexedImage) -> float:
        """Measure an indexed picture's PSNR against the original, over mid-grey."""
        return self._psnr(look_up(over_grey(picture.palette), picture.indices))

    def _quantise(self, k: int) -> Array:
        """Choose a palette. `NinePatchEncoder` overrides this and the next two methods."""
        return quantise(self.histogram, k)

    def _free_colours(self, k: int) -> int:
        """Return how many of `k` palette entries are not reserved, as for a nine-patch's border.

        With fewer of them, the damage check allows a larger error.
        """
        return k

    def _final_palette(
        self, mapping: PaletteMapping, setting: EncoderSetting, indices: Array
    ) -> Array:
        """Return the palette to store with these indices. After a lossy remap, it is refitted."""
        if mapping.exact or not setting.loss or self._fixed is not None:
            return mapping.palette
        pixels = self.pixels.colours
        return refit(mapping.palette, mapping.movable, pixels, indices, self._mean_weight)

    def _psnr(self, on_grey: Array) -> float:
        return fidelity(self._original, on_grey, 255).psnr

    @cached
    def _original(self) -> Image:
        return Image(unrounded_reference(self._image, self.pixels.colours))


def report_damage(result: CompressedFile, replaces: bytes | None = None) -> CompressedFile:
    """Warn if compression has badly changed some block, and return the file to write.

    `replaces` holds the bytes of the file that the result would overwrite, if any. They are
    returned in place of a damaged result.
    """
    if result.damage is None:
        return result
    if replaces is None:
        notice(f"check the result, since {result.damage}")
        return result
    notice(f"the original is kept, since in the result {result.damage}")
    return CompressedFile.unchanged(replaces, result.k)


def _compact_palette(picture: IndexedImage) -> IndexedImage:
    """Drop unused entries, and move a background that covers most of the picture to index 0.

    Each PNG scanline starts with a zero filter byte, which then continues the background's run.
    """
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
    return IndexedImage(look_up(places, indices), palette[order])


def precompile_stages() -> None:
    """Run the later stages on a few pixels, so that their kernels are compiled.

    On a first run, `runtime.precompile` calls this in a second process while this one chooses the
    first centres for the palette.
    """
    palette, indices = np.eye(3, dtype=np.uint8), np.zeros((16, 16), np.uint8)
    pixels, tradeoff = palette[indices], choose_tradeoff(1.0, 0.0, 30, None, 4)
    remap(RemapInput(pixels, indices, indices, indices > 0), palette, 8, tradeoff)
    nearest_entries(palette, palette)
    refit(palette, np.ones(3, bool), pixels, indices, 0.0)
    DamageCheck(3, 0).compare(pixels, pixels)
    fidelity(Image(pixels), pixels)
