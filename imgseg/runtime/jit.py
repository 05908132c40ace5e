"""The project's one way to compile a function.

Numba notices edits to a kernel's own file only. Here the cache is keyed on the kernel's whole
folder, so a kernel may use callees and constants from that folder, and from no other.
"""

import zlib
from collections.abc import Callable, Sized
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, overload

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from imgseg.runtime.notices import logger

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba makes a float of a signed and an unsigned integer, and its `int` keeps the sign as it is.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]

# `_QuickCache` leans on numba's internals, so only the versions that it was tested with get it.
_QUICK_LOAD_VERSIONS = ((0, 61), (0, 68))

# Lets float sums vectorise, and still honours infinity and NaN.
_REORDERING = {"reassoc", "contract", "nsz", "arcp"}


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(
    *, inline: bool = ..., allocates: bool = ..., fastmath: bool = ...
) -> Callable[[Function], Function]: ...
def kernel(
    function: Any = None, /, *, inline: bool = False, allocates: bool = True, fastmath: bool = False
) -> Any:
    """Compile on first call, release the GIL, and cache on disk wherever a folder is writable.

    A kernel that neither `allocates` nor returns arrays is spared all reference counting. `inline`
    implies that, and is for the steps of an inner loop. `fastmath` allows float reordering.
    """
    if function is None:
        return partial(kernel, inline=inline, allocates=allocates, fastmath=fastmath)
    # Numba names its cache files after this attribute.
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename).parent)
    compiled = numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        forceinline=inline,
        fastmath=_REORDERING if fastmath else False,
        no_cfunc_wrapper=True,
        no_cpython_wrapper=inline,
        _nrt=allocates and not inline,
    )
    # An inlined step is cached within its callers. NUMBA_DISABLE_JIT leaves nothing to cache.
    if not inline and compiled is not function:
        with suppress(RuntimeError):  # No folder is writable.
            if numba.version_info.short in _QUICK_LOAD_VERSIONS:
                compiled._cache = _QuickCache(function)
            else:
                compiled.enable_caching()
    return compiled


def unrolled(count: int) -> Sized:
    """A value of length `count` that, for the usual channel counts, a kernel sees as a constant.

    A tuple's length is part of its type, so loops over `len()` of it unroll and vectorise.
    """
    return (0,) * count if count <= 4 else np.zeros(count)


@cache
def _digest(folder: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return f"{zlib.crc32(sources):08x}"


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first importing the whole compiler, which takes half a second."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause, once, when a kernel is not in the cache."""

    said = False

    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if not self.said and module.startswith("imgseg."):
            self.said = True
            logger.info("compiling for this machine; later runs start faster")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
