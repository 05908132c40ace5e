"""The side of `jit.py` that knows numba. It is imported when the first kernel is called.

It turns a kernel into numba's dispatcher, and teaches numba the helpers that kernels use. The
cache and the switches that shorten compilation rely on numba's internals. A version of numba
that has not been tested gets only what numba documents, which gives the same results more slowly.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, event
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
    typeof_impl,
)

from imgseg.runtime import simd
from imgseg.runtime.notices import COMPILING, logger
from imgseg.runtime.precompile import start_precompiling
from imgseg.runtime.primitives import KernelSource, greater, lesser, prefetch
from imgseg.runtime.source_digest import source_digest

_IS_TESTED_NUMBA = (0, 61) <= tuple(map(int, numba.__version__.split(".")[:2])) <= (0, 68)

# These flags let float sums vectorise, and still honour infinity and NaN.
_REORDERING = {"reassoc", "contract", "nsz", "arcp"}

_dispatchers: dict[KernelSource, Any] = {}


def dispatcher_of(kernel: KernelSource) -> Any:
    """Numba's compiled form of a kernel. Threads that ask at once all get the same one."""
    return _dispatchers.get(kernel) or _dispatchers.setdefault(kernel, _make_dispatcher(kernel))


def _make_dispatcher(kernel: KernelSource) -> Any:
    """Make a dispatcher, with a disk cache wherever a folder is writable."""
    switches: dict[str, Any] = {}
    if _IS_TESTED_NUMBA:
        from imgseg.runtime.code_library import KernelCompiler

        switches = {
            "no_cfunc_wrapper": True,
            "no_cpython_wrapper": kernel.inline,
            "_nrt": kernel.allocates,
            "pipeline_class": KernelCompiler,
        }
    jit = partial(
        numba.njit,
        kernel.function,
        nogil=True,
        error_model="numpy",
        forceinline=kernel.inline,
        fastmath=_REORDERING if kernel.fastmath else False,
        **switches,
    )
    # An inlined step is cached within its callers. NUMBA_DISABLE_JIT leaves nothing to cache.
    dispatcher = jit()
    if kernel.inline or dispatcher is kernel.function:
        return dispatcher
    if _IS_TESTED_NUMBA:
        from imgseg.runtime.kernel_cache import KernelCache

        dispatcher._cache = KernelCache(kernel)
        # This hook searches all installed packages for extensions of numba, which no kernel uses.
        dispatcher._compilation_chain_init_hook = lambda: None
        return dispatcher
    # Numba names its cache files after this attribute, so any edit to imgseg renews them all.
    kernel.function.__qualname__ += "_" + source_digest()
    with suppress(RuntimeError):  # No folder is writable.
        return jit(cache=True)
    return dispatcher


def can_cache() -> bool:
    """Whether there is a writable folder for compiled code."""
    try:
        numba.njit(cache=True)(can_cache)
    except RuntimeError:
        return False
    return True


def shared_cache_folder() -> Path | None:
    """The cache's folder, if processes may compile into it side by side.

    Numba's own cache, which an untested version of numba gets, can mix up their code.
    """
    if not _IS_TESTED_NUMBA:
        return None
    from imgseg.runtime.kernel_cache import cache_folder

    return cache_folder()


@typeof_impl.register(KernelSource)  # type: ignore[untyped-decorator]
def _type_of_kernel(kernel: KernelSource, _context: Any) -> Any:
    """Let one kernel call another."""
    return types.Dispatcher(dispatcher_of(kernel))


def _compile_as_select(function: Callable[[Any, Any], Any], comparison: str) -> None:
    """Compile `function(first, second)` to: `second` if it passes the comparison, else `first`."""

    def common_type(first: Any, second: Any) -> Any:
        return numba.from_dtype(np.result_type(first.name, second.name))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        common = signature.return_type
        first, second = (
            context.cast(builder, value, given, common)
            for value, given in zip(arguments, signature.args, strict=True)
        )
        if isinstance(common, types.Float):
            compare = builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if common.signed else builder.icmp_unsigned
        return builder.select(compare(comparison, second, first), second, first)

    type_callable(function)(lambda _context: common_type)
    lower_builtin(function, types.Number, types.Number)(emit)


