"""Where compiled code is kept. Whatever goes wrong there costs a compilation, and nothing more."""

import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.caching import FunctionCache, NullCache

from workbench.engines.base import BETA_1, BETA_2, EPS
from workbench.models.config import LAYER_NORM_EPS

_numba_config: Any = numba.config  # Its settings are made at run time.


_KEY_DIGITS = 16
_UNUSED_SECONDS = 30 * 24 * 3600
"""Code that no process has loaded for this long is deleted. It may be another install's, which
then compiles it again, so the time is long."""


def _delete_unused(root: Path) -> None:
    """Delete the long unused folders of compiled code. Each release and install leaves one."""
    for folder in root.glob("kernel-" + "[0-9a-f]" * _KEY_DIGITS):
        with suppress(OSError):  # Another process may be deleting it too.
            if time.time() - folder.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(folder)


def _cache_folder() -> str | None:
    """A writable folder named after all that is compiled in, or None to compile every time.

    Numba only notices changes to a function's own file, and would otherwise keep running an old
    copy of the functions and constants that the function uses. The folder is in the user's cache,
    so the install may be read-only. Numba compiles anew for each install, so each has its folder.
    """
    compiled_in = BETA_1, BETA_2, EPS, LAYER_NORM_EPS, numba.__version__, sys.version
    digest = hashlib.sha256(repr(compiled_in).encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(repr((path, path.stat().st_mtime)).encode() + path.read_bytes())
    root = _numba_config.CACHE_DIR or platformdirs.user_cache_dir("workbench")
    folder = Path(root, f"kernel-{digest.hexdigest()[:_KEY_DIGITS]}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(folder)  # This marks it as in use.
        _delete_unused(folder.parent)
    return str(folder)


CACHE_FOLDER = _cache_folder()


def is_cached() -> bool:
    """Whether the training step has been compiled for this install."""
    return bool(CACHE_FOLDER and any(Path(CACHE_FOLDER).rglob("*train_steps*.nbc")))


class _ForgivingCache(FunctionCache):
    """Numba's cache, but a file that cannot be read or written is taken for a miss."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # Saving reads the index too.
            super().save_overload(sig, data)


def cache_for(function: Callable[..., Any]) -> FunctionCache | NullCache:
    """The function's cache in `CACHE_FOLDER`, or one that keeps nothing if that cannot be written.

    Numba's setting is restored, so the user's own Numba code is cached where it was.
    """
    users_folder = _numba_config.CACHE_DIR
    _numba_config.CACHE_DIR = CACHE_FOLDER
    try:
        return _ForgivingCache(function) if CACHE_FOLDER else NullCache()
    except RuntimeError:  # Numba found nowhere to write.
        return NullCache()
    finally:
        _numba_config.CACHE_DIR = users_folder
