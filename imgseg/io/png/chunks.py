"""The PNG container: its chunks, its header, and the chunks for colour space and resolution."""

import io
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import PIL.Image

from imgseg.core.metadata import METRES, Chunk, Metadata
from imgseg.io.colour import colour_space_of
from imgseg.io.decoding import truncated
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import notice

SIGNATURE = b"\x89PNG\r\n\x1a\n"

GREY, RGB, INDEXED, GREY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6

_INCHES_PER_METRE = 1 / 0.0254
_IDAT_BYTES = 1 << 30  # A chunk's length must fit 31 bits.

Parsed = TypeVar("Parsed")

# The last two names are the spellings of mDCV and cLLI in drafts of the standard.
_COLOUR_CHUNKS = (b"cHRM", b"gAMA", b"sRGB", b"cICP", b"mDCV", b"cLLI", b"mDCv", b"cLLi")
_MAX_PROFILE_BYTES = 1 << 24  # This is several times the size of the largest real profile.


class PngHeader(NamedTuple):
    """The fields of a PNG's IHDR chunk that determine the layout of its pixels."""

    width: int
    height: int
    depth: int
    colour_type: int


def walk_chunks(file: bytes) -> Iterator[tuple[bytes, memoryview, int]]:
    """Yield the name, data and end offset of each chunk, up to and including IEND.

    Nothing is copied or verified. In a truncated file, the last offset may lie beyond its end.
    """
    view, position, name = memoryview(file), len(SIGNATURE), b""
    while position + 8 <= len(file) and name != b"IEND":
        length, name = struct.unpack_from(">I4s", file, position)
        start, position = position + 8, position + length + 12
        yield name, view[start : start + length], position


def split_chunks(file: bytes) -> list[Chunk]:
    """List the chunks before IEND, in order, of a file that is known to be complete."""
    return [Chunk(name, bytes(data)) for name, data, _ in walk_chunks(file) if name != b"IEND"]


def chunks_by_name(file: bytes) -> dict[bytes, memoryview]:
    """Map each chunk name to the data of its last occurrence, refusing a truncated file."""
    chunks = {}
    for name, data, end in walk_chunks(file):
        if end > len(file):
            raise truncated()
        chunks[name] = data
    if b"IDAT" not in chunks:
        raise truncated()
    return chunks


def join_chunks(chunks: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Build a PNG file from (name, data) pairs, adding the signature, checksums and IEND."""
    parts = [SIGNATURE]
    for name, data in [*chunks, (b"IEND", b"")]:
        parts += [len(data).to_bytes(4), name, data, zlib.crc32(data, zlib.crc32(name)).to_bytes(4)]
    return b"".join(parts)


def insert_chunks(file: bytes, more: Iterable[Chunk]) -> bytes:
    """Insert chunks before a PNG's pixel data, skipping those whose name it already has."""
    chunks = split_chunks(file)
    names = [chunk.name for chunk in chunks]
    place = names.index(b"IDAT")
    chunks[place:place] = [chunk for chunk in more if chunk.name not in names]
    return join_chunks(chunks)


def read_header(data: bytes) -> PngHeader:
    if data[12:16] != b"IHDR":
        raise InputError("not a valid PNG: it does not start with its header")
    return PngHeader(*struct.unpack_from(">IIBB", data, 16))


def bit_depth(colours: int) -> int:
    """Return the smallest PNG bit depth that can index this many colours."""
    return next(depth for depth in (1, 2, 4, 8) if colours <= 1 << depth)


def assemble_png(
    header: PngHeader, stream: bytes, metadata: Metadata, palette: Array | None = None
) -> bytes:
    """Build a PNG file from its header, compressed pixels and metadata.

    `palette` is n×3 or n×4 uint8, and is given only for an indexed image.
    """
    chunks = [(b"IHDR", struct.pack(">IIBBxxx", *header)), *_metadata_chunks(header, metadata)]
    if palette is not None:
        chunks.append((b"PLTE", palette[:, :3].tobytes()))
        if opacities := palette[:, 3:].tobytes().rstrip(b"\xff"):
            chunks.append((b"tRNS", opacities))
    chunks += [
        (b"IDAT", stream[at : at + _IDAT_BYTES]) for at in range(0, len(stream), _IDAT_BYTES)
    ]
    return join_chunks(chunks)


def _metadata_chunks(header: PngHeader, metadata: Metadata) -> Iterator[tuple[bytes, bytes]]:
    """Yield the chunks that store an image's colour space and pixel size."""
    # PNG allows a profile only if its colour space matches the colour type.
    space = "gray" if header.colour_type in (GREY, GREY_ALPHA) else "rgb"
    profile = metadata.icc_profile or b""
    profiled = colour_space_of(profile) == space
    if profiled:
        yield b"iCCP", b"icc\0\0" + zlib.compress(profile, 9)
    yield from (chunk for chunk in metadata.png_colour if not (profiled and chunk[0] == b"sRGB"))
    per_metre = [dpi * _INCHES_PER_METRE for dpi in metadata.dpi or ()]
    if (size := metadata.calibration) and size.unit in METRES:
        per_metre = [1 / (side * METRES[size.unit]) for side in (size.width, size.height)]
    if per_metre and max(per_metre) < 2**31 - 1:
        across, down = map(round, per_metre)
        yield b"pHYs", struct.pack(">IIB", across, down, 1)


def png_metadata(chunks: dict[bytes, memoryview]) -> Metadata:
    """Read the colour profile, colour chunks and resolution from a PNG's chunks."""
    colour = tuple((name, bytes(chunks[name])) for name in _COLOUR_CHUNKS if name in chunks)
    return Metadata(
        _parse_optional(chunks, b"iCCP", _parse_profile),
        colour,
        _parse_optional(chunks, b"pHYs", _parse_dpi),
    )


def _parse_optional(
    chunks: dict[bytes, memoryview], name: bytes, parse: Callable[[bytes], Parsed]
) -> Parsed | None:
    """Parse an ancillary chunk. Return None if it is absent, or with a notice if it is malformed.

    Viewers still show a picture with such a chunk, so it is no reason to refuse the file.
    """
    try:
        return parse(bytes(chunks[name])) if name in chunks else None
    except (zlib.error, struct.error):
        notice(f"the {name.decode()} chunk is malformed and was ignored")
        return None


def _parse_profile(data: bytes) -> bytes:
    _name, _, packed = data.partition(b"\0")
    return zlib.decompressobj().decompress(packed[1:], _MAX_PROFILE_BYTES)


def _parse_dpi(data: bytes) -> tuple[float, float] | None:
    across, down, in_metres = struct.unpack(">IIB", data)
    known = in_metres and across and down
    return (across / _INCHES_PER_METRE, down / _INCHES_PER_METRE) if known else None


def open_with_pillow(data: bytes) -> PIL.Image.Image:
    from PIL.PngImagePlugin import PngImageFile  # Most files are read without this import.

    return PngImageFile(io.BytesIO(data))
