"""What the attention explorer shows of one model, as plain data for the browser."""

import base64
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from workbench.data.criteria import chance_of, lost_task
from workbench.data.dataset import EVAL_SPLITS
from workbench.data.head_types import TYPE_THRESHOLD
from workbench.data.judge import Judge
from workbench.data.outputs import accuracy
from workbench.errors import WorkbenchError
from workbench.explorers.catalogue import Plain, marks_of, named
from workbench.interpret.ablation import Head, ablation_hooks, intact_mean_patterns
from workbench.interpret.attention import attention_patterns
from workbench.interpret.heads import favours
from workbench.interpret.many_ablations import AblationBench
from workbench.interpret.passes import attached
from workbench.interpret.predictions import predict
from workbench.models.usable import require_transformer, task_of
from workbench.population.population import Population
from workbench.viz.theme import colours, written

_MOST_WEIGHTS = 1_000_000
"""Whole patterns with more than this are too much to send on each keystroke."""


def packed(values: Any) -> str:
    """An array as the browser reads it."""
    return base64.b64encode(np.asarray(values, "<f4").tobytes()).decode()


class ModelPanel:
    """A model alone. Nothing is kept of its outputs, since its owner may change it."""

    def __init__(self, model: object, name: str) -> None:
        self.model = require_transformer(model, "The attention explorer")
        self.task = task_of(model)
        self.facts: Plain = {"run_id": name, "checkpoints": []}
        self.types: dict[Head, list[Plain]] = {}

    def _needs_data(self, what: str) -> WorkbenchError:
        return WorkbenchError(
            f"{what} needs test strings, and a model alone has none. Make a population of it with "
            "wb.Population.from_models."
        )

    @property
    def means(self) -> Any:
        raise self._needs_data("Mean ablation")

    def examples(self, kind: str) -> list[str]:
        raise self._needs_data("Stepping through examples")

    def accuracies(self, heads: list[Head], mode: str) -> Plain:
        return {}

    def _passed(self, eos: Float[np.ndarray, "layer head pos"], string: str) -> Plain:
        """For each type that applies to the string, which heads show it there."""
        found, weights = {}, eos[None, :, :, 1:-1]
        for head_type in self.task.head_types:
            if (marks := marks_of(head_type, self.task, string)) is not None:
                sides = [marks[None], *[~marks[None]] * head_type.either_way]
                found[head_type.name] = np.any([favours(weights, s, ~s)[0] for s in sides], 0)
        return found

    def view(self, string: str, heads: list[Head], mode: str) -> Plain:
        """The probability and every head's attention on one string."""
        probability = intact = predict(self.model, [string]).item()
        means = self.means if heads and mode == "mean" else None
        with attached(self.model, ablation_hooks(self.model, heads, mode, means)):
            patterns = attention_patterns(self.model, string).numpy()
            if heads:
                probability = predict(self.model, [string]).item()
        eos, rows = patterns[:, :, -1], []
        passed = self._passed(eos, string)
        for layer, head in np.ndindex(eos.shape[:2]):
            names = [name for name, flags in passed.items() if flags[layer, head]]
            rows.append(
                {
                    "layer": layer,
                    "head": head,
                    "weights": eos[layer, head].tolist(),
                    "types": self.types.get((layer, head), []),
                    "favours": [written(name, self.task) for name in names],
                }
            )
        return {
            "probability": probability,
            "intact_probability": intact,
            "heads": rows,
            "shape": patterns.shape,
            "patterns": packed(patterns) if patterns.size <= _MOST_WEIGHTS else None,
        }


class RunPanel(ModelPanel):
    """A run at one checkpoint, and what is worth keeping between keystrokes."""

    def __init__(self, pop: Population, run_id: str, examples_seen: int | None = None) -> None:
        super().__init__(pop.model(run_id, examples_seen), run_id)
        one, final = pop.select([run_id]), pop.checkpoints(run_id)[-1]
        seen, self.data = final if examples_seen is None else examples_seen, one.data
        self.margins = {split: one.member(run_id).margins(split, seen) for split in EVAL_SPLITS}
        run = one.runs.iloc[0]
        if seen != final:
            run = Judge(self.task, self.data).behaviour(self.margins)
        self.facts |= {
            f"{split}_accuracy": float(run[f"{split}_accuracy"]) for split in EVAL_SPLITS
        }
        self.facts |= {"rule": named(run["rule"], self.task), "examples_seen": seen}
        self.facts["checkpoints"] = pop.checkpoints(run_id, available=True)
        paints = colours(pop.head_types, self.task)
        for row in one.heads[one.heads["examples_seen"] == seen].to_dict("records"):
            self.types.setdefault((row["layer"], row["head"]), []).extend(
                named(name, self.task)
                | {"colour": paint, "split": row["split"], "score": row[name]}
                for name, paint in paints.items()
                if row[name] >= TYPE_THRESHOLD
            )

    @cached_property
    def _bench(self) -> AblationBench:
        sets = {split: self.data[split].strings for split in EVAL_SPLITS}
        return AblationBench(self.model, sets, self.data.ood.strings)

    @cached_property
    def means(self) -> Any:
        return intact_mean_patterns(self.model, self.data.ood.strings)

    @cached_property
    def _misjudged(self) -> list[str]:
        wrong = {s: (self.margins[s] > 0) != self.data[s].labels for s in EVAL_SPLITS}
        return [self.data[s].strings[n] for s in EVAL_SPLITS for n in np.flatnonzero(wrong[s])]

    def examples(self, kind: str) -> list[str]:
        """A split's strings; or `misjudged`: those that the intact model gets wrong, ID first."""
        return self._misjudged if kind == "misjudged" else self.data[kind].strings

    def accuracies(self, heads: list[Head], mode: str) -> Plain:
        """ID and OOD accuracy with these heads ablated, and whether that loses the task."""
        intact = {split: self.facts[f"{split}_accuracy"] for split in EVAL_SPLITS}
        if not heads:
            return intact
        margins = self._bench.margins(heads, mode)
        found = {split: accuracy(margins[split], self.data[split]) for split in EVAL_SPLITS}
        lost = lost_task(np.array([intact["id"]]), np.array([found["id"]]), chance_of(self.data.id))
        return found | {"lost_task": lost.item()}
