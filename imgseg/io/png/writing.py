"""Encoding PNG: true-colour images quickly, indexed images compactly, and lossless repacking.

Rows are filtered here and not by libpng, so that the caller can choose the deflate encoder.
"""

from collections.abc import Callable, Sequence

import imagecodecs
import numpy as np
import PIL.Image

from imgseg.core.image import Image
from imgseg.core.metadata import Chunk, Metadata
from imgseg.io.colour import mask_as_alpha
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import reading
from imgseg.io.pillow import save_with_pillow
from imgseg.io.png.ancillary import pillow_options
from imgseg.io.png.chunks import (
    GREY,
    GREY_ALPHA,
    INDEXED,
    RGB,
    RGB_ALPHA,
    PngHeader,
    assemble_png,
    bit_depth,
    insert_chunks,
    join_chunks,
    read_header,
    split_chunks,
)
from imgseg.io.png.reading import decode_png
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import row_bands

FILTER_NONE, FILTER_UP, FILTER_PAETH = 0, 2, 4
QUICK_LEVEL = 3  # Above this level, libdeflate takes twice as long to save a few percent.

Deflate = Callable[[Array], bytes]  # Compresses rows of bytes to a zlib stream.
_TRIAL_BYTES = 1 << 16  # Filters are compared on a sample of about this size.
_TRIAL_LEVEL = 5  # The libdeflate level for that comparison.

_DEPTH, _COLOUR_TYPE, _INTERLACE = 8, 9, 12  # Byte offsets within IHDR.
# Recompression invalidates these chunks: offsets into the old stream, signatures of the old bytes,
# and the control chunks of a one-frame animation.
_OUTDATED = (b"iDOT", b"caBX", b"dSIG", b"acTL", b"fcTL", b"fdAT")
_PALETTE_DEPENDENT = (b"bKGD", b"hIST")


def png_holds(image: Image) -> bool:
    """Tell whether PNG can store an image's samples: grey or RGB, of 8 or 16 bits."""
    return image.samples.dtype in (np.uint8, np.uint16) and image.bands in (1, 3)


def can_index(image: Image) -> bool:
    """Tell whether an image's samples can be stored as the indices of an indexed PNG."""
    return image.samples.dtype == np.uint8 and image.channels == 1 and image.mask is None


def encode_png(image: Image) -> bytes:
    """Encode an image as a PNG without changing its samples, favouring speed over size."""
    samples, palette = mask_as_alpha(image).samples, None
    colour_type = (GREY, GREY_ALPHA, RGB, RGB_ALPHA)[samples.shape[2] - 1]
    if (table := image.metadata.colour_table[:256]) and can_index(image):
        colour_type, palette = INDEXED, np.zeros((256, 4), np.uint8)
        palette[: len(table), :3] = table
        palette[:, 3] = 255 * (np.arange(256) != image.nodata)
    big_endian = samples.astype(samples.dtype.newbyteorder(">"), copy=False)
    rows = big_endian.reshape(image.height, -1).view(np.uint8)
    header = PngHeader(image.width, image.height, 8 * samples.itemsize, colour_type)
    stream = libdeflate(filter_rows(rows, FILTER_UP), QUICK_LEVEL)
    return assemble_png(header, stream, image.metadata, palette)


def filter_rows(rows: Array, filter_type: int) -> Array:
    """Apply a PNG filter to rows of bytes, and put the filter's type byte before each row."""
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
    """Compute the Paeth predictor for a band of rows, for pixels of at most one byte."""
    padded = np.pad(rows[max(band.start - 1, 0) : band.stop], ((int(band.start == 0), 0), (1, 0)))
    left, above, corner = padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]
    estimate = left.astype(np.int16) + above - corner
    from_left, from_above, from_corner = (np.abs(estimate - side) for side in (left, above, corner))
    other = np.where(from_above <= from_corner, above, corner)
    return np.where(from_left <= np.minimum(from_above, from_corner), left, other)


def libdeflate(lines: Array, level: int) -> bytes:
    """Compress an array's bytes to a zlib stream with libdeflate, at a level from 1 to 12."""
    return bytes(imagecodecs.deflate_encode(lines.tobytes(), level=level))


