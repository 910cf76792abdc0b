"""The one cache: slow results of final weights. They are keyed by content, and safe to delete."""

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


def key_of(*inputs: object) -> str:
    """A name for the result that these JSON values determine."""
    return sha256(json.dumps(inputs).encode())[:24]


def load(store: Store, kind: str, key: str) -> Any:
    """The stored result; None if it is absent or damaged."""
    with suppress(StoreError):
        content = read_sealed(store.derived / kind / f"{key}.json")
        return content.get("value") if content.get("key") == key else None
    with suppress(StoreError):
        arrays, note = read_sealed_tensors(store.derived / kind / f"{key}.safetensors")
        return arrays if note.get("key") == key else None
    return None


def save(store: Store, kind: str, key: str, value: object) -> None:
    """Keep JSON values, or a dict of arrays, if the folder allows it. See `warn_if_read_only`."""
    folder, note = store.derived / kind, {"format": 1, "key": key}
    with suppress(StoreError):
        if isinstance(value, Mapping) and any(isinstance(v, np.ndarray) for v in value.values()):
            write_sealed_tensors(folder / f"{key}.safetensors", value, note)
        else:
            write_atomically(folder / f"{key}.json", seal({**note, "value": value}))


def warn_if_read_only(store: Store) -> None:
    probe = store.derived / ".writable"
    try:
        write_atomically(probe, b"")
        probe.unlink(missing_ok=True)
    except StoreError as error:
        warnings.warn(f"Results will not be cached. {error}", WorkbenchWarning, stacklevel=3)
