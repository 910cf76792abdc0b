"""Slow results computed from final weights. They are keyed by content and safe to delete."""

import json
import warnings
from contextlib import suppress
from typing import Any

from workbench.errors import StoreError, WorkbenchWarning
from workbench.store.files import read_sealed, seal, sha256, write_atomically
from workbench.store.folder import Store


def key_of(*inputs: object) -> str:
    """A name for the result that these JSON values determine."""
    return sha256(json.dumps(inputs).encode())[:24]


def load(store: Store, kind: str, key: str) -> Any:
    """The stored result; None if it is absent or damaged."""
    try:
        content = read_sealed(store.derived / kind / f"{key}.json")
    except StoreError:
        return None
    return content.get("value") if content.get("key") == key else None


def save(store: Store, kind: str, key: str, value: object) -> None:
    """Keep a result if the folder allows it. See `warn_if_read_only`."""
    with suppress(StoreError):
        write_atomically(
            store.derived / kind / f"{key}.json", seal({"format": 1, "key": key, "value": value})
        )


def warn_if_read_only(store: Store) -> None:
    probe = store.derived / ".writable"
    try:
        write_atomically(probe, b"")
        probe.unlink(missing_ok=True)
    except StoreError as error:
        warnings.warn(f"Results will not be cached. {error}", WorkbenchWarning, stacklevel=3)
