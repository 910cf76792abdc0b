"""What the attention explorer shows of one model, as plain data for the browser."""

import base64
from functools import cache
from typing import Any

import numpy as np

from workbench.classifiers.calls import probabilities
from workbench.data.criteria import chance_of, fair_accuracy, lost_task
from workbench.data.dataset import Split
from workbench.data.head_types import TYPE_THRESHOLD
from workbench.data.judge import Judge
from workbench.data.outputs import accuracy, answers
from workbench.errors import WorkbenchError
from workbench.explorers.catalogue import Plain, named, readable
from workbench.interpret.ablation import Head, ablate, intact_mean_patterns
from workbench.interpret.attention import attention_patterns
from workbench.interpret.modes import MEAN_MODES, reference_split
from workbench.interpret.predictions import outputs
from workbench.models.usable import require_transformer, task_of
from workbench.population.population import Population
from workbench.viz.theme import colours

LARGE = 1_200_000
"""A model with more weights is too large for the exported page to carry."""
MOST_STRINGS, MOST_STRINGS_IF_SLOW, _SLOW = 2000, 100, 10_000_000
"""Of each split, to measure an ablation on; fewer for a model with more weights than `_SLOW`."""
_MOST_WEIGHTS = 1_000_000
"""A layer's patterns with more than this are too much to send on each keystroke."""


def packed(values: Any) -> str:
    """An array as the browser reads it."""
    return base64.b64encode(np.asarray(values, "<f4").tobytes()).decode()


def spaced(count: int, most: int) -> np.ndarray:
    """Up to `most` of `count` rows, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


class Panel:
    """A model alone. Nothing is kept of its outputs, since its owner may change it."""

    def __init__(self, model: object, name: str) -> None:
        self.model = require_transformer(model, "The attention explorer")
        self.task = task_of(model)
        self.size = sum(weights.numel() for weights in self.model.parameters())
        self.facts: Plain = {"run_id": name, "checkpoints": [], "types": {}}
        self.facts |= {"layers": self.model.cfg.n_layers, "heads": self.model.cfg.n_heads}
        self.labels: dict[str, str] = {}
        self.examples: dict[str, list[str]] = {}
        self.tests: dict[str, Split] = {}
        self.means = self._no_means

    def _no_means(self, mode: str) -> Any:
        raise WorkbenchError(
            "Mean ablation needs test strings, and a model alone has none. Make a population of it "
            "with wb.Population.from_models."
        )

    def _ablating(self, heads: list[Head], mode: str) -> Any:
        mode = mode if heads else "uniform"
        return ablate(self.model, heads, mode, self.means(mode) if mode in MEAN_MODES else None)

    def _probability(self, string: str) -> Any:
        """Of two classes, the second one's; of more, each one's."""
        found = probabilities(self.model, [string]).iloc[0].tolist()
        return found[1] if len(found) == 2 else found

    def view(self, typed: str, heads: list[Head], mode: str, layer: int = -1) -> Plain:
        """The answer to one string, each head's attention from EOS, and one layer's patterns."""
        intact = self._probability(string := readable(self.task, typed))
        with self._ablating(heads, mode):
            patterns = attention_patterns(self.model, string).numpy()
            probability = self._probability(string) if heads else intact
        layer = min(layer, len(patterns) - 1) % len(patterns)
        return {
            "probability": probability,
            "intact_probability": intact,
            "heads": [
                {"layer": n, "head": head, "weights": patterns[n, head, -1].tolist()}
                for n, head in np.ndindex(patterns.shape[:2])
            ],
            "layer": layer,
            "patterns": packed(patterns[layer]) if patterns[layer].size <= _MOST_WEIGHTS else None,
        }

    def accuracies(self, heads: list[Head], mode: str) -> Plain:
        """Each split's accuracy with these heads ablated, and whether that loses the task."""
        if not (heads and self.tests):
            return {split: self.facts[f"{split}_accuracy"] for split in self.tests}
        with self._ablating(heads, mode):
            found = {n: accuracy(outputs(self.model, test), test) for n, test in self.tests.items()}
        return found | {"lost_task": bool(self.loses_task(np.array(found["id"])))}

    def loses_task(self, id_accuracies: np.ndarray) -> np.ndarray:
        before = np.array(self.facts["sample"]["id"]["accuracy"])
        return lost_task(before, id_accuracies, chance_of(self.tests["id"]))


class RunPanel(Panel):
    """A run at one checkpoint, and what is worth keeping between keystrokes.

    `examples` has each split's strings, and as `misjudged` those that the intact model gets wrong.
    `tests` has the strings that an ablation is measured on.
    """

    def __init__(self, pop: Population, run_id: str, examples_seen: int | None = None) -> None:
        super().__init__(pop.model(run_id, examples_seen), run_id)
        one, member = pop.select(run_id), pop.member(run_id)
        self.task, data = one.task, one.data
        seen = member.checkpoints[-1] if examples_seen is None else examples_seen
        given = {split: member.outputs(split, seen) for split in data.tested}
        run = Judge(self.task, data).behaviour(given, one.learned_bar)
        self.facts |= {
            "examples_seen": seen,
            "checkpoints": pop.checkpoints(run_id, available=True),
        }
        self.facts |= {"rule": "rule" in run and named(str(run["rule"]), self.task), "sample": {}}
        self.facts["learned"] = fair_accuracy(answers(given["id"]), data.id) >= one.learned_bar
        self.examples["misjudged"], slow = [], self.size > _SLOW
        for split in data.tested:
            strings, right = data[split].strings, answers(given[split]) == data[split].targets
            rows = spaced(len(strings), MOST_STRINGS_IF_SLOW if slow else MOST_STRINGS)
            self.tests[split], self.examples[split] = data[split].take(rows), strings
            self.examples["misjudged"] += data[split].take(~right).strings
            self.labels |= zip(strings, (data.classes[n] for n in data[split].targets), strict=True)
            self.facts[f"{split}_accuracy"] = run[f"{split}_accuracy"]
            sample = {"accuracy": float(right[rows].mean()), "count": len(rows), "of": len(strings)}
            self.facts["sample"][split] = sample
        references = self.tests if slow else {split: data[split] for split in data.tested}
        self.means = cache(
            lambda mode: intact_mean_patterns(
                self.model, references[reference_split(mode, data.tested)], mode
            )
        )
        paints = colours(one.head_types, self.task)
        for row in one.heads[one.heads["examples_seen"] == seen].to_dict("records"):
            self.facts["types"].setdefault(f"{row['layer']}.{row['head']}", []).extend(
                named(name, self.task)
                | {"colour": paint, "split": row["split"], "score": row[name]}
                for name, paint in paints.items()
                if row[name] >= TYPE_THRESHOLD
            )
