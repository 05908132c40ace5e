"""Decoding one page, including the strips and tiles that tifffile does not read as GDAL does."""

import math
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from imgseg.io.tiff.integrity import check_segments, refusing_logged_errors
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


def check_supported(page: Any) -> None:
    # The JPEG decoder turns YCbCr into RGB, if it sees the three together.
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
    check_segments(page)
    key = page.keyframe
    special = key.compression == COMPRESSION.LERC or _has_jpeg_planes(key)
    with refusing_logged_errors():
        if special or not all(page.dataoffsets):
            return _read_segments(page)
        pixels: Array = page.asarray(maxworkers=1)
        return pixels


def _has_jpeg_planes(key: Any) -> bool:
    return bool(key.compression == COMPRESSION.JPEG and key.planarconfig == PLANARCONFIG.SEPARATE)


def _read_segments(page: Any) -> Array:
    """An absent strip or tile is nodata, or zeros if none is declared."""
    key, handle = page.keyframe, page.parent.filehandle
    nodata = nodata_of(key)
    result: Array = np.zeros(key.shaped, key.dtype)
    if nodata is not None and (key.dtype.kind == "f" or math.isfinite(nodata)):
        with np.errstate(over="ignore", invalid="ignore"):
            result[:] = np.float64(nodata).astype(key.dtype)
    for index in range(math.prod(key.chunked)):
        if length := page.databytecounts[index]:
            _, (plane, z, y, x, _), shape = key.decode(None, index)
            area = result[plane, z : z + shape[0], y : y + shape[1], x : x + shape[2]]
            handle.seek(page.dataoffsets[index])
            segment = _decode_segment(page, handle.read(length), index, shape)
            segment = segment[: area.shape[0], : area.shape[1], : area.shape[2]]
            area[:] = segment.reshape(area.shape)  # This raises if it is too small.
    return result


def _decode_segment(page: Any, data: bytes, index: int, shape: tuple[int, ...]) -> Array:
    """As depth × rows × columns × samples."""
    key = page.keyframe
    if key.compression == COMPRESSION.LERC:
        return _decode_lerc(data, *shape[2:])[np.newaxis]
    if _has_jpeg_planes(key):
        return imagecodecs.jpeg_decode(data, tables=page.jpegtables)[np.newaxis, ..., np.newaxis]
    segment: Array = key.decode(data, index, jpegtables=page.jpegtables)[0]
    return segment


def _decode_lerc(data: bytes, width: int, samples: int) -> Array:
    """libtiff stores NaN, and an alpha of only 0 and 255, in LERC's masks."""
    values, masks = imagecodecs.lerc_decode(data, masks=True)
    if masks is not None and masks.ndim == 3:  # Each band has its own mask, and comes whole.
        values, masks = np.moveaxis(values, 0, 2), np.moveaxis(masks, 0, 2)
    values = values.reshape(len(values), width, -1)
    present = np.ones((1, 1, 1), bool) if masks is None else masks.reshape(len(values), width, -1)
    if values.dtype.kind == "f":
        return np.where(present, values, np.nan)
    if values.shape[2] < samples:
        opacity = np.broadcast_to(present * np.uint8(255), (*values.shape[:2], 1))
        return np.dstack([values * present, opacity])
    return values
