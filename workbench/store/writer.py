"""Changing a population's folder: one writer at a time, and no finished run ever rewritten."""

import shutil
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from workbench.data.taught import taught_count
from workbench.errors import StoreError
from workbench.store import provenance
from workbench.store.files import (
    FORMAT_VERSION,
    DamagedFile,
    read_bytes,
    read_sealed,
    seal,
    sha256,
    table_to_bytes,
    tensors_to_bytes,
    write_atomically,
    write_sealed_tensors,
    writing,
)
from workbench.store.folder import (
    DATA,
    MANIFEST,
    OUTPUTS,
    RUN_INFO,
    TASK,
    TAUGHT,
    WEIGHTS,
    Manifest,
    Origin,
    Store,
    expecting,
)
from workbench.store.lock import locked
from workbench.store.material import (
    Material,
    Parcel,
    settle_strings,
    settle_task,
    settle_taught,
)
from workbench.store.records import Record, schemas, with_mode_named
from workbench.store.spec import Recipe, RunSpec
from workbench.tasks.lookup import find_task

Say = Callable[[str], object]
Tensors = Mapping[str, np.ndarray]
_OURS = {MANIFEST, DATA, TASK, TAUGHT, "runs", "local", "derived", "measured", "ood", "README.md"}


def known_manifest(store: Store, origin: Origin) -> Manifest | None:
    """What the folder holds, if anything. Refuses a folder that is something else's.

    Each run repeats what the manifest says of it, so a lost manifest can be rebuilt.
    """
    if not store.root.exists():
        return None
    if not store.root.is_dir():
        raise StoreError(f"{store.root} is a file, not a folder. Choose another path.")
    names = {path.name for path in store.root.iterdir() if not path.name.startswith(".")}
    if MANIFEST in names:
        with suppress(DamagedFile):
            if (manifest := store.manifest()).origin != origin:
                raise StoreError(
                    f"{store.root} holds {manifest.origin} runs. Choose another folder."
                )
            return manifest
    elif names - _OURS:
        raise StoreError(
            f"{store.root} is not a population, and is not empty: it holds "
            f"{min(names - _OURS)}. Choose a new or empty folder."
        )
    for folder in store.run_ids().values():
        with suppress(DamagedFile), expecting(folder, "a run"):
            info = read_sealed(folder / RUN_INFO)
            shared = {key: info[key] for key in ("format", "recipe", "data_fingerprint")}
            libraries = provenance.libraries()
            return Manifest(
                **shared, task=info.get("task"), origin=origin, libraries=libraries, planned=()
            )
    return None


def check_compatible(
    store: Store, recipe: Recipe, specs: Sequence[RunSpec], origin: Origin, material: Material
) -> Manifest | None:
    """`known_manifest`, if these runs can join the folder."""
    if not (known := known_manifest(store, origin)):
        return None
    conflicts = known.recipe.differences(recipe)
    theirs = known.task.name if known.task else find_task(None).name
    if material.task and recipe.data and material.task.name != theirs:
        conflicts = [f"the task is {theirs!r}, not {material.task.name!r}"]
    if known.format == 1:  # It has one value of each for the whole folder.
        own = {name: value for spec in specs for name, value in spec.own.items()}
        conflicts += [f"{k} is {getattr(known.recipe, k, 0)}, not {v}" for k, v in own.items()]
    if conflicts:
        longer = recipe.examples > known.recipe.examples
        raise StoreError(
            f"These settings conflict with the population in {store.root}, where "
            f"{'; '.join(conflicts)}. Use its settings (`resume=`), or choose another folder with "
            "`out=`." + " To train its runs further, give `resume=` and `examples=` alone." * longer
        )
    return known


@contextmanager
def open_writer(
    store: Store,
    recipe: Recipe,
    specs: Sequence[RunSpec],
    origin: Origin,
    say: Say,
    material: Material | None = None,
) -> Iterator["Writer"]:
    """Lock the folder, create or repair it, and add `specs` to its plan."""
    material = material or Material(find_task(None))
    check_compatible(store, recipe, specs, origin, material)
    with locked(store):
        yield Writer(store, recipe, specs, origin, say, material)


def _planning(manifest: Manifest, specs: Sequence[RunSpec]) -> Manifest:
    planned = {spec.run_id: spec for spec in [*manifest.planned, *specs]}
    return manifest.replace(planned=tuple(planned.values()))


def write_manifest(store: Store, manifest: Manifest) -> None:
    write_atomically(store.root / MANIFEST, seal(manifest.model_dump(mode="json")))


def write_checkpoint(
    store: Store, manifest: Manifest, spec: RunSpec, seen: int, weights: Tensors
) -> None:
    note = {"format": manifest.format, "identity": manifest.identity(spec), "seen": seen}
    write_sealed_tensors(store.local_path(spec.run_id, seen, manifest), weights, note)


