"""How kernel functions are compiled: on first use, without allocation or bounds checks."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from jaxtyping import Float32, Int64
from numba import types
from numba.core.registry import CPUDispatcher

from workbench.engines.kernel.cache import cache_for

Matrix = Float32[np.ndarray, "_ _"]
"""Any strides. Vector loads and stores need neighbouring columns to be adjacent in memory."""
Indices = Int64[np.ndarray, "_"]
Function = TypeVar("Function", bound=Callable[..., Any])

_NUMBA_TYPES = {
    Matrix: types.Array(types.float32, 2, "A"),
    Indices: types.Array(types.int64, 1, "A"),
    int: types.int64,
    float: types.float64,
    bool: types.boolean,
}
_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Part(CPUDispatcher):
    """A function that only compiled code can call.

    One of plain arguments gets the one signature that its annotations spell, which saves
    compiling it again for each memory layout and constant that it is called with.
    """

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        super().__init__(function, {}, {**_OPTIONS, "no_cpython_wrapper": True, **options})

    def compile(self, sig: Any) -> Any:
        parameters = inspect.signature(self.py_func).parameters.values()
        spelled = tuple(_NUMBA_TYPES.get(parameter.annotation) for parameter in parameters)
        return super().compile(sig if None in spelled else spelled)

    def __call__(self, *arguments: object) -> None:
        raise TypeError("Only compiled code can call this function. Use entry(function.py_func).")


def jit(function: Function) -> Function:
    """Compile a function that other compiled functions call."""
    return cast(Function, _Part(function))


def inlined(function: Function) -> Function:
    """Compile a small function of vectors into each of its callers."""
    return cast(Function, _Part(function, forceinline=True))


def entry(function: Function) -> Function:
    """Compile a function that Python calls, and cache it together with all that it calls."""
    dispatcher = CPUDispatcher(function, {}, {**_OPTIONS, "nogil": True})
    dispatcher._cache = cache_for(function)
    return cast(Function, dispatcher)
