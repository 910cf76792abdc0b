"""Reading a population's folder. docs/format.md describes it, and `writer` changes it."""

import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from workbench.data.dataset import Dataset, Split
from workbench.errors import StoreError, expect
from workbench.store.files import (
    DamagedFile,
    read_bytes,
    read_sealed,
    read_sealed_tensors,
    table_from_bytes,
    write_atomically,
    writing,
)
from workbench.store.manifest import Manifest
from workbench.store.names import original_name
from workbench.store.records import dataset_from_bytes, with_mode_renamed
from workbench.store.spec import Recipe, RunSpec

# The files at the top of a population's folder.
MANIFEST = "population.json"
DATA = "data.parquet"
TASK = "task.json"
TAUGHT = "disambiguating.json"

# The files of one run, besides its tables.
RUN_INFO = "run.json"
WEIGHTS = "weights.safetensors"
OUTPUTS = "outputs.safetensors"

PROGRESS = "progress"
"""The name, under `local/`, of the state that a run's training goes on from."""

PathLike = str | os.PathLike[str]


class StrayFolder(DamagedFile):
    """A folder under `runs/` holds a run of another name, as a copy made by hand does."""


@contextmanager
def expecting(path: Path, what: str) -> Iterator[None]:
    """Wrap the reading of a file whose checksum may be sound though it is not `what` it should be.

    That happens when another of our files is copied over it. The missing keys and wrong types that
    follow are reported as a `DamagedFile`.
    """
    try:
        yield
    except StoreError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        raise DamagedFile(f"{path} is not {what}: another file has taken its place.") from None


@dataclass(frozen=True)
class StoredRun:
    """A finished run. Each file is checked against its checksum as it is read."""

    folder: Path
    spec: RunSpec
    info: dict[str, Any]
    """The contents of `run.json`."""
    recipe: Recipe
    """The folder's recipe, with this run's own values."""

    def _read(self, name: str) -> bytes:
        checksum = self.info["files"][name]
        return read_bytes(self.folder / name, checksum)

    def verify(self) -> None:
        """Raise `DamagedFile` if any of the run's files is missing or altered."""
        for name in self.info["files"]:
            self._read(name)  # Reading a file compares it with its checksum.

    def table(self, name: str) -> pa.Table:
        """The run's `curves`, `heads` or `ablations`."""
        table = table_from_bytes(self._read(f"{name}.parquet"))
        if self.info["format"] < 3:  # Older formats store what is now `padded_mean` as `mean`.
            return with_mode_renamed(table, "mean", "padded_mean")
        return table

    def tensors(self, name: str) -> dict[str, np.ndarray]:
        return safetensors.numpy.load(self._read(name))


