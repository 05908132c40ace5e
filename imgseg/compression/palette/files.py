"""Palette compression of a file, which holds more than its picture: text, and stored numbers."""

import math
from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.compressor import Compressed, Compressor, best_result
from imgseg.compression.palette.options import PaletteOptions
from imgseg.core.image import Image
from imgseg.io import png
from imgseg.io.notes import read_notes, without_orientation
from imgseg.io.repack import repack
from imgseg.runtime.errors import InputError, OutputError
from imgseg.runtime.notices import notice

ONLY_SHALLOW_PNGS = "`in_place` takes only PNGs of up to 8 bits; write a new file instead"


class Original(NamedTuple):
    name: str
    data: bytes
    image: Image
    whole: bool = True  # False if the image is one chosen frame of the file.

    @property
    def shallow_png(self) -> bool:
        """Whether it is a PNG of up to 8 bits."""
        is_png = self.whole and self.data.startswith(png.SIGNATURE)
        return is_png and png.read_header(self.data).depth <= 8

    @property
    def colour_type(self) -> int:
        return png.read_header(self.data).colour_type

    def unchanged(self, options: PaletteOptions) -> Compressed:
        return Compressed(self.data, math.inf, options.k)


def compress_file(original: Original, options: PaletteOptions, file_format: str) -> Compressed:
    """A new file, or the original's bytes if the same pixels take no fewer."""
    compressor = _compressor(original, options, file_format, options.keep_metadata)
    result = best_result(compressor, options)
    exact = math.isinf(result.psnr) and options.palette is None
    if exact and original.shallow_png and file_format == "png":
        if original.colour_type in (png.GREY, png.INDEXED) and _may_be_a_mask(compressor):
            result = _with_stored_numbers(original, options, compressor, result)
        return _smaller(original, options, result)
    if len(result.data) > len(original.data):
        notice(f"the result is larger than the input: {_sizes(original, result)}")
    return result


def compress_in_place(original: Original, options: PaletteOptions) -> Compressed:
    """What may replace a PNG: a smaller file that loses nothing but colours, or else its bytes."""
    if not original.shallow_png:
        raise InputError(ONLY_SHALLOW_PNGS)
    compressor = _compressor(original, options, "png", keep_metadata=True)
    indexed = original.colour_type == png.INDEXED and options.palette is None
    within = compressor.distinct <= options.k and options.allows(original.data)
    if indexed and within and options.limited:  # Each run of a commit hook would lose some more.
        notice("is already indexed and within the limits, so the original is kept")
        return original.unchanged(options)
    try:
        result = best_result(compressor, options)
    except OutputError as error:
        notice(f"the original is kept, since {error}")
        return original.unchanged(options)
    one_number = original.colour_type in (png.GREY, png.INDEXED)
    exact = math.isinf(result.psnr) and options.palette is None
    if exact and (one_number or _may_be_a_mask(compressor)):
        indexed_size = len(result.data)
        result = result._replace(data=repack(original.data, compressor.deflate, True))
        if not options.allows(result.data):
            notice("the original is kept, since it fits `max_bytes` only with other stored numbers")
            return original.unchanged(options)
        if not one_number and indexed_size < len(result.data):
            notice(
                "may be a mask, so it stays true-colour; "
                f"a new, indexed file would take {indexed_size:,} bytes"
            )
    return _smaller(original, options, result)


def _compressor(
    original: Original, options: PaletteOptions, file_format: str, keep_metadata: bool
) -> Compressor:
    notes = without_orientation(read_notes(original.data)) if keep_metadata else []
    nine_patch = original.name.lower().endswith(".9.png")
    return Compressor(original.image, options, file_format, notes, exact_frame=nine_patch)


def _may_be_a_mask(compressor: Compressor) -> bool:
    """Whether half of the colours fill a 2×2 block somewhere. Those of soft edges seldom do."""
    index = compressor.pixels.census_rows
    corner = index[:-1, :-1]
    solid = (corner == index[1:, :-1]) & (corner == index[:-1, 1:]) & (corner == index[1:, 1:])
    return bool(2 * np.count_nonzero(np.bincount(corner[solid])) >= compressor.distinct)


def _with_stored_numbers(
    original: Original, options: PaletteOptions, compressor: Compressor, result: Compressed
) -> Compressed:
    notes = read_notes(original.data)
    # Stored numbers are not turned, so they need their orientation tag.
    if options.keep_metadata or without_orientation(notes) == notes:
        data = repack(original.data, compressor.deflate, options.keep_metadata)
        if options.allows(data):
            return result._replace(data=data)
    notice("the colours are exact, but the numbers that store them have changed")
    return result


def _smaller(original: Original, options: PaletteOptions, result: Compressed) -> Compressed:
    if len(result.data) < len(original.data):
        return result
    notice(f"cannot be made smaller ({_sizes(original, result)}), so the original is kept")
    return original.unchanged(options)


def _sizes(original: Original, result: Compressed) -> str:
    return f"{len(result.data):,} bytes against {len(original.data):,}"
