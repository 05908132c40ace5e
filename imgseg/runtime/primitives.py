"""The record of a kernel's source, and the helpers that kernels call, as plain Python.

`compiler.py` teaches numba each of them. Other packages import the helpers from `jit.py`.
"""

from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgseg.runtime.arrays import Array

# Numba makes a float of a signed and an unsigned integer, and its `int` keeps the sign as it is.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]


@dataclass(eq=False)
class KernelSource:
    """A Python function with the options of the `kernel` decorator, from which it is compiled."""

    function: Any
    inline: bool
    allocates: bool
    fastmath: bool


def unrolled(count: int) -> Sized:
    """A value of length `count` that, for the usual channel counts, a kernel sees as a constant.

    A tuple's length is part of its type, so loops over `len()` of it unroll and vectorise.
    """
    return (0,) * count if count <= 4 else np.zeros(count)


def lesser(first: Any, second: Any) -> Any:
    """`min` of two numbers, for the kernels that a first run compiles.

    Numba compiles its own `min` and `max` as functions, again for each pair of types, which takes
    a tenth of a first run. `lesser` and `greater` become two instructions in place.
    """
    return min(first, second)


def greater(first: Any, second: Any) -> Any:
    """`max` of two numbers, which compiles as quickly as `lesser`."""
    return max(first, second)


def prefetch(table: Array, row: int) -> None:
    """Start to load a row into the processor's cache. It changes no result, even out of bounds."""
