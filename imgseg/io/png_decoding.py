"""Reading PNG: pixels through libpng, and the chunks that say what they mean."""

import io
import struct
import zlib
from collections.abc import Callable
from itertools import islice
from typing import BinaryIO, TypeVar

import imagecodecs
import numpy as np
import PIL.Image

from imgseg.core.image import Decoded, Image, Metadata
from imgseg.io import apng, png
from imgseg.io.chunks import HEX_EXIF, TEXT_CHUNKS, XMP, Chunk, join_chunks, split_chunks
from imgseg.io.formats import Fact, Format
from imgseg.io.limits import Request
from imgseg.io.orientation import ORIENTATION_TAG
from imgseg.io.pillow import from_pillow
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice
from imgseg.runtime.options import late

Parsed = TypeVar("Parsed")

# The last two are how drafts of the standard spelt the two before them.
_COLOUR_CHUNKS = (b"cHRM", b"gAMA", b"sRGB", b"cICP", b"mDCV", b"cLLI", b"mDCv", b"cLLi")
_ORIENTING_TEXTS = (XMP + b"\0", HEX_EXIF + b"\0")
_ONE_PIXEL = (
    Chunk(b"IHDR", struct.pack(">IIBBxxx", 1, 1, 8, png.GREY)),
    Chunk(b"IDAT", zlib.compress(b"\0\0")),
)
_MAX_PROFILE_BYTES = 1 << 24  # Several times the largest real profile.
_LIBPNG_SIDE = 1_000_000  # It refuses a longer one.


def _decode(file: BinaryIO, request: Request) -> Decoded:
    """Samples of 8 or 16 bits, with palettes expanded and tRNS turned into alpha."""
    data = file.read()
    header = png.read_header(data)
    request.check_size(header.width, header.height)
    apng.claimed_frames(data)  # This refuses too many frames before every chunk is visited.
    chunks = png.read_chunks(data)
    indices = request.numbers and header.colour_type == png.INDEXED
    if b"acTL" in chunks:
        frames, _ = apng.read_frames(data, indices)
        wanted = request.pick_frame(len(frames))
        pixels = next(islice(apng.screens(header, frames, _pixels), wanted, None))
        has_alpha = header.colour_type in (png.GREY_ALPHA, png.RGB_ALPHA) or b"tRNS" in chunks
        if not has_alpha and (request.numbers or pixels[..., -1].all()):
            pixels = np.ascontiguousarray(pixels[..., :-1])
        pixels = pixels[..., 0] if indices or pixels.shape[2] == 1 else pixels
    else:
        request.pick_frame(1)
        pixels = np.asarray(_by_pillow(data)) if indices else _pixels(data)
    alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4)
    if request.numbers and header.colour_type == png.GREY and header.depth < 8:
        pixels = pixels // np.uint8(255 // (2**header.depth - 1))
    return Decoded(Image(pixels, alpha, metadata=metadata_of(chunks)), orientation_of(data, chunks))


def _pixels(data: bytes) -> Array:
    header = png.read_header(data)
    if max(header.width, header.height) <= _LIBPNG_SIDE:
        return imagecodecs.png_decode(data)
    if header.depth == 16 and header.colour_type != png.GREY:  # Pillow would keep only 8 bits.
        raise InputError(f"a 16-bit colour PNG is read up to {_LIBPNG_SIDE:,} a side; use TIFF")
    return from_pillow(_by_pillow(data)).image.pixels


def _by_pillow(data: bytes) -> PIL.Image.Image:
    from PIL.PngImagePlugin import PngImageFile  # Most files do without it.

    return PngImageFile(io.BytesIO(data))


def metadata_of(chunks: dict[bytes, memoryview]) -> Metadata:
    colour = tuple((name, bytes(chunks[name])) for name in _COLOUR_CHUNKS if name in chunks)
    return Metadata(_optional(chunks, b"iCCP", _profile), colour, _optional(chunks, b"pHYs", _dpi))


def _optional(
    chunks: dict[bytes, memoryview], name: bytes, parse: Callable[[bytes], Parsed]
) -> Parsed | None:
    """Viewers show a picture whose ancillary chunk is malformed, so it is no reason to refuse."""
    try:
        return parse(bytes(chunks[name])) if name in chunks else None
    except (zlib.error, struct.error):
        notice(f"the {name.decode()} chunk is malformed and was ignored")
        return None


def _profile(data: bytes) -> bytes:
    _name, _, packed = data.partition(b"\0")
    return zlib.decompressobj().decompress(packed[1:], _MAX_PROFILE_BYTES)


def _dpi(data: bytes) -> tuple[float, float] | None:
    across, down, in_metres = struct.unpack(">IIB", data)
    known = in_metres and across and down
    return (across / png.INCHES_PER_METRE, down / png.INCHES_PER_METRE) if known else None


def orientation_of(data: bytes, chunks: dict[bytes, memoryview]) -> object:
    """Pillow looks in EXIF and XMP. It would decode the picture first, so it gets a tiny one."""
    if not any(name in chunks for name in (b"eXIf", *TEXT_CHUNKS)):
        return None
    notes = [
        chunk
        for chunk in split_chunks(data)
        if chunk.name == b"eXIf"
        or (chunk.name in TEXT_CHUNKS and chunk.data.startswith(_ORIENTING_TEXTS))
    ]
    tiny = join_chunks([_ONE_PIXEL[0], *notes, _ONE_PIXEL[1]])
    try:
        return _by_pillow(tiny).getexif().get(ORIENTATION_TAG) if notes else None
    except (ValueError, struct.error, SyntaxError):
        notice("the EXIF or XMP is malformed or too long, so its orientation was ignored")
        return None


FORMATS = (
    Format(
        "PNG",
        ("png", "apng"),
        png.SIGNATURE,
        _decode,
        encode=png.encode_png,
        holds_samples=png.png_holds,
        holds=frozenset([Fact.COLOUR_TABLE, Fact.TRANSPARENCY, Fact.COLOUR_PROFILE, Fact.HDR]),
        read_clip=late("imgseg.io.apng_clips:read_clip"),
        write_clip=late("imgseg.io.apng_clips:write_clip"),
    ),
)
