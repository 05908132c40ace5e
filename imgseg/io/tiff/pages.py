"""Decoding one page of a TIFF, and detecting damage.

tifffile only logs most damage, and carries on with zeros or with fewer pages, so the checks here
turn it into errors. Sparse files, LERC masks and planar JPEG are decoded here one strip or tile at
a time, because tifffile does not read them as GDAL does.

In this module, `key` is a page's keyframe: the page from which tifffile takes its layout.
"""

import logging
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from imgseg.core.geotags import GEO_TAGS
from imgseg.io.decoding import damaged, truncated
from imgseg.io.tiff.tags import nodata_of
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_READABLE = (
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.SEPARATED,
    PHOTOMETRIC.MASK,
    PHOTOMETRIC.CIELAB,
    PHOTOMETRIC.ICCLAB,
)

# The tags whose loss matters: the standard ones, the ICC profile, and those of GDAL and ImageJ.
# Other programs' private tags often point outside a file that is otherwise sound.
_MEANINGFUL_TAGS = frozenset([*range(1000), 34675, 42112, 42113, 50838, 50839, *GEO_TAGS])

_logged: ContextVar[list[str] | None] = ContextVar("tifffile_errors", default=None)


def check_supported(page: Any) -> None:
    """Refuse a page whose colour model, compression or sample type cannot be decoded."""
    # The JPEG decoder converts YCbCr to RGB, provided that the channels are interleaved.
    converted = page.compression in _JPEG and page.planarconfig == PLANARCONFIG.CONTIG
    if page.photometric not in _READABLE and not converted:
        name = getattr(page.photometric, "name", page.photometric)
        raise InputError(f"TIFF colour model {name} is not supported; save it as RGB")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise InputError(f"TIFF compression {name} is not supported; save it with deflate")
    if page.dtype is None or page.dtype.kind not in "buif":
        raise InputError("this TIFF's samples are not supported; save real numbers of 8 to 64 bits")


def read_page(page: Any) -> Array:
    """Decode the samples of one page, raising an error if it is damaged."""
    check_segments(page)
    key = page.keyframe
    by_segments = key.compression == COMPRESSION.LERC or _has_jpeg_planes(key)
    with _raising_logged_errors():
        if by_segments or not all(page.dataoffsets):
            return _read_segments(page)
        pixels: Array = page.asarray(maxworkers=1)
        return pixels


def _has_jpeg_planes(key: Any) -> bool:
    return bool(key.compression == COMPRESSION.JPEG and key.planarconfig == PLANARCONFIG.SEPARATE)


def absent_samples(key: Any, shape: tuple[int, ...]) -> Array:
    """Return an array of what an absent strip or tile stands for: nodata, or else zeros."""
    nodata, result = nodata_of(key), np.zeros(shape, key.dtype)
    if nodata is not None and (key.dtype.kind == "f" or math.isfinite(nodata)):
        with np.errstate(over="ignore", invalid="ignore"):
            result[:] = np.array(nodata).astype(key.dtype)
    return result


def _read_segments(page: Any) -> Array:
    """Decode a page one strip or tile at a time, filling absent ones with nodata or with zeros."""
    key, handle = page.keyframe, page.parent.filehandle
    result = absent_samples(key, key.shaped)
    for index in range(math.prod(key.chunked)):
        if length := page.databytecounts[index]:
            _, (plane, z, y, x, _), shape = key.decode(None, index)
            area = result[plane, z : z + shape[0], y : y + shape[1], x : x + shape[2]]
            handle.seek(page.dataoffsets[index])
            segment = decode_segment(page, handle.read(length), index, shape)
            segment = segment[: area.shape[0], : area.shape[1], : area.shape[2]]
            area[:] = segment.reshape(area.shape)  # This raises if the segment is too small.
    return result


def decode_segment(page: Any, data: bytes, index: int, shape: tuple[int, ...]) -> Array:
    """Decode one strip or tile to an array of depth × rows × columns × samples."""
    key = page.keyframe
    if key.compression == COMPRESSION.LERC:
        return _decode_lerc(data, *shape[2:])[np.newaxis]
    if _has_jpeg_planes(key):
        return imagecodecs.jpeg_decode(data, tables=page.jpegtables)[np.newaxis, ..., np.newaxis]
    segment: Array = key.decode(data, index, jpegtables=page.jpegtables)[0]
    return segment


