"""Changing a population's folder: one writer at a time, and no finished run ever rewritten."""

import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import filelock
import numpy as np
import pyarrow as pa

from workbench.data.dataset import Dataset, make_dataset
from workbench.errors import StoreError
from workbench.population import provenance
from workbench.population.files import (
    DamagedFile,
    read_bytes,
    read_sealed,
    read_sealed_tensors,
    seal,
    sha256,
    table_to_bytes,
    tensors_to_bytes,
    write_atomically,
    write_sealed_tensors,
    writing,
)
from workbench.population.records import SCHEMAS, Record, dataset_to_bytes
from workbench.population.spec import Recipe, RunSpec
from workbench.population.store import DATA, MANIFEST, OUTPUTS, RUN_INFO, WEIGHTS, Manifest, Store

Origin = Literal["trained", "imported"]
Say = Callable[[str], object]
Tensors = Mapping[str, np.ndarray]
_OURS = {MANIFEST, DATA, "runs", "local", "derived", "README.md"}


def check_compatible(store: Store, recipe: Recipe, origin: Origin) -> Manifest | None:
    """The folder's manifest, if it has a sound one. Refuses a folder that is something else's."""
    if not store.root.exists():
        return None
    if not store.root.is_dir():
        raise StoreError(f"{store.root} is a file, not a folder. Choose another path.")
    names = {path.name for path in store.root.iterdir() if not path.name.startswith(".")}
    try:
        manifest = store.manifest() if MANIFEST in names else None
    except DamagedFile:
        manifest = None
    if manifest is None and MANIFEST not in names and names - _OURS:
        raise StoreError(
            f"{store.root} is not a population, and is not empty: it holds "
            f"{min(names - _OURS)}. Choose a new or empty folder."
        )
    if manifest and manifest.origin != origin:
        raise StoreError(f"{store.root} holds {manifest.origin} runs. Choose another folder.")
    recipes = (Recipe(**info["recipe"]) for info in _infos_of_runs(store))
    for theirs in [manifest.recipe] if manifest else recipes:
        if conflicts := theirs.differences(recipe):
            raise StoreError(
                f"These settings conflict with the population in {store.root}, where "
                f"{'; '.join(conflicts)}. Use its settings, or choose another folder with --out."
            )
    return manifest


def _infos_of_runs(store: Store) -> Iterator[dict[str, Any]]:
    """Each run repeats the recipe and the fingerprint, so a lost manifest can be rebuilt."""
    for run_id in store.run_ids():
        try:
            yield read_sealed(store.runs / run_id / RUN_INFO)
        except DamagedFile:
            continue


@contextmanager
def open_writer(
    store: Store, recipe: Recipe, specs: Sequence[RunSpec], origin: Origin, say: Say
) -> Iterator["Writer"]:
    """Lock the folder, create or repair it, and add `specs` to its plan."""
    check_compatible(store, recipe, origin)
    # The system releases this lock when its process dies, however it dies.
    lock = filelock.FileLock(store.local / "lock", blocking=False)
    with writing(store.root):
        store.local.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise StoreError(
                f"Another sweep is already running in {store.root}. Wait for it, stop it, or "
                "choose another folder with --out."
            ) from None
    try:
        write_atomically(store.local / ".gitignore", b"*\n")
        yield Writer(store, recipe, specs, origin, say)
    finally:
        lock.release()


