"""The folder that a retrained model goes into. Nothing that is someone's work is overwritten."""

import json
import shutil
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.store.files import write_atomically
from workbench.store.folder import PathLike

_RECORD = "retraining.json"


class Folder:
    """Claims the folder at `path` for one retraining, by writing a record there.

    The folder must be new, empty, or left by the same retraining, which then goes on from where it
    was. `key` stands for the model, the rows and the cues. `cues` are the cues' names.
    """

    def __init__(self, path: PathLike, key: str, cues: list[str]) -> None:
        self.path = Path(path).expanduser()
        self.progress = self.path / ".progress"
        self._record: dict[str, object] = {"key": key, "cues": cues, "is_finished": False}
        record = read_record(self.path)
        if record and record["key"] != key:
            raise WorkbenchError(
                f"{self.path} holds another retraining, without {', '.join(record['cues'])}, or "
                "from another model or table. Move it or delete it, or choose another folder."
            )
        self.is_finished = bool(record and record["is_finished"])
        if not record:
            self._write_record()

    def _write_record(self) -> None:
        text = json.dumps(self._record, ensure_ascii=False, indent=1)
        write_atomically(self.path / _RECORD, text.encode(errors="replace"))

    def finish(self) -> None:
        self._record["is_finished"] = True
        self._write_record()
        shutil.rmtree(self.progress, ignore_errors=True)


def read_record(path: Path) -> dict | None:
    """The record of the retraining in this folder.

    None if the folder is missing, or has only hidden files. Any other path is refused.
    """
    if path.exists() and not path.is_dir():
        raise WorkbenchError(f"{path} is a file, not a folder. Choose another path.")
    if not path.exists() or all(file.name.startswith(".") for file in path.iterdir()):
        return None
    try:
        record = json.loads((path / _RECORD).read_bytes())
        return {name: record[name] for name in ("key", "cues", "is_finished")}
    except (OSError, ValueError, KeyError, TypeError):
        raise WorkbenchError(
            f"{path} is not empty, and a retrained model would overwrite what it holds. Choose a "
            "new folder."
        ) from None
