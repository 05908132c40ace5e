"""The project's one way to compile a function: the `kernel` decorator.

A kernel may call other kernels and read constants from any package, because the cache key covers
them all.
"""

from collections.abc import Callable, Sized
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, overload

import numba
import numpy as np
from numba.core import event

from imgseg.runtime.notices import COMPILING, logger
from imgseg.runtime.rehearsals import begin_rehearsals
from imgseg.runtime.source_digest import source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba makes a float of a signed and an unsigned integer, and its `int` keeps the sign as it is.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]

# Our cache and three speed switches lean on numba's internals. Any other version of numba gets
# only what it documents, which gives the same results more slowly.
_KNOWN_NUMBA = (0, 61) <= tuple(map(int, numba.__version__.split(".")[:2])) <= (0, 68)

# Lets float sums vectorise, and still honours infinity and NaN.
_REORDERING = {"reassoc", "contract", "nsz", "arcp"}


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
    spared all reference counting, and compile and load sooner. `inline` is for the steps of an
    inner loop. `fastmath` allows float reordering.
    """
    if function is None:
        return partial(kernel, inline=inline, allocates=allocates, fastmath=fastmath)
    switches = {
        "no_cfunc_wrapper": True,
        "no_cpython_wrapper": inline,
        "_nrt": allocates,
    }
    jit = partial(
        numba.njit,
        function,
        nogil=True,
        error_model="numpy",
        forceinline=inline,
        fastmath=_REORDERING if fastmath else False,
        **(switches if _KNOWN_NUMBA else {}),
    )
    # An inlined step is cached within its callers. NUMBA_DISABLE_JIT leaves nothing to cache.
    compiled = jit()
    if inline or compiled is function:
        return compiled
    if _KNOWN_NUMBA:
        from imgseg.runtime.kernel_cache import KernelCache

        compiled._cache = KernelCache(compiled, allocates)
        return compiled
    # Numba names its cache files after this attribute, so any edit to imgseg renews them all.
    function.__qualname__ += "_" + source_digest()
    with suppress(RuntimeError):  # No folder is writable.
        return jit(cache=True)
    return compiled


def unrolled(count: int) -> Sized:
    """A value of length `count` that, for the usual channel counts, a kernel sees as a constant.

    A tuple's length is part of its type, so loops over `len()` of it unroll and vectorise.
    """
    return (0,) * count if count <= 4 else np.zeros(count)


def can_cache() -> bool:
    """Whether numba finds a writable folder for compiled code."""
    try:
        numba.njit(cache=True)(can_cache)
    except RuntimeError:
        return False
    return True


def shared_cache_folder() -> Path | None:
    """The cache's folder, if processes may compile into it side by side.

    Numba's own cache, which an unknown version of numba gets, can mix up their code.
    """
    if not _KNOWN_NUMBA:
        return None
    from imgseg.runtime.kernel_cache import cache_folder

    return cache_folder()


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """When a kernel is not in the cache, explains the pause, once, and shortens it."""

    said = False

    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("imgseg."):
            if shared_cache_folder():
                begin_rehearsals()
            if not self.said:
                self.said = True
                logger.info(COMPILING)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
