"""The layout of a PNG file, and writing one through libdeflate."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import imagecodecs
import numpy as np

from imgseg.core.image import Image, Metadata
from imgseg.core.metadata import METRES
from imgseg.io.chunks import SIGNATURE as SIGNATURE
from imgseg.io.chunks import join_chunks
from imgseg.io.colour import mask_as_alpha
from imgseg.io.limits import truncated
from imgseg.io.profiles import colour_space_of
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.threads import row_bands

GREY, RGB, INDEXED, GREY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6
FILTER_NONE, FILTER_UP, FILTER_PAETH = 0, 2, 4

INCHES_PER_METRE = 1 / 0.0254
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
        raise truncated()
    return chunks


def png_holds(image: Image) -> bool:
    """Whether a PNG can store these samples."""
    return image.samples.dtype in (np.uint8, np.uint16) and image.bands in (1, 3)


def can_index(image: Image) -> bool:
    """Whether these samples can be a PNG's indices."""
    return image.samples.dtype == np.uint8 and image.channels == 1 and image.mask is None


def encode_png(image: Image) -> bytes:
    """A PNG of the samples as they are, tuned for speed."""
    samples, palette = mask_as_alpha(image).samples, None
    colour_type = (GREY, GREY_ALPHA, RGB, RGB_ALPHA)[samples.shape[2] - 1]
    if (table := image.metadata.colour_table[:256]) and can_index(image):
        colour_type, palette = INDEXED, np.zeros((256, 4), np.uint8)
        palette[: len(table), :3] = table
        palette[:, 3] = 255 * (np.arange(256) != image.nodata)
    big_endian = samples.astype(samples.dtype.newbyteorder(">"), copy=False)
    rows = big_endian.reshape(image.height, -1).view(np.uint8)
    header = Header(image.width, image.height, 8 * samples.itemsize, colour_type)
    stream = deflate(filter_rows(rows, FILTER_UP), QUICK_LEVEL)
    return assemble(header, stream, image.metadata, palette)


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
    return join_chunks(chunks)


def _metadata_chunks(header: Header, metadata: Metadata) -> Iterator[tuple[bytes, bytes]]:
    # PNG wants a profile whose colour space matches the colour type.
    space = "gray" if header.colour_type in (GREY, GREY_ALPHA) else "rgb"
    profile = metadata.icc_profile or b""
    profiled = colour_space_of(profile) == space
    if profiled:
        yield b"iCCP", b"icc\0\0" + zlib.compress(profile, 9)
    yield from (chunk for chunk in metadata.png_colour if not (profiled and chunk[0] == b"sRGB"))
    per_metre = [dpi * INCHES_PER_METRE for dpi in metadata.dpi or ()]
    if (size := metadata.calibration) and size.unit in METRES:
        per_metre = [1 / (side * METRES[size.unit]) for side in (size.width, size.height)]
    if per_metre and max(per_metre) < 2**31 - 1:
        across, down = map(round, per_metre)
        yield b"pHYs", struct.pack(">IIB", across, down, 1)
