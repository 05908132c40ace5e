"""Any file or array to an `Image`. This is the one place that chooses a decoder."""

import logging
from typing import BinaryIO

import numpy as np
import PIL.Image

from imgseg.io import png
from imgseg.io.colour import to_srgb
from imgseg.io.files import Source, reading
from imgseg.io.formats import QTD_MAGIC
from imgseg.io.image import Image, ImageLike
from imgseg.io.limits import Request
from imgseg.io.npy import decode_npy
from imgseg.io.pillow import decode_with_pillow, from_pillow
from imgseg.runtime.defaults import MAX_PIXELS
from imgseg.runtime.errors import InputError

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftyphevx", b"ftypheim", b"ftypheis")
_FLOAT_SIZES = 1e-100, 1e100  # Beyond these, sums of squares vanish or overflow.

for _library in ("imagecodecs", "tifffile"):  # Without a handler, their warnings reach stderr.
    logging.getLogger(_library).addHandler(logging.NullHandler())


def read_image(source: Source, *, frame: int | None = None, max_pixels: int = MAX_PIXELS) -> Image:
    """Read an image from a path or from bytes: upright, at full depth, CMYK as sRGB.

    `frame` picks one picture, from 0, of an animation or a stack. A file whose header claims
    more than `max_pixels` is refused before it is decoded.
    """
    return as_image(read_stored(source, Request(frame, max_pixels)))


def read_stored(source: Source, request: Request) -> Image:
    """Read an image upright, with no colour conversion."""
    with reading(source) as file:
        return decode(file, request)


def decode(file: BinaryIO, request: Request, indices: bool = False) -> Image:
    """Decode by content, whatever the name. With `indices`, palettes are not looked up."""
    start = file.read(12)
    file.seek(0)
    if not start:
        raise InputError("the file is empty; get a complete copy")
    if start.startswith(QTD_MAGIC):
        raise InputError("is a .qtd file; restore it first with imgseg decompress or decode_qtd")
    if start.startswith(_TIFF_SIGNATURES):
        from imgseg.io.tiff import decode_tiff  # Importing tifffile takes as long as a photo.

        return decode_tiff(file, request, indices)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return as_stored(decode_npy(file, request))
    if start.startswith(png.SIGNATURE):
        data = file.read()
        header = png.read_header(data)
        request.check_size(header.width, header.height)
        stored_as_indices = header.colour_type == png.INDEXED or header.depth == 1
        if b"acTL" not in png.read_chunks(data) and not (indices and stored_as_indices):
            request.pick_frame(1)
            return png.decode_png(data)
        file.seek(0)
    return decode_with_pillow(file, request, indices, heif=start[4:] in _HEIC_BRANDS)


def as_stored(image: ImageLike) -> Image:
    """Wrap what a caller passed. Of arrays, only four channels of uint8 are taken to have alpha."""
    if isinstance(image, Image):
        return image
    if isinstance(image, PIL.Image.Image):
        return from_pillow(image)
    if isinstance(image, str | bytes) or hasattr(image, "__fspath__"):
        raise InputError("expected pixels, not a file; open it with imgseg.read_image first")
    if np.ma.is_masked(image):
        raise InputError("an array's mask is not read; pass array.astype(float).filled(np.nan)")
    pixels = np.asarray(image)
    return Image(pixels, alpha=pixels.dtype == np.uint8 and pixels.shape[2:] == (4,))


def as_image(image: ImageLike) -> Image:
    """As `as_stored`, with CMYK turned into colour."""
    stored = as_stored(image)
    if stored.samples.dtype == np.float64:
        _check_magnitude(stored)
    return to_srgb(stored) if stored.cmyk else stored


def _check_magnitude(image: Image) -> None:
    kept = True if image.valid is None else image.valid[..., np.newaxis]
    size = max(image.samples.max(initial=0, where=kept), -image.samples.min(initial=0, where=kept))
    if size and not _FLOAT_SIZES[0] <= size <= _FLOAT_SIZES[1]:
        raise InputError(f"samples as extreme as {size:.3g} cannot be measured; rescale them")
