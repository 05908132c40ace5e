"""The array type that annotations use, and small array helpers that several packages share."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


def frozen(array: Array, dtype: DTypeLike | None = None) -> Array:
    """Return a contiguous, read-only view, the one form in which kernels take their inputs.

    Numba would compile a kernel again for each other memory layout, and for a writable array.
    """
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view


def locked(array: Array) -> Array:
    """Make an array read-only, with every array that it is a view of. Nobody else may hold it."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner.flags.writeable = False
        owner = owner.base
    return array


def can_change(array: Array) -> bool:
    """Whether the array's memory is writable, through the array itself or one that it views."""
    owner: object = array
    while isinstance(owner, np.ndarray) and not owner.flags.writeable:
        owner = owner.base
    return not isinstance(owner, bytes | None)


def spread_evenly(count: int, wanted: int) -> Array:
    """Pick up to `wanted` of `count` indices, by golden-ratio steps, which alias with no grid."""
    if count <= wanted:
        return np.arange(count)
    places: Array = np.arange(wanted) * (1.25**0.5 - 0.5) % 1 * count
    return places.astype(np.int64)
