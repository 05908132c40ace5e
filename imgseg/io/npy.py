"""Reading and writing NumPy's .npy files. Pickled objects are never loaded."""

import io
import math
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from imgseg.core.image import Decoded, Image, from_array
from imgseg.core.stack import Stack, with_uniform_masks
from imgseg.io.colour import mask_as_alpha
from imgseg.io.decoding import ReadOptions, truncated
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

_COLOUR_CHANNELS, _MULTISPECTRAL_BANDS = 4, 16


def decode_npy(file: BinaryIO, options: ReadOptions) -> Decoded:
    """Decode an H×W or H×W×C array, checking its header before any data is loaded."""
    if npy_format.read_magic(file) == (1, 0):
        shape, _, dtype = npy_format.read_array_header_1_0(file)
    else:
        shape, _, dtype = npy_format.read_array_header_2_0(file)
    if dtype.kind not in "buif" or len(shape) not in (2, 3):
        raise InputError(f"holds {dtype} of shape {shape}; an image is H×W or H×W×C numbers")
    if len(shape) == 3 and _channels_first(*shape):
        raise InputError(
            f"has the shape {shape}, which looks like C×H×W, and an image is H×W×C; "
            "save array.transpose(1, 2, 0), or a TIFF if the shape is right"
        )
    options.check_size(shape[1], shape[0], math.prod(shape[2:]))
    options.pick_frame(1)
    if file.tell() + math.prod(shape) * dtype.itemsize > file.seek(0, io.SEEK_END):
        raise truncated()
    file.seek(0)
    return Decoded(from_array(np.load(file, allow_pickle=False)))


def _channels_first(first: int, middle: int, last: int) -> bool:
    """Guess whether a shape is C×H×W: its first axis is very short, or the other two are equal."""
    for few in (_COLOUR_CHANNELS, _MULTISPECTRAL_BANDS):
        if first <= few < min(middle, last):
            return True
    return first != middle == last > _MULTISPECTRAL_BANDS


def encode_npy(image: Image) -> bytes:
    return _saved(_unmasked(image))


def encode_npy_stack(stack: Stack) -> bytes:
    return _saved(np.asarray(Stack(map(_unmasked, with_uniform_masks(stack.frames)), stack.axes)))


def _unmasked(image: Image) -> Array:
    """Return pixels with the mask folded in: as NaN for floats, or as alpha for integers."""
    if image.mask is not None and image.samples.dtype.kind == "f":
        pixels = np.where(image.mask[..., np.newaxis], image.samples, np.nan)
        return pixels.reshape(image.pixels.shape)
    return mask_as_alpha(image).pixels


def _saved(pixels: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, pixels, allow_pickle=False)
    return file.getvalue()
