"""The same function, with its weights in the form that TransformerLens's own tools assume."""

import copy

import torch
from transformer_lens import HookedTransformer

from workbench.errors import WorkbenchError
from workbench.models.usable import require_transformer, require_unhooked


def folded(model: object) -> HookedTransformer:
    """A copy with LayerNorm folded, and the writing weights and the unembedding centred.

    Margins and attention are unchanged, but both logits move by a shared amount. Value biases stay
    in their heads, so that every ablation has the same effect as on the original.
    """
    original = require_transformer(model, "Folding")
    require_unhooked(original, "Folding")
    kind = original.cfg.normalization_type
    if kind not in ("LN", "LNPre") or original.cfg.final_rms:
        raise WorkbenchError(f"Folding needs LayerNorm throughout; normalization_type is {kind}.")
    with torch.inference_mode(False), torch.no_grad():
        result = copy.deepcopy(original)
        result.load_and_process_state_dict(
            result.state_dict(), fold_ln=kind == "LN", fold_value_biases=False
        )
    return result
