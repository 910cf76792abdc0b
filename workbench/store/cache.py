"""The cache under `derived/`, for slow results that are computed from a run's final weights.

A result's file is named after a hash of all that the result depends on, so it is never stale, and
the whole cache is safe to delete.
"""

import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from workbench.errors import StoreError, WorkbenchWarning
from workbench.store.files import (
    read_sealed,
    read_sealed_tensors,
    seal,
    sha256,
    write_atomically,
    write_sealed_tensors,
)
from workbench.store.folder import Store

_KEY_DIGITS = 24
_CACHE_FORMAT = 1
"""The files' layout has never changed, so every release can read them."""


def key_of(*inputs: object) -> str:
    """A name for the result that these JSON values determine."""
    return sha256(json.dumps(inputs).encode())[:_KEY_DIGITS]


def load(store: Store, kind: str, key: str) -> Any:
    """The result that `save` kept under this kind and key, or None if it is absent or damaged."""
    folder = store.derived / kind
    # A result is kept as JSON or as tensors. A missing or damaged file raises a `StoreError`.
    with suppress(StoreError):
        content = read_sealed(folder / f"{key}.json")
        return content.get("value") if content.get("key") == key else None
    with suppress(StoreError):
        arrays, note = read_sealed_tensors(folder / f"{key}.safetensors")
        return arrays if note.get("key") == key else None
    return None


def save(store: Store, kind: str, key: str, value: object) -> None:
    """Keep a result, which is either JSON values or a dict of arrays.

    If the folder cannot be written to, nothing happens. `warn_if_read_only` tells the user so.
    """
    folder = store.derived / kind
    note = {"format": _CACHE_FORMAT, "key": key}
    with suppress(StoreError):
        if isinstance(value, Mapping) and _has_arrays(value):
            write_sealed_tensors(folder / f"{key}.safetensors", value, note)
        else:
            write_atomically(folder / f"{key}.json", seal({**note, "value": value}))


def _has_arrays(result: Mapping[str, object]) -> bool:
    return any(isinstance(part, np.ndarray) for part in result.values())


def warn_if_read_only(store: Store) -> None:
    """Try to write an empty file to the cache, and warn if that fails."""
    probe = store.derived / ".writable"
    try:
        write_atomically(probe, b"")
        probe.unlink(missing_ok=True)
    except StoreError as error:
        warnings.warn(f"Results will not be cached. {error}", WorkbenchWarning, stacklevel=3)
