"""A folder of one report's tables."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path

from workbench.errors import WorkbenchWarning
from workbench.store.files import sha256, write_atomically, writing

_RECORD = ".workbench-report.json"
"""The name and checksum of each table that a report wrote there."""
_UNRECORDED = ("findings", "first_symbol_phases", "forecast_scores", "forecasts")
"""Tables that the first release wrote without a record, and that a report may now lack."""


def _recorded(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / _RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def write_tables(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write these files, and delete those of an earlier report that are still as it left them."""
    earlier = {f"{name}.csv": "" for name in _UNRECORDED} | _recorded(folder)
    for name, content in files.items():
        write_atomically(folder / name, content)
    stale = [p for p in folder.glob("*.csv") if p.name in earlier and p.name not in files]
    with writing(folder):
        for path in stale:
            if path.is_file() and sha256(path.read_bytes()) == earlier[path.name]:
                path.unlink()
    record = {name: sha256(content) for name, content in files.items()}
    write_atomically(folder / _RECORD, json.dumps(record, indent=1).encode())
    if left := ", ".join(sorted(path.name for path in stale if path.exists())):
        message = (
            f"{folder} holds tables that are not of this report, and that may be yours: {left}."
        )
        warnings.warn(message, WorkbenchWarning, stacklevel=3)
