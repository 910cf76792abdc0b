"""The measurements of a run, the same in training, on import and on a test set added later."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from workbench.data.dataset import Dataset, Split
from workbench.data.head_types import TYPE_THRESHOLD, HeadType
from workbench.data.judge import Judge
from workbench.data.outputs import Outputs, accuracy
from workbench.data.stored_task import to_record
from workbench.data.task import Task
from workbench.errors import RulesNeeded, WorkbenchError
from workbench.interpret.modes import reference_split
from workbench.models.config import ModelConfig
from workbench.store.cache import key_of
from workbench.store.parcel import Parcel
from workbench.store.records import Record, Row, output_key
from workbench.tasks.lookup import find_task

Head = tuple[int, int]
_ZEROED = {"uniform": ("W_Q", "b_Q"), "zero": ("W_O",)}
"""The weights of a head without which it is ablated in that mode."""


class Diverged(WorkbenchError):
    """A model's weights or outputs are no longer finite."""


@dataclass(frozen=True, eq=False)
class Subject:
    """A model as its weights, run by the fastest code that can answer each question."""

    config: ModelConfig
    weights: Mapping[str, np.ndarray] = field(repr=False)
    task: Task
    device: str = "cpu"
    """Where a pretrained model runs."""
    cache: Path | None = None
    """Where what its frozen layers give is kept."""

    @cached_property
    def model(self) -> Any:
        from workbench.models.build import from_weights

        return from_weights(self.config, self.weights, self.task)

    @cached_property
    def _means(self) -> dict[tuple[str, Split], Any]:
        return {}

    @property
    def heads(self) -> list[Head]:
        """Those that a run trains, and whose ablations are stored with it."""
        layers = range(self.config.frozen_layers, self.config.n_layers)
        return [(layer, head) for layer in layers for head in range(self.config.heads)]

    def _tuned(self, split: Split, **options: Any) -> tuple[Outputs, Any]:
        from workbench.engines.tuned.engine import tuned_outputs

        options |= {"device": self.device, "cache": self.cache}
        return tuned_outputs(self.config, self.weights, split.batch, **options)

    def run(self, split: Split, attention: bool = False) -> tuple[Outputs, Any]:
        """The outputs, and if asked each head's attention from EOS."""
        if self.config.pretrained:
            return self._tuned(split, keep_attention=attention)
        if self.config.architecture == "lstm":
            from workbench.interpret.predictions import outputs

            return outputs(self.model, split.strings), None
        from workbench.engines.inference import kernel_outputs

        return kernel_outputs(self.config, self.weights, split.tokens, attention)

    def ablated(self, split: Split, mode: str, heads: Sequence[Head], reference: Split) -> Outputs:
        if mode not in _ZEROED or not set(heads) <= set(self.heads):
            from workbench.interpret.ablation import ablate
            from workbench.interpret.attention import mean_patterns
            from workbench.interpret.predictions import outputs

            if mode not in _ZEROED and (mode, reference) not in self._means:
                self._means[mode, reference] = mean_patterns(self.model, reference, mode)
            with ablate(self.model, heads, mode, self._means.get((mode, reference))):
                return outputs(self.model, split.strings)
        if self.config.pretrained:
            return self._tuned(split, ablate=(mode, heads))[0]
        weights = {name: np.array(array, np.float32) for name, array in self.weights.items()}
        for layer, head in heads:
            for name in _ZEROED[mode]:
                weights[f"blocks.{layer}.attn.{name}"][head] = 0
        return Subject(self.config, weights, self.task).run(split)[0]


def control_heads(run_id: str, heads: list[Head], typed: list[Head]) -> list[Head] | None:
    """As many other heads as there are typed ones, or None if there are too few.

    The choice is random across runs but fixed for each: heads are ranked by a hash.
    """
    others = [head for head in heads if head not in typed]
    others.sort(key=lambda h: hashlib.sha256(f"{run_id} {h[0]}.{h[1]}".encode()).digest())
    return sorted(others[: len(typed)]) if len(others) >= len(typed) else None


def typed_ablations(
    run_id: str,
    heads: list[Head],
    scores: Iterable[Row],
    names: Iterable[str],
    modes: Sequence[str],
    threshold: float = TYPE_THRESHOLD,
) -> Iterator[tuple[Row, list[Head]]]:
    """The heads of each type and their controls, as far as this model has them."""
    for split in "id", "ood":
        for name in names:
            rows = [row for row in scores if row["split"] == split and row[name] >= threshold]
            if typed := [(int(row["layer"]), int(row["head"])) for row in rows]:
                both = {"typed": typed, "control": control_heads(run_id, heads, typed)}
                for scope, chosen in both.items():
                    labels = {"scope": scope, "split": split, "head_type": name}
                    yield from (({"mode": mode, **labels}, chosen) for mode in modes if chosen)


