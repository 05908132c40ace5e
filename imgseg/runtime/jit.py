"""The `kernel` decorator, which compiles a function with numba, and the helpers that kernels use.

Importing numba takes longer than many commands do, so nothing here imports it until a kernel is
first called. Any module can therefore define kernels and still be imported by `--help`.

A kernel may call other kernels and read constants from any package, because the cache key covers
them all. `compiler.py` is the side that knows numba.
"""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, TypeVar, overload

from imgseg.runtime.primitives import KernelSource, greater, lesser, prefetch, signed, unrolled
from imgseg.runtime.threads import cached

__all__ = ["Kernel", "greater", "kernel", "lesser", "prefetch", "signed", "unrolled"]

Function = TypeVar("Function", bound=Callable[..., Any])


class Kernel(KernelSource):
    """A function that is compiled, or loaded from the cache, when it is first called."""

    @cached
    def dispatcher(self) -> Any:
        """Numba's object, which holds the machine code for each set of argument types."""
        from imgseg.runtime.compiler import dispatcher_of

        return dispatcher_of(self)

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
    return update_wrapper(Kernel(function, inline, allocates, fastmath), function)
