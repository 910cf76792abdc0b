"""What each head and MLP contributes to a margin."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
import torch
from transformer_lens import HookedTransformer

from workbench.data.classes import chosen_class
from workbench.data.examples import string_index
from workbench.data.outputs import margins_of
from workbench.errors import WorkbenchError
from workbench.interpret.ablation import ablate, all_heads
from workbench.interpret.hooks import attached
from workbench.interpret.passes import batches, eos_only, run, score_checks
from workbench.interpret.predictions import outputs, outputs_from
from workbench.models.usable import HookedModel, hooked_parts, task_of


def _writers(model: HookedTransformer) -> dict[str, list[str]]:
    """The hook points whose activations are added to the residual stream, and their columns."""
    cfg = model.cfg
    writers = {"hook_embed": ["embed"]}
    if cfg.positional_embedding_type == "standard":
        writers["hook_pos_embed"] = ["pos_embed"]
    for layer in range(cfg.n_layers):
        point = f"blocks.{layer}.attn.hook_{'result' if cfg.use_attn_result else 'z'}"
        writers[point] = [f"L{layer}H{head}" for head in range(cfg.n_heads)]
        if not cfg.attn_only:
            writers[f"blocks.{layer}.hook_mlp_out"] = [f"L{layer}MLP"]
    return writers


def _exact(values: torch.Tensor) -> torch.Tensor:
    """A copy in double precision, which not every device has."""
    return values.cpu().to(torch.float64, copy=True)


@torch.no_grad()
def direct_parts(
    transformer: HookedTransformer, strings: Iterable[object], of: object
) -> pd.DataFrame:
    """A decoder's margin as a sum over its components. `wb.attribute` describes the table."""
    cfg, task = transformer.cfg, task_of(transformer)
    if cfg.normalization_type not in ("LN", "LNPre", "RMS", "RMSPre"):
        raise WorkbenchError("Attribution needs a model that ends in a LayerNorm or an RMS norm.")
    valid, writers = task.alphabet.checked(strings), _writers(transformer)
    count, chosen = len(task.classes), chosen_class(of, task.classes)

    norm = {name: _exact(weight) for name, weight in transformer.ln_final.named_parameters()}
    readout = _exact(transformer.W_U[:, :count])
    directions = (readout.T * norm.get("w", 1)).T
    if cfg.normalization_type.startswith("LN") and not cfg.final_rms:
        directions = directions - directions.mean(0)
    inner_bias = _exact(transformer.b_O).sum(0) @ directions
    outer_bias = (readout.T * norm.get("b", 0)).sum(1) + _exact(transformer.b_U[:count])
    through = [_exact(block.attn.W_O) @ directions for block in transformer.blocks]
    seen: dict[str, torch.Tensor] = {}

    def read(name: str, activation: torch.Tensor, hook: object) -> None:
        seen[name] = _exact(activation[:, -1])

    def written(name: str) -> torch.Tensor:
        """`[batch, component, class]`, before the norm's scale."""
        if name.endswith("hook_z"):
            return torch.einsum("bhd,hdc->bhc", seen[name], through[int(name.split(".")[1])])
        return (seen[name] @ directions).reshape(len(seen[name]), -1, count)

    columns = [*(column for names in writers.values() for column in names), "bias"]
    columns += ["rivals"] * (count > 2)
    parts, margins = np.empty((len(valid), len(columns))), np.empty(len(valid))
    hooked = bool(hooked_parts(transformer))
    readers = [(name, partial(read, name)) for name in (*writers, "ln_final.hook_scale")]
    with attached(transformer, eos_only(transformer) + score_checks(transformer) + readers):
        for rows, batch in batches(transformer, valid):
            logits = run(transformer, batch)[:, :count]
            margins[rows] = margins_of(outputs_from(transformer, logits), chosen)
            scale = seen["ln_final.hook_scale"][:, None]
            shares = [*(written(name) / scale for name in writers), inner_bias / scale + outer_bias]
            rivals = _exact(logits).index_fill(1, torch.tensor(chosen), -torch.inf).softmax(1)
            contrast = torch.eye(count)[chosen] - rivals
            found = [torch.einsum("bnc,bc->bn", torch.cat(shares, 1), contrast)]
            found += [rivals.xlogy(rivals).sum(1, keepdim=True)] * (count > 2)
            parts[rows] = torch.cat(found, 1).numpy()

    table = pd.DataFrame(parts, string_index(valid), columns)
    rest = margins - parts.sum(1)
    if hooked:
        return table.assign(hooks=rest)
    if (np.abs(rest) > 1e-3 * (1 + np.abs(parts).sum(1))).any():
        raise WorkbenchError(
            "This model's margin is not a sum of what its components write, so it has no exact "
            "attribution. It has a norm or a cap that GPT-2, NeoX, Qwen2 and Llama lack."
        )
    return table


def removal_effects(model: HookedModel, strings: Iterable[object], of: object) -> pd.DataFrame:
    """How much each string's margin falls when one head's or one MLP's output is set to zero."""
    task = task_of(model)
    valid = task.alphabet.checked(strings)
    chosen = chosen_class(of, task.classes)
    intact = margins_of(outputs(model, valid), chosen)
    columns = {}
    for layer, head in all_heads(model):
        with ablate(model, [(layer, head)], "zero"):
            columns[f"L{layer}H{head}"] = intact - margins_of(outputs(model, valid), chosen)
        if head == model.cfg.n_heads - 1:
            silence = f"blocks.{layer}.hook_mlp_out", lambda out, hook: torch.zeros_like(out)
            with attached(model, [silence]):
                columns[f"L{layer}MLP"] = intact - margins_of(outputs(model, valid), chosen)
    return pd.DataFrame(columns, string_index(valid), dtype=float)