def _decode_lerc(data: bytes, width: int, samples: int) -> Array:
    """Decode a LERC tile, restoring the NaNs or binary alpha that libtiff stores in its masks."""
    values, masks = imagecodecs.lerc_decode(data, masks=True)
    # Each band has its own mask, and bands are the first axis.
    if masks is not None and masks.ndim == 3:
        values, masks = np.moveaxis(values, 0, 2), np.moveaxis(masks, 0, 2)
    values = values.reshape(len(values), width, -1)
    present = np.ones((1, 1, 1), bool) if masks is None else masks.reshape(len(values), width, -1)
    if values.dtype.kind == "f":
        return np.where(present, values, np.nan)
    if values.shape[2] < samples:
        opacity = np.broadcast_to(present * np.uint8(255), (*values.shape[:2], 1))
        return np.dstack([values * present, opacity])
    return values


class _TiffErrorCollector(logging.Handler):
    """Collects the errors that tifffile logs while the current thread is decoding."""

    def emit(self, record: logging.LogRecord) -> None:
        if (errors := _logged.get()) is not None:
            errors.append(record.getMessage())


logging.getLogger("tifffile").addHandler(_TiffErrorCollector(logging.ERROR))


@contextmanager
def _raising_logged_errors() -> Iterator[None]:
    """Raise an error if tifffile logs one in the block, as it does when it pads a short strip."""
    errors: list[str] = []
    token = _logged.set(errors)
    try:
        yield
    finally:
        _logged.reset(token)
    if errors:
        raise damaged(errors[0].rpartition("> ")[2].removesuffix(" padded"))


def check_directories(tiff: Any) -> None:
    """Refuse a file whose chain of pages breaks off instead of ending properly."""
    handle, size = tiff.filehandle, tiff.tiff.offsetsize
    if not tiff.pages:
        raise truncated("it has no page")
    if tiff.is_scanimage:  # tifffile computes where such a file's pages are, ignoring the chain.
        return
    handle.seek(tiff.pages.next_page_offset)
    following = handle.read(size)
    if len(following) < size or any(following):
        raise truncated(f"it breaks off after page {len(tiff.pages)}")


def check_tags(page: Any) -> None:
    """Refuse a page whose tags run past the end of the file, which could lose nodata or colours."""
    handle, layout = page.parent.filehandle, page.parent.tiff
    handle.seek(page.offset)
    [count] = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
    for _ in range(count):
        entry = handle.read(layout.tagsize)
        code, kind = struct.unpack(layout.tagformat1, entry[:4])
        items, value = struct.unpack(layout.tagformat2, entry[4:])
        size = items * struct.calcsize(tifffile.TIFF.DATA_FORMATS.get(kind, ""))
        start = int.from_bytes(value, "little" if page.parent.byteorder == "<" else "big")
        if code in _MEANINGFUL_TAGS and size > len(value) and start + size > handle.size:
            raise truncated("some of its tags are missing")


def check_segments(page: Any) -> None:
    """Refuse a page that lacks any of its strips or tiles, other than those declared empty."""
    key, needed = page.keyframe, math.prod(page.keyframe.chunked)
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    if key.compression == COMPRESSION.NONE and len(segments) == 1 and segments[0][0]:
        # Some writers leave the byte count at 0.
        segments = [(segments[0][0], segments[0][1] or key.nbytes)]
    if any(start + length > page.parent.filehandle.size for start, length in segments):
        raise truncated()
    if any(bool(start) != bool(length) for start, length in segments) or not segments:
        raise damaged("a strip or tile has no data")
    if key.is_contiguous and all(page.dataoffsets):
        enough = sum(length for _, length in segments) >= key.nbytes
    else:
        enough = len(segments) >= needed
    if not enough:
        raise damaged(f"it has too little data for {key.imagewidth}×{key.imagelength} pixels")
