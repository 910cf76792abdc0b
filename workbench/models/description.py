"""A user's model as a `ModelConfig` and weights, if our architecture can compute the same."""

import numpy as np
import torch
from torch import nn
from transformer_lens import HookedTransformer

from workbench.data.tokens import BOS, EOS, PAD, Alphabet
from workbench.errors import WorkbenchError
from workbench.models.build import OUTPUT_BIAS, Weights, from_weights, initial_weights, weights_of
from workbench.models.config import ModelConfig
from workbench.models.lstm import LSTMClassifier
from workbench.models.readout import class_logits
from workbench.models.usable import (
    MECHANISMS,
    device_of,
    finite,
    require_decoder,
    require_unhooked,
    require_usable,
    task_of,
)

_TANH_GELU = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")
"""TransformerLens's names for the activation that our models have."""
_TOLERANCE = 1e-3
"""How far the stored model's margins may differ, as a share of the largest."""
_N_PROBES = 8
_MIN_SINGULAR_RATIO = 1e-3
"""A direction of the unembedding that is this much weaker than its strongest is not inverted, since
that would take a huge bias."""


def describe(model: object) -> tuple[ModelConfig, Weights]:
    """The config and weights with which `from_weights` gives this model's margins.

    The model may be edited, folded, trained further or built elsewhere. A model that our format
    cannot hold, such as a pretrained one, is refused with the reason.
    """
    usable = require_usable(model, "Storing a model")
    require_unhooked(usable, "Storing a model")
    if task_of(usable).alphabet.from_hub:
        raise _refusal(
            "it reads a pretrained model's tokens. Of such models, wb.export_model saves tuned "
            "runs and encoders. Save any other with transformers' own save_pretrained"
        )
    if isinstance(usable, LSTMClassifier):
        config = usable.config
        weights = weights_of(usable)
    else:
        config, weights = _describe_transformer(require_decoder(usable, "Storing a model"))
    weights = {name: np.ascontiguousarray(w, np.float32) for name, w in weights.items()}
    _require_same_margins(usable, from_weights(config, weights, task_of(model)))
    return config, weights


def _refusal(cause: str) -> WorkbenchError:
    return WorkbenchError(f"Our format cannot hold this model: {cause}.")


def _check_settings(model: HookedTransformer, template: HookedTransformer) -> None:
    """Refuse a model with a setting that `template`, a model of our architecture, cannot match."""
    cfg = model.cfg
    allowed: dict[str, tuple[object, ...]]  # Each setting's permitted values, with ours first.
    allowed = {name: (getattr(template.cfg, name),) for name in (*MECHANISMS, "d_head")}
    allowed["normalization_type"] = ("LN", "LNPre")
    if not cfg.attn_only:
        allowed["act_fn"] = _TANH_GELU
        if (cfg.d_mlp or 0) > (template.cfg.d_mlp or 0):
            raise _refusal(f"d_mlp is {cfg.d_mlp}, and the most is {template.cfg.d_mlp}")
    for name, values in allowed.items():
        if getattr(cfg, name) not in values:
            raise _refusal(f"{name} is {getattr(cfg, name)!r}, and ours is {values[0]!r}")


def _weight_in_shape(model: HookedTransformer, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """One of the model's weights, cut or padded to the shape that it has in our format.

    What is cut off is never read: further positions, and further logits. What is added does
    nothing: a gain of 1 for a folded LayerNorm, and zeros for anything else, such as more neurons.
    """
    is_gain = name.endswith(".w")
    result = np.ones(shape) if is_gain else np.zeros(shape)
    weight: object = model
    for attribute in name.split("."):
        weight = getattr(weight, attribute, None)
    if isinstance(weight, torch.Tensor):
        overlap = tuple(slice(min(sizes)) for sizes in zip(shape, weight.shape, strict=True))
        result[overlap] = weight.detach().cpu().numpy()[overlap]
    return result


def _describe_transformer(model: HookedTransformer) -> tuple[ModelConfig, Weights]:
    """The model's weights in the names and shapes of our architecture, at the same size."""
    cfg = model.cfg
    task = task_of(model)
    config = ModelConfig(n_layers=cfg.n_layers, n_heads=cfg.n_heads, d_model=cfg.d_model)
    template_weights = initial_weights(config, seed=0, task=task)  # Their values are not used.
    template = from_weights(config, template_weights, task)
    assert isinstance(template, HookedTransformer)
    _check_settings(model, template)

    weights = {
        name: _weight_in_shape(model, name, array.shape) for name, array in template_weights.items()
    }
    # Our scores are always divided by the root of `d_head`. Any other scale goes into the queries.
    for layer, block in enumerate(model.blocks):
        for name in ("W_Q", "b_Q"):
            weights[f"blocks.{layer}.attn.{name}"] *= np.sqrt(cfg.d_head) / block.attn.attn_scale
    _move_output_bias(weights)
    return config, weights


def _move_output_bias(weights: Weights) -> None:
    """Our models have no output bias, so shift the last LayerNorm's bias to the same effect.

    `weights` is changed in place.
    """
    unembed = weights["unembed.W_U"]
    bias = weights[OUTPUT_BIAS]
    shift = bias @ np.linalg.pinv(unembed, rtol=_MIN_SINGULAR_RATIO)
    # Where the classes' directions are near mirror images, that shift misses part of the bias. A
    # second shift makes the differences between the logits right, and they alone decide the answer.
    margin_directions = np.diff(unembed)
    missing_margins = np.diff(bias) - shift @ margin_directions
    shift += missing_margins @ np.linalg.pinv(margin_directions)
    weights["ln_final.b"] += shift
    weights[OUTPUT_BIAS] = np.zeros_like(bias)


def _probes(alphabet: Alphabet) -> torch.Tensor:
    """Padded rows of random symbols, with lengths spread evenly from 0 to the greatest."""
    first_symbol = EOS + 1
    rng = np.random.default_rng(0)
    tokens = rng.integers(first_symbol, alphabet.d_vocab, size=(_N_PROBES, alphabet.n_ctx))
    ends = np.linspace(1, alphabet.n_ctx - 1, _N_PROBES, dtype=int)
    for row, end in zip(tokens, ends, strict=True):
        row[0] = BOS
        row[end] = EOS
        row[end + 1 :] = PAD
    return torch.from_numpy(tokens)


@torch.no_grad()
def _require_same_margins(model: nn.Module, rebuilt: nn.Module) -> None:
    """Refuse a model whose margins on random strings differ from those of its `rebuilt` copy.

    This catches what no setting shows, such as a module that was replaced.
    """
    tokens = _probes(task_of(model).alphabet)
    logits = finite(class_logits(model, tokens.to(device_of(model))), "outputs")
    margins = logits.diff().cpu()
    rebuilt_margins = class_logits(rebuilt, tokens).diff()
    gap = float((rebuilt_margins - margins).abs().max())
    allowed = _TOLERANCE * max(1, float(margins.abs().max()))
    if not gap <= allowed:  # A gap of NaN is refused too.
        raise _refusal(
            f"its weights in our architecture give margins that differ by {gap:.3g}, so one of "
            "its modules or settings is not ours"
        )
