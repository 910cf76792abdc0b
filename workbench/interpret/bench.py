"""Many ablations of one model on the same strings, without repeating the untouched layers."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from transformer_lens import HookedTransformer

from workbench.data.tokens import encode
from workbench.interpret.ablation import Head, ablation_hooks, intact_mean_patterns
from workbench.interpret.predictions import margin_of
from workbench.interpret.running import attached, by_length, eos_only
from workbench.models.readout import device_of


class AblationBench:
    """Gives exactly the margins of `with ablate(...): margins(model, strings)`.

    It keeps the residual stream before each layer, and restarts from the first ablated one. The
    model and its hooks must not change while the bench is in use.
    """

    @torch.no_grad()
    def __init__(
        self, model: HookedTransformer, strings: list[str], reference: list[str] | None = None
    ) -> None:
        self._model, self._size, self._reference = model, len(strings), reference
        self._results: dict[tuple[frozenset[Head], str], np.ndarray] = {}
        self._batches = []
        for rows, tokens in by_length(encode(strings), device_of(model)):
            resids = [model(tokens, stop_at_layer=0)]
            for layer in range(1, model.cfg.n_layers):
                resids.append(model(resids[-1], start_at_layer=layer - 1, stop_at_layer=layer))
            self._batches.append((rows, resids))

    @cached_property
    def _means(self) -> Float[torch.Tensor, "layer head query key"]:
        assert self._reference is not None
        return intact_mean_patterns(self._model, self._reference)

    def margins(self, heads: Iterable[Head], mode: str = "uniform") -> Float[np.ndarray, "batch"]:
        key = frozenset(heads), mode
        if key not in self._results:
            self._results[key] = self._run(sorted(key[0]), mode)
        return self._results[key]

    @torch.no_grad()
    def _run(self, heads: list[Head], mode: str) -> Float[np.ndarray, "batch"]:
        model = self._model
        start = heads[0][0] if heads else model.cfg.n_layers - 1
        hooks = ablation_hooks(model, heads, mode, self._means if mode == "mean" else None)
        result = np.empty(self._size, np.float32)
        with attached(model, hooks + eos_only(model)):
            for rows, resids in self._batches:
                result[rows] = margin_of(model(resids[start], start_at_layer=start)[:, -1]).numpy()
        return result
