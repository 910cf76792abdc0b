"""What the attention explorer shows of one model, as plain data for the browser."""

import base64
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from workbench.classifiers.attribution import attribute
from workbench.classifiers.calls import probabilities
from workbench.classifiers.lookup import as_classifier
from workbench.data.batch import at_readout
from workbench.data.criteria import chance_of, fair_accuracy, lost_task
from workbench.data.dataset import Split
from workbench.data.examples import Example, fields_of
from workbench.data.head_types import TYPE_THRESHOLD
from workbench.data.judge import Judge
from workbench.data.outputs import accuracy, answers, margins_of
from workbench.data.words import word_spans
from workbench.errors import WorkbenchError
from workbench.explorers.catalogue import Plain, checked_example, styled
from workbench.interpret.ablation import Head, ablate, all_heads, intact_mean_patterns
from workbench.interpret.attention import attention_patterns
from workbench.interpret.means import MeanPatterns
from workbench.interpret.modes import MEAN_MODES, reference_split
from workbench.interpret.predictions import outputs
from workbench.models.usable import require_transformer, task_of
from workbench.population.population import Population
from workbench.viz.strips import reads_text
from workbench.viz.theme import colours

MAX_STRINGS = 2000
"""An ablation is measured on this many strings of each split, so that a switch answers soon."""
MAX_STRINGS_IF_SLOW = 100
SLOW_WEIGHTS = 10_000_000
"""A model with more weights takes tens of milliseconds for each string."""
_MAX_PATTERN_VALUES = 1_000_000
"""A layer's patterns with more values are too much to send on each keystroke."""
_MAX_UNASKED_WORDS = 60
"""Each word costs a pass, so the words of a longer text are weighed only on request."""
_MAX_UNASKED_WORK = 5e10
"""Words are also weighed only on request if words x tokens x weights is more than this. In a
DistilBERT that is about 25 words, and one second."""


def packed(values: Any) -> str:
    """An array as the browser reads it: little-endian float32, flattened, in base64."""
    return base64.b64encode(np.asarray(values, "<f4").tobytes()).decode()