class Writer:
    """Made by `open_writer`, and valid while it holds the lock."""

    def __init__(
        self,
        store: Store,
        recipe: Recipe,
        specs: Sequence[RunSpec],
        origin: Origin,
        say: Say,
        material: Material,
    ) -> None:
        self.store, self._say = store, say
        known = check_compatible(store, recipe, specs, origin, material)
        data = settle_strings(store, recipe, known, material, self._set_aside)
        self.task, tag = settle_task(store, known, data, material.task, self._set_aside)
        self.data = data.with_task(self.task)
        manifest = Manifest(
            format=known.format if known else FORMAT_VERSION,
            origin=origin,
            recipe=recipe,
            data_fingerprint=data.fingerprint,
            task=tag,
            learned_bar=known.learned_bar if known else material.learned_bar,
            libraries=known.libraries if known else provenance.libraries(),
            planned=known.planned if known else (),
        )
        self.manifest = _planning(manifest, specs)
        most = max((taught_count(s.disambiguate, len(data.train)) for s in specs), default=0)
        self._taught = settle_taught(store, self.manifest, self.data, most, material.taught)
        try:
            stored = store.manifest() if (store.root / MANIFEST).exists() else None
        except DamagedFile:
            stored = None
            self._set_aside(store.root / MANIFEST, f"{store.root / MANIFEST} is damaged.")
        if self.manifest != stored:
            write_manifest(store, self.manifest)
        self._clear_strays()

    def plan(self, specs: Sequence[RunSpec], without: Container[str] = ()) -> None:
        """Add runs to those that the folder should hold, and forget others."""
        planned = _planning(self.manifest, specs).planned
        self.manifest = self.manifest.replace(
            planned=[s for s in planned if s.run_id not in without]
        )
        write_manifest(self.store, self.manifest)

    @cached_property
    def parcel(self) -> Parcel:
        return Parcel.of(
            read_bytes(self.store.root / DATA), self.data, self._taught, self.manifest.modes
        )

    def _set_aside(self, path: Path, why: str) -> None:
        self._say(f"{why} It is moved to {self.store.set_aside(path)}")

    def _clear_strays(self) -> None:
        """Move aside the folders under `runs/` that are neither planned nor sound runs."""
        planned = {
            self.store.run_folder(spec.run_id, self.manifest) for spec in self.manifest.planned
        }
        for folder in set(self.store.run_ids().values()) - planned:
            try:
                self.store.run_in(folder, self.manifest)
            except DamagedFile as error:
                self._set_aside(folder, str(error))

    def is_finished(self, spec: RunSpec) -> bool:
        """Whether the run is there and sound. A damaged one is moved out of the way."""
        folder = self.store.run_folder(spec.run_id, self.manifest)
        if not folder.exists():
            return False
        try:
            self.store.run(spec.run_id, self.manifest).verify()
        except DamagedFile as error:
            self._set_aside(folder, str(error))
            return False
        return True

    def save_checkpoint(self, spec: RunSpec, examples_seen: int, weights: Tensors) -> None:
        write_checkpoint(self.store, self.manifest, spec, examples_seen, weights)

    def save_progress(self, spec: RunSpec, tensors: Tensors, note: Mapping[str, Any]) -> None:
        note = {"format": self.manifest.format, "identity": self.manifest.identity(spec), **note}
        write_sealed_tensors(
            self.store.local_path(spec.run_id, "progress", self.manifest), tensors, note
        )

    def load_progress(self, spec: RunSpec) -> tuple[dict[str, np.ndarray], dict[str, Any]] | None:
        """An unfinished run's last state."""
        if not (path := self.store.local_path(spec.run_id, "progress", self.manifest)).exists():
            return None
        try:
            tensors, note = self.store.local_tensors(spec, "progress", self.manifest)
        except DamagedFile as error:
            self._set_aside(path, str(error))
            return None
        return (tensors, note) if note["seen"] < self.manifest.recipe.examples else None

    def save_run(self, spec: RunSpec, weights: Tensors, record: Record) -> None:
        """Write the run's folder elsewhere, then rename it into place."""
        files = {WEIGHTS: tensors_to_bytes(weights), OUTPUTS: tensors_to_bytes(record.outputs)}
        for name, schema in schemas(self.task).items():
            table = pa.Table.from_pylist(record.tables[name], schema)
            table = (
                with_mode_named(table, "padded_mean", "mean") if self.manifest.format < 3 else table
            )
            files[f"{name}.parquet"] = table_to_bytes(table)
        files[RUN_INFO] = seal(
            {
                "format": self.manifest.format,
                **self.manifest.identity(spec),
                "behaviour": record.behaviour,
                "checkpoints": sorted({int(key.split("/")[0]) for key in record.outputs}),
                "provenance": record.provenance,
                "files": {name: sha256(content) for name, content in files.items()},
            }
        )
        staging, folder = (
            self.store.local / "staging",
            self.store.run_folder(spec.run_id, self.manifest),
        )
        with writing(folder):
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            for name, content in files.items():
                write_atomically(staging / name, content)
            self.store.runs.mkdir(exist_ok=True)
            staging.rename(folder)