class Writer:
    """Made by `open_writer`, and valid while it holds the lock."""

    def __init__(
        self, store: Store, recipe: Recipe, specs: Sequence[RunSpec], origin: Origin, say: Say
    ) -> None:
        self.store, self._say = store, say
        old = check_compatible(store, recipe, origin)
        self.data = self._dataset(recipe, old)
        self.manifest = Manifest(
            origin=origin,
            recipe=recipe,
            data_fingerprint=self.data.fingerprint,
            libraries=old.libraries if old else provenance.libraries(),
            planned=tuple({s.run_id: s for s in [*(old.planned if old else ()), *specs]}.values()),
        )
        if self.manifest != old:
            if old is None and (store.root / MANIFEST).exists():
                self._set_aside(store.root / MANIFEST, f"{store.root / MANIFEST} is damaged.")
            write_atomically(store.root / MANIFEST, seal(self.manifest.model_dump(mode="json")))

    def _dataset(self, recipe: Recipe, old: Manifest | None) -> Dataset:
        """The stored strings. They are drawn again only if those are absent or damaged."""
        path, damage = self.store.root / DATA, None
        of_runs = (info["data_fingerprint"] for info in _infos_of_runs(self.store))
        if expected := old.data_fingerprint if old else next(of_runs, None):
            try:
                return self.store.dataset(expected)
            except DamagedFile as error:
                damage = str(error)
        data = make_dataset(recipe.data)
        if expected and data.fingerprint != expected:
            raise StoreError(
                f"{damage} This version of NumPy draws other strings from the same seed: restore "
                f"the file, or install the NumPy that {RUN_INFO} names and run this again."
            )
        if path.exists() and damage:
            self._set_aside(path, damage)
        elif path.exists():  # From a sweep killed as it began, or someone else's file.
            try:
                return self.store.dataset(data.fingerprint)
            except DamagedFile:
                raise StoreError(
                    f"{path} is in the way. Move it, or choose another folder."
                ) from None
        write_atomically(path, dataset_to_bytes(data))
        return data

    def data_bytes(self) -> bytes:
        return read_bytes(self.store.root / DATA)

    def _set_aside(self, path: Path, why: str) -> None:
        target = self.store.local / "damaged" / f"{path.name}.{time.time_ns()}"
        with writing(target):
            target.parent.mkdir(exist_ok=True)
            path.rename(target)
        self._say(f"{why} Making it again; the old copy is in {target}")

    def is_finished(self, spec: RunSpec) -> bool:
        """Whether the run is there and sound. A damaged one is moved out of the way."""
        folder = self.store.runs / spec.run_id
        if not folder.exists():
            return False
        try:
            self.store.run(spec.run_id, self.manifest).verify()
        except DamagedFile as error:
            self._set_aside(folder, str(error))
            return False
        return True

    def _identity(self, spec: RunSpec) -> dict[str, Any]:
        return {
            "spec": spec.model_dump(mode="json"),
            "recipe": self.manifest.recipe.model_dump(mode="json"),
            "data_fingerprint": self.manifest.data_fingerprint,
        }

    def _progress_path(self, spec: RunSpec) -> Path:
        return self.store.local / spec.run_id / "progress.safetensors"

    def save_checkpoint(self, spec: RunSpec, examples_seen: int, weights: Tensors) -> None:
        write_sealed_tensors(self.store.checkpoint_path(spec.run_id, examples_seen), weights, {})

    def save_progress(self, spec: RunSpec, tensors: Tensors, note: Mapping[str, Any]) -> None:
        note = {"identity": self._identity(spec), **note}
        write_sealed_tensors(self._progress_path(spec), tensors, note)

    def load_progress(self, spec: RunSpec) -> tuple[dict[str, np.ndarray], dict[str, Any]] | None:
        path = self._progress_path(spec)
        if not path.exists():
            return None
        try:
            tensors, note = read_sealed_tensors(path)
            theirs = note["identity"]
            same = Recipe(**theirs["recipe"]) == self.manifest.recipe
            same = same and theirs["data_fingerprint"] == self.manifest.data_fingerprint
            if not same or RunSpec(**theirs["spec"]) != spec:
                raise DamagedFile(f"{path} was made with other settings.")
        except DamagedFile as error:
            self._set_aside(path, str(error))
            return None
        return tensors, note

    def save_run(self, spec: RunSpec, weights: Tensors, record: Record) -> None:
        """Write the run's folder elsewhere, then rename it into place."""
        files = {WEIGHTS: tensors_to_bytes(weights), OUTPUTS: tensors_to_bytes(record.outputs)}
        for name, schema in SCHEMAS.items():
            table = pa.Table.from_pylist(record.tables[name], schema)
            files[f"{name}.parquet"] = table_to_bytes(table)
        files[RUN_INFO] = seal(
            {
                **self._identity(spec),
                "behaviour": record.behaviour,
                "checkpoints": sorted({int(key.split("/")[0]) for key in record.outputs}),
                "provenance": record.provenance,
                "files": {name: sha256(content) for name, content in files.items()},
            }
        )
        staging, folder = self.store.local / "staging", self.store.runs / spec.run_id
        with writing(folder):
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            for name, content in files.items():
                write_atomically(staging / name, content)
            self.store.runs.mkdir(exist_ok=True)
            staging.rename(folder)
            self._progress_path(spec).unlink(missing_ok=True)
