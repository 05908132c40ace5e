"""A PNG file as the list of its chunks."""

import struct
import zlib
from collections.abc import Iterable
from typing import NamedTuple

SIGNATURE = b"\x89PNG\r\n\x1a\n"
TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
XMP = b"XML:com.adobe.xmp"
HEX_EXIF = b"Raw profile type exif"  # ImageMagick's way, from before PNG had an eXIf chunk.


class Chunk(NamedTuple):
    name: bytes
    data: bytes

    @property
    def safe_to_copy(self) -> bool:
        """Whether it stays true when the pixels are stored anew, which PNG marks by case."""
        return self.name[:1].islower() and self.name[3:].islower()


def split_chunks(file: bytes) -> list[Chunk]:
    """Every chunk before IEND, in order, of a file that has been read without fault."""
    chunks, position = [], len(SIGNATURE)
    while position + 8 <= len(file):
        length, name = struct.unpack_from(">I4s", file, position)
        if name == b"IEND":
            break
        chunks.append(Chunk(name, file[position + 8 : position + 8 + length]))
        position += length + 12
    return chunks


def join_chunks(chunks: Iterable[tuple[bytes, bytes]]) -> bytes:
    parts = [SIGNATURE]
    for name, data in [*chunks, (b"IEND", b"")]:
        parts += [len(data).to_bytes(4), name, data, zlib.crc32(data, zlib.crc32(name)).to_bytes(4)]
    return b"".join(parts)


def insert_chunks(file: bytes, more: Iterable[Chunk]) -> bytes:
    """`file` with more chunks ahead of its pixels, except those of a name that it has."""
    chunks = split_chunks(file)
    names = [chunk.name for chunk in chunks]
    place = names.index(b"IDAT")
    chunks[place:place] = [chunk for chunk in more if chunk.name not in names]
    return join_chunks(chunks)
