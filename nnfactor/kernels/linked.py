"""Helpers that only become machine code as part of the kernel that calls them.

Numba optimises and assembles every function together with all that it calls, so code five calls deep is
compiled five times. For a kernel with a deep tree of helpers, that is most of the wait.
"""

import functools
from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from nnfactor.kernels.jit import helper


class _Library(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Callers get this copy, which Numba keeps.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = Linkage.available_externally


class _Compiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


linked = functools.partial(helper, pipeline_class=_Compiler)
