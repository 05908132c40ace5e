"""PNG in and out: pixels through libpng and libdeflate, and the few chunks that imgseg keeps."""

import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import imagecodecs
import numpy as np
import PIL.Image

from imgseg.io.image import Image, Metadata
from imgseg.io.orientation import ORIENTATION_TAG, upright
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import row_bands

Parsed = TypeVar("Parsed")

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB, INDEXED, GREY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6
FILTER_NONE, FILTER_UP, FILTER_PAETH = 0, 2, 4

_COLOUR_CHUNKS = (b"cHRM", b"gAMA", b"sRGB", b"cICP")
_INCHES_PER_METRE = 1 / 0.0254
_MAX_PROFILE_BYTES = 1 << 24  # Several times the largest real profile.
_IDAT_BYTES = 1 << 30  # A chunk's length must fit 31 bits.
QUICK_LEVEL = 3  # Past this, libdeflate doubles its time for a few percent.


class Header(NamedTuple):
    width: int
    height: int
    depth: int
    colour_type: int


def read_header(data: bytes) -> Header:
    if data[12:16] != b"IHDR":
        raise InputError("not a valid PNG: it does not start with its header")
    return Header(*struct.unpack_from(">IIBB", data, 16))


def read_chunks(data: bytes) -> dict[bytes, memoryview]:
    """The last chunk of each name."""
    chunks = {}
    position = len(SIGNATURE)
    while position + 8 <= len(data) and b"IEND" not in chunks:
        length, name = struct.unpack_from(">I4s", data, position)
        chunks[name] = memoryview(data)[position + 8 : position + 8 + length]
        position += length + 12
    if position > len(data) or b"IDAT" not in chunks:
        raise InputError("the file is truncated; get a complete copy")
    return chunks


def decode_png(data: bytes) -> Image:
    """Samples of 8 or 16 bits, with palettes expanded and tRNS turned into alpha."""
    chunks = read_chunks(data)
    pixels = imagecodecs.png_decode(data)
    alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4)
    image = Image(pixels, alpha, metadata=_metadata(chunks))
    return upright(image, _optional(chunks, b"eXIf", _orientation))


def _metadata(chunks: dict[bytes, memoryview]) -> Metadata:
    colour = tuple((name, bytes(chunks[name])) for name in _COLOUR_CHUNKS if name in chunks)
    return Metadata(_optional(chunks, b"iCCP", _profile), colour, _optional(chunks, b"pHYs", _dpi))


def _optional(
    chunks: dict[bytes, memoryview], name: bytes, parse: Callable[[bytes], Parsed]
) -> Parsed | None:
    """Viewers show a picture whose ancillary chunk is malformed, so it is no reason to refuse."""
    try:
        return parse(bytes(chunks[name])) if name in chunks else None
    except (zlib.error, struct.error, SyntaxError):
        notice(f"the {name.decode()} chunk is malformed and was ignored")
        return None


def _profile(data: bytes) -> bytes:
    _name, _, packed = data.partition(b"\0")
    return zlib.decompressobj().decompress(packed[1:], _MAX_PROFILE_BYTES)


def _dpi(data: bytes) -> tuple[float, float] | None:
    across, down, in_metres = struct.unpack(">IIB", data)
    known = in_metres and across and down
    return (across / _INCHES_PER_METRE, down / _INCHES_PER_METRE) if known else None


def _orientation(data: bytes) -> object:
    exif = PIL.Image.Exif()
    exif.load(data)
    return exif.get(ORIENTATION_TAG)


def png_holds(image: Image) -> bool:
    """Whether a PNG keeps these samples and their meaning."""
    return image.samples.dtype in (np.uint8, np.uint16) and image.bands in (1, 3)


def encode_png(image: Image) -> bytes:
    """A grey or true-colour PNG, tuned for speed."""
    samples = image.samples
    colour_type = (GREY, GREY_ALPHA, RGB, RGB_ALPHA)[image.channels - 1]
    big_endian = samples.astype(samples.dtype.newbyteorder(">"), copy=False)
    rows = big_endian.reshape(image.height, -1).view(np.uint8)
    header = Header(image.width, image.height, 8 * samples.itemsize, colour_type)
    stream = deflate(filter_rows(rows, FILTER_UP), QUICK_LEVEL)
    return assemble(header, stream, image.metadata)


def filter_rows(rows: Array, filter_type: int) -> Array:
    """Rows of bytes as PNG scanlines, each behind its filter byte."""
    lines = np.empty((rows.shape[0], rows.shape[1] + 1), np.uint8)
    lines[:, 0] = filter_type
    lines[:, 1:] = rows
    if filter_type == FILTER_UP:
        lines[1:, 1:] -= rows[:-1]
    elif filter_type == FILTER_PAETH:
        for band in row_bands(rows.shape):
            lines[band, 1:] -= _paeth(rows, band)
    return lines


def _paeth(rows: Array, band: slice) -> Array:
    """Paeth's prediction, for pixels of at most one byte."""
    padded = np.pad(rows[max(band.start - 1, 0) : band.stop], ((int(band.start == 0), 0), (1, 0)))
    left, above, corner = padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]
    estimate = left.astype(np.int16) + above - corner
    from_left, from_above, from_corner = (np.abs(estimate - side) for side in (left, above, corner))
    other = np.where(from_above <= from_corner, above, corner)
    return np.where(from_left <= np.minimum(from_above, from_corner), left, other)


def deflate(lines: Array, level: int) -> bytes:
    return bytes(imagecodecs.deflate_encode(lines.tobytes(), level=level))


def assemble(
    header: Header, stream: bytes, metadata: Metadata, palette: Array | None = None
) -> bytes:
    """A whole file around a zlib stream. `palette` is n×3 or n×4, of 8 bits."""
    chunks = [(b"IHDR", struct.pack(">IIBBxxx", *header)), *_metadata_chunks(header, metadata)]
    if palette is not None:
        chunks.append((b"PLTE", palette[:, :3].tobytes()))
        if opacities := palette[:, 3:].tobytes().rstrip(b"\xff"):
            chunks.append((b"tRNS", opacities))
    chunks += [
        (b"IDAT", stream[at : at + _IDAT_BYTES]) for at in range(0, len(stream), _IDAT_BYTES)
    ]
    parts = [SIGNATURE]
    for name, data in [*chunks, (b"IEND", b"")]:
        checksum = zlib.crc32(data, zlib.crc32(name))
        parts += [struct.pack(">I4s", len(data), name), data, struct.pack(">I", checksum)]
    return b"".join(parts)


def _metadata_chunks(header: Header, metadata: Metadata) -> Iterator[tuple[bytes, bytes]]:
    # PNG wants a profile whose colour space, named in bytes 16 to 19, matches the colour type.
    space = b"GRAY" if header.colour_type in (GREY, GREY_ALPHA) else b"RGB "
    profile = metadata.icc_profile or b""
    profiled = profile[16:20] == space
    if profiled:
        yield b"iCCP", b"icc\0\0" + zlib.compress(profile, 9)
    yield from (chunk for chunk in metadata.png_colour if not (profiled and chunk[0] == b"sRGB"))
    if metadata.dpi:
        across, down = (min(round(dpi * _INCHES_PER_METRE), 2**31 - 1) for dpi in metadata.dpi)
        yield b"pHYs", struct.pack(">IIB", across, down, 1)
