"""The array type that annotations use, and the one form in which kernels take their input."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


def frozen(array: Array, dtype: DTypeLike | None = None) -> Array:
    """A contiguous read-only view, since each layout and flag would compile a kernel again."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view


def locked(array: Array) -> Array:
    """Make an array that nobody else holds read-only for good, with all that it is a view of."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner.flags.writeable = False
        owner = owner.base
    return array


def can_change(array: Array) -> bool:
    """Whether anybody can write to the array's memory, if only through what it is a view of."""
    owner: object = array
    while isinstance(owner, np.ndarray) and not owner.flags.writeable:
        owner = owner.base
    return not isinstance(owner, bytes | None)
