"""A folder of one report's tables."""

import json
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path

from workbench.errors import WorkbenchWarning
from workbench.store.files import sha256, write_atomically, writing

_RECORD = ".workbench-report.json"
"""This file names each table that a report wrote in the folder, or was about to write.

With each name go the checksums that the file may have, separated by spaces.
"""


def _read_record(folder: Path) -> dict[str, str]:
    """The checksums by file name. There are none if the record is missing or damaged."""
    try:
        record = dict(json.loads((folder / _RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    return {name: str(checksums) for name, checksums in record.items()}


def _write_record(folder: Path, record: Mapping[str, str]) -> None:
    write_atomically(folder / _RECORD, json.dumps(record, indent=1).encode())


def _delete_half_written(folder: Path, names: Collection[str]) -> None:
    """Delete what a killed write of any of these files left, which is `.NAME.NUMBER.tmp`."""
    for path in folder.glob(".*.tmp"):
        name = path.name.removeprefix(".").rsplit(".", 2)[0]
        if name in names:
            path.unlink(missing_ok=True)


def write_tables(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write these files, and delete an earlier report's other tables, unless they were edited.

    An edited table is kept, with a warning. But any file that has the name of one of `files` is
    overwritten. Each file is recorded before it is written, so that the next report can clear up
    after a report that was killed.
    """
    earlier = _read_record(folder)
    checksums = {name: sha256(content) for name, content in files.items()}
    old_or_new = earlier | {name: f"{earlier.get(name, '')} {checksums[name]}" for name in files}
    _write_record(folder, old_or_new)

    with writing(folder):
        _delete_half_written(folder, [*old_or_new, _RECORD])
        stale_names = earlier.keys() - files.keys()
        stale = [path for path in folder.glob("*.csv") if path.name in stale_names]
        for path in stale:
            if path.is_file() and sha256(path.read_bytes()) in earlier[path.name].split():
                path.unlink()

    for name, content in files.items():
        write_atomically(folder / name, content)
    _write_record(folder, checksums)

    # A stale file that is still there did not match its checksums.
    changed = ", ".join(sorted(path.name for path in stale if path.exists()))
    if changed:
        message = f"{folder} holds tables of an earlier report that have been changed: {changed}."
        warnings.warn(message, WorkbenchWarning, stacklevel=3)
