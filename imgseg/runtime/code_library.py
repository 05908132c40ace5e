"""Shortcuts through numba's compiling and loading of a kernel, none of which changes its code.

Numba keeps a function's code in a library, and does several things for each library that a kernel
does not need. Leaving them out shortens both a first run and the start of every later one.

This module relies on numba's internals, so `compiler.py` uses it only with tested versions.
"""

from functools import cache, partial
from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult


class KernelCompiler(Compiler):  # type: ignore[misc]
    """Numba's usual pipeline, which puts its code into one of the libraries below."""

    def compile_extra(self, function: Any) -> Any:
        kind = _InlinedLibrary if self.state.flags.forceinline else _KernelLibrary
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The code of a kernel.

    Numba builds an optimiser for each function of a module, even for the dozens that it only
    declares. This library hides those.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.__class__ = _Definitions
        super()._optimize_functions(module)


class _Definitions(binding.ModuleRef):  # type: ignore[misc]
    """An LLVM module that lists only the functions that have a body."""

    @property
    def functions(self) -> list[Any]:
        return [each for each in super().functions if not each.is_declaration]


class _InlinedLibrary(_KernelLibrary):
    """The code of an inlined step. Callers link it in, so it needs no machine code of its own."""

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # This keeps a copy of the module as it is.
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
