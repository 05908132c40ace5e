"""The disk cache of compiled kernels.

Numba's own cache notices edits to a kernel's file only, so it runs stale code after a change to
a callee or a constant elsewhere. Here each compiled signature is one file, named by a hash of all
that went into it: the bytecode of the kernel and of whatever it calls, the constants that they
read, the argument types, the processor, and the versions of Python, NumPy and numba. Kernels can
therefore share helpers across packages, processes can compile side by side with no index to
corrupt, and the cache survives a reinstall.

This module relies on numba's internals, so `compiler.py` uses it only with tested versions.
"""

import hashlib
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from imgseg.runtime.code_library import rebuild
from imgseg.runtime.precompile import take_turns
from imgseg.runtime.primitives import KernelSource

_LIBRARIES = ("builtins", "math", "numba", "numpy")  # Their version stands for their code.


@cache
def cache_folder() -> Path | None:
    """The first writable one of the places where numba would keep its cache."""
    places = [Path(__file__).parent / "__pycache__", Path(user_cache_dir("numba", False), "imgseg")]
    if numba.config.CACHE_DIR:
        places.insert(0, Path(numba.config.CACHE_DIR, "imgseg"))
    for place in places:
        with suppress(OSError):
            place.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=place).close()
            return place.absolute()
    return None


@cache
def platform_digest() -> str:
    """A hash of what all machine code depends on: the processor and the compiler."""
    processor = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
    versions = sys.implementation.cache_tag, np.__version__, numba.__version__
    our_compiler = Path(__file__).with_name("compiler.py").read_bytes()
    return _digest([processor, versions, numba.config.BOUNDSCHECK, our_compiler])


class KernelCache(NullCache):  # type: ignore[misc]
    """The cache of one kernel. A damaged file or a full disk counts as a miss.

    It loads machine code without importing the whole compiler, which takes half a second, and
    builds numba's allocator only for a kernel that allocates.
    """

    def __init__(self, kernel: KernelSource) -> None:
        self._kernel = kernel

    def file_for(self, signature: Any) -> Path | None:
        if (folder := cache_folder()) is None:
            return None
        function = self._kernel.function
        key = _digest([platform_digest(), _describe(self._kernel), _describe(tuple(signature))])
        return folder / f"{function.__module__}.{function.__name__.strip('<>')}-{key}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        if self._kernel.allocates:
            rtsys.initialize(context)
        if file := self.file_for(signature):
            take_turns(file)
            with suppress(Exception):  # Unpickling a damaged file raises nearly every kind.
                return rebuild(context, pickle.loads(file.read_bytes()))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        file = self.file_for(signature)
        # Code that holds addresses from this process, as of a large global array, cannot be reused.
        if file is None or compiled.library.has_dynamic_globals:
            return
        partial = file.with_suffix(f".{os.urandom(8).hex()}.partial")
        try:
            partial.write_bytes(dumps(compiled._reduce()))
            partial.replace(file)
        except OSError:
            with suppress(OSError):
                partial.unlink()


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _describe(value: Any) -> object:
    """What machine code depends on if it uses `value`, in a form whose `repr` is reproducible."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, numba.types.BaseTuple):  # An argument's type.
        return _describe(getattr(value, "instance_class", tuple)), _describe(tuple(value))
    if isinstance(value, tuple | list):
        return _describe(type(value)), [_describe(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, type):
        return value.__module__, value.__qualname__, getattr(value, "_fields", None)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _describe(value.co_consts)
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, KernelSource):
        return value.inline, value.allocates, value.fastmath, _describe_function(value.function)
    if isinstance(value, FunctionType):
        return _describe_function(value)
    return repr(value)


_functions: dict[FunctionType, str] = {}


def _describe_function(function: FunctionType) -> str:
    """A hash of a function's code and of all that it refers to, but not of its docstring."""
    name = f"{function.__module__}.{function.__qualname__}"
    if name.partition(".")[0] in _LIBRARIES:
        return name
    if function not in _functions:
        _functions[function] = name  # A recursive call finds this.
        code = function.__code__
        constants = tuple(each for each in code.co_consts if each is not function.__doc__)
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        names = sorted(set(_names_in(code)))
        used = list(_values_of(names, function.__globals__))
        parts = [name, code.replace(co_consts=constants), function.__defaults__, closure, used]
        _functions[function] = _digest(_describe(parts))
    return _functions[function]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _values_of(names: list[str], namespace: dict[str, Any]) -> Iterator[Any]:
    """The globals of these names, and what the names reach as attributes of modules among them."""
    namespaces, visited = [namespace], set()
    while namespaces:
        current = namespaces.pop()
        for value in (current[name] for name in names if name in current):
            yield value
            if isinstance(value, ModuleType) and value not in visited:
                visited.add(value)
                if value.__name__.partition(".")[0] not in _LIBRARIES:
                    namespaces.append(vars(value))
