"""The architectures whose insides can be read and tuned, and where each keeps its parts.

A classifier of any other architecture can still be audited and retrained.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from workbench.errors import WorkbenchError

DECODERS = "gpt2", "gpt_neox", "qwen2", "llama"
"""These are converted to a `HookedTransformer`."""
WITHOUT_FINAL_BIAS = "qwen2", "llama"
"""In transformers, neither their last norm nor their head has a bias."""


@dataclass(frozen=True)
class Family:
    """The names of an encoder's modules in transformers. Most are within one of its layers."""

    layers: str
    """The list of layers, within the base model."""
    attention: str
    projections: Mapping[str, str]
    """Attention's linear maps, by the letters of what they compute."""
    norm_after_attention: str | None
    """None where the norms come before attention and the MLP."""
    mlp_in: str
    mlp_out: str
    last_layer: str
    """The map to the classes' logits, within the classifier."""
    counts_from_padding: bool = False
    """Whether positions start after the padding token's id, which shortens the context."""


_BERT = Family(
    layers="encoder.layer",
    attention="attention.self",
    projections={
        "Q": "attention.self.query",
        "K": "attention.self.key",
        "V": "attention.self.value",
        "O": "attention.output.dense",
    },
    norm_after_attention="attention.output.LayerNorm",
    mlp_in="intermediate.dense",
    mlp_out="output.dense",
    last_layer="classifier",
)
_ROBERTA = replace(_BERT, last_layer="classifier.out_proj", counts_from_padding=True)
ENCODERS = {
    "bert": _BERT,
    "electra": replace(_BERT, last_layer="classifier.out_proj"),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    "distilbert": Family(
        layers="transformer.layer",
        attention="attention",
        projections={
            "Q": "attention.q_lin",
            "K": "attention.k_lin",
            "V": "attention.v_lin",
            "O": "attention.out_lin",
        },
        norm_after_attention="sa_layer_norm",
        mlp_in="ffn.lin1",
        mlp_out="ffn.lin2",
        last_layer="classifier",
    ),
    "modernbert": Family(
        layers="layers",
        attention="attn",
        projections={"QKV": "attn.Wqkv", "O": "attn.Wo"},
        norm_after_attention=None,
        mlp_in="mlp.Wi",
        mlp_out="mlp.Wo",
        last_layer="classifier",
    ),
}
"""These run in transformers' own modules, as a `HookedEncoder`."""


def check_architecture(kind: object, name: str) -> None:
    """Refuse a `model_type` that cannot be hooked. `name` is what the error calls the model."""
    if kind not in (*ENCODERS, *DECODERS):
        raise WorkbenchError(
            f"{name!r} is a {kind} model, whose attention heads cannot be hooked, so it cannot be "
            "explored, ablated or swept. It can still be audited, with wb.audit or --model. Hooks "
            f"work on these architectures: {', '.join([*ENCODERS, *DECODERS])}."
        )
