"""Short vectors of float32 for kernels, which the compiler keeps in SIMD registers.

LLVM vectorises an innermost loop by itself, but it cannot keep a block of sums in registers across
the loops around it, as a fast convolution must. A kernel can do that with these functions. Their
bodies here define what they do, and `compiler.py` turns each into portable vector instructions.

Loads and stores take a flat index into a C-contiguous float32 array, and check no bounds.
"""

import numpy as np

from imgseg.runtime.arrays import Array

LANES = 8  # The length of a vector. It fills one AVX register, or two of NEON's or SSE's.

Vector = Array


def load(array: Array, index: int) -> Vector:
    """Return the `LANES` items that start at a flat index."""
    return array.reshape(-1)[index : index + LANES].copy()


def store(array: Array, index: int, vector: Vector) -> None:
    """Overwrite the `LANES` items that start at a flat index."""
    array.reshape(-1)[index : index + LANES] = vector


def preload(array: Array, index: int) -> None:
    """Start to fetch the item at a flat index into the cache. The index may be out of bounds."""


def broadcast(value: float | np.float32) -> Vector:
    """Return a vector with this value in every lane."""
    return np.full(LANES, value, np.float32)


def multiply_add(first: Vector, second: Vector, addend: Vector) -> Vector:
    """Return `first * second + addend`, which is one instruction on most processors."""
    result: Vector = first * second + addend
    return result


def maximum(first: Vector, second: Vector) -> Vector:
    """Return the greater value in each lane. A NaN in `first` is kept."""
    return np.where(second > first, second, first)


def sum_lanes(vector: Vector) -> float:
    """Return the sum of a vector's lanes."""
    return float(vector.sum())
