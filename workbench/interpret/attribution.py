"""What each head and MLP contributes to a margin."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from transformer_lens import HookedTransformer

from workbench.data.classes import chosen_class
from workbench.data.examples import string_index
from workbench.data.outputs import margins_of
from workbench.errors import WorkbenchError
from workbench.interpret.ablation import ablate
from workbench.interpret.hooks import attached
from workbench.interpret.passes import batches, eos_only, run, score_checks
from workbench.interpret.predictions import outputs, outputs_from
from workbench.models.usable import HookedModel, hooked_parts, task_of

_TOLERANCE = 1e-3
"""How far the parts may miss the margin, as a share of their size. Rounding gives far less."""
_SCALE_HOOK = "ln_final.hook_scale"


def _writers(model: HookedTransformer) -> dict[str, list[str]]:
    """The hook points whose activations are added to the residual stream, and their columns."""
    cfg = model.cfg
    writers = {"hook_embed": ["embed"]}
    if cfg.positional_embedding_type == "standard":
        writers["hook_pos_embed"] = ["pos_embed"]
    for layer in range(cfg.n_layers):
        point = "hook_result" if cfg.use_attn_result else "hook_z"
        writers[f"blocks.{layer}.attn.{point}"] = [
            f"L{layer}H{head}" for head in range(cfg.n_heads)
        ]
        if not cfg.attn_only:
            writers[f"blocks.{layer}.hook_mlp_out"] = [f"L{layer}MLP"]
    return writers


def _as_float64(values: torch.Tensor) -> torch.Tensor:
    """A copy in float64. It is on the CPU, since not every device has float64."""
    return values.cpu().to(torch.float64, copy=True)


class _Unembedding:
    """The last norm and the unembedding, which are linear once the norm's scale is held fixed."""

    def __init__(self, model: HookedTransformer, n_classes: int) -> None:
        cfg = model.cfg
        norm = {name: _as_float64(weight) for name, weight in model.ln_final.named_parameters()}
        gain = norm.get("w", 1)  # A folded norm has no weights.
        shift = norm.get("b", 0)
        unembed = _as_float64(model.W_U[:, :n_classes])
        directions = (unembed.T * gain).T  # [d_model, classes]: what each logit reads.
        if cfg.normalization_type in ("LN", "LNPre") and not cfg.final_rms:
            directions = directions - directions.mean(0)  # LayerNorm takes off the stream's mean.
        self._directions = directions
        self._head_directions = [_as_float64(block.attn.W_O) @ directions for block in model.blocks]
        self._bias_before_norm = _as_float64(model.b_O).sum(0) @ directions
        self._bias_after_norm = (unembed.T * shift).sum(1) + _as_float64(model.b_U[:n_classes])

    def _unscaled(self, name: str, activation: torch.Tensor) -> torch.Tensor:
        """What a hook point's activation adds to the logits, before the norm divides by its scale.

        It is `[batch, component, classes]`, with a component for each head, or else just one.
        """
        if name.endswith("hook_z"):
            layer = int(name.split(".")[1])
            return torch.einsum("bhd,hdc->bhc", activation, self._head_directions[layer])
        n_classes = self._directions.shape[1]
        return (activation @ self._directions).reshape(len(activation), -1, n_classes)

    def logit_parts(
        self, written: dict[str, torch.Tensor], scale: Float[torch.Tensor, "batch 1 1"]
    ) -> Float[torch.Tensor, "batch component classes"]:
        """What each activation adds to each logit, and last what all the biases add."""
        parts = [self._unscaled(name, activation) / scale for name, activation in written.items()]
        parts.append(self._bias_before_norm / scale + self._bias_after_norm)
        return torch.cat(parts, dim=1)


