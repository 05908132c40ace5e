"""Lets a kernel ask for memory that it will need shortly, instead of waiting for it then."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from imgseg.runtime.arrays import Array


def prefetch(table: Array, row: int) -> None:
    """Start to load a row into the processor's cache. It changes no result, even out of bounds."""


@overload(prefetch)  # type: ignore[untyped-decorator]
def _compile_prefetch(table: Any, row: Any) -> Any:
    def compiled(table: Any, row: Any) -> Any:
        _prefetch_at(table.ctypes.data + types.uintp(row * table.strides[0]))

    return compiled


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_at(_context: Any, address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer, flag = ir.PointerType(ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        # For reading, into every level of cache, as data.
        builder.call(function, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    return types.void(address), emit
