"""The measurements of a run, the same in training, on import and on a test set added later."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from workbench.data.dataset import Dataset, Split
from workbench.data.head_types import HeadType
from workbench.data.judge import Judge
from workbench.data.outputs import Outputs, accuracy
from workbench.data.stored_task import to_record
from workbench.errors import RulesNeeded, WorkbenchError
from workbench.interpret.modes import reference_split
from workbench.population.ablation_plans import PlannedAblation, usual_ablations
from workbench.population.subject import Head, Subject
from workbench.store.cache import key_of
from workbench.store.parcel import Parcel
from workbench.store.records import Record, Row, output_key
from workbench.tasks.lookup import find_task


class Diverged(WorkbenchError):
    """A model's weights or outputs are no longer finite."""


class Measurer:
    """Measures any number of models on one data set's ID and OOD strings.

    Heads are scored for `types`, which by default are the task's own head types. In the methods,
    `seen` is how many examples the model has seen in training.
    """

    def __init__(self, data: Dataset, types: Sequence[HeadType] | None = None) -> None:
        self.data = data
        self.task = find_task(data.task)
        self.types = self.task.head_types if types is None else types

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.task, self.data)

    @cached_property
    def scorers(self) -> dict[str, Any]:
        """A `HeadScorer` for each split that is tested."""
        from workbench.interpret.heads import HeadScorer

        def scorer(split: Split) -> HeadScorer:
            try:
                return HeadScorer(split, self.task, self.types)
            except RulesNeeded:  # No string is known to be eligible, so the scores are NaN.
                never_eligible = [
                    HeadType(head_type.name, head_type.favoured, eligible=lambda _: False)
                    for head_type in self.types
                ]
                return HeadScorer(split, self.task, never_eligible)

        return {split: scorer(self.data[split]) for split in self.data.tested}

    @cached_property
    def head_types_key(self) -> str | None:
        """A hash of the symbols that the head types mark, or None if their code is not here.

        It goes into the key of cached scores, since a user may have edited a head type.
        """
        try:
            return key_of(to_record(self.task, self.data, splits=())["head_types"])
        except RulesNeeded:
            return None

    def curve_point(self, seen: int, split: str, outputs: Outputs) -> Row:
        """A row of `curves`, from a model's outputs on a split. NaN or infinity is `Diverged`."""
        if not np.isfinite(outputs).all():
            raise Diverged(f"diverged: its outputs are not finite after {seen:,} examples")
        return {"examples_seen": seen, "split": split, **self.judge.point(outputs, split)}

    def outputs_and_head_scores(
        self, seen: int, split: str, subject: Subject
    ) -> tuple[Outputs, list[Row]]:
        """Run a model once on a split, for both its outputs and its rows of `heads`."""
        config = subject.config
        needs_attention = bool(self.types and config.heads)
        outputs, attention = subject.run(self.data[split], attention=needs_attention)
        if attention is not None and self.types:
            rows = self.scorers[split].score(attention).to_dict("records")
        else:  # With no types to score, each head still has its row. An LSTM has 0 heads.
            all_heads = np.ndindex(config.n_layers, config.heads)
            rows = [{"layer": layer, "head": head} for layer, head in all_heads]
        return outputs, [{"examples_seen": seen, "split": split, **row} for row in rows]

    def head_scores(self, seen: int, split: str, subject: Subject) -> list[Row]:
        """A model's rows of `heads` for a split."""
        _, rows = self.outputs_and_head_scores(seen, split, subject)
        return rows

    def ablations(self, subject: Subject, plan: Iterable[PlannedAblation]) -> list[Row]:
        """Run each planned ablation on every tested split, and return its row of `ablations`."""

        @cache  # A plan can name the same heads twice, as a layer and as a type.
        def measure(mode: str, heads: tuple[Head, ...]) -> Row:
            reference = self.data[reference_split(mode, self.data.tested)]
            row: Row = {}
            for split in self.data.tested:
                outputs = subject.ablated(self.data[split], mode, heads, reference)
                row[f"{split}_accuracy"] = accuracy(outputs, self.data[split])
            row["heads"] = " ".join(f"{layer}.{head}" for layer, head in heads)
            return row

        return [labels | measure(labels["mode"], tuple(heads)) for labels, heads in plan]

    def checkpoint(
        self, record: Record, seen: int, subject: Subject, keep_outputs: bool = True
    ) -> None:
        """Add to a run's record a model's curve points, head scores and, if kept, its outputs."""
        for split in self.data.tested:
            outputs, head_scores = self.outputs_and_head_scores(seen, split, subject)
            record.tables["curves"].append(self.curve_point(seen, split, outputs))
            record.tables["heads"] += head_scores
            if keep_outputs:
                record.outputs[output_key(seen, split)] = outputs

    def last_checkpoint(
        self, record: Record, seen: int, subject: Subject, run_id: str, modes: Sequence[str]
    ) -> None:
        """Add a run's final model to its record: a checkpoint, its rule, and its ablations.

        `modes` are those of the ablations, and `run_id` seeds the choice of their control heads.
        """
        self.checkpoint(record, seen, subject)
        outputs = {split: record.outputs[output_key(seen, split)] for split in self.data.tested}
        record.behaviour = self.judge.behaviour(outputs)
        scores = [row for row in record.tables["heads"] if row["examples_seen"] == seen]
        if scores:  # An LSTM has no heads.
            plan = usual_ablations(run_id, subject.heads, scores, self.task.type_names, modes)
            record.tables["ablations"] = self.ablations(subject, plan)


@lru_cache(maxsize=1)
def measurer_of(parcel: Parcel) -> Measurer:
    """A worker's measurer. It is kept, since every job of a sweep brings the same parcel."""
    return Measurer(parcel.dataset())
