"""Changing a population's folder: one writer at a time, and no finished run ever rewritten."""

import shutil
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from workbench.data.taught import taught_count
from workbench.store import provenance
from workbench.store.files import (
    FORMAT_VERSION,
    DamagedFile,
    read_bytes,
    seal,
    sha256,
    table_to_bytes,
    tensors_to_bytes,
    write_atomically,
    write_sealed_tensors,
    writing,
)
from workbench.store.folder import DATA, MANIFEST, OUTPUTS, PROGRESS, RUN_INFO, WEIGHTS, Store
from workbench.store.joining import check_compatible
from workbench.store.lock import locked
from workbench.store.manifest import Manifest, Origin
from workbench.store.material import Material, settle_strings, settle_task, settle_taught
from workbench.store.parcel import Parcel
from workbench.store.records import Record, schemas, with_mode_renamed
from workbench.store.spec import Recipe, RunSpec
from workbench.tasks.lookup import find_task

Say = Callable[[str], object]
"""Shows the user a line, as `print` does."""
Tensors = Mapping[str, np.ndarray]


def say_nothing(line: str) -> None:
    """The `Say` of a call that shows no progress."""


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
    material = material or Material(task=find_task(None))  # The default task.
    # Locking creates the folder, so runs that cannot join it are refused first, which leaves no
    # trace. The writer checks again under the lock.
    check_compatible(store, recipe, specs, origin, material)
    with locked(store):
        yield Writer(store, recipe, specs, origin, say, material)


def _with_runs_planned(manifest: Manifest, specs: Sequence[RunSpec]) -> Manifest:
    """The manifest with these runs added. A run that was planned before keeps its place."""
    spec_by_id = {spec.run_id: spec for spec in [*manifest.planned, *specs]}
    return manifest.replace(planned=tuple(spec_by_id.values()))


def write_manifest(store: Store, manifest: Manifest) -> None:
    write_atomically(store.root / MANIFEST, seal(manifest.model_dump(mode="json")))


def write_checkpoint(
    store: Store, manifest: Manifest, spec: RunSpec, examples_seen: int, weights: Tensors
) -> None:
    """Keep a run's intermediate weights under `local/`."""
    path = store.local_path(spec.run_id, examples_seen, manifest)
    note = {"format": manifest.format, "identity": manifest.identity(spec), "seen": examples_seen}
    write_sealed_tensors(path, weights, note)