def encode_indexed(
    indices: Array,
    palette: Array,
    metadata: Metadata,
    file_format: str,
    deflate: int | Deflate,
    ancillary: Sequence[Chunk] = (),
) -> bytes:
    """Encode H×W indices and an n×3 or n×4 palette as an indexed PNG or a lossless WebP.

    `deflate` is either a function that compresses, or a libdeflate level from 1 to 12.
    """
    if file_format == "png":
        depth = bit_depth(len(palette))
        stream = deflate_rows(packed_rows(indices, depth), deflate)
        header = PngHeader(indices.shape[1], indices.shape[0], depth, INDEXED)
        file = assemble_png(header, stream, metadata, palette)
        return insert_chunks(file, ancillary) if ancillary else file
    extras = pillow_options(ancillary, file_format)
    extras["icc_profile"] = metadata.icc_profile or b""
    picture = PIL.Image.fromarray(palette[indices])
    return save_with_pillow(picture, "webp", lossless=True, exact=True, **extras)


def packed_rows(indices: Array, depth: int) -> Array:
    """Pack each row of samples into bytes, at `depth` bits per sample."""
    if depth == 8:
        return indices.reshape(len(indices), -1)
    per_byte = 8 // depth
    rows = np.zeros((len(indices), -(-indices.shape[1] // per_byte)), np.uint8)
    for place in range(per_byte):
        column = indices[:, place::per_byte]
        rows[:, : column.shape[1]] |= column << 8 - depth * (place + 1)
    return rows


def deflate_rows(rows: Array, deflate: int | Deflate, single_bytes: bool = True) -> bytes:
    """Filter and compress rows of bytes for a PNG, with whichever of two filters does better.

    `single_bytes` must be false if a pixel takes more than one byte.
    """
    # Most indexed images compress best unfiltered, but gradients gain from prediction. Both are
    # tried on a sample of strips, each 16 rows high.
    period = 16 * (rows.size // _TRIAL_BYTES + 1)
    trial = rows[np.arange(len(rows)) % period < 16]
    better = min(
        (FILTER_NONE, FILTER_PAETH if single_bytes else FILTER_UP),
        key=lambda kind: len(libdeflate(filter_rows(trial, kind), _TRIAL_LEVEL)),
    )
    lines = filter_rows(rows, better)
    return deflate(lines) if callable(deflate) else libdeflate(lines, deflate)


def repack(file: bytes, deflate: Deflate, keep_metadata: bool) -> bytes:
    """Recompress a PNG of up to 8 bits, keeping its samples, colour type and orientation.

    An indexed PNG also drops unused entries from the end of its palette, and takes the smallest bit
    depth that fits. Text, EXIF and XMP are dropped unless `keep_metadata` is set.
    """
    header, chunks = read_header(file), split_chunks(file)
    samples = _stored_samples(header, chunks)
    depth, dropped, lengths = header.depth, [b"IHDR", b"IDAT", *_OUTDATED], {}
    if header.colour_type == INDEXED:
        entries = int(samples.max()) + 1
        depth, lengths = bit_depth(entries), {b"PLTE": 3 * entries, b"tRNS": entries}
        dropped += _PALETTE_DEPENDENT
    start = bytearray(chunks[0].data)
    start[_DEPTH], start[_INTERLACE] = depth, 0
    kept = [
        Chunk(chunk.name, chunk.data[: lengths.get(chunk.name)])
        for chunk in chunks
        if chunk.name not in dropped
        and (keep_metadata or not chunk.safe_to_copy or chunk.name == b"pHYs")
    ]
    stream = deflate_rows(packed_rows(samples, depth), deflate, single_bytes=samples.ndim == 2)
    return join_chunks([Chunk(b"IHDR", bytes(start)), *kept, Chunk(b"IDAT", stream)])


def _stored_samples(header: PngHeader, chunks: list[Chunk]) -> Array:
    """Decode the numbers that a PNG stores, without applying its palette or tRNS chunk."""
    start = bytearray(chunks[0].data)
    if header.colour_type == INDEXED:
        start[_COLOUR_TYPE] = GREY
    pixels = (chunk for chunk in chunks if chunk.name == b"IDAT")
    bare = join_chunks([Chunk(b"IHDR", bytes(start)), *pixels])
    with reading(bare) as file:
        image, _ = decode_png(file, ReadOptions(max_pixels=header.width * header.height))
    return image.pixels >> 8 - header.depth