_compile_as_select(lesser, "<")
_compile_as_select(greater, ">")


@overload(prefetch)  # type: ignore[untyped-decorator]
def _compile_prefetch(table: Any, row: Any) -> Any:
    def compiled(table: Any, row: Any) -> Any:
        _prefetch_at(table.ctypes.data + types.uintp(row * table.strides[0]))

    return compiled


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_at(_context: Any, address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        _emit_prefetch(builder, builder.inttoptr(arguments[0], cgutils.voidptr_t))

    return types.void(address), emit


def _emit_prefetch(builder: Any, address: Any) -> None:
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    # The flags mean: for reading, into every level of cache, as data.
    builder.call(function, [address, flag(0), flag(3), flag(1)])


class _VectorType(types.Type):  # type: ignore[misc]
    """Numba's type for the vectors of `simd.py`."""


_VECTOR = _VectorType("vector")
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), simd.LANES)
register_model(_VectorType)(partial(models.PrimitiveModel, be_type=_LLVM_VECTOR))


def _compile_as(function: Callable[..., Any], result: Any, *parameters: Any) -> Callable[..., None]:
    """Return a decorator for the function that emits the LLVM code of `function`."""

    def register(emit: Callable[..., Any]) -> None:
        def infer(*given: Any) -> Any:
            return result

        infer.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        type_callable(function)(lambda _context: infer)
        lower_builtin(function, *parameters)(emit)

    return register


def _vector_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the address of a vector, from the array and the index that are the first arguments."""
    if (array := signature.args[0]).dtype != types.float32 or array.layout != "C":
        raise TypeError(f"vectors need a C-contiguous float32 array, not {array}")
    data = context.make_array(array)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _LLVM_VECTOR.as_pointer())


def _call_llvm(builder: Any, name: str, arguments: Any, flags: tuple[str, ...] = ()) -> Any:
    """Emit a call of one of LLVM's vector intrinsics, whose result is like its first argument."""
    kind = ir.FunctionType(arguments[0].type, [each.type for each in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"{name}.v{simd.LANES}f32")
    return builder.call(function, arguments, fastmath=flags)


@_compile_as(simd.load, _VECTOR, types.Array, types.Integer)
def _emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_vector_address(context, builder, signature, arguments), align=4)


@_compile_as(simd.store, types.none, types.Array, types.Integer, _VECTOR)
def _emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.store(arguments[2], _vector_address(context, builder, signature, arguments), align=4)
    return context.get_dummy_value()


@_compile_as(simd.preload, types.none, types.Array, types.Integer)
def _emit_preload(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _vector_address(context, builder, signature, arguments)
    _emit_prefetch(builder, builder.bitcast(address, cgutils.voidptr_t))
    return context.get_dummy_value()


@_compile_as(simd.broadcast, _VECTOR, types.Number)
def _emit_broadcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    value = context.cast(builder, arguments[0], signature.args[0], types.float32)
    vector = builder.insert_element(_LLVM_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), simd.LANES)(None))


@_compile_as(simd.multiply_add, _VECTOR, _VECTOR, _VECTOR, _VECTOR)
def _emit_multiply_add(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
    return _call_llvm(builder, "llvm.fmuladd", arguments)


@_compile_as(simd.maximum, _VECTOR, _VECTOR, _VECTOR)
def _emit_maximum(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
    first, second = arguments
    return builder.select(builder.fcmp_ordered(">", second, first), second, first)


@_compile_as(simd.sum_lanes, types.float32, _VECTOR)
def _emit_sum_lanes(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
    start = ir.FloatType()(-0.0)
    return _call_llvm(builder, "llvm.vector.reduce.fadd", [start, *arguments], ("reassoc",))


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """When a kernel is not in the cache, explains the pause once, and starts precompiling."""

    said = False

    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("imgseg."):
            if shared_cache_folder():
                start_precompiling()
            if not self.said:
                self.said = True
                logger.info(COMPILING)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
