"""Ground truth in MATLAB files, as the Berkeley segmentation data set ships it."""

import io
import math
import struct
import zlib
from typing import BinaryIO

import numpy as np
from scipy.io import loadmat, whosmat

from imgseg.io.limits import Request
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

_HEADER_BYTES = 128
_COMPRESSED = 15  # The element type miCOMPRESSED.
_BYTES_PER_PIXEL = 8  # MATLAB's default type is double.
_STEP = 1 << 12  # Enough compressed bytes to hold a tag.


def decode_matlab(file: BinaryIO, request: Request) -> Array:
    """Every `groundTruth{i}.Segmentation` as T×H×W, or the file's only matrix as H×W."""
    data = file.read()
    if data.startswith(b"MATLAB 7.3"):
        raise InputError("MATLAB 7.3 files are not supported; save it with -v7")
    variables = {name: shape for name, shape, _ in whosmat(io.BytesIO(data))}
    if "groundTruth" not in variables and len(variables) != 1:
        raise InputError("expected a groundTruth cell array or a single matrix")
    name = "groundTruth" if "groundTruth" in variables else next(iter(variables))
    request.check_size(math.prod(variables[name][1:]), variables[name][0])
    _check_inflated_size(data, request)
    content = loadmat(io.BytesIO(data), variable_names=[name])[name]
    if content.dtype != object:
        return np.asarray(content)
    truths = np.stack([cell["Segmentation"].item() for cell in content.flat])
    request.check_size(truths.shape[2], truths.shape[1], len(truths))
    return truths


def _check_inflated_size(data: bytes, request: Request) -> None:
    """A header does not give the size of matrices inside cells, so bound the bytes instead."""
    tag = struct.Struct("<II" if data[126:128] == b"IM" else ">II")
    position, total = _HEADER_BYTES, 0
    while position + tag.size <= len(data):
        kind, length = tag.unpack_from(data, position)
        position += tag.size
        if kind == _COMPRESSED:
            start = zlib.decompressobj().decompress(data[position : position + _STEP], tag.size)
            total += tag.unpack(start)[1]
        position += length
    if total > request.max_pixels * _BYTES_PER_PIXEL:
        raise InputError(
            f"unpacks to {total:,} bytes, which is over the limit of {request.max_pixels:,} "
            "pixels; raise it with --max-pixels"
        )
