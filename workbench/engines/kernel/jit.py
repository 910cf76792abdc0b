"""How kernel functions are compiled and cached."""

import hashlib
import inspect
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from jaxtyping import Float32, Int64
from numba import types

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

_numba_config: Any = numba.config  # Its settings are made at run time.


def _cache_folder() -> str | None:
    """A writable folder named after the kernel's whole source, or None to compile every time.

    Numba only notices changes to a function's own file, and would otherwise keep running an old
    copy of the functions that it calls. The folder is the user's, so the install may be read-only.
    """
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    root = _numba_config.CACHE_DIR or platformdirs.user_cache_dir("workbench")
    folder = Path(root, f"kernel-{hashlib.sha256(sources).hexdigest()[:16]}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return str(folder)


CACHE_FOLDER = _cache_folder()


def jit(function: Function) -> Function:
    """Compile without allocation, reference counts or bounds checks.

    A function of plain arguments gets the one signature that its annotations spell, which saves
    compiling it again for each memory layout and constant that it is called with.
    """
    annotations = [p.annotation for p in inspect.signature(function).parameters.values()]
    plain = all(annotation in _NUMBA_TYPES for annotation in annotations)
    signature = [tuple(_NUMBA_TYPES[annotation] for annotation in annotations)] if plain else None
    options = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    users_folder, _numba_config.CACHE_DIR = _numba_config.CACHE_DIR, CACHE_FOLDER
    try:
        compiler = numba.njit(signature, cache=CACHE_FOLDER is not None, **options)  # type: ignore[call-overload]
        return cast(Function, compiler(function))
    finally:
        _numba_config.CACHE_DIR = users_folder


def inlined(function: Function) -> Function:
    """Compile a small function of vectors into each of its callers."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(forceinline=True, error_model="numpy", **options)(function))  # type: ignore[call-overload]
