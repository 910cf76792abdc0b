"""The checks on a model that come before any measurement, edit or export."""

import math

import torch
from jaxtyping import Float
from torch import nn
from transformer_lens import HookedTransformer

from workbench.data.task import Task
from workbench.errors import WorkbenchError
from workbench.models.encoder import HookedEncoder
from workbench.models.lstm import LSTMClassifier
from workbench.models.tokenizer import TaskTokenizer
from workbench.tasks.lookup import find_task

HookedModel = HookedTransformer | HookedEncoder
"""A classifier that has attention heads, and TransformerLens's hook points."""
WHOLE_MODEL = "the model itself"
"""What `hooked_parts` calls the root module, whose own name is empty."""
MOST_SCANNED = 2**22
"""A model with more weights is not searched for NaN before each call. Its outputs still are."""


def task_of(model: object) -> Task:
    """The task that a model carries as `model.task`."""
    task = getattr(model, "task", None)
    if task is None:
        raise WorkbenchError(
            "This model has no task, so nothing says what its tokens and logits mean. Give it one: "
            'model.task = task, such as pop.task or "brackets".'
        )
    return find_task(task)


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def require_usable(model: object, purpose: str) -> HookedModel | LSTMClassifier:
    """The model, if it fits its task, runs in full precision and, if small, has finite weights.

    `purpose`, such as "Patching", is what an error says needs this.
    """
    if not isinstance(model, HookedModel | LSTMClassifier):
        raise WorkbenchError(
            f"{purpose} needs a HookedTransformer or a HookedEncoder, not {type(model).__name__}. "
            "wb.from_transformers makes one of a transformers classifier."
        )
    _require_fit_to_task(model, purpose)
    weights = dict(model.named_parameters())
    is_small = sum(weight.numel() for weight in weights.values()) <= MOST_SCANNED
    for name, weight in weights.items():
        if weight.dtype not in (torch.float32, torch.float64):
            raise WorkbenchError(
                f"{purpose} needs full precision, but {name} is {weight.dtype}, whose rounding "
                "makes ties of close attention weights. Call model.to(torch.float32)."
            )
        if is_small and not _is_finite(weight.detach()):
            raise WorkbenchError(f"{purpose} needs finite weights: {name} holds NaN or infinity.")
    if torch.is_autocast_enabled(device_of(model).type):
        raise WorkbenchError(f"{purpose} needs full precision: call it outside torch.autocast.")
    return model


def require_transformer(model: object, purpose: str) -> HookedModel:
    """The model, if it is usable and has attention heads."""
    usable = require_usable(model, purpose)
    if isinstance(usable, LSTMClassifier):
        raise WorkbenchError(f"{purpose} needs attention heads, and an LSTM has none.")
    return usable


def require_decoder(model: object, purpose: str) -> HookedTransformer:
    """The model, if it is a usable decoder. Only decoders' weights have TransformerLens's names."""
    usable = require_transformer(model, purpose)
    if isinstance(usable, HookedEncoder):
        raise WorkbenchError(
            f"{purpose} needs a HookedTransformer, and this is an encoder, whose weights stay in "
            "transformers' own modules."
        )
    return usable


def _misfit(model: HookedModel | LSTMClassifier, task: Task) -> str | None:
    """What the task needs and what the model has instead, or None if the model fits it."""
    alphabet = task.alphabet
    n_classes = len(task.classes)
    if isinstance(model, LSTMClassifier):
        d_vocab = model.embed.num_embeddings
        n_logits = model.unembed.out_features
        if d_vocab == alphabet.d_vocab and n_logits == n_classes:
            return None
        return (
            f"d_vocab {alphabet.d_vocab} and {n_classes} logits; this one has {d_vocab} and "
            f"{n_logits}"
        )
    tokenizer = model.tokenizer
    if isinstance(tokenizer, TaskTokenizer) and tokenizer.alphabet.symbols != alphabet.symbols:
        return "a model of its symbols; this one was built for others"
    cfg = model.cfg
    direction = "causal" if alphabet.readout == "last" else "bidirectional"
    if (
        cfg.attention_dir == direction
        and cfg.d_vocab == alphabet.d_vocab
        and cfg.n_ctx >= alphabet.n_ctx
        and cfg.d_vocab_out >= n_classes
    ):
        return None
    return (
        f"a {direction} model with d_vocab {alphabet.d_vocab}, n_ctx {alphabet.n_ctx} and "
        f"{n_classes} logits; this one is {cfg.attention_dir} with d_vocab {cfg.d_vocab}, n_ctx "
        f"{cfg.n_ctx} and d_vocab_out {cfg.d_vocab_out}"
    )


