"""Decoding a PNG, or one frame of an animated PNG, at its full bit depth with libpng."""

from itertools import islice
from typing import BinaryIO

import imagecodecs
import numpy as np

from imgseg.core.image import Decoded, Image
from imgseg.io.decoding import ReadOptions
from imgseg.io.pillow import from_pillow
from imgseg.io.png.ancillary import png_orientation
from imgseg.io.png.apng import claimed_frames, composite_apng, split_apng
from imgseg.io.png.chunks import (
    GREY,
    GREY_ALPHA,
    INDEXED,
    RGB_ALPHA,
    SIGNATURE,
    chunks_by_name,
    open_with_pillow,
    png_metadata,
    read_header,
)
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

_LIBPNG_SIDE = 1_000_000  # libpng refuses an image with a longer side.


def decode_png(file: BinaryIO, options: ReadOptions) -> Decoded:
    """Decode a PNG, or one frame of an APNG, to samples of 8 or 16 bits.

    Palettes are expanded and tRNS becomes alpha, unless `options` asks for the stored numbers.
    """
    data = file.read()
    header = read_header(data)
    options.check_size(header.width, header.height)
    claimed_frames(data)  # This refuses too many frames before every chunk is visited.
    chunks = chunks_by_name(data)
    indices = options.numbers and header.colour_type == INDEXED
    if b"acTL" in chunks:
        frames, _ = split_apng(data, indices)
        wanted = options.pick_frame(len(frames))
        pixels = next(islice(composite_apng(header, frames, _decode_pixels), wanted, None))
        has_alpha = header.colour_type in (GREY_ALPHA, RGB_ALPHA) or b"tRNS" in chunks
        if not has_alpha and (options.numbers or pixels[..., -1].all()):
            pixels = np.ascontiguousarray(pixels[..., :-1])
        pixels = pixels[..., 0] if indices or pixels.shape[2] == 1 else pixels
    else:
        options.pick_frame(1)
        pixels = np.asarray(open_with_pillow(data)) if indices else _decode_pixels(data)
    alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4)
    if options.numbers and header.colour_type == GREY and header.depth < 8:
        pixels = pixels // np.uint8(255 // (2**header.depth - 1))
    return Decoded(
        Image(pixels, alpha, metadata=png_metadata(chunks)), png_orientation(data, chunks)
    )


def _decode_pixels(data: bytes) -> Array:
    """Decode a still PNG with libpng, or with Pillow if it is too wide or tall for libpng."""
    header = read_header(data)
    if max(header.width, header.height) <= _LIBPNG_SIDE:
        return imagecodecs.png_decode(data)
    if header.depth == 16 and header.colour_type != GREY:  # Pillow would keep only 8 bits.
        raise InputError(
            f"a 16-bit colour PNG is read up to {_LIBPNG_SIDE:,} pixels a side; use TIFF"
        )
    return from_pillow(open_with_pillow(data)).image.pixels


def has_indices(file: bytes) -> bool:
    """Tell whether a file is a GIF or an indexed PNG."""
    if file.startswith(SIGNATURE):
        return read_header(file).colour_type == INDEXED
    return file.startswith(b"GIF")