def _margin_parts(
    logit_parts: Float[torch.Tensor, "batch component classes"],
    logits: Float[torch.Tensor, "batch classes"],
    of: int,
) -> Float[torch.Tensor, "batch _"]:
    """What each component adds to class `of`, less what it adds to the other classes.

    Each other class is weighted by its probability among those rivals. With more than two classes,
    the margin is the sum of the parts less the entropy of the rivals' weights. So the result then
    has one more column, which holds minus that entropy.
    """
    n_classes = logits.shape[1]
    rival_logits = _as_float64(logits).index_fill(1, torch.tensor(of), -torch.inf)
    rival_weights = rival_logits.softmax(1)
    contrast = torch.eye(n_classes)[of] - rival_weights
    parts = torch.einsum("bnc,bc->bn", logit_parts, contrast)
    if n_classes == 2:
        return parts
    minus_entropy = rival_weights.xlogy(rival_weights).sum(1, keepdim=True)
    return torch.cat([parts, minus_entropy], dim=1)


@torch.no_grad()
def direct_parts(
    transformer: HookedTransformer, strings: Iterable[object], of: object
) -> pd.DataFrame:
    """Direct logit attribution: a decoder's margin for class `of`, as a sum over its components.

    The table has a row per string, and columns for the embeddings, each head, each MLP and `bias`;
    with more than two classes, `rivals` too. If the model has hooks, the column `hooks` holds
    whatever the others leave unexplained. Without hooks, such a remainder is an error.
    """
    task = task_of(transformer)
    if transformer.cfg.normalization_type not in ("LN", "LNPre", "RMS", "RMSPre"):
        raise WorkbenchError("Attribution needs a model that ends in a LayerNorm or an RMS norm.")
    texts = task.alphabet.checked(strings)
    n_classes = len(task.classes)
    target = chosen_class(of, task.classes)
    writers = _writers(transformer)
    unembedding = _Unembedding(transformer, n_classes)
    has_user_hooks = bool(hooked_parts(transformer))  # Ours are not attached yet.

    columns = [column for names in writers.values() for column in names] + ["bias"]
    if n_classes > 2:
        columns.append("rivals")
    parts = np.empty((len(texts), len(columns)))
    margins = np.empty(len(texts))
    at_eos: dict[str, torch.Tensor] = {}

    def read(name: str, activation: torch.Tensor, hook: object) -> None:
        at_eos[name] = _as_float64(activation[:, -1])  # `batches` gives no padding, so EOS is last.

    readers = [(name, partial(read, name)) for name in (*writers, _SCALE_HOOK)]
    with attached(transformer, eos_only(transformer) + score_checks(transformer) + readers):
        for rows, batch in batches(transformer, texts):
            logits = run(transformer, batch)[:, :n_classes]
            margins[rows] = margins_of(outputs_from(transformer, logits), target)
            written = {name: at_eos[name] for name in writers}
            logit_parts = unembedding.logit_parts(written, at_eos[_SCALE_HOOK][:, None])
            parts[rows] = _margin_parts(logit_parts, logits, target).numpy()

    table = pd.DataFrame(parts, string_index(texts), columns)
    unexplained = margins - parts.sum(1)
    if has_user_hooks:
        return table.assign(hooks=unexplained)
    if (np.abs(unexplained) > _TOLERANCE * (1 + np.abs(parts).sum(1))).any():
        raise WorkbenchError(
            "This model's margin is not a sum of what its components write, so it has no exact "
            "attribution. It has a norm or a cap that GPT-2, NeoX, Qwen2 and Llama lack."
        )
    return table


def _zeros(activation: torch.Tensor, hook: object) -> torch.Tensor:
    return torch.zeros_like(activation)


def removal_effects(model: HookedModel, strings: Iterable[object], of: object) -> pd.DataFrame:
    """How much each string's margin falls when one head's or one MLP's output is set to zero."""
    task = task_of(model)
    texts = task.alphabet.checked(strings)
    target = chosen_class(of, task.classes)

    def margins() -> np.ndarray:
        return margins_of(outputs(model, texts), target)

    intact = margins()
    columns = {}
    for layer in range(model.cfg.n_layers):
        for head in range(model.cfg.n_heads):
            with ablate(model, [(layer, head)], "zero"):
                columns[f"L{layer}H{head}"] = intact - margins()
        with attached(model, [(f"blocks.{layer}.hook_mlp_out", _zeros)]):
            columns[f"L{layer}MLP"] = intact - margins()
    return pd.DataFrame(columns, string_index(texts), dtype=float)
