"""NumPy's .npy files, never pickled."""

import io
import math
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from imgseg.io.limits import Request
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError


def decode_npy(file: BinaryIO, request: Request) -> Array:
    if npy_format.read_magic(file) == (1, 0):
        shape, _, dtype = npy_format.read_array_header_1_0(file)
    else:
        shape, _, dtype = npy_format.read_array_header_2_0(file)
    if dtype.kind not in "buif" or len(shape) not in (2, 3):
        raise InputError(f"holds {dtype} of shape {shape}; an image is H×W or H×W×C numbers")
    request.check_size(shape[1], shape[0], math.prod(shape[2:]))
    request.pick_frame(1)
    if file.tell() + math.prod(shape) * dtype.itemsize > file.seek(0, io.SEEK_END):
        raise InputError("the file is truncated; get a complete copy")
    file.seek(0)
    array: Array = np.load(file, allow_pickle=False)
    return array


def encode_npy(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()
