"""The same function, with its weights in the form that TransformerLens's own tools assume."""

import copy

import torch
from transformer_lens import HookedTransformer

from workbench.errors import WorkbenchError
from workbench.models.usable import require_decoder, require_unhooked


def folded(model: object) -> HookedTransformer:
    """A copy of a decoder, with its norms' weights folded in and its unembedding centred.

    Under LayerNorm, the weights that write to the residual stream are centred too. Margins and
    attention are unchanged, but all logits move by a shared amount. Value biases stay in their
    heads, so that every ablation has the same effect as on the original.
    """
    original = require_decoder(model, "Folding")
    require_unhooked(original, "Folding")
    kind = original.cfg.normalization_type
    has_layer_norm = kind in ("LN", "LNPre") and not original.cfg.final_rms
    if not has_layer_norm and kind not in ("RMS", "RMSPre"):
        raise WorkbenchError(
            f"Folding needs LayerNorm or RMS norm throughout; normalization_type is {kind}."
        )
    with torch.inference_mode(False), torch.no_grad():
        result = copy.deepcopy(original)
        result.load_and_process_state_dict(
            result.state_dict(),
            fold_ln=kind in ("LN", "RMS"),  # A "Pre" norm has been folded already.
            center_writing_weights=has_layer_norm,
            fold_value_biases=False,
        )
    return result
