"""One run of a population: its weights, its outputs and its part of each table."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from workbench.data.classes import chosen_class
from workbench.data.criteria import CONVERGED, fair_accuracy, is_imbalanced, learned_bar
from workbench.data.outputs import Outputs, accuracy, answers, margins_of
from workbench.errors import StoreError, WorkbenchError
from workbench.population.ablation_plans import usual_ablations
from workbench.population.source import Source
from workbench.population.subject import Subject
from workbench.store import cache
from workbench.store.files import DamagedFile
from workbench.store.folder import OUTPUTS, WEIGHTS, StoredRun, StrayFolder
from workbench.store.records import ABLATIONS, Row, output_key, schemas

UNFINISHED = "not finished, or its folder is missing."
_MEASURES_VERSION = 2
"""Raise it with any change to what is measured, so that cached results are not used."""
_ROUNDING = 1e-3
"""The same weights can give outputs that differ by this much on another processor."""


@dataclass(frozen=True)
class Member:
    """A finished run, and the opened folder that it is in.

    In the methods, `examples_seen` names a checkpoint, and is by default the final one.
    """

    source: Source
    run: StoredRun

    @property
    def checkpoints(self) -> list[int]:
        """The examples seen at each checkpoint. The last is the final model."""
        return list(self.run.info["checkpoints"])

    def _checked_checkpoint(self, examples_seen: int | None) -> int:
        if examples_seen is None:
            return self.checkpoints[-1]
        if examples_seen not in self.checkpoints:
            raise WorkbenchError(
                f"Run {self.run.spec.run_id} has no checkpoint at {examples_seen}, only "
                f"{self.checkpoints}."
            )
        return int(examples_seen)

    @property
    def large(self) -> bool:
        """Whether the run tunes a pretrained model, which is too large to hold many copies of."""
        return self.run.spec.model.pretrained is not None

    @property
    def checksum(self) -> str:
        """The checksum of the final weights."""
        return str(self.run.info["files"][WEIGHTS])

    @property
    def parents(self) -> tuple[str, ...]:
        """The trained runs that this one was made from, or else the run itself.

        Each is named by its seeds, as "INIT:SHUFFLE". The weights' checksum stands in for a seed
        that nobody knows.
        """
        recorded_parents = self.run.info["provenance"].get("parents")
        if recorded_parents:
            return tuple(recorded_parents.split())
        spec = self.run.spec
        stand_in = f"x{self.checksum[:8]}"
        init_seed = stand_in if spec.init_seed is None else spec.init_seed
        shuffle_seed = stand_in if spec.shuffle_seed is None else spec.shuffle_seed
        return (f"{init_seed}:{shuffle_seed}",)

    def _checkpoint_path(self, examples_seen: int) -> Path:
        source = self.source
        return source.store.local_path(self.run.spec.run_id, examples_seen, source.manifest)

    def has_weights(self, examples_seen: int) -> bool:
        """Whether this checkpoint's weights are on this machine."""
        is_final = examples_seen == self.checkpoints[-1]
        return is_final or self._checkpoint_path(examples_seen).exists()

    def weights(self, examples_seen: int | None = None) -> dict[str, np.ndarray]:
        """The final weights from the run's folder, or earlier weights from `local/`."""
        source = self.source
        seen = self._checked_checkpoint(examples_seen)
        if seen == self.checkpoints[-1]:
            with source.remedying():
                return self.run.tensors(WEIGHTS)
        try:
            weights, note = source.store.local_tensors(self.run.spec, seen, source.manifest)
            # A checkpoint of format 1 may not name its run, so its outputs must show whose it is.
            if "identity" not in note and not self._gives_stored_outputs(weights, seen):
                raise DamagedFile(
                    f"{self._checkpoint_path(seen)} is not this checkpoint: its outputs differ."
                )
        except DamagedFile as error:
            raise StoreError(f"{error} {self._how_to_remake()}") from None
        return weights

    def _gives_stored_outputs(self, weights: dict[str, np.ndarray], examples_seen: int) -> bool:
        """Whether these weights give the ID outputs that were stored for this checkpoint."""
        subject = Subject(self.run.spec.model, weights, self.source.trained_task)
        try:
            outputs, _ = subject.run(self.source.data.id)
        except WorkbenchError:  # The weights are of another shape.
            return False
        stored_outputs = self.outputs("id", examples_seen)
        return np.allclose(outputs, stored_outputs, rtol=_ROUNDING, atol=_ROUNDING)

    def _how_to_remake(self) -> str:
        reason = "Intermediate weights stay on the machine that made them."
        if self.source.manifest.origin != "trained":
            return f"{reason} Import the run again, into a new folder."
        run_id = self.run.spec.run_id
        return (
            f"{reason} wb.remake_checkpoints(pop, {run_id!r}) makes them here. To retrain this run "
            f"into a folder of its own: python -m workbench.train --resume "
            f"{self.source.store.quoted} --out checkpoints/retrained --run {shlex.quote(run_id)}"
        )

    def subject(self, examples_seen: int | None = None) -> Subject:
        """A checkpoint in the form that is quickest to measure."""
        weights = self.weights(examples_seen)
        store = self.source.store
        if self.large:  # Running it fills `store.frozen`, from which the texts could be recovered.
            with suppress(StoreError):  # In a read-only folder, nothing is cached either.
                store.keep_local_out_of_git()
        return Subject(self.run.spec.model, weights, self.source.trained_task, cache=store.frozen)

    def model(self, examples_seen: int | None = None) -> Any:
        """A checkpoint as a fresh torch model, whose `parents` are this run's."""
        model = self.subject(examples_seen).model
        vars(model)["parents"] = self.parents
        return model

    def _cached(self, compute: Callable[[], Any], *inputs: object) -> Any:
        """The result of `compute()`, from the folder's cache if it is there.

        The result may depend only on this run, on the data set, and on the JSON values in `inputs`.
        """
        source = self.source
        config = self.run.spec.model.model_dump(mode="json")
        key = cache.key_of(_MEASURES_VERSION, self.checksum, config, source.fingerprint, *inputs)
        value = cache.load(source.store, "measures", key)
        if value is None:
            value = compute()
            cache.save(source.store, "measures", key, value)
        return value

    def outputs(self, split: str, examples_seen: int | None = None) -> Outputs:
        """Each string's margin or logits. They are stored, except on an OOD set added later."""
        seen = self._checked_checkpoint(examples_seen)
        if split == "ood" and self.source.added:
            return self._outputs_on_added_strings(seen)
        with self.source.remedying():
            stored = self.run.tensors(OUTPUTS)[output_key(seen, split)]
        if self.source.has_fewer_id:  # Then OOD outputs were returned above, so `split` is "id".
            return stored[self.source.is_still_id]
        return stored

    def _outputs_on_added_strings(self, examples_seen: int) -> Outputs:
        def compute() -> dict[str, Outputs]:
            outputs, _ = self.subject(examples_seen).run(self.source.data.ood)
            return {"outputs": outputs}

        return np.asarray(self._cached(compute, examples_seen)["outputs"])

    def margins(
        self, split: str, examples_seen: int | None = None, of: object = None
    ) -> Float[np.ndarray, "_"]:
        """For each string, the log odds of the class `of`, which by default is True."""
        class_index = chosen_class(of, self.source.manifest.classes)
        return margins_of(self.outputs(split, examples_seen), class_index)

    def id_accuracy(self) -> float:
        """The final model's plain accuracy on the strings that now count as ID."""
        if self.source.has_fewer_id:
            return accuracy(self.outputs("id"), self.source.data.id)
        return float(self.run.info["behaviour"]["id_accuracy"])

    def fair_accuracy(self) -> float:
        """The final ID accuracy, as it is compared with the bar for having learned the task.

        It is the plain accuracy, except that it weighs each class alike on imbalanced ID strings:
        those of a user's data set, or those that an added OOD set has left.
        """
        source = self.source
        is_drawn_task = source.manifest.recipe.data is not None
        is_plain_accuracy = is_drawn_task or not is_imbalanced(source.data.id)
        if is_plain_accuracy and not source.has_fewer_id:
            return self.id_accuracy()
        return fair_accuracy(answers(self.outputs("id")), source.data.id)

    def behaviour(self) -> Row:
        """The final accuracies, the rule if one is named, and whether the task was `learned`."""
        source = self.source
        behaviour = self.run.info["behaviour"]
        # The stored rule was named on the stored OOD strings, and with `CONVERGED` as the bar.
        has_other_bar = "rule" in behaviour and source.bar != CONVERGED
        if source.added or has_other_bar:
            outputs = {split: self.outputs(split) for split in source.data.tested}
            behaviour = source.measurer.judge.behaviour(outputs, source.bar)
        return {**behaviour, "learned": self.fair_accuracy() >= source.bar}

    def table(self, name: str) -> pa.Table:
        """This run's part of `curves`, `heads` or `ablations`.

        It is read from the run's folder, except for what an added OOD set changes.
        """
        with self.source.remedying():
            stored = self.run.table(name)
        if not self.source.added:
            return stored
        if name == "ablations":
            return self.ablations(self.source.manifest.modes)
        ood_rows = self._measured_again(name, "ood")
        if self.source.has_fewer_id:
            id_rows = self._measured_again(name, "id")
        else:
            id_rows = [row for row in stored.to_pylist() if row["split"] == "id"]
        return pa.Table.from_pylist(id_rows + ood_rows, schemas(self.source.measurer.task)[name])

    def _measured_again(self, table: str, split: str) -> list[Row]:
        """The rows of `curves` or `heads` for a split whose strings differ from the stored strings.

        Only the final model is run, since the earlier weights may not be on this machine.
        """
        measurer = self.source.measurer
        last = self.checkpoints[-1]
        if table == "curves":
            # Every checkpoint's ID outputs are stored, so those points need no model.
            times = self.checkpoints if split == "id" else [last]
            return [measurer.curve_point(seen, split, self.outputs(split, seen)) for seen in times]

        def compute() -> list[Row]:
            return measurer.head_scores(last, split, self.subject())

        return list(self._cached(compute, last, measurer.head_types_key, split))

    def ablations(self, modes: Sequence[str]) -> pa.Table:
        """The usual rows of `ablations` in these modes, measured now or taken from the cache."""
        all_scores = self.table("heads").to_pylist()
        scores = [row for row in all_scores if row["examples_seen"] == self.checkpoints[-1]]
        if not scores:  # An LSTM has no heads.
            return ABLATIONS.empty_table()
        measurer = self.source.measurer
        subject = self.subject()
        run_id = self.run.spec.run_id
        plan = list(usual_ablations(run_id, subject.heads, scores, measurer.task.type_names, modes))
        rows = self._cached(lambda: measurer.ablations(subject, plan), plan)
        return pa.Table.from_pylist(rows, ABLATIONS)