def usual_ablations(
    run_id: str, heads: list[Head], scores: Sequence[Row], names: list[str], modes: Sequence[str]
) -> Iterator[tuple[Row, list[Head]]]:
    """Every head at once; under `uniform` each layer and each head too; then each type."""
    yield from (({"mode": mode, "scope": "all"}, heads) for mode in modes)
    if "uniform" in modes:
        for layer in sorted({layer for layer, _ in heads}):
            place = {"mode": "uniform", "scope": "layer", "layer": layer}
            yield place, [head for head in heads if head[0] == layer]
        for layer, head in heads:
            yield (
                {"mode": "uniform", "scope": "head", "layer": layer, "head": head},
                [(layer, head)],
            )
    own = [row for row in scores if (row["layer"], row["head"]) in heads]
    yield from typed_ablations(run_id, heads, own, names, modes)


class Measurer:
    """Measures any number of models on one data set's ID and OOD strings."""

    def __init__(self, data: Dataset, types: Sequence[HeadType] | None = None) -> None:
        self.data, self.task = data, find_task(data.task)
        self.types = self.task.head_types if types is None else types

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.task, self.data)

    @cached_property
    def scorers(self) -> dict[str, Any]:
        from workbench.interpret.heads import HeadScorer

        def scorer(split: Split) -> HeadScorer:
            try:
                return HeadScorer(split, self.task, self.types)
            except RulesNeeded:  # No string is known to be eligible, so the scores are NaN.
                unknown = [HeadType(t.name, t.favoured, lambda _: False) for t in self.types]
                return HeadScorer(split, self.task, unknown)

        return {split: scorer(self.data[split]) for split in self.data.tested}

    @cached_property
    def marks_print(self) -> str | None:
        """A hash of what the head types mark, if that is known. A user may have changed them."""
        with suppress(RulesNeeded):
            return key_of(to_record(self.task, self.data, ())["head_types"])
        return None

    def point(self, seen: int, split: str, outputs: Outputs) -> Row:
        """A row of `curves`."""
        if not np.isfinite(outputs).all():
            raise Diverged(f"diverged: its outputs are not finite after {seen:,} examples")
        return {"examples_seen": seen, "split": split, **self.judge.point(outputs, split)}

    def look(self, seen: int, split: str, subject: Subject) -> tuple[Outputs, list[Row]]:
        """The outputs on a split, and its rows of `heads`."""
        config = subject.config
        outputs, attention = subject.run(self.data[split], bool(self.types and config.heads))
        if attention is not None and self.types:
            rows = self.scorers[split].score(attention).to_dict("records")
        else:
            rows = [{"layer": n, "head": h} for n, h in np.ndindex(config.n_layers, config.heads)]
        return outputs, [{"examples_seen": seen, "split": split, **row} for row in rows]

    def ablations(self, subject: Subject, plan: Iterable[tuple[Row, list[Head]]]) -> list[Row]:
        """Rows of `ablations`."""

        @lru_cache(None)
        def accuracies(mode: str, *heads: Head) -> Row:
            splits = {name: self.data[name] for name in self.data.tested}
            reference = self.data[reference_split(mode, self.data.tested)]
            found = {n: subject.ablated(s, mode, heads, reference) for n, s in splits.items()}
            named = {f"{name}_accuracy": accuracy(found[name], splits[name]) for name in splits}
            return named | {"heads": " ".join(f"{layer}.{head}" for layer, head in heads)}

        return [labels | accuracies(labels["mode"], *heads) for labels, heads in plan]

    def checkpoint(self, record: Record, seen: int, subject: Subject, keep: bool = True) -> None:
        """The curves' points and the head scores; and to `keep`, each string's outputs."""
        for split in self.data.tested:
            outputs, heads = self.look(seen, split, subject)
            record.tables["curves"].append(self.point(seen, split, outputs))
            record.tables["heads"] += heads
            if keep:
                record.outputs[output_key(seen, split)] = outputs

    def last_checkpoint(
        self, record: Record, seen: int, subject: Subject, run_id: str, modes: Sequence[str]
    ) -> None:
        """A checkpoint, then the rule and the ablations."""
        self.checkpoint(record, seen, subject)
        final = {split: record.outputs[output_key(seen, split)] for split in self.data.tested}
        record.behaviour = self.judge.behaviour(final)
        if scores := [row for row in record.tables["heads"] if row["examples_seen"] == seen]:
            plan = usual_ablations(run_id, subject.heads, scores, self.task.type_names, modes)
            record.tables["ablations"] = self.ablations(subject, plan)


@lru_cache(maxsize=1)
def measurer_of(parcel: Parcel) -> Measurer:
    """For workers, which are sent the same data with every job."""
    return Measurer(parcel.dataset())
