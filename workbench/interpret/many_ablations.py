"""Many ablations of one model on the same strings, without repeating the untouched layers."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from jaxtyping import Float
from transformer_lens import HookedTransformer

from workbench.interpret.ablation import Head, ablate, ablation_hooks
from workbench.interpret.passes import attached, by_length, eos_only, score_checks
from workbench.interpret.predictions import margin_of, outputs
from workbench.models.usable import device_of, require_transformer, task_of

Margins = dict[str, Float[np.ndarray, "_"]]


class AblationBench:
    """Gives exactly the margins of `with ablate(...): margins(model, strings)`, for named sets.

    It keeps the residual stream before each layer, and restarts from the first ablated one. The
    model and its hooks must not change while the bench is in use.
    """

    @torch.no_grad()
    def __init__(
        self,
        model: HookedTransformer,
        sets: Mapping[str, list[str]],
        reference: list[str] | None = None,
    ) -> None:
        require_transformer(model, "Ablation")
        self._model, self._sets, self._reference = model, sets, reference
        self._results: dict[tuple[frozenset[Head], str], Margins] = {}
        self._batches = []
        for name, strings in sets.items():
            for rows, tokens in by_length(
                task_of(model).alphabet.encode(strings), device_of(model)
            ):
                resids = [model(tokens, stop_at_layer=0)]
                for layer in range(1, model.cfg.n_layers):
                    resids.append(model(resids[-1], start_at_layer=layer - 1, stop_at_layer=layer))
                self._batches.append((name, rows, resids))

    def margins(self, heads: Iterable[Head], mode: str = "uniform") -> Margins:
        key = frozenset(heads), mode
        if key not in self._results:
            self._results[key] = self._run(sorted(key[0]), mode)
        return self._results[key]

    @torch.no_grad()
    def _run(self, heads: list[Head], mode: str) -> Margins:
        model = self._model
        if mode.endswith("mean"):
            with ablate(model, heads, mode, self._reference):
                return {name: outputs(model, strings) for name, strings in self._sets.items()}
        start = heads[0][0] if heads else model.cfg.n_layers - 1
        hooks = ablation_hooks(model, heads, mode)
        result = {name: np.empty(len(strings), np.float32) for name, strings in self._sets.items()}
        checks = eos_only(model) + score_checks(model)
        with attached(model, hooks, first=True), attached(model, checks):
            for name, rows, resids in self._batches:
                logits = model(resids[start], start_at_layer=start)
                result[name][rows] = margin_of(logits[:, -1]).numpy()
        return result
