"""Columns that a user has measured, kept under `measured/` with one file for each column."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import StoreError, WorkbenchError, WorkbenchWarning
from workbench.store.files import DamagedFile, read_sealed, seal, sha256, write_atomically, writing
from workbench.store.folder import Store, expecting
from workbench.store.lock import locked

_ROUNDING = 1e-4
"""Two machines can measure the same weights differently by this share of the value."""


class Entry(NamedTuple):
    """One run's cell of a saved column."""

    checksum: str
    """The checksum of the weights that were measured."""
    value: Any
    """None if the run has no value."""


def _path(store: Store, name: str) -> Path:
    """A column's file, which is named after a hash, since a column's name can be any text."""
    return store.root / "measured" / f"{sha256(name.encode())[:16]}.json"


def _read_column(path: Path) -> tuple[str, dict[str, Entry]]:
    """The column's name, and its entries by run id."""
    with expecting(path, "a measured column"):
        content = read_sealed(path)
        entries = {run_id: Entry(*entry) for run_id, entry in content["runs"].items()}
        return content["column"], entries


def saved_columns(store: Store, checksums: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """The saved values, by column and then by run id.

    `checksums` has the checksum of each run's present weights, by run id. A value that was measured
    on other weights is left out. So is a column whose file cannot be read, with a warning.
    """
    columns = {}
    for path in sorted((store.root / "measured").glob("*.json")):
        try:
            name, entries = _read_column(path)
        except StoreError as error:
            message = f"A saved column is left out: {error} Measure and save it again."
            warnings.warn(message, WorkbenchWarning, stacklevel=5)
            continue
        columns[name] = {
            run_id: entry.value
            for run_id, entry in entries.items()
            if checksums.get(run_id) == entry.checksum and entry.value is not None
        }
    return columns


def _contradicts(old: Entry, new: Entry) -> bool:
    """Whether the same weights now have another value, beyond rounding."""
    if old.checksum != new.checksum or old.value is None or new.value is None:
        return False
    is_text = isinstance(old.value, str) or isinstance(new.value, str)
    if is_text or np.shape(old.value) != np.shape(new.value):
        return bool(old.value != new.value)
    return not np.allclose(old.value, new.value, rtol=_ROUNDING, atol=0, equal_nan=True)


def _require_one_measurement(name: str, saved: dict[str, Entry], new: dict[str, Entry]) -> None:
    """Refuse new values that contradict saved ones, if other runs would keep their saved values."""
    n_kept = sum(run_id not in new and entry.value is not None for run_id, entry in saved.items())
    replaced = [run_id for run_id in new if run_id in saved]
    if n_kept and any(_contradicts(saved[run_id], new[run_id]) for run_id in replaced):
        raise WorkbenchError(
            f"{name!r} is saved with other values for these runs, and {n_kept} more runs "
            "would keep theirs, which would mix two measurements. Choose another name, "
            f"measure all the runs, or first call drop_columns({name!r}, saved=True)."
        )


def save_column(store: Store, name: str, entries: dict[str, Entry], may_mix: bool = False) -> None:
    """Add these runs' entries to the saved column.

    A damaged file is moved aside, and a file of a newer format is refused. With `may_mix`, some
    runs may get new values while others keep their old ones.
    """
    path = _path(store, name)
    with locked(store, briefly=True):
        saved: dict[str, Entry] = {}
        try:
            if path.exists():
                _, saved = _read_column(path)
        except DamagedFile as error:
            message = f"{error} It is moved to {store.set_aside(path)}"
            warnings.warn(message, WorkbenchWarning, stacklevel=3)
        if not may_mix:
            _require_one_measurement(name, saved, entries)
        write_atomically(path, seal({"column": name, "runs": saved | entries}))


def delete_column(store: Store, name: str) -> None:
    path = _path(store, name)
    with locked(store, briefly=True), writing(path):
        path.unlink(missing_ok=True)
