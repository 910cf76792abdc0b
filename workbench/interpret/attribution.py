"""Direct attribution: what each component writes along the direction of the margin."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
import torch
from transformer_lens import HookedTransformer

from workbench.errors import WorkbenchError
from workbench.interpret.hooks import attached
from workbench.interpret.passes import by_length, eos_only, score_checks
from workbench.interpret.predictions import margin_of
from workbench.models.usable import device_of, hooked_parts, require_transformer, task_of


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


@torch.no_grad()
def attribute(model: object, strings: Iterable[object]) -> pd.DataFrame:
    """Split each string's margin among the components that write to the residual stream at EOS.

    The last LayerNorm's scale is held at its value on that string, which makes the split exact.
    It shows direct effects only: a head that acts through a later MLP is credited to the MLP.

    Returns:
        A row per string, adding up to its margin. The columns are `embed`, `pos_embed`, each head
        and MLP (`L1H0`, `L1MLP`), and `bias` for the biases of attention's output, the last
        LayerNorm and the unembedding. While any hook is attached there is also `hooks`: what
        interventions put into the stream outside those components.
    """
    transformer = require_transformer(model, "Attribution")
    cfg, alphabet = transformer.cfg, task_of(model).alphabet
    if cfg.normalization_type not in ("LN", "LNPre") or cfg.final_rms:
        raise WorkbenchError("Attribution needs a model that ends in a LayerNorm.")
    valid, writers = alphabet.checked(strings), _writers(transformer)

    readout = (transformer.W_U[:, 1] - transformer.W_U[:, 0]).double()
    direction = readout * getattr(transformer.ln_final, "w", 1)
    direction = direction - direction.mean()
    inner_bias = transformer.b_O.double().sum(0) @ direction
    outer_bias = (readout * getattr(transformer.ln_final, "b", 0)).sum() + transformer.b_U[
        :2
    ].diff()
    seen: dict[str, torch.Tensor] = {}

    def read(name: str, activation: torch.Tensor, hook: object) -> None:
        seen[name] = activation[:, -1].to(torch.float64, copy=True)

    def written(name: str) -> torch.Tensor:
        if name.endswith("hook_z"):
            w_o = transformer.blocks[int(name.split(".")[1])].attn.W_O
            return (seen[name] * (w_o.double() @ direction)).sum(-1)
        return (seen[name] @ direction).reshape(len(seen[name]), -1)

    columns = [*(column for names in writers.values() for column in names), "bias"]
    parts, margins = np.empty((len(valid), len(columns))), np.empty(len(valid))
    hooked = bool(hooked_parts(transformer))
    readers = [(name, partial(read, name)) for name in (*writers, "ln_final.hook_scale")]
    with attached(transformer, eos_only(transformer) + score_checks(transformer) + readers):
        for rows, batch in by_length(alphabet.encode(valid), device_of(transformer)):
            margins[rows] = margin_of(transformer(batch)[:, -1]).numpy()
            scale = seen["ln_final.hook_scale"]
            shares = [*(written(name) / scale for name in writers), inner_bias / scale + outer_bias]
            parts[rows] = torch.cat(shares, 1).cpu().numpy()

    table = pd.DataFrame(parts, pd.Index(valid, name="string"), columns)
    rest = margins - parts.sum(1)
    if hooked:
        return table.assign(hooks=rest)
    if (np.abs(rest) > 1e-3 * (1 + np.abs(parts).sum(1))).any():
        raise WorkbenchError(
            "This model's margin is not a sum of what its components write, so it has no exact "
            "attribution. Its layers are not GPT-2's."
        )
    return table