def _require_fit_to_task(model: HookedModel | LSTMClassifier, purpose: str) -> None:
    task = task_of(model)
    misfit = _misfit(model, task)
    if misfit:
        raise WorkbenchError(
            f"{purpose} on {task.name!r} needs {misfit}. If it is for another task, set "
            "model.task = task."
        )


def _is_finite(values: Float[torch.Tensor, "..."]) -> bool:
    # The sum is the quick test, but it can overflow.
    return math.isfinite(values.detach().sum().item()) or bool(values.isfinite().all())


def finite(values: Float[torch.Tensor, "*shape"], what: str) -> Float[torch.Tensor, "*shape"]:
    """Return these values from a pass, or raise if any is NaN or infinite."""
    if not _is_finite(values):
        raise WorkbenchError(
            f"This model's {what} are not finite. Look for a hook or a weight that gives NaN or "
            "infinity, or for values so large that they overflow."
        )
    return values


def hooked_parts(model: nn.Module) -> list[str]:
    """The names of the modules with a forward hook or pre-hook, TransformerLens's or torch's."""
    return [
        name or WHOLE_MODEL
        for name, module in model.named_modules()
        if module._forward_hooks or module._forward_pre_hooks
    ]


def require_unhooked(model: nn.Module, purpose: str) -> None:
    """Refuse a model that has a hook, whose effect a copy of its weights would quietly lose."""
    hooked = hooked_parts(model)
    if hooked:
        raise WorkbenchError(
            f"{purpose} keeps only weights, but a hook is attached to {hooked[0]}. Leave the "
            "intervention's block, or call model.reset_hooks(including_permanent=True)."
        )


def require_same_task(first: Task, second: Task, purpose: str) -> None:
    names = f"{first.name!r} and {second.name!r}"
    if first.name != second.name:
        raise WorkbenchError(f"{purpose} needs one task, but got {names}.")
    if first.alphabet != second.alphabet or first.classes != second.classes:
        raise WorkbenchError(
            f"{purpose} needs one task, but got {names} (of one name, but other symbols, lengths "
            "or classes)."
        )


def require_alike(first: nn.Module, second: nn.Module, purpose: str) -> None:
    """Refuse two usable models unless they share a task, sizes and settings. Folding is ignored."""
    require_same_task(task_of(first), task_of(second), purpose)
    other_design = _design(second)
    for name, value in _design(first).items():
        if value != other_design[name]:
            raise WorkbenchError(
                f"{purpose} needs models of one shape, but {name} is {value} in one and "
                f"{other_design[name]} in the other."
            )


SIZES = ("n_layers", "n_heads", "d_model", "d_head", "d_mlp", "n_ctx", "d_vocab_out")
MECHANISMS = (
    *("eps", "positional_embedding_type", "final_rms", "gated_mlp", "parallel_attn_mlp"),
    *("num_experts", "n_key_value_heads", "use_local_attn", "use_qk_norm"),
    *("use_normalization_before_and_after", "attn_scores_soft_cap", "output_logits_soft_cap"),
)
"""Settings of a `HookedTransformerConfig` that change what the same weights compute."""


def _design(model: nn.Module) -> dict[str, object]:
    """The sizes and settings that two models must share for their weights to be interchangeable."""
    # `architecture` comes first in both results, so an LSTM and a transformer differ there.
    if isinstance(model, LSTMClassifier):
        return model.config.model_dump()
    assert isinstance(model, HookedModel)
    scaling = ("use_attn_scale", "attn_scale", "scale_attn_by_inverse_layer_idx")
    names = (*SIZES, *MECHANISMS, *scaling, "act_fn", "attn_only", "rotary_dim", "rotary_base")
    return {
        "architecture": "transformer",
        # Folding turns "LN" into "LNPre", which computes the same.
        "normalization_type": str(model.cfg.normalization_type).removesuffix("Pre"),
        **{name: getattr(model.cfg, name) for name in names},
    }
