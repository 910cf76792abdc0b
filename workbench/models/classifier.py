"""A classifier that was tuned with transformers or peft, with hook points."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from transformer_lens import HookedTransformer

from workbench.data.examples import Example
from workbench.data.pieces import Pieces
from workbench.data.task import Task
from workbench.data.tokens import as_ordered_strings
from workbench.errors import WorkbenchError, expect
from workbench.models.attending import family_of
from workbench.models.build import with_task
from workbench.models.encoder import HookedEncoder
from workbench.models.families import ENCODERS, check_architecture
from workbench.models.framing import as_transformers_reads
from workbench.models.lens import as_hooked, filled
from workbench.models.loading import (
    class_names,
    float32_copy,
    merged_copy,
    read_classifier,
    require_single_label,
    tokenizer_for,
)
from workbench.models.pretrained import find_folder
from workbench.models.readout import batch_logits
from workbench.models.usable import HookedModel, task_of

_PROBE_TEXT = "A first text, and then"
_PROBE_PAIR = _PROBE_TEXT, "a second."
_TOLERANCE = 1e-3
"""How far logits may differ, as a share of the largest. Rounding gives a thousandth of that."""


def _last_layer(model: Any) -> nn.Linear:
    """The map to the classes' logits. A model that is no sequence classifier is refused."""
    is_classifier = type(model).__name__.endswith("ForSequenceClassification")
    name = family_of(model).last_layer if model.config.model_type in ENCODERS else "score"
    layer = dict(model.named_modules()).get(name)
    if not (is_classifier and isinstance(layer, nn.Linear)):
        raise WorkbenchError(
            f"This {type(model).__name__} is not a sequence classifier. Give an "
            "AutoModelForSequenceClassification, or a LoRA PeftModel."
        )
    return layer


def _as_hooked_transformer(model: Any, task: Task) -> HookedTransformer:
    """A decoder classifier of transformers, with its head as the unembedding."""
    body = as_hooked(model.base_model)
    head = model.score.weight.detach().T
    bias = head.new_zeros(head.shape[1]) if model.score.bias is None else model.score.bias.detach()
    tensors = {**dict(body.named_parameters()), "unembed.W_U": head, "unembed.b_U": bias}
    return with_task(filled(body.cfg, tensors), task)


@torch.no_grad()
def _probe_logits(model: Any, tokenizer: Any, pieces: Pieces) -> dict[Example, torch.Tensor]:
    """What transformers itself answers on a text, and on a pair if the model reads pairs."""
    examples: list[Example] = [_PROBE_TEXT, _PROBE_PAIR] if pieces.reads_pairs else [_PROBE_TEXT]
    logits = {}
    for example in examples:
        inputs = tokenizer([example], truncation=True, max_length=pieces.n_ctx, return_tensors="pt")
        if not pieces.has_segments:
            inputs.pop("token_type_ids", None)
        logits[example] = model(**inputs).logits
    return logits


@torch.no_grad()
def _require_same_answers(hooked: HookedModel, expected: dict[Example, torch.Tensor]) -> None:
    """Refuse a model whose logits are not those expected, or whose attention bypasses our hooks."""
    for example, expected_logits in expected.items():
        # `patterns` starts empty. The pass adds an entry for each layer whose hook is called.
        patterns, caching_hooks, _ = hooked.get_caching_hooks(lambda name: name.endswith("pattern"))
        with hooked.hooks(caching_hooks):
            logits = batch_logits(hooked, task_of(hooked).alphabet.batch([example]))
        gap = float((logits - expected_logits).abs().max())
        allowed = _TOLERANCE * max(1, float(expected_logits.abs().max()))
        if len(patterns) != hooked.cfg.n_layers or not gap <= allowed:  # NaN fails too.
            raise WorkbenchError(
                "With hook points this model does not answer as it does in transformers, so it has "
                "a module or a tokenizer that we cannot follow. It can still be audited."
            )


def _checked_classes(model: Any, classes: Sequence[str] | None) -> list[str]:
    """The classes' names in the order of the logits: `classes`, or by default the model's own.

    A model that does not choose one of several classes is refused.
    """
    n_classes = _last_layer(model).out_features
    require_single_label(model.config)
    names = class_names(model.config) if classes is None else as_ordered_strings(classes, "classes")
    if not len(names) == len(set(names)) == n_classes:
        raise WorkbenchError(f"Give {n_classes} different names as classes=, not {names}.")
    return names


@torch.inference_mode(False)
def from_transformers(
    folder_or_model: Any, tokenizer: Any = None, classes: Sequence[str] | None = None
) -> HookedModel:
    """A classifier that you tuned with transformers or peft, with hook points, on the CPU.

    A decoder becomes a `HookedTransformer`, and an encoder a `HookedEncoder`. Either reads text as
    its tokenizer does, and gives the same logits. Your model is not changed.

    Args:
        folder_or_model: A sequence classifier: the model, its pipeline, a folder that
            `save_pretrained` wrote, or a hub name. It may be a BERT, DistilBERT, RoBERTa, XLM-R,
            CamemBERT, ELECTRA or ModernBERT; or a GPT-2, GPT-NeoX, Qwen2 or Llama. Only safetensors
            are read, and no code.
        tokenizer: By default the pipeline's or the folder's, or else that of the pretrained model
            that the classifier was tuned from.
        classes: The classes' names, in the order of the logits. By default the model's `id2label`,
            which peft does not save.
    """
    is_module = isinstance(folder_or_model, nn.Module)
    is_pipeline = not is_module and hasattr(folder_or_model, "tokenizer")
    if is_pipeline:
        tokenizer = tokenizer or folder_or_model.tokenizer
        folder_or_model = folder_or_model.model
    expect(folder_or_model, str | os.PathLike | nn.Module, "a model, its folder or its hub name")
    if isinstance(folder_or_model, nn.Module):
        folder = None
        original = float32_copy(folder_or_model)
    else:
        folder = find_folder(os.fspath(folder_or_model), needs_hooks=True)
        original = read_classifier(folder)
    has_adapters = hasattr(original, "active_peft_config") or hasattr(original, "merge_and_unload")
    model = merged_copy(original) if has_adapters else original
    config = getattr(model, "config", None)
    architecture = getattr(config, "model_type", "custom")
    check_architecture(architecture, type(model).__name__)
    names = _checked_classes(model, classes)

    if tokenizer is None:
        tokenizer = tokenizer_for(model, folder)
    pieces = as_transformers_reads(tokenizer, model.config.to_dict())
    task = Task(
        name="classifier", symbols=(), max_length=pieces.max_length, classes=names, pieces=pieces
    )
    expected = _probe_logits(original, tokenizer, pieces)  # With any adapters not yet merged.

    hooked: HookedModel
    if architecture in ENCODERS:
        hooked = HookedEncoder(model, tokenizer, task)
    else:
        hooked = _as_hooked_transformer(model, task)
    _require_same_answers(hooked, expected)
    return hooked
