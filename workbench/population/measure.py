"""The measurements stored with each run, taken with the functions that users call."""

import hashlib
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np
from torch import nn
from transformer_lens import HookedTransformer

from workbench.data.dataset import EVAL_SPLITS, Dataset
from workbench.data.head_types import TYPE_THRESHOLD
from workbench.data.judge import Judge
from workbench.data.outputs import accuracy
from workbench.errors import WorkbenchError
from workbench.interpret.ablation import Head, all_heads
from workbench.interpret.attention import margins_and_attention
from workbench.interpret.heads import HeadScorer
from workbench.interpret.many_ablations import AblationBench
from workbench.interpret.modes import MODES
from workbench.interpret.predictions import margins
from workbench.store.material import Parcel
from workbench.store.records import Record, Row, output_key
from workbench.tasks.lookup import find_task


class Diverged(WorkbenchError):
    """A model's weights or outputs are no longer finite."""


def control_heads(run_id: str, heads: list[Head], typed: list[Head]) -> list[Head] | None:
    """As many other heads as there are typed ones, or None if there are too few.

    The choice is random across runs but fixed for each: heads are ranked by a hash.
    """
    others = [head for head in heads if head not in typed]
    others.sort(key=lambda h: hashlib.sha256(f"{run_id} {h[0]}.{h[1]}".encode()).digest())
    return sorted(others[: len(typed)]) if len(others) >= len(typed) else None


def typed_and_control(
    run_id: str, heads: list[Head], typed: list[Head], labels: Row
) -> Iterator[tuple[Row, list[Head]]]:
    """The two ablations that test a head type, as far as this model allows them."""
    if typed:
        yield {"scope": "typed", **labels}, typed
        if control := control_heads(run_id, heads, typed):
            yield {"scope": "control", **labels}, control


class AblationMeter:
    """Rows of the `ablations` table for one model. Mean patterns are those of the OOD strings."""

    def __init__(self, model: HookedTransformer, data: Dataset) -> None:
        self._data = data
        self._bench = AblationBench(
            model, {split: data[split].strings for split in EVAL_SPLITS}, data.ood.strings
        )

    def row(self, mode: str, labels: Row, heads: list[Head]) -> Row:
        outputs = self._bench.margins(heads, mode)
        return {
            "mode": mode,
            **labels,
            **{f"{s}_accuracy": accuracy(outputs[s], self._data[s]) for s in EVAL_SPLITS},
            "heads": " ".join(f"{layer}.{head}" for layer, head in heads),
        }


class Measurer:
    """Adds measurements on one data set to runs' records."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.task = data, find_task(data.task)
        self._judge = Judge(self.task, data)

    @cached_property
    def _scorers(self) -> dict[str, HeadScorer]:
        return {split: HeadScorer(self.data[split], self.task) for split in EVAL_SPLITS}

    def curve(self, record: Record, seen: int, split: str, outputs: np.ndarray) -> None:
        if not np.isfinite(outputs).all():
            raise Diverged(f"diverged: its outputs are not finite after {seen:,} examples")
        point = self._judge.point(outputs, split)
        record.tables["curves"].append({"examples_seen": seen, "split": split, **point})

    def heads(self, record: Record, seen: int, model: nn.Module) -> None:
        for split, scorer in self._scorers.items():
            self._add_heads(record, seen, split, scorer(model).to_dict("records"))

    def _add_heads(self, record: Record, seen: int, split: str, rows: list[Row]) -> None:
        record.tables["heads"] += [{"examples_seen": seen, "split": split, **row} for row in rows]

    def checkpoint(self, record: Record, seen: int, model: nn.Module) -> None:
        """Per-string outputs, the curves' points, and head scores."""
        for split in EVAL_SPLITS:
            strings = self.data[split].strings
            if isinstance(model, HookedTransformer):
                outputs, attention = margins_and_attention(model, strings)
                scores = self._scorers[split].score(attention.numpy())
                self._add_heads(record, seen, split, scores.to_dict("records"))
            else:
                outputs = margins(model, strings)
            record.outputs[output_key(seen, split)] = outputs.numpy()
            self.curve(record, seen, split, outputs.numpy())

    def last_checkpoint(self, record: Record, seen: int, model: nn.Module, run_id: str) -> None:
        """A checkpoint, then the rule and the ablations."""
        self.checkpoint(record, seen, model)
        final = {split: record.outputs[output_key(seen, split)] for split in EVAL_SPLITS}
        record.behaviour = self._judge.behaviour(final)
        if isinstance(model, HookedTransformer):
            scores = [row for row in record.tables["heads"] if row["examples_seen"] == seen]
            meter = AblationMeter(model, self.data)
            plan = _ablation_plan(run_id, all_heads(model), scores, self.task.type_names)
            record.tables["ablations"] = [meter.row(*entry) for entry in plan]


@lru_cache(maxsize=1)
def measurer_of(parcel: Parcel) -> Measurer:
    """For workers, which are sent the same data with every task."""
    return Measurer(parcel.opened())


def _ablation_plan(
    run_id: str, heads: list[Head], scores: list[Row], types: list[str]
) -> Iterator[tuple[str, Row, list[Head]]]:
    for mode in MODES:
        yield mode, {"scope": "all"}, heads
    for layer in sorted({layer for layer, _ in heads}):
        yield "uniform", {"scope": "layer", "layer": layer}, [h for h in heads if h[0] == layer]
    for layer, head in heads:
        yield "uniform", {"scope": "head", "layer": layer, "head": head}, [(layer, head)]
    for split in EVAL_SPLITS:
        for name in types:
            rows = (row for row in scores if row["split"] == split)
            typed = [(row["layer"], row["head"]) for row in rows if row[name] >= TYPE_THRESHOLD]
            labels = {"split": split, "head_type": name}
            for entry in typed_and_control(run_id, heads, typed, labels):
                for mode in MODES:
                    yield mode, *entry