def members_of(source: Source) -> dict[str, Member]:
    """The folder's sound runs, by id and in the order of its plan.

    This also completes `source`: it notes the runs that are left out, and sets the bar for having
    learned the task.
    """
    store = source.store
    planned_ids = dict.fromkeys(spec.run_id for spec in source.manifest.planned)
    folder_by_id = store.run_ids()
    unplanned_ids = [run_id for run_id in folder_by_id if run_id not in planned_ids]

    members = {}
    for run_id in [*planned_ids, *unplanned_ids]:
        if run_id not in folder_by_id:
            source.left_out[run_id] = UNFINISHED
            continue
        try:
            run = store.run_in(folder_by_id[run_id], source.manifest)
            run.verify()
        except StoreError as error:
            if isinstance(error, StrayFolder) and run_id not in planned_ids:
                source.strays.append(str(error))
            else:
                source.left_out[run_id] = str(error)
        else:
            members[run_id] = Member(source, run)
    source.bar = _learned_bar_of(source, list(members.values()))
    return members


def _learned_bar_of(source: Source, members: list[Member]) -> float:
    """The ID accuracy at which a run of this folder has learned the task.

    A folder of given models records its bar. Otherwise a drawn task can be learned all but
    perfectly, and on a user's data set the best run shows what can be reached.
    """
    if source.manifest.learned_bar:
        return source.manifest.learned_bar
    is_drawn_task = source.manifest.recipe.data is not None
    if is_drawn_task:
        return CONVERGED
    accuracies = [member.fair_accuracy() for member in members]
    return learned_bar(accuracies, source.data.id)
