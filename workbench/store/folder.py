"""Reading a population's folder. docs/format.md describes it; `writer` changes it."""

import os
import re
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import safetensors.numpy

from workbench.data.classes import TRUTH
from workbench.data.dataset import Dataset, Split
from workbench.errors import StoreError, expect
from workbench.settings import Settings, optional
from workbench.store.files import (
    FORMAT_VERSION,
    DamagedFile,
    read_bytes,
    read_sealed,
    read_sealed_tensors,
    sha256,
    table_from_bytes,
    writing,
)
from workbench.store.records import dataset_from_bytes, with_mode_named
from workbench.store.spec import Recipe, RunSpec

MANIFEST, DATA, TASK, TAUGHT = "population.json", "data.parquet", "task.json", "disambiguating.json"
RUN_INFO, WEIGHTS, OUTPUTS = "run.json", "weights.safetensors", "outputs.safetensors"
PathLike = str | os.PathLike[str]
Origin = Literal["trained", "imported", "given"]


class StrayFolder(DamagedFile):
    """A folder under `runs/` holds a run of another name, as a copy made by hand does."""


class TaskTag(Settings):
    """Which task a folder has. `task.json` holds the rest."""

    name: str
    built_in: bool
    fingerprint: str
    classes: tuple[str, ...] | None = optional()
    """None for False and True."""


class Manifest(Settings):
    format: int = FORMAT_VERSION
    origin: Origin
    recipe: Recipe
    data_fingerprint: str
    task: TaskTag | None = optional()
    """None in version 1, which has only the default task."""
    learned_bar: float | None = optional()
    """For given models, that of the population that they are measured like."""
    libraries: dict[str, str]
    """Versions when the folder was created. Each run records its own too."""
    planned: tuple[RunSpec, ...]
    """Every run that was asked for, finished or not, in sweep order."""

    @property
    def classes(self) -> tuple[str, ...]:
        return (self.task and self.task.classes) or TRUTH

    @property
    def modes(self) -> tuple[str, ...]:
        """The kinds of ablation that are stored with each run."""
        if self.recipe.pretrained:  # A mean pattern would need the frozen layers again.
            return "uniform", "zero"
        return "uniform", "mean" if self.format >= 3 else "padded_mean", "zero"

    def folder_name(self, run_id: str) -> str:
        named_by_user = self.origin != "trained" and self.format >= 3
        return portable_name(run_id) if named_by_user else _escaped(run_id)

    def identity(self, spec: RunSpec) -> dict[str, Any]:
        """What each of a run's files says about whose it is."""
        shared = self.model_dump(mode="json", include={"recipe", "data_fingerprint", "task"})
        return {"spec": spec.model_dump(mode="json"), **shared}

    def strangeness(self, identity: dict[str, Any]) -> list[str]:
        """Why a file with this identity is not from this folder."""
        reasons = Recipe(**identity["recipe"]).differences(self.recipe)
        if identity["data_fingerprint"] != self.data_fingerprint:
            reasons.append("it was made on other strings")
        if identity.get("task") != (self.task and self.task.model_dump(mode="json")):
            reasons.append("it was made for another task or format version")
        return reasons


@contextmanager
def expecting(path: Path, what: str) -> Iterator[None]:
    """Refuse a sound file of another kind, such as one copied over this one."""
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
    recipe: Recipe
    """With this run's own values."""

    def _read(self, name: str) -> bytes:
        return read_bytes(self.folder / name, self.info["files"][name])

    def verify(self) -> None:
        for name in self.info["files"]:
            self._read(name)

    def table(self, name: str) -> pa.Table:
        table = table_from_bytes(self._read(f"{name}.parquet"))
        return with_mode_named(table, "mean", "padded_mean") if self.info["format"] < 3 else table

    def tensors(self, name: str) -> dict[str, np.ndarray]:
        return safetensors.numpy.load(self._read(name))


def _escaped(run_id: str) -> str:
    """A run's id, with what a path cannot safely hold written as in a URL."""
    return re.sub(r"^\W|[^\w.+-]", lambda m: "".join(f"%{b:02X}" for b in m[0].encode()), run_id)


def portable_name(name: str) -> str:
    """A file name that macOS and Windows allow, and tell from every other name's.

    They ignore letter case and a final dot, and Windows keeps some names for devices. Such a name
    gets the start of its hash in front.
    """
    plain = re.fullmatch(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$)).*[^.]", name)
    safe = plain and name.isascii() and name == name.lower()
    return ("" if safe else f"{sha256(name.encode())[:8]}~") + _escaped(name)


