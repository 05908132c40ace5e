"""The `kernel` decorator, which compiles a function with numba, and the helpers that kernels use.

Importing numba takes longer than many commands do, so nothing here imports it until a kernel is
first called. Any module can therefore define kernels and still be imported by `--help`.

A kernel may call other kernels and read constants from any package, because the cache key covers
them all. `compiler.py` is the side that knows numba.
"""

from collections.abc import Callable, Sized
from functools import partial, update_wrapper
from typing import Any, TypeVar, overload

import numpy as np

from imgseg.runtime.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba makes a float of a signed and an unsigned integer, and its `int` keeps the sign as it is.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]


class Kernel:
    """A function that is compiled, or loaded from the cache, when it is first needed."""

    def __init__(self, function: Any, inline: bool, allocates: bool, fastmath: bool) -> None:
        update_wrapper(self, function)
        self.function = function
        self.inline, self.allocates, self.fastmath = inline, allocates, fastmath

    @property
    def dispatcher(self) -> Any:
        """Numba's object, which holds the machine code for each set of argument types."""
        if "_dispatcher" not in vars(self):
            from imgseg.runtime.compiler import make_dispatcher

            # If two threads get here at once, both use the one that was stored first.
            vars(self).setdefault("_dispatcher", make_dispatcher(self))
        return vars(self)["_dispatcher"]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.dispatcher(*arguments, **keywords)


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(
    *, inline: bool = ..., allocates: bool = ..., fastmath: bool = ...
) -> Callable[[Function], Function]: ...
def kernel(
    function: Any = None,
    /,
    *,
    inline: bool = False,
    allocates: bool = False,
    fastmath: bool = False,
) -> Any:
    """Compile on first call, release the GIL, and cache on disk wherever a folder is writable.

    Only a kernel that `allocates` may make or return arrays, or call one that does. The others are
    spared all reference counting, and compile and load sooner. An `inline` kernel is a step of an
    inner loop, which only other kernels can call. `fastmath` allows float sums to be reordered.
    """
    if function is None:
        return partial(kernel, inline=inline, allocates=allocates, fastmath=fastmath)
    return Kernel(function, inline, allocates, fastmath)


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
