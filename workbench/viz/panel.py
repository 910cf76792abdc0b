"""What the attention explorer shows of one model, as plain data for the browser."""

import base64
from functools import cached_property
from typing import Any

import numpy as np

from workbench.analysis.heads import type_names
from workbench.data.behaviour import accuracy
from workbench.data.dataset import EVAL_SPLITS
from workbench.data.head_types import HEAD_TYPES, TYPE_THRESHOLD
from workbench.interpret.ablation import Head, ablation_hooks, intact_mean_patterns
from workbench.interpret.attention import attention_patterns
from workbench.interpret.heads import HeadScorer
from workbench.interpret.many_ablations import AblationBench
from workbench.interpret.predictions import predict
from workbench.interpret.running import attached
from workbench.population.population import Population
from workbench.viz.theme import colour

_TRACKING = [t for t in HEAD_TYPES if t.name in ("violation", "non_violation")]


class ModelPanel:
    """Holds one run's model, and what is worth keeping between keystrokes."""

    def __init__(self, pop: Population, run_id: str) -> None:
        self._pop, self.model = pop.select([run_id]), pop.model(run_id)
        self.run = self._pop.runs.iloc[0]
        self._types: dict[Head, list[dict[str, Any]]] = {}
        for row in self._pop.final_heads.to_dict("records"):
            self._types.setdefault((row["layer"], row["head"]), []).extend(
                {"name": name, "split": row["split"], "score": row[name], "colour": colour(name)}
                for name in type_names(pop)
                if row[name] >= TYPE_THRESHOLD
            )

    @cached_property
    def _bench(self) -> AblationBench:
        data = self._pop.data
        sets = {split: data[split].strings for split in EVAL_SPLITS}
        return AblationBench(self.model, sets, data.ood.strings)

    @cached_property
    def _means(self) -> Any:
        return intact_mean_patterns(self.model, self._pop.data.ood.strings)

    @cached_property
    def misjudged(self) -> list[str]:
        """The ID strings that the intact model gets wrong, then the OOD ones."""
        found = []
        for split in EVAL_SPLITS:
            margins = self._pop.margins(split).iloc[0]
            found += margins.index[(margins > 0) != self._pop.data[split].labels].tolist()
        return found

    def accuracies(self, heads: list[Head], mode: str) -> dict[str, float]:
        """ID and OOD accuracy with these heads ablated."""
        if not heads:
            return {split: float(self.run[f"{split}_accuracy"]) for split in EVAL_SPLITS}
        margins = self._bench.margins(heads, mode)
        return {split: accuracy(margins[split], self._pop.data[split]) for split in EVAL_SPLITS}

    def view(self, string: str, heads: list[Head], mode: str) -> dict[str, Any]:
        """The probability and every head's attention on one string."""
        probability = intact = predict(self.model, [string]).item()
        means = self._means if heads and mode == "mean" else None
        with attached(
            self.model, ablation_hooks(self.model, heads, mode if heads else "zero", means)
        ):
            patterns = attention_patterns(self.model, string).numpy()
            if heads:
                probability = predict(self.model, [string]).item()
        eos, scorer = patterns[:, :, -1], HeadScorer([string], _TRACKING)
        padded = np.pad(eos, [(0, 0), (0, 0), (0, self.model.cfg.n_ctx - eos.shape[-1])])
        rows = [
            {
                "layer": row["layer"],
                "head": row["head"],
                "weights": eos[row["layer"], row["head"]].tolist(),
                "types": self._types[row["layer"], row["head"]],
                "tracks": next((t.name for t in _TRACKING if row[t.name] == 1), None),
            }
            for row in scorer.score(padded[None]).to_dict("records")
        ]
        return {
            "probability": probability,
            "intact_probability": intact,
            "heads": rows,
            "shape": patterns.shape,
            "patterns": base64.b64encode(patterns.astype("<f4").tobytes()).decode(),
        }
