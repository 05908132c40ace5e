"""Shortcuts through numba's compiling and loading of a kernel, which do not change its code.

Numba keeps a function's code in a library, and does two things for each library that a kernel does
not need. Leaving out one shortens a first run, and leaving out the other shortens every later one.

This module relies on numba's internals, so `compiler.py` uses it only with tested versions.
"""

from functools import cache, partial
from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult


class KernelCompiler(Compiler):  # type: ignore[misc]
    """Numba's usual pipeline, which gives an inlined step a library of our own."""

    def compile_extra(self, function: Any) -> Any:
        if self.state.flags.forceinline:
            codegen = self.state.targetctx.codegen()
            self.state.library = _InlinedLibrary(codegen, function.__qualname__)
        return super().compile_extra(function)


class _InlinedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The code of an inlined step. Callers link it in, so it needs no machine code of its own."""

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # This keeps a copy of the module as it is.
        # LLVM emits nothing for a function with this linkage.
        for function in self.get_defined_functions():
            function.linkage = "available_externally"
        super()._finalize_final_module()


def rebuild(context: Any, reduced: tuple[Any, ...]) -> Any:
    """Load a compiled kernel from what `CompileResult._reduce` returned.

    That holds LLVM bitcode beside the machine code. Only a caller that has yet to be compiled needs
    the bitcode, and reading it takes half of the time, so it is read on demand.
    """
    (name, kind, (machine_code, bitcode)), description, *rest = reduced
    context.codegen()._engine._defined_symbols.add(description.llvm_cpython_wrapper_name)
    library = name, kind, (machine_code, binding.parse_assembly("").as_bitcode())
    compiled = CompileResult._rebuild(context, library, description, *rest)
    compiled.library._get_module_for_linking = cache(partial(binding.parse_bitcode, bitcode))
    return compiled
