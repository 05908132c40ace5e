"""The project's one way to compile a function.

Numba notices edits to a kernel's own file only. Here the cache is keyed on the kernel's whole
folder, on this file and on `extremes.py`, so a kernel may use callees and constants from no other.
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

from imgseg.runtime.notices import COMPILING, logger
from imgseg.runtime.rehearsals import begin_rehearsals

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba makes a float of a signed and an unsigned integer, and its `int` keeps the sign as it is.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]

# Our cache and three speed switches lean on numba's internals. Any other version of numba gets
# only what it documents, which gives the same results more slowly.
_KNOWN_NUMBA = (0, 61) <= tuple(map(int, numba.__version__.split(".")[:2])) <= (0, 68)

_SHARED_SOURCES = (Path(__file__), Path(__file__).with_name("extremes.py"))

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
    # Numba names its cache files after this attribute.
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename).parent)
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
    if not inline and compiled is not function:
        with suppress(RuntimeError):  # No folder is writable.
            if not _KNOWN_NUMBA:
                return jit(cache=True)
            compiled._cache = _SturdyCache(function, allocates)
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


@cache
def can_share_cache() -> bool:
    """Whether processes may compile side by side. Numba's own cache can mix up their code."""
    return _KNOWN_NUMBA and can_cache()


@cache
def _digest(folder: Path) -> str:
    sources = b"".join(map(Path.read_bytes, [*_SHARED_SOURCES, *sorted(folder.glob("*.py"))]))
    return f"{zlib.crc32(sources):08x}"


if _KNOWN_NUMBA:
    from numba.core.caching import FunctionCache
    from numba.core.runtime import rtsys

    class _SturdyCache(FunctionCache):  # type: ignore[misc]
        """Takes a damaged file or a full disk for a miss, and so compiles again.

        It also loads machine code without importing the whole compiler, which takes half a second,
        and builds numba's allocator only for a kernel that allocates.
        """

        def __init__(self, function: Any, allocates: bool) -> None:
            super().__init__(function)
            self.allocates = allocates

        def load_overload(self, signature: Any, context: Any) -> Any:
            if self.allocates:
                rtsys.initialize(context)
            try:
                loaded = self._load_overload(signature, context)
            except Exception:  # Unpickling a damaged file raises nearly every kind.
                with suppress(OSError):
                    self.flush()
                return None
            # A write that failed halfway can leave the index pointing at other types' code.
            return loaded if loaded and loaded.signature.args == signature else None

        def save_overload(self, signature: Any, compiled: Any) -> None:
            with suppress(Exception):  # The disk is full, or the index could not be mended.
                super().save_overload(signature, compiled)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """When a kernel is not in the cache, explains the pause, once, and shortens it."""

    said = False

    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("imgseg."):
            if can_share_cache():
                begin_rehearsals()
            if not self.said:
                self.said = True
                logger.info(COMPILING)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
