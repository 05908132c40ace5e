"""A PNG deflated anew, with the very numbers that it stores."""

from imgseg.io import png
from imgseg.io.chunks import Chunk, join_chunks, split_chunks
from imgseg.io.indexed import Deflate, bit_depth, deflate_rows, packed_rows
from imgseg.io.limits import Request
from imgseg.io.read import read_stored
from imgseg.runtime.arrays import Array

_DEPTH, _COLOUR_TYPE, _INTERLACE = 8, 9, 12  # Places in IHDR.
# An index to the old stream, a signature of the old bytes, and the frame of a still animation.
_OUTDATED = (b"iDOT", b"caBX", b"dSIG", b"acTL", b"fcTL", b"fdAT")
_ABOUT_THE_PALETTE = (b"bKGD", b"hIST")


def repack(file: bytes, deflate: Deflate, keep_notes: bool) -> bytes:
    """A PNG of up to 8 bits with the same samples, colour type and orientation tags.

    Indices lose the bits and the last entries that they do not use.
    """
    header, chunks = png.read_header(file), split_chunks(file)
    samples = _stored_samples(header, chunks)
    depth, dropped, lengths = header.depth, [b"IHDR", b"IDAT", *_OUTDATED], {}
    if header.colour_type == png.INDEXED:
        entries = int(samples.max()) + 1
        depth, lengths = bit_depth(entries), {b"PLTE": 3 * entries, b"tRNS": entries}
        dropped += _ABOUT_THE_PALETTE
    start = bytearray(chunks[0].data)
    start[_DEPTH], start[_INTERLACE] = depth, 0
    kept = [
        Chunk(chunk.name, chunk.data[: lengths.get(chunk.name)])
        for chunk in chunks
        if chunk.name not in dropped
        and (keep_notes or not chunk.safe_to_copy or chunk.name == b"pHYs")
    ]
    stream = deflate_rows(packed_rows(samples, depth), deflate, single_bytes=samples.ndim == 2)
    return join_chunks([Chunk(b"IHDR", bytes(start)), *kept, Chunk(b"IDAT", stream)])


def _stored_samples(header: png.Header, chunks: list[Chunk]) -> Array:
    """Decoded as if grey and without other chunks, so that no palette or tRNS is applied."""
    start = bytearray(chunks[0].data)
    if header.colour_type == png.INDEXED:
        start[_COLOUR_TYPE] = png.GREY
    pixels = (chunk for chunk in chunks if chunk.name == b"IDAT")
    bare = join_chunks([Chunk(b"IHDR", bytes(start)), *pixels])
    image = read_stored(bare, Request(max_pixels=header.width * header.height))
    return image.pixels >> 8 - header.depth
