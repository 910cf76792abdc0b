"""How kernel functions are compiled: on first use, without allocation or bounds checks."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
from jaxtyping import Float32, Int64
from numba import extending, types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global

from workbench.engines.kernel.cache import cache_for
from workbench.engines.kernel.views import View

Matrix = Float32[np.ndarray, "_ _"]
"""Any strides. Vector loads and stores need neighbouring columns to be adjacent in memory."""
Indices = Int64[np.ndarray, "_"]
Function = TypeVar("Function", bound=Callable[..., Any])

_NUMBA_TYPES = {
    Matrix: View(types.float32, 2),
    Indices: View(types.int64, 1),
    int: types.int64,
    float: types.float64,
    bool: types.boolean,
}


class _Unfinished(JITCodeLibrary):
    """Code that is optimised and turned into machine code only as part of an `entry`.

    Numba would do both for every function, and again for each of its callers and theirs.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def jit(function: Function, inline: bool = False) -> Function:
    """Let compiled code call this function. Python cannot.

    A plain argument gets the type that its annotation spells, which saves compiling the function
    again for each memory layout and constant that it is called with.
    """
    parameters = inspect.signature(function).parameters.values()
    annotated_types = [_NUMBA_TYPES.get(parameter.annotation) for parameter in parameters]

    @cache
    def compiled(arguments: tuple[types.Type, ...]) -> Any:
        flags: Any = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt = False  # No allocation, and so no counting of references.
        flags.error_model = "numpy"  # Dividing by zero raises nothing.
        flags.forceinline = inline
        target = cpu_target.target_context
        library = _Unfinished(target.codegen(), function.__qualname__)
        result = compiler.compile_extra(
            cpu_target.typing_context, target, function, arguments, None, flags, {}, library
        )
        if not inline:  # A copy in each caller is slower to compile, and no faster to run.
            library.get_function(result.fndesc.llvm_func_name).add_function_attribute("noinline")
        return result

    # Numba asks `Typing` for a call's signature, and then `call` for its code.
    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[types.Type, ...], named: object) -> Any:
            pairs = zip(annotated_types, arguments, strict=True)
            return compiled(tuple(annotated or actual for annotated, actual in pairs)).signature

    @extending.lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = compiled(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, values)

    infer_global(function, types.Function(Typing))
    return function


def inlined(function: Function) -> Function:
    """Compile a small function of vectors into each of its callers."""
    return jit(function, inline=True)


def entry(function: Function) -> Function:
    """Compile a function that Python calls, and cache it together with all that it calls."""
    options = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher: Any = CPUDispatcher(function, {}, {"nopython": True, **options})
    dispatcher._cache = cache_for(function)
    return cast(Function, dispatcher)