class Store:
    """The paths of one population's folder, and ways to read what is at them."""

    def __init__(self, root: PathLike) -> None:
        expect(root, str | os.PathLike, "the path of a population's folder")
        self.root = Path(root).expanduser()
        self.runs = self.root / "runs"
        self.local = self.root / "local"
        self.frozen = self.local / "frozen"
        """What a pretrained model's frozen layers made of the texts. The texts could be recovered
        from this cache, so it is under `local/`, which git ignores."""
        self.derived = self.root / "derived"

    @property
    def quoted(self) -> str:
        """The folder as it is typed in a shell."""
        return shlex.quote(str(self.root))

    def remedy(self, manifest: Manifest) -> str:
        """A sentence that says how to restore missing or damaged runs."""
        if manifest.origin == "imported":
            return "Import again to restore what is missing, or into a new folder to forget it."
        if manifest.origin == "given":
            return "Call Population.from_models again to restore what is missing."
        return f"To train what is missing, run: python -m workbench.train --resume {self.quoted}"

    def keep_local_out_of_git(self) -> None:
        """Call this before writing under `local/`. A folder from a clone lacks its `.gitignore`."""
        path = self.local / ".gitignore"
        if not path.exists():
            write_atomically(path, b"*\n")

    def set_aside(self, path: Path) -> Path:
        """Move a damaged file or folder to `local/damaged/`, and return where it is now."""
        target = self.local / "damaged" / f"{path.name}.{time.time_ns()}"
        with writing(target):
            target.parent.mkdir(exist_ok=True)  # Taking the lock has made `local/`.
            return path.rename(target)

    def manifest(self) -> Manifest:
        if not self.root.is_dir():
            raise StoreError(
                f"There is no folder {self.root.absolute()}. The shipped populations are under "
                "checkpoints/ in a clone of the project. Without one, try wb.sample_population()."
            )
        path = self.root / MANIFEST
        if not path.exists() and not self.runs.exists():
            raise StoreError(f"{self.root} is not a population: it has no {MANIFEST}.")
        try:
            with expecting(path, "a population's manifest"):
                return Manifest(**read_sealed(path))
        except DamagedFile as error:
            raise DamagedFile(
                f"{error} Restore the file, or rebuild it by repeating the command that made the "
                "population: finished runs are kept."
            ) from None

    def dataset(self, fingerprint: str, classes: tuple[str, ...]) -> Dataset:
        """The stored strings, without their task. They must have this fingerprint."""
        path = self.root / DATA
        content = read_bytes(path)
        try:
            data = dataset_from_bytes(content, classes)
            is_intact = data.fingerprint == fingerprint
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
            is_intact = False
        if not is_intact:
            raise DamagedFile(f"{path} is truncated or altered: it is not the data set recorded.")
        # The file does not say who chose the ID strings. They may have been held out here, so a
        # model that was trained elsewhere may have seen them.
        return Dataset(data.train, data.id.as_held_out_here(), data.ood)

    def taught(self, manifest: Manifest) -> Split:
        """The disambiguating strings. A run with a smaller share of them has the first few."""
        path = self.root / TAUGHT
        with expecting(path, "this population's disambiguating strings"):
            content = read_sealed(path)
            if content["of"] != [manifest.data_fingerprint, manifest.recipe.teach]:
                # `expecting` turns this into a `DamagedFile`.
                raise ValueError("They were drawn for other data, or labelled by another rule.")
            return Split(content["strings"], content["labels"])

    def run_ids(self) -> dict[str, Path]:
        """The folders under `runs/`, by the id of the run that each is named for."""
        if not self.runs.is_dir():
            return {}
        return {
            original_name(path.name): path
            for path in sorted(self.runs.iterdir())
            if path.is_dir() and not path.name.startswith(".")
        }

    def run_folder(self, run_id: str, manifest: Manifest) -> Path:
        return self.runs / manifest.folder_name(run_id)

    def run(self, run_id: str, manifest: Manifest) -> StoredRun:
        return self.run_in(self.run_folder(run_id, manifest), manifest)

    def run_in(self, folder: Path, manifest: Manifest) -> StoredRun:
        """The run in a folder under `runs/`.

        The run is refused if the folder is named for another id, or if the run's recipe, strings or
        task are not the manifest's.
        """
        path = folder / RUN_INFO
        with expecting(path, "a run's record"):
            info = read_sealed(path)
            spec = RunSpec(**info["spec"])
            mismatches = manifest.mismatches(info)
        if manifest.folder_name(spec.run_id) != folder.name:
            raise StrayFolder(f"{path} does not belong here: it is run {spec.run_id}.")
        if mismatches:
            raise DamagedFile(f"{path} does not belong here: {'; '.join(mismatches)}.")
        return StoredRun(folder, spec, info, spec.recipe_under(manifest.recipe))

    def local_path(self, run_id: str, name: int | str, manifest: Manifest) -> Path:
        """A file under `local/`. `name` is a checkpoint's examples seen, or `PROGRESS`."""
        return self.local / manifest.folder_name(run_id) / f"{name}.safetensors"

    def local_tensors(
        self, spec: RunSpec, name: int | str, manifest: Manifest
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The tensors and the note at `local_path`, once the note shows that they belong there."""
        path = self.local_path(spec.run_id, name, manifest)
        tensors, note = read_sealed_tensors(path)
        if isinstance(name, int) and manifest.format == 1 and note.keys() == {"format"}:
            return tensors, note  # The first release's checkpoints do not name their run.
        with expecting(path, "a checkpoint"):
            owner = RunSpec(**note["identity"]["spec"])
            if manifest.mismatches(note["identity"]):
                raise DamagedFile(f"{path} was made with other settings.")
            is_progress = "tables" in note  # A checkpoint holds no measurements.
            own_name = PROGRESS if is_progress else note["seen"]
            if owner != spec or own_name != name:
                raise DamagedFile(f"{path} holds run {owner.run_id} at {note['seen']:,} examples.")
        return tensors, note
