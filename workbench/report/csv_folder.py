"""A folder of one report's tables."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path

from workbench.errors import WorkbenchWarning
from workbench.store.files import sha256, write_atomically, writing

_RECORD = ".workbench-report.json"
"""The name of each table that a report wrote there, or was about to, and its checksums."""


def _recorded(folder: Path) -> dict[str, str]:
    try:
        return {k: str(v) for k, v in dict(json.loads((folder / _RECORD).read_bytes())).items()}
    except (OSError, ValueError, TypeError):
        return {}


def write_tables(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write these files, and delete those of an earlier report that are still as it left them.

    Each is recorded before it is written, so that a report that was killed is cleared up too.
    """
    earlier, ours = _recorded(folder), {name: sha256(content) for name, content in files.items()}
    both = earlier | {name: f"{earlier.get(name, '')} {ours[name]}" for name in ours}
    write_atomically(folder / _RECORD, json.dumps(both, indent=1).encode())
    with writing(folder):
        for path in folder.glob(".*.tmp"):
            if path.name[1:].rsplit(".", 2)[0] in (*both, _RECORD):
                path.unlink(missing_ok=True)
        stale = [path for path in folder.glob("*.csv") if path.name in earlier.keys() - ours]
        for path in stale:
            if path.is_file() and sha256(path.read_bytes()) in earlier[path.name].split():
                path.unlink()
    for name, content in files.items():
        write_atomically(folder / name, content)
    write_atomically(folder / _RECORD, json.dumps(ours, indent=1).encode())
    if left := ", ".join(sorted(path.name for path in stale if path.exists())):
        message = f"{folder} holds tables of an earlier report that have been changed: {left}."
        warnings.warn(message, WorkbenchWarning, stacklevel=3)
