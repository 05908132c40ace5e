"""Labels of any values as small consecutive numbers."""

import numpy as np

from imgseg.runtime.arrays import Array


def small_numbers(labels: Array, most: int) -> tuple[Array, int]:
    """Flat labels as int32 from 0, and a bound on them. Sorts only if they span over `most`."""
    low, high = int(labels.min()), int(labels.max())
    if low >= 0 and high < most:
        return labels.astype(np.int32, copy=False), high + 1
    values, numbers = np.unique(labels, return_inverse=True)
    return numbers.astype(np.int32), len(values)
