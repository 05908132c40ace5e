"""Indices and a palette as a small PNG or lossless WebP."""

import io
from collections.abc import Callable, Sequence

import numpy as np
import PIL.Image

from imgseg.core.image import Metadata
from imgseg.io import png
from imgseg.io.chunks import Chunk, insert_chunks
from imgseg.io.notes import pillow_options
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OutputError

Deflate = Callable[[Array], bytes]  # From rows of bytes to a zlib stream.

_LONGEST_SIDE = {"webp": 16383, "jpg": 65500}
_TRIAL_BYTES = 1 << 16
_TRIAL_LEVEL = 5


def bit_depth(colours: int) -> int:
    return next(depth for depth in (1, 2, 4, 8) if colours <= 1 << depth)


def encode_indexed(
    indices: Array,
    palette: Array,
    metadata: Metadata,
    file_format: str,
    deflate: int | Deflate,
    notes: Sequence[Chunk] = (),
) -> bytes:
    """`palette` is n×3 or n×4. `deflate` is an encoder, or libdeflate's level from 1 to 12."""
    if file_format == "png":
        depth = bit_depth(len(palette))
        stream = deflate_rows(packed_rows(indices, depth), deflate)
        header = png.Header(indices.shape[1], indices.shape[0], depth, png.INDEXED)
        file = png.assemble(header, stream, metadata, palette)
        return insert_chunks(file, notes) if notes else file
    extras = pillow_options(notes, file_format)
    extras["icc_profile"] = metadata.icc_profile or b""
    picture = PIL.Image.fromarray(palette[indices])
    return save_with_pillow(picture, "webp", lossless=True, exact=True, **extras)


def save_with_pillow(picture: PIL.Image.Image, file_format: str, **options: object) -> bytes:
    if max(picture.size) > _LONGEST_SIDE[file_format]:
        raise OutputError(
            f".{file_format} holds {_LONGEST_SIDE[file_format]:,} pixels a side; use .png"
        )
    file = io.BytesIO()
    picture.save(file, "jpeg" if file_format == "jpg" else file_format, **options)
    return file.getvalue()


def packed_rows(indices: Array, depth: int) -> Array:
    """Each row as bytes, at `depth` bits a sample."""
    if depth == 8:
        return indices.reshape(len(indices), -1)
    per_byte = 8 // depth
    rows = np.zeros((len(indices), -(-indices.shape[1] // per_byte)), np.uint8)
    for place in range(per_byte):
        column = indices[:, place::per_byte]
        rows[:, : column.shape[1]] |= column << 8 - depth * (place + 1)
    return rows


def deflate_rows(rows: Array, deflate: int | Deflate, single_bytes: bool = True) -> bytes:
    """PNG's stream, under the better of two filters. `single_bytes` unless a pixel takes more."""
    # No filter suits most indices, and a predicting one a ramp of them. Try both on some strips.
    period = 16 * (rows.size // _TRIAL_BYTES + 1)
    trial = rows[np.arange(len(rows)) % period < 16]
    better = min(
        (png.FILTER_NONE, png.FILTER_PAETH if single_bytes else png.FILTER_UP),
        key=lambda kind: len(png.deflate(png.filter_rows(trial, kind), _TRIAL_LEVEL)),
    )
    lines = png.filter_rows(rows, better)
    return deflate(lines) if callable(deflate) else png.deflate(lines, deflate)