class Writer:
    """Adds runs to a folder. Use it only within the `open_writer` block, which holds the lock.

    Making a writer creates or repairs the folder's shared files, and adds `specs` to the plan.
    """

    def __init__(
        self,
        store: Store,
        recipe: Recipe,
        specs: Sequence[RunSpec],
        origin: Origin,
        say: Say,
        material: Material,
    ) -> None:
        self.store = store
        self._say = say
        existing = check_compatible(store, recipe, specs, origin, material)

        data = settle_strings(store, recipe, existing, material, self._set_aside)
        self.task, task_tag = settle_task(store, existing, data, material.task, self._set_aside)
        self.data = data.with_task(self.task)

        learned_bar = existing.learned_bar if existing else None
        if existing is None or not existing.planned:  # A rebuilt manifest has lost its bar.
            learned_bar = learned_bar or material.learned_bar
        manifest = Manifest(
            format=existing.format if existing else FORMAT_VERSION,
            origin=origin,
            recipe=recipe,
            data_fingerprint=data.fingerprint,
            task=task_tag,
            learned_bar=learned_bar,
            libraries=existing.libraries if existing else provenance.libraries(),
            planned=existing.planned if existing else (),
        )
        self.manifest = _with_runs_planned(manifest, specs)

        taught_counts = [taught_count(spec.disambiguate, len(data.train)) for spec in specs]
        n_taught = max(taught_counts, default=0)
        self._taught = settle_taught(store, self.manifest, self.data, n_taught, material.taught)

        self._write_manifest_if_changed()
        self._clear_strays()

    def _set_aside(self, path: Path, reason: str) -> None:
        new_path = self.store.set_aside(path)
        self._say(f"{reason} It is moved to {new_path}")

    def _write_manifest_if_changed(self) -> None:
        path = self.store.root / MANIFEST
        try:
            if path.exists() and self.store.manifest() == self.manifest:
                return
        except DamagedFile:
            self._set_aside(path, f"{path} is damaged.")
        write_manifest(self.store, self.manifest)

    def _clear_strays(self) -> None:
        """Move aside each unplanned folder under `runs/` whose `run.json` is damaged or foreign."""
        planned_folders = {self._run_folder(spec) for spec in self.manifest.planned}
        present_folders = set(self.store.run_ids().values())
        for folder in present_folders - planned_folders:
            try:
                self.store.run_in(folder, self.manifest)
            except DamagedFile as error:
                self._set_aside(folder, str(error))

    def _run_folder(self, spec: RunSpec) -> Path:
        return self.store.run_folder(spec.run_id, self.manifest)

    def _progress_path(self, spec: RunSpec) -> Path:
        return self.store.local_path(spec.run_id, PROGRESS, self.manifest)

    def plan(self, specs: Sequence[RunSpec]) -> None:
        """Add these runs to those that the folder should hold."""
        self.manifest = _with_runs_planned(self.manifest, specs)
        write_manifest(self.store, self.manifest)

    def unplan(self, run_ids: Container[str]) -> None:
        """Remove these runs from those that the folder should hold."""
        remaining = [spec for spec in self.manifest.planned if spec.run_id not in run_ids]
        self.manifest = self.manifest.replace(planned=remaining)
        write_manifest(self.store, self.manifest)

    @cached_property
    def parcel(self) -> Parcel:
        """The folder's strings and task, to send to workers."""
        data_file = read_bytes(self.store.root / DATA)
        return Parcel.of(data_file, self.data, self._taught, self.manifest.modes)

    def is_finished(self, spec: RunSpec) -> bool:
        """Whether the run is there and sound. A damaged run is moved out of the way."""
        folder = self._run_folder(spec)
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
        """Keep the state that the run's training can go on from."""
        note = {"format": self.manifest.format, "identity": self.manifest.identity(spec), **note}
        write_sealed_tensors(self._progress_path(spec), tensors, note)

    def load_progress(self, spec: RunSpec) -> tuple[dict[str, np.ndarray], dict[str, Any]] | None:
        """The tensors and the note of `save_progress`, or None if the run must start afresh.

        That is when the file is absent or damaged, or training had already ended. A damaged file is
        moved aside.
        """
        path = self._progress_path(spec)
        if not path.exists():
            return None
        try:
            tensors, note = self.store.local_tensors(spec, PROGRESS, self.manifest)
        except DamagedFile as error:
            self._set_aside(path, str(error))
            return None
        if (
            note["seen"] >= self.manifest.recipe.examples
        ):  # The run ended, but its results are lost.
            return None
        return tensors, note

    def _run_files(self, spec: RunSpec, weights: Tensors, record: Record) -> dict[str, bytes]:
        """The contents of a finished run's folder, by file name."""
        files = {WEIGHTS: tensors_to_bytes(weights), OUTPUTS: tensors_to_bytes(record.outputs)}
        for name, schema in schemas(self.task).items():
            table = pa.Table.from_pylist(record.tables[name], schema)
            if self.manifest.format < 3:  # Older formats store what is now `padded_mean` as `mean`.
                table = with_mode_renamed(table, "padded_mean", "mean")
            files[f"{name}.parquet"] = table_to_bytes(table)
        info = {
            "format": self.manifest.format,
            **self.manifest.identity(spec),
            "behaviour": record.behaviour,
            "checkpoints": record.checkpoints,
            "provenance": record.provenance,
            "files": {name: sha256(content) for name, content in files.items()},
        }
        return files | {RUN_INFO: seal(info)}

    def save_run(self, spec: RunSpec, weights: Tensors, record: Record) -> None:
        """Store a finished run.

        Its folder is filled elsewhere and then renamed, so it appears whole or not at all.
        """
        files = self._run_files(spec, weights, record)
        staging = self.store.local / "staging"
        folder = self._run_folder(spec)
        with writing(folder):
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            for name, content in files.items():
                write_atomically(staging / name, content)
            self.store.runs.mkdir(exist_ok=True)
            staging.rename(folder)
