"""Direct attribution: what each component writes along the direction of the margin."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
import torch
from transformer_lens import HookedTransformer

from workbench.data.classes import chosen_class
from workbench.data.outputs import margins_of
from workbench.errors import WorkbenchError
from workbench.interpret.hooks import attached
from workbench.interpret.passes import batches, eos_only, score_checks
from workbench.interpret.predictions import outputs_from
from workbench.models.usable import hooked_parts, require_transformer, task_of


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
def attribute(model: object, strings: Iterable[object], of: object = None) -> pd.DataFrame:
    """Split each string's margin among the components that write to the residual stream at EOS.

    The last norm's scale is held at its value on that string, which makes the split exact.
    It shows direct effects only: a head that acts through a later MLP is credited to the MLP.

    With more than two classes, `of` names one. A component's part is then what it adds to that
    class's logit, less what it adds to the others', each weighted by its share of their probability
    on that string.

    Returns:
        A row per string, adding up to its margin. The columns are `embed`, `pos_embed`, each head
        and MLP (`L1H0`, `L1MLP`), and `bias` for the biases of attention's output, the last
        norm and the unembedding. With more than two classes, `rivals` is what the margin loses
        because several classes compete: minus the entropy of those weights. While any hook is
        attached there is also `hooks`: what interventions put into the stream outside those
        components.
    """
    transformer = require_transformer(model, "Attribution")
    cfg, task = transformer.cfg, task_of(model)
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
            logits = transformer(batch)[:, -1, :count]
            margins[rows] = margins_of(outputs_from(transformer, logits), chosen)
            scale = seen["ln_final.hook_scale"][:, None]
            shares = [*(written(name) / scale for name in writers), inner_bias / scale + outer_bias]
            rivals = _exact(logits).index_fill(1, torch.tensor(chosen), -torch.inf).softmax(1)
            contrast = torch.eye(count)[chosen] - rivals
            found = [torch.einsum("bnc,bc->bn", torch.cat(shares, 1), contrast)]
            found += [rivals.xlogy(rivals).sum(1, keepdim=True)] * (count > 2)
            parts[rows] = torch.cat(found, 1).numpy()

    table = pd.DataFrame(parts, pd.Index(valid, name="string"), columns)
    rest = margins - parts.sum(1)
    if hooked:
        return table.assign(hooks=rest)
    if (np.abs(rest) > 1e-3 * (1 + np.abs(parts).sum(1))).any():
        raise WorkbenchError(
            "This model's margin is not a sum of what its components write, so it has no exact "
            "attribution. It has a norm or a cap that GPT-2, NeoX, Qwen2 and Llama lack."
        )
    return table
