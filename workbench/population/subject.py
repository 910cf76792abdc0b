"""A model that is being measured, held as its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from workbench.data.dataset import Split
from workbench.data.outputs import Outputs
from workbench.data.task import Task
from workbench.models.config import ModelConfig

Head = tuple[int, int]
"""A layer, and a head within it."""
_WEIGHTS_ZEROED_BY = {"uniform": ("W_Q", "b_Q"), "zero": ("W_O",)}
"""Two modes of ablation need no hooks. A head without queries attends evenly, and a head without
output weights adds nothing."""


@dataclass(frozen=True, eq=False)
class Subject:
    """A model as its weights, which is run by the fastest code that can answer each question.

    Most questions need no torch model, so torch is imported only by the methods that use it.
    """

    config: ModelConfig
    weights: Mapping[str, np.ndarray] = field(repr=False)
    task: Task
    device: str = "cpu"
    """Where a pretrained model runs."""
    cache: Path | None = None
    """The folder that keeps the outputs of a pretrained model's frozen layers."""

    @cached_property
    def model(self) -> Any:
        """The torch model with these weights."""
        from workbench.models.build import from_weights

        return from_weights(self.config, self.weights, self.task)

    @property
    def heads(self) -> list[Head]:
        """The heads that a run trains. Only their ablations are stored with it."""
        trained_layers = range(self.config.frozen_layers, self.config.n_layers)
        return [(layer, head) for layer in trained_layers for head in range(self.config.heads)]

    def run(self, split: Split, attention: bool = False) -> tuple[Outputs, Any]:
        """The outputs on these strings, and each head's attention from where the model answers.

        Without `attention`, a transformer's second result is an empty array. An LSTM's is always
        None.
        """
        if self.config.pretrained:
            return self._run_tuned(split, keep_attention=attention)
        if self.config.architecture == "lstm":
            from workbench.interpret.predictions import outputs

            return outputs(self.model, split.strings), None
        from workbench.engines.inference import kernel_outputs

        return kernel_outputs(self.config, self.weights, split.tokens, keep_attention=attention)

    def _run_tuned(self, split: Split, **options: Any) -> tuple[Outputs, Any]:
        from workbench.engines.tuned.engine import tuned_outputs

        return tuned_outputs(
            self.config, self.weights, split.batch, device=self.device, cache=self.cache, **options
        )

    def ablated(self, split: Split, mode: str, heads: Sequence[Head], reference: Split) -> Outputs:
        """The outputs on `split` with these heads ablated.

        The mean modes average each head's pattern over `reference`, which the others ignore.
        """
        # A tuned run's frozen layers are shared and cached, so only hooks can ablate their heads.
        has_frozen_head = not set(heads) <= set(self.heads)
        if mode not in _WEIGHTS_ZEROED_BY or has_frozen_head:
            return self._ablated_by_hooks(split, mode, heads, reference)
        if self.config.pretrained:
            outputs, _ = self._run_tuned(split, ablate=(mode, heads))
        else:
            outputs, _ = self._with_heads_zeroed(mode, heads).run(split)
        return outputs

    def _with_heads_zeroed(self, mode: str, heads: Sequence[Head]) -> "Subject":
        """A copy with these heads ablated, by zeroing their queries or their output weights."""
        weights = {name: np.array(array, np.float32) for name, array in self.weights.items()}
        for layer, head in heads:
            for name in _WEIGHTS_ZEROED_BY[mode]:
                weights[f"blocks.{layer}.attn.{name}"][head] = 0
        return Subject(self.config, weights, self.task)

    @cached_property
    def _mean_patterns(self) -> dict[tuple[str, Split], Any]:
        """By mode and reference strings. It is filled as they are needed."""
        return {}

    def _ablated_by_hooks(
        self, split: Split, mode: str, heads: Sequence[Head], reference: Split
    ) -> Outputs:
        from workbench.interpret.ablation import ablate
        from workbench.interpret.attention import mean_patterns
        from workbench.interpret.predictions import outputs

        key = mode, reference
        needs_means = mode not in _WEIGHTS_ZEROED_BY
        if needs_means and key not in self._mean_patterns:
            self._mean_patterns[key] = mean_patterns(self.model, reference, mode)
        means = self._mean_patterns[key] if needs_means else None
        with ablate(self.model, heads, mode, means):
            return outputs(self.model, split.strings)
