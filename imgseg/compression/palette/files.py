"""Compresses the file of a still image, either into a new file or in place.

A file holds more than its picture: it has metadata, and a mask has stored values that programs
read. This module decides what of that to keep, and when the original is better than the result.
"""

import math
from functools import partial
from io import BytesIO
from typing import NamedTuple

import numpy as np

from imgseg.compression.entropy.deflate import deflate_at
from imgseg.compression.palette.encoder import CompressedFile, StillEncoder
from imgseg.compression.palette.nine_patch import NinePatchEncoder
from imgseg.compression.palette.options import COLORS, PaletteOptions
from imgseg.compression.palette.preparation import to_eight_bits
from imgseg.compression.palette.rate_control import encode_still
from imgseg.core.image import Image
from imgseg.features.histogram import distinct_colours
from imgseg.io.png.ancillary import read_ancillary_chunks, without_orientation
from imgseg.io.png.chunks import GREY, INDEXED, SIGNATURE, read_header
from imgseg.io.png.writing import repack
from imgseg.io.read import recognise
from imgseg.runtime.errors import InputError, OutputError
from imgseg.runtime.notices import notice

ONLY_8_BIT_PNGS = "`in_place` takes only PNGs of up to 8 bits; write a new file instead"
_PHOTO_FORMATS = ("JPEG", "WebP", "AVIF", "HEIC")
_FOR_PHOTOS = (
    ". imgseg writes palette images, which seldom beat a lossy photo; "
    "to shrink one, use an encoder such as jpegli, MozJPEG or cwebp"
)


class SourceFile(NamedTuple):
    """An input file: its name, its bytes and the still image decoded from them."""

    name: str
    data: bytes
    image: Image
    whole: bool = True  # False if the image is one chosen frame of the file.

    @property
    def is_8_bit_png(self) -> bool:
        """Whether this is a whole PNG file, not one frame of it, with up to 8 bits per sample."""
        is_png = self.whole and self.data.startswith(SIGNATURE)
        return is_png and read_header(self.data).depth <= 8

    @property
    def colour_type(self) -> int:
        return read_header(self.data).colour_type

    def has_at_most(self, k: int) -> bool:
        """Whether a grey or indexed PNG has at most `k` colours."""
        return k == COLORS or len(distinct_colours(to_eight_bits(self.image)).counts) <= k

    def unchanged(self, options: PaletteOptions) -> CompressedFile:
        """Return the file's own bytes as the result of compressing it."""
        return CompressedFile.unchanged(self.data, options.k)


def compress_file(
    original: SourceFile, options: PaletteOptions, file_format: str
) -> CompressedFile:
    """Compress a still image's file into a new one.

    If a PNG's pixels are unchanged and the result is no smaller, the original bytes are returned.
    """
    encoder = _encoder(original, options, file_format, options.keep_metadata)
    result = encode_still(encoder, options)
    exact = math.isinf(result.psnr) and options.palette is None
    if exact and original.is_8_bit_png and file_format == "png":
        if original.colour_type in (GREY, INDEXED) and _may_be_a_mask(encoder):
            result = _with_stored_values(original, options, encoder, result)
        return _smaller(original, options, result)
    if len(result.data) > len(original.data):
        advice = _FOR_PHOTOS if recognise(BytesIO(original.data)).title in _PHOTO_FORMATS else ""
        notice(f"the result is larger than the input: {_sizes(original, result)}{advice}")
    return result


def compress_in_place(original: SourceFile, options: PaletteOptions) -> CompressedFile:
    """Return the bytes that may overwrite a PNG: a smaller file, or else the original.

    Only colours may be lost. Metadata stays, and so do the stored values of a possible mask.
    """
    if not original.is_8_bit_png:
        raise InputError(ONLY_8_BIT_PNGS)
    single_channel = original.colour_type in (GREY, INDEXED)
    within = single_channel and options.allows(original.data) and original.has_at_most(options.k)
    if within and options.palette is None:
        # Quantising the file again would lose more quality on every run of a commit hook.
        if options.limited and original.colour_type == INDEXED:
            notice("is already indexed and within the limits, so the original is kept")
            return original.unchanged(options)
        # No colour has to go, so there is nothing to quantise.
        if not options.limited:
            effort = options.effort_for(original.image.width * original.image.height)
            data = repack(original.data, partial(deflate_at, effort), keep_metadata=True)
            return _smaller(original, options, original.unchanged(options)._replace(data=data))
    encoder = _encoder(original, options, "png", keep_metadata=True)
    try:
        result = encode_still(encoder, options)
    except OutputError as error:
        notice(f"the original is kept, since {error}")
        return original.unchanged(options)
    exact = math.isinf(result.psnr) and options.palette is None
    if exact and (single_channel or _may_be_a_mask(encoder)):
        indexed_size = len(result.data)
        result = result._replace(data=repack(original.data, encoder.deflate, keep_metadata=True))
        if not options.allows(result.data):
            notice(
                "the original is kept, "
                "since it fits `max_bytes` only if its stored values are renumbered"
            )
            return original.unchanged(options)
        if not single_channel and indexed_size < len(result.data):
            notice(
                "may be a mask, so it stays true-colour; "
                f"a new, indexed file would take {indexed_size:,} bytes"
            )
    return _smaller(original, options, result)


def _encoder(
    original: SourceFile, options: PaletteOptions, file_format: str, keep_metadata: bool
) -> StillEncoder:
    ancillary = without_orientation(read_ancillary_chunks(original.data)) if keep_metadata else []
    nine_patch = original.name.lower().endswith(".9.png")
    encoder_type = NinePatchEncoder if nine_patch else StillEncoder
    return encoder_type(original.image, options, file_format, ancillary)


def _may_be_a_mask(encoder: StillEncoder) -> bool:
    """Guess whether the picture is a label mask, whose stored values a program may depend on.

    It may be one if at least half of its colours fill a 2×2 block somewhere, which the colours of
    anti-aliased edges seldom do.
    """
    index = encoder.pixels.histogram_rows
    corner = index[:-1, :-1]
    solid = (corner == index[1:, :-1]) & (corner == index[:-1, 1:]) & (corner == index[1:, 1:])
    return bool(2 * np.count_nonzero(np.bincount(corner[solid])) >= encoder.distinct)


def _with_stored_values(
    original: SourceFile, options: PaletteOptions, encoder: StillEncoder, result: CompressedFile
) -> CompressedFile:
    """Replace the result by the original PNG, recompressed, so that a mask keeps its numbers.

    If that would exceed `max_bytes` or lose the picture's orientation, the result is returned as it
    is, with a notice.
    """
    ancillary = read_ancillary_chunks(original.data)
    # The stored values are not rotated, so they need their orientation tag.
    if options.keep_metadata or without_orientation(ancillary) == ancillary:
        data = repack(original.data, encoder.deflate, options.keep_metadata)
        if options.allows(data):
            return result._replace(data=data)
    notice("the colours are exact, but the stored indices or grey values have changed")
    return result


def _smaller(
    original: SourceFile, options: PaletteOptions, result: CompressedFile
) -> CompressedFile:
    """Return the result if it is smaller than the original file, and otherwise the original."""
    if len(result.data) < len(original.data):
        return result
    notice(f"cannot be made smaller ({_sizes(original, result)}), so the original is kept")
    return original.unchanged(options)


def _sizes(original: SourceFile, result: CompressedFile) -> str:
    return f"{len(result.data):,} bytes against {len(original.data):,}"
