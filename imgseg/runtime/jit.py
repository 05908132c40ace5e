"""The project's one way to compile a function.

Numba notices edits to a kernel's own file only. Here the cache is keyed on the kernel's whole
folder and on this file, so a kernel may use callees and constants from its folder, and no other.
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

from imgseg.runtime.notices import logger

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
    switches = {
        "no_cfunc_wrapper": True,
        "no_cpython_wrapper": inline,
        "_nrt": allocates and not inline,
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
            compiled._cache = _SturdyCache(function)
    return compiled


def unrolled(count: int) -> Sized:
    """A value of length `count` that, for the usual channel counts, a kernel sees as a constant.

    A tuple's length is part of its type, so loops over `len()` of it unroll and vectorise.
    """
    return (0,) * count if count <= 4 else np.zeros(count)


@cache
def _digest(folder: Path) -> str:
    sources = b"".join(map(Path.read_bytes, [Path(__file__), *sorted(folder.glob("*.py"))]))
    return f"{zlib.crc32(sources):08x}"


if _KNOWN_NUMBA:
    from numba.core.caching import FunctionCache
    from numba.core.runtime import rtsys

    class _SturdyCache(FunctionCache):  # type: ignore[misc]
        """Takes a damaged file or a full disk for a miss, and so compiles again.

        It also loads machine code without importing the whole compiler, which takes half a second.
        """

        def load_overload(self, signature: Any, context: Any) -> Any:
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
