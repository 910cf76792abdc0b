"""One run of a population: its weights, its outputs and its part of each table."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from workbench.data.classes import chosen_class
from workbench.data.criteria import CONVERGED, fair_accuracy, is_imbalanced, learned_bar
from workbench.data.outputs import Outputs, answers, margins_of
from workbench.errors import StoreError, WorkbenchError
from workbench.population.measurer import Subject, usual_ablations
from workbench.population.source import Source
from workbench.store import cache
from workbench.store.files import DamagedFile
from workbench.store.folder import OUTPUTS, WEIGHTS, StoredRun, StrayFolder
from workbench.store.records import ABLATIONS, Row, output_key, schemas

UNFINISHED = "not finished, or its folder is missing."
_MEASURES_VERSION = 2
"""Raise it with any change to what is measured, so that cached results are not used."""


@dataclass(frozen=True)
class Member:
    source: Source
    run: StoredRun

    @property
    def checkpoints(self) -> list[int]:
        return list(self.run.info["checkpoints"])

    def _checkpoint(self, examples_seen: int | None) -> int:
        if examples_seen is not None and examples_seen not in self.checkpoints:
            raise WorkbenchError(
                f"Run {self.run.spec.run_id} has no checkpoint at {examples_seen}, only "
                f"{self.checkpoints}."
            )
        return self.checkpoints[-1] if examples_seen is None else int(examples_seen)

    @property
    def large(self) -> bool:
        return self.run.spec.model.pretrained is not None

    @property
    def checksum(self) -> str:
        """Of the final weights."""
        return str(self.run.info["files"][WEIGHTS])

    @property
    def parents(self) -> tuple[str, ...]:
        """The seeds of the trained runs that this one is, or was made from."""
        spec, known = self.run.spec, self.run.info["provenance"].get("parents")
        seeds = (
            f"x{self.checksum[:8]}" if s is None else s for s in (spec.init_seed, spec.shuffle_seed)
        )
        return tuple(known.split()) if known else (":".join(map(str, seeds)),)

    def _local_path(self, seen: int) -> Path:
        return self.source.store.local_path(self.run.spec.run_id, seen, self.source.manifest)

    def has_weights(self, seen: int) -> bool:
        return seen == self.checkpoints[-1] or self._local_path(seen).exists()

    def subject(self, examples_seen: int | None = None) -> Subject:
        weights = self.weights(examples_seen)
        task = self.source.trained_task
        return Subject(self.run.spec.model, weights, task, cache=self.source.store.frozen)

    def model(self, examples_seen: int | None = None) -> Any:
        model = self.subject(examples_seen).model
        vars(model)["parents"] = self.parents
        return model

    def _cached(self, compute: Callable[[], Any], *inputs: object) -> Any:
        """A result of these weights, this data set and `inputs`."""
        source, config = self.source, self.run.spec.model.model_dump(mode="json")
        key = cache.key_of(_MEASURES_VERSION, self.checksum, config, source.fingerprint, *inputs)
        if (value := cache.load(source.store, "measures", key)) is None:
            cache.save(source.store, "measures", key, value := compute())
        return value

    def outputs(self, split: str, examples_seen: int | None = None) -> Outputs:
        seen = self._checkpoint(examples_seen)
        if split == "ood" and self.source.added:
            ood = self.source.data.ood
            found = self._cached(lambda: {"outputs": self.subject(seen).run(ood)[0]}, seen)
            return np.asarray(found["outputs"])
        with self.source.remedying():
            stored = self.run.tensors(OUTPUTS)[output_key(seen, split)]
        return stored[self.source.is_still_id] if self.source.has_fewer_id else stored

    def margins(
        self, split: str, examples_seen: int | None = None, of: object = None
    ) -> Float[np.ndarray, "_"]:
        place = chosen_class(of, self.source.manifest.classes)
        return margins_of(self.outputs(split, examples_seen), place)

    def fair_accuracy(self) -> float:
        """The final ID accuracy, as it is compared with the bar for having learned the task."""
        source = self.source
        is_plain = source.manifest.recipe.data or not is_imbalanced(source.data.id)
        if is_plain and not source.has_fewer_id:
            return float(self.run.info["behaviour"]["id_accuracy"])
        return fair_accuracy(answers(self.outputs("id")), self.source.data.id)

    def behaviour(self) -> Row:
        """The final accuracies, the rule, and whether the run has learned the task."""
        source = self.source
        behaviour = self.run.info["behaviour"]
        if source.added or (source.bar != CONVERGED and "rule" in behaviour):
            outputs = {split: self.outputs(split) for split in source.data.tested}
            behaviour = source.measurer.judge.behaviour(outputs, source.bar)
        return {**behaviour, "learned": self.fair_accuracy() >= source.bar}

    def table(self, name: str) -> pa.Table:
        """This run's part of a table. On an added OOD set, only the final model is measured."""
        with self.source.remedying():
            stored = self.run.table(name)
        if not self.source.added:
            return stored
        if name == "ablations":
            return self.ablations(self.source.manifest.modes)
        rows = self._measured_again(name, "ood")
        if self.source.has_fewer_id:
            id_rows = self._measured_again(name, "id")
        else:
            id_rows = [row for row in stored.to_pylist() if row["split"] == "id"]
        return pa.Table.from_pylist(id_rows + rows, schemas(self.source.measurer.task)[name])

    def _measured_again(self, table: str, split: str) -> list[Row]:
        """The rows of `curves` or `heads` for a split whose strings are not the stored ones."""
        measurer = self.source.measurer
        last = self.checkpoints[-1]
        if table == "curves":
            times = self.checkpoints if split == "id" else [last]  # Their ID outputs are stored.
            return [measurer.point(seen, split, self.outputs(split, seen)) for seen in times]
        inputs = last, measurer.marks_print, split
        return list(self._cached(lambda: measurer.look(last, split, self.subject())[1], *inputs))

    def ablations(self, modes: Sequence[str]) -> pa.Table:
        """The usual rows of `ablations` in these modes, measured now or from the cache."""
        heads, measurer = self.table("heads").to_pylist(), self.source.measurer
        scores = [row for row in heads if row["examples_seen"] == self.checkpoints[-1]]
        subject, names = self.subject(), measurer.task.type_names
        plan = list(usual_ablations(self.run.spec.run_id, subject.heads, scores, names, modes))
        rows = self._cached(lambda: measurer.ablations(subject, plan), plan) if scores else []
        return pa.Table.from_pylist(rows, ABLATIONS)

    def weights(self, examples_seen: int | None = None) -> dict[str, np.ndarray]:
        source, seen = self.source, self._checkpoint(examples_seen)
        if seen == self.checkpoints[-1]:
            with source.remedying():
                return self.run.tensors(WEIGHTS)
        try:
            weights, note = source.store.local_tensors(self.run.spec, seen, source.manifest)
            if "identity" not in note and not self._gives_stored_outputs(weights, seen):
                raise DamagedFile(
                    f"{self._local_path(seen)} is not this checkpoint: its outputs differ."
                )
        except DamagedFile as error:
            raise StoreError(f"{error} {self._how_to_remake()}") from None
        return weights

    def _gives_stored_outputs(self, weights: dict[str, np.ndarray], seen: int) -> bool:
        subject = Subject(self.run.spec.model, weights, self.source.trained_task)
        try:
            found = subject.run(self.source.data.id)[0]
        except WorkbenchError:
            return False
        return np.allclose(found, self.outputs("id", seen), rtol=1e-3, atol=1e-3)

    def _how_to_remake(self) -> str:
        why, run_id = (
            "Intermediate weights stay on the machine that made them.",
            self.run.spec.run_id,
        )
        if self.source.manifest.origin != "trained":
            return f"{why} Import the run again, into a new folder."
        return (
            f"{why} wb.remake_checkpoints(pop, {run_id!r}) makes them here. To retrain this run "
            f"into a folder of its own: python -m workbench.train --resume "
            f"{self.source.store.quoted} --out checkpoints/retrained --run {shlex.quote(run_id)}"
        )


def members_of(source: Source) -> dict[str, Member]:
    """The folder's sound runs. It notes the others in `source`, and the bar that these set."""
    store, manifest, members = source.store, source.manifest, dict[str, Member]()
    planned, present = dict.fromkeys(spec.run_id for spec in manifest.planned), store.run_ids()
    for run_id in {**planned, **present}:
        try:
            if run_id not in present:
                raise DamagedFile(UNFINISHED)
            (run := store.run_in(present[run_id], manifest)).verify()
            members[run_id] = Member(source, run)
        except StoreError as error:
            if isinstance(error, StrayFolder) and run_id not in planned:
                source.strays.append(str(error))
            else:
                source.left_out[run_id] = str(error)
    source.bar = manifest.learned_bar or CONVERGED
    if not manifest.learned_bar and not manifest.recipe.data:
        accuracies = [member.fair_accuracy() for member in members.values()]
        source.bar = learned_bar(accuracies, source.data.id)
    return members
