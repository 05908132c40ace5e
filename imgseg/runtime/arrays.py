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
