"""Labels of any values as small consecutive numbers."""

import numpy as np

from imgseg.runtime.arrays import Array


def small_numbers(labels: Array, most: int) -> tuple[Array, Array]:
    """Flat labels as int32 from 0, and the label of each number. Sorts only if they pass `most`."""
    low, high = int(labels.min()), int(labels.max())
    if low >= 0 and high < most:
        return labels.astype(np.int32, copy=False), np.arange(high + 1)
    values, numbers = np.unique(labels, return_inverse=True)
    return numbers.astype(np.int32), values.astype(np.int64)