def spaced(count: int, most: int) -> Int[np.ndarray, "_"]:
    """Up to `most` row numbers from 0 to `count - 1`, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


class Panel:
    """A model alone. Nothing is kept of its outputs, since its owner may change it.

    Attributes:
        facts: What the browser shows of the model, whatever the string.
        labels: The class of each test string.
        examples: The strings to step through, by kind.
        tests: The strings that an ablation is measured on, by split.
    """

    def __init__(self, model: object, name: str) -> None:
        self.model = require_transformer(model, "The attention explorer")
        self.task = task_of(model)
        self.n_weights = sum(weights.numel() for weights in self.model.parameters())
        self.facts: Plain = {
            "run_id": name,
            "layers": self.model.cfg.n_layers,
            "heads": self.model.cfg.n_heads,
            "checkpoints": [],
            "types": {},
        }
        self.labels: dict[Example, str] = {}
        self.examples: dict[str, list[Example]] = {}
        self.tests: dict[str, Split] = {}

    def means(self, mode: str) -> MeanPatterns:
        """The patterns that a mean ablation puts in. Only a `RunPanel` has them."""
        raise WorkbenchError(
            "Mean ablation needs test strings, and a model alone has none. Make a population of it "
            "with wb.Population.from_models."
        )

    def _ablating(self, heads: list[Head], mode: str) -> AbstractContextManager[Any]:
        """A block in which these heads of the model are ablated."""
        if not heads:  # No means are needed then, whatever the mode.
            return ablate(self.model, [])
        reference = self.means(mode) if mode in MEAN_MODES else None
        return ablate(self.model, heads, mode, reference)

    def _probability(self, example: Example) -> Any:
        """With two classes, the second class's probability. With more, a list of every class's."""
        by_class = probabilities(self.model, [example]).iloc[0].tolist()
        return by_class[1] if len(by_class) == 2 else by_class

    def _words_are_quick(self, example: Example, n_tokens: int) -> bool:
        """Whether the example is text whose words are cheap enough to weigh without being asked."""
        if not reads_text(self.task):
            return False
        n_words = sum(len(word_spans(text)) for text in fields_of(example))
        work = n_words * n_tokens * self.n_weights
        return n_words <= _MAX_UNASKED_WORDS and work <= _MAX_UNASKED_WORK

    def view(self, typed: Example, ablated: list[Head], mode: str, layer: int = -1) -> Plain:
        """The answer to one example, each head's strip, and the whole patterns of one layer.

        A strip is a head's attention from where the model answers. `patterns` is None if the
        layer's patterns are too large to send.
        """
        example = checked_example(self.task, typed)
        intact_probability = self._probability(example)
        with self._ablating(ablated, mode):
            patterns = attention_patterns(self.model, example).numpy()
            probability = self._probability(example) if ablated else intact_probability
        strips = at_readout(patterns, self.task.alphabet.readout, axis=2)
        n_layers, n_heads, n_tokens = strips.shape
        layer = min(layer, n_layers - 1)  # The layer may be chosen for a deeper model on show.
        layer %= n_layers  # A negative layer counts from the end.
        can_send_patterns = patterns[layer].size <= _MAX_PATTERN_VALUES
        return {
            "probability": probability,
            "intact_probability": intact_probability,
            "heads": [
                {"layer": each, "head": head, "weights": strips[each, head].tolist()}
                for each, head in np.ndindex(n_layers, n_heads)
            ],
            "layer": layer,
            "patterns": packed(patterns[layer]) if can_send_patterns else None,
            "words_are_quick": self._words_are_quick(example, n_tokens),
        }

    def word_effects(self, typed: Example, ablated: list[Head], mode: str) -> pd.DataFrame:
        """What leaving each word out does to the answer, while these heads are ablated."""
        if not reads_text(self.task):
            unit = self.task.alphabet.unit
            raise WorkbenchError(f"Words are weighed only in text, and this model reads {unit}s.")
        example = checked_example(self.task, typed)
        with self._ablating(ablated, mode):
            return attribute(self.model, [example], by="word")

    def head_effects(
        self, typed: Example, ablated: list[Head], mode: str, on_progress: Callable[[float], None]
    ) -> pd.DataFrame:
        """What ablating each further head does to the answer, with the largest effect first."""
        example = checked_example(self.task, typed)
        classifier = as_classifier(self.model)

        def log_probabilities(heads: list[Head]) -> Float[np.ndarray, "1 classes"]:
            with self._ablating(heads, mode):
                return np.asarray(classifier.log_probabilities([example]), float)

        before = log_probabilities(ablated)
        answer = int(before.argmax())
        remaining = [head for head in all_heads(self.model) if head not in ablated]
        after = np.empty((len(remaining), len(self.task.classes)))
        for row, head in enumerate(remaining):
            if row % self.model.cfg.n_heads == 0:  # About once a layer.
                on_progress(row / len(remaining))
            after[row] = log_probabilities([*ablated, head])[0]

        table = pd.DataFrame(remaining, columns=["layer", "head"]).assign(
            label=self.task.classes[answer],
            effect=margins_of(before, answer) - margins_of(after, answer),
            probability=np.exp(before[0, answer]),
            without=np.exp(after[:, answer]),
        )
        return table.sort_values("effect", ascending=False, kind="stable", ignore_index=True)

    def accuracies(self, ablated: list[Head], mode: str) -> Plain:
        """The accuracy on each split, by name. It is empty for a model alone.

        With no head ablated, it is the stored accuracy on the whole split. Otherwise it is measured
        on the sample in `tests`, and `lost_task` says whether the ablation loses the task.
        """
        if not (ablated and self.tests):
            return {split: self.facts[f"{split}_accuracy"] for split in self.tests}
        with self._ablating(ablated, mode):
            by_split = {
                split: accuracy(outputs(self.model, test), test)
                for split, test in self.tests.items()
            }
        return by_split | {"lost_task": bool(self.loses_task(np.array(by_split["id"])))}

    def loses_task(self, id_accuracies: Float[np.ndarray, "*n"]) -> Bool[np.ndarray, "*n"]:
        """Whether each ablated accuracy on the ID sample has lost the task. Only for a run."""
        intact_accuracy = np.array(self.facts["sample"]["id"]["accuracy"])
        return lost_task(intact_accuracy, id_accuracies, chance_of(self.tests["id"]))


def _types_by_head(run: Population, examples_seen: int) -> dict[str, list[Plain]]:
    """For each head of one run, named as in "1.0", the types that it has on each split."""
    paints = colours(run.head_types, run.task)
    types: dict[str, list[Plain]] = {}
    for row in run.heads[run.heads["examples_seen"] == examples_seen].to_dict("records"):
        own_types = types.setdefault(f"{row['layer']}.{row['head']}", [])
        for name, paint in paints.items():
            if row[name] >= TYPE_THRESHOLD:
                score = {"colour": paint, "split": row["split"], "score": row[name]}
                own_types.append(styled(name, run.task) | score)
    return types


class RunPanel(Panel):
    """A run at one checkpoint, and what is worth keeping between keystrokes.

    `examples` has each split's strings, and as `misjudged` those that the intact model gets wrong.
    """

    def __init__(self, pop: Population, run_id: str, examples_seen: int | None = None) -> None:
        super().__init__(pop.model(run_id, examples_seen), run_id)
        run = pop.select(run_id)
        member = pop.member(run_id)
        if examples_seen is None:
            examples_seen = member.checkpoints[-1]
        self.task = run.task
        self._data = data = run.data
        self._means_by_mode: dict[str, MeanPatterns] = {}

        stored_outputs = {split: member.outputs(split, examples_seen) for split in data.tested}
        behaviour = Judge(self.task, data).behaviour(stored_outputs, run.learned_bar)
        self.facts |= {
            "examples_seen": examples_seen,
            "checkpoints": pop.checkpoints(run_id, available=True),
            "rule": styled(str(behaviour["rule"]), self.task) if "rule" in behaviour else None,
            "learned": fair_accuracy(answers(stored_outputs["id"]), data.id) >= run.learned_bar,
            "types": _types_by_head(run, examples_seen),
            "sample": {},
        }
        self.examples["misjudged"] = []
        for split in data.tested:
            self.facts[f"{split}_accuracy"] = behaviour[f"{split}_accuracy"]
            self._add_split(split, answers(stored_outputs[split]) == data[split].targets)

    @property
    def _is_slow(self) -> bool:
        return self.n_weights > SLOW_WEIGHTS

    def _add_split(self, split: str, is_right: Bool[np.ndarray, "batch"]) -> None:
        """Take a split's examples and labels, and the sample that ablations are measured on."""
        whole = self._data[split]
        self.examples[split] = whole.strings
        self.examples["misjudged"] += whole.take(~is_right).strings
        for string, target in zip(whole.strings, whole.targets, strict=True):
            self.labels[string] = self._data.classes[target]

        rows = spaced(len(whole), MAX_STRINGS_IF_SLOW if self._is_slow else MAX_STRINGS)
        self.tests[split] = whole.take(rows)
        self.facts["sample"][split] = {
            "accuracy": float(is_right[rows].mean()),
            "count": len(rows),
            "of": len(whole),
        }

    def means(self, mode: str) -> MeanPatterns:
        """The intact model's mean patterns over the mode's split; a slow model's over a sample."""
        if mode not in self._means_by_mode:
            split = reference_split(mode, self._data.tested)
            reference = self.tests[split] if self._is_slow else self._data[split]
            self._means_by_mode[mode] = intact_mean_patterns(self.model, reference, mode)
        return self._means_by_mode[mode]
