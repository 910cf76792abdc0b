"""Users' own columns, kept in a population's folder."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import StoreError, WorkbenchError, WorkbenchWarning
from workbench.store.files import DamagedFile, read_sealed, seal, sha256, write_atomically, writing
from workbench.store.folder import Store, expecting
from workbench.store.lock import locked

Entries = dict[str, list[Any]]
"""A saved column. By run: the checksum of the measured weights, and the value."""


def _path(store: Store, name: str) -> Path:
    return store.root / "measured" / f"{sha256(name.encode())[:16]}.json"


def _read(path: Path) -> tuple[str, Entries]:
    with expecting(path, "a measured column"):
        content = read_sealed(path)
        return content["column"], dict(content["runs"])


def saved_columns(store: Store, checksums: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """By column, then by run. A value is restored only to the weights that it was measured on."""
    columns = {}
    for path in sorted((store.root / "measured").glob("*.json")):
        try:
            name, saved = _read(path)
        except StoreError as error:
            message = f"A saved column is left out: {error} Measure and save it again."
            warnings.warn(message, WorkbenchWarning, stacklevel=5)
            continue
        columns[name] = {
            run: value
            for run, (of, value) in saved.items()
            if checksums.get(run) == of and value is not None
        }
    return columns


def _changed(old: list[Any], new: list[Any]) -> bool:
    """Whether the same weights now have another value, beyond rounding."""
    if old[0] != new[0] or old[1] is None or new[1] is None:
        return False
    if isinstance(old[1], str) or isinstance(new[1], str) or np.shape(old[1]) != np.shape(new[1]):
        return bool(old[1] != new[1])
    return not np.allclose(old[1], new[1], rtol=1e-4, atol=0, equal_nan=True)


def save_column(store: Store, name: str, new: Entries, may_mix: bool = False) -> None:
    """Add to what is saved. A damaged file is moved aside, and one of a newer format refused."""
    with locked(store, briefly=True):
        try:
            saved = _read(path)[1] if (path := _path(store, name)).exists() else {}
        except DamagedFile as error:
            message = f"{error} It is moved to {store.set_aside(path)}"
            warnings.warn(message, WorkbenchWarning, stacklevel=3)
            saved = {}
        kept = [run for run in saved if run not in new and saved[run][1] is not None]
        if kept and not may_mix and any(_changed(saved[r], new[r]) for r in new if r in saved):
            raise WorkbenchError(
                f"{name!r} is saved with other values for these runs, and {len(kept)} more runs "
                "would keep theirs, which would mix two measurements. Choose another name, "
                f"measure all the runs, or first call drop_columns({name!r}, saved=True)."
            )
        write_atomically(path, seal({"column": name, "runs": saved | new}))


def delete_column(store: Store, name: str) -> None:
    with locked(store, briefly=True), writing(path := _path(store, name)):
        path.unlink(missing_ok=True)
