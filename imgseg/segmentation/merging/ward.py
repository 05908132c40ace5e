"""Ward's criterion: merge the two clusters whose union adds least to the squared error."""

from typing import TypeVar

from imgseg.runtime.arrays import Array
from imgseg.runtime.jit import kernel

Area = TypeVar("Area", float, Array)


def ward_weight(first: Area, second: Area) -> Area:
    """For clusters of these areas, the error that a merge adds per squared gap of their means."""
    weight: Area = first * second / (first + second)
    return weight


inline_ward_weight = kernel(inline=True)(ward_weight)  # The same function, for kernels to call.
