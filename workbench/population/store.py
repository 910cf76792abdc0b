"""Reading a population's folder. docs/format.md describes it; `writer` changes it."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import safetensors.numpy

from workbench.data.dataset import Dataset
from workbench.errors import StoreError
from workbench.population.files import (
    DamagedFile,
    read_bytes,
    read_sealed,
    read_sealed_tensors,
    table_from_bytes,
)
from workbench.population.records import dataset_from_bytes
from workbench.population.spec import Recipe, RunSpec
from workbench.settings import Settings

MANIFEST, DATA, RUN_INFO = "population.json", "data.parquet", "run.json"
WEIGHTS, OUTPUTS = "weights.safetensors", "outputs.safetensors"
PathLike = str | os.PathLike[str]


class Manifest(Settings):
    origin: Literal["trained", "imported"]
    recipe: Recipe
    data_fingerprint: str
    libraries: dict[str, str]
    """Versions when the folder was created. Each run records its own too."""
    planned: tuple[RunSpec, ...]
    """Every run that was asked for, finished or not, in sweep order."""


@dataclass(frozen=True)
class StoredRun:
    """A finished run. Each file is checked against its checksum as it is read."""

    folder: Path
    spec: RunSpec
    info: dict[str, Any]

    def _read(self, name: str) -> bytes:
        return read_bytes(self.folder / name, self.info["files"][name])

    def verify(self) -> None:
        for name in self.info["files"]:
            self._read(name)

    def table(self, name: str) -> pa.Table:
        return table_from_bytes(self._read(f"{name}.parquet"))

    def tensors(self, name: str) -> dict[str, np.ndarray]:
        return safetensors.numpy.load(self._read(name))


class Store:
    """The paths of one population, and what is at them."""

    def __init__(self, root: PathLike) -> None:
        self.root = Path(root).expanduser()
        self.runs = self.root / "runs"
        self.local = self.root / "local"
        self.derived = self.root / "derived"

    @property
    def quoted(self) -> str:
        """The folder as it is typed in a shell."""
        return shlex.quote(str(self.root))

    def remedy(self, manifest: Manifest) -> str:
        if manifest.origin == "imported":
            return "Import again to restore what is missing, or into a new folder to forget it."
        return f"To train what is missing, run: python -m workbench.train --resume {self.quoted}"

    def manifest(self) -> Manifest:
        if not self.root.is_dir():
            raise StoreError(
                f"There is no folder {self.root}. To train a population there, run: "
                f"python -m workbench.train --out {self.quoted}"
            )
        if not (self.root / MANIFEST).exists() and not self.runs.exists():
            raise StoreError(f"{self.root} is not a population: it has no {MANIFEST}.")
        try:
            values = read_sealed(self.root / MANIFEST)
        except DamagedFile as error:
            raise DamagedFile(
                f"{error} Restore it, or rebuild it by repeating the command that made the "
                "population: finished runs are kept."
            ) from None
        del values["format"]
        return Manifest(**values)

    def dataset(self, fingerprint: str) -> Dataset:
        path = self.root / DATA
        content = read_bytes(path)
        try:
            data = dataset_from_bytes(content)
            intact = data.fingerprint == fingerprint
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
            intact = False
        if not intact:
            raise DamagedFile(f"{path} is truncated or altered: it is not the data set recorded.")
        return data

    def run_ids(self) -> list[str]:
        if not self.runs.is_dir():
            return []
        return sorted(p.name for p in self.runs.iterdir() if p.is_dir() and p.name[0] != ".")

    def run(self, run_id: str, manifest: Manifest) -> StoredRun:
        path = self.runs / run_id / RUN_INFO
        info = read_sealed(path)
        spec = RunSpec(**info["spec"])
        foreign = Recipe(**info["recipe"]).differences(manifest.recipe)
        if info["data_fingerprint"] != manifest.data_fingerprint:
            foreign.append("it was made on other strings")
        if spec.run_id != run_id:
            foreign.append(f"it is run {spec.run_id}")
        if foreign:
            raise DamagedFile(f"{path} does not belong here: {'; '.join(foreign)}.")
        return StoredRun(path.parent, spec, info)

    def checkpoint_path(self, run_id: str, examples_seen: int) -> Path:
        return self.local / run_id / f"{examples_seen}.safetensors"

    def checkpoint(self, run_id: str, examples_seen: int) -> dict[str, np.ndarray]:
        """Float32 weights from before the end of a run."""
        return read_sealed_tensors(self.checkpoint_path(run_id, examples_seen))[0]
