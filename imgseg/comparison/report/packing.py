"""Arrays as text for the page, without loss. `unpack` in picture.js reads them.

They are not pictures, since a browser gives those back in 8 bits, and not always exactly.
"""

import base64
from typing import Any

import numpy as np

from imgseg.features.histogram import distinct_colours
from imgseg.io.png import deflate
from imgseg.runtime.arrays import Array

_LEVEL = 6
_TRIAL_BYTES = 1 << 18  # In each of three places: enough to choose how to pack the whole.
_FEW_COLOURS = 256


def pack(array: Array) -> dict[str, Any]:
    """H×W or H×W×C numbers. Integers of 64 bits become floats, as they are in JavaScript."""
    if array.dtype.itemsize == 8:
        array = array.astype(np.float64, copy=False)
    if array.ndim == 3 and array.shape[2] > 1 and _has_few_colours(array[::8, ::8]):
        colours, _, index = distinct_colours(array)
        if len(colours) <= _FEW_COLOURS:
            table = _packed(colours[np.newaxis])
            return _packed(index.astype(np.uint8)) | {"table": table, "channels": array.shape[2]}
    return _packed(array)


def pack_labels(labels: Array, highest: int) -> dict[str, Any]:
    return _packed(labels.astype(np.min_scalar_type(highest)))


def _has_few_colours(samples: Array) -> bool:
    return samples.dtype == np.uint8 and len(distinct_colours(samples).colours) <= _FEW_COLOURS


def _packed(array: Array) -> dict[str, Any]:
    """Each byte less the one to the left, or above, or of the last channel: whichever helps."""
    data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    row, pixel = array[0].nbytes, array[0, 0].nbytes
    length = max(_TRIAL_BYTES, 8 * row)
    trial = data
    if len(data) > 3 * length:
        starts = [len(data) * third // 3 // row * row for third in range(3)]
        trial = np.concatenate([data[start : start + length // row * row] for start in starts])
    choices = [
        [],
        [pixel],
        [row],
        [pixel, row],
        [pixel, array.itemsize],
        [pixel, row, array.itemsize],
    ]
    strides = min(
        choices[: 4 if pixel == array.itemsize else 6],
        key=lambda each: len(deflate(_differences(trial, each), 1)),
    )
    text = base64.b64encode(deflate(_differences(data, strides), _LEVEL)).decode()
    return {"type": array.dtype.name, "strides": strides, "deflated": text}


def _differences(data: Array, strides: list[int]) -> Array:
    for stride in strides:
        data = np.concatenate([data[:stride], data[stride:] - data[:-stride]])
    return data