class Store:
    """The paths of one population, and what is at them."""

    def __init__(self, root: PathLike) -> None:
        expect(root, str | os.PathLike, "the path of a population's folder")
        self.root = Path(root).expanduser()
        self.runs = self.root / "runs"
        self.local = self.root / "local"
        self.frozen = self.local / "frozen"
        """What a pretrained model's frozen layers made of the texts. The texts could be recovered
        from it, so it stays with them."""
        self.derived = self.root / "derived"

    @property
    def quoted(self) -> str:
        """The folder as it is typed in a shell."""
        return shlex.quote(str(self.root))

    def remedy(self, manifest: Manifest) -> str:
        if manifest.origin == "imported":
            return "Import again to restore what is missing, or into a new folder to forget it."
        if manifest.origin == "given":
            return "Call Population.from_models again to restore what is missing."
        return f"To train what is missing, run: python -m workbench.train --resume {self.quoted}"

    def set_aside(self, path: Path) -> Path:
        """Move a damaged file or folder out of the way. Returns where it is now."""
        target = self.local / "damaged" / f"{path.name}.{time.time_ns()}"
        with writing(target):
            target.parent.mkdir(exist_ok=True)
            return path.rename(target)

    def manifest(self) -> Manifest:
        if not self.root.is_dir():
            raise StoreError(
                f"There is no folder {self.root.absolute()}. The shipped populations are under "
                "checkpoints/ in a clone of the project. Without one, try wb.sample_population()."
            )
        if not (path := self.root / MANIFEST).exists() and not self.runs.exists():
            raise StoreError(f"{self.root} is not a population: it has no {MANIFEST}.")
        try:
            with expecting(path, "a population's manifest"):
                return Manifest(**read_sealed(path))
        except DamagedFile as error:
            raise DamagedFile(
                f"{error} Restore it, or rebuild it by repeating the command that made the "
                "population: finished runs are kept."
            ) from None

    def dataset(self, fingerprint: str, classes: tuple[str, ...]) -> Dataset:
        """The stored strings, without their task."""
        path = self.root / DATA
        content = read_bytes(path)
        try:
            data = dataset_from_bytes(content, classes)
            intact = data.fingerprint == fingerprint
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
            intact = False
        if not intact:
            raise DamagedFile(f"{path} is truncated or altered: it is not the data set recorded.")
        # The file does not say who chose the ID strings, so no other model may count them as new.
        return Dataset(data.train, data.id.as_held_out_here(), data.ood)

    def taught(self, manifest: Manifest) -> Split:
        """The disambiguating strings. A run at a smaller share has the first of them."""
        with expecting(path := self.root / TAUGHT, "this population's disambiguating strings"):
            values = read_sealed(path)
            if values["of"] != [manifest.data_fingerprint, manifest.recipe.teach]:
                raise ValueError
            return Split(values["strings"], values["labels"])

    def run_ids(self) -> dict[str, Path]:
        """The folders under `runs/`, by the run that each is named for."""
        if not self.runs.is_dir():
            return {}
        folders = sorted(p for p in self.runs.iterdir() if p.is_dir() and p.name[0] != ".")
        return {unquote(folder.name.rpartition("~")[2]): folder for folder in folders}

    def run_folder(self, run_id: str, manifest: Manifest) -> Path:
        return self.runs / manifest.folder_name(run_id)

    def run(self, run_id: str, manifest: Manifest) -> StoredRun:
        return self.run_in(self.run_folder(run_id, manifest), manifest)

    def run_in(self, folder: Path, manifest: Manifest) -> StoredRun:
        with expecting(path := folder / RUN_INFO, "a run's record"):
            info = read_sealed(path)
            spec, foreign = RunSpec(**info["spec"]), manifest.strangeness(info)
        if manifest.folder_name(spec.run_id) != folder.name:
            raise StrayFolder(f"{path} does not belong here: it is run {spec.run_id}.")
        if foreign:
            raise DamagedFile(f"{path} does not belong here: {'; '.join(foreign)}.")
        return StoredRun(folder, spec, info, spec.recipe_under(manifest.recipe))

    def local_path(self, run_id: str, name: int | str, manifest: Manifest) -> Path:
        """A checkpoint by examples seen, or the optimiser's state as `progress`."""
        return self.local / manifest.folder_name(run_id) / f"{name}.safetensors"

    def local_tensors(
        self, spec: RunSpec, name: int | str, manifest: Manifest
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The contents of `local_path`. The first release's checkpoints do not name their run."""
        tensors, note = read_sealed_tensors(path := self.local_path(spec.run_id, name, manifest))
        if isinstance(name, int) and manifest.format == 1 and note.keys() == {"format"}:
            return tensors, note
        with expecting(path, "a checkpoint"):
            owner = RunSpec(**note["identity"]["spec"])
            if manifest.strangeness(note["identity"]):
                raise DamagedFile(f"{path} was made with other settings.")
            if owner != spec or (
                note["seen"] != name if "tables" not in note else name != "progress"
            ):
                raise DamagedFile(f"{path} holds run {owner.run_id} at {note['seen']:,} examples.")
        return tensors, note
