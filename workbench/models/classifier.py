"""A decoder classifier that was tuned with transformers or peft."""

import copy
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from transformer_lens import HookedTransformer
from transformers import PreTrainedTokenizerFast

from workbench.data.pieces import Pieces
from workbench.data.task import Task
from workbench.data.tokens import as_strings
from workbench.errors import WorkbenchError, expect
from workbench.models.build import with_task
from workbench.models.lens import as_hooked, filled
from workbench.models.loading import (
    class_names,
    read_classifier,
    require_single_label,
    tokenizer_for,
)
from workbench.models.pretrained import check_architecture, find_any_folder


def _plain(model: Any) -> Any:
    """In float32 on the CPU, with any adapters merged. It changes `model`."""
    model = model.to("cpu", torch.float32).eval()
    if hasattr(model, "merge_and_unload"):
        model = model.merge_and_unload()
    config = getattr(model, "config", None)
    check_architecture(getattr(config, "model_type", "custom"), type(model).__name__)
    if hasattr(model, "active_peft_config") or not isinstance(
        getattr(model, "score", 0), nn.Linear
    ):
        raise WorkbenchError(
            f"This {type(model).__name__} is not a sequence classifier whose tuning can be merged "
            "into its weights. Give an AutoModelForSequenceClassification, or a LoRA PeftModel."
        )
    require_single_label(model.config)
    return model


def _pieces(tokenizer: Any, config: Any) -> Pieces:
    """The tokenizer's own frame. transformers reads the last token that is not padding."""
    expect(tokenizer, PreTrainedTokenizerFast, "a tokenizer, as AutoTokenizer gives")
    found = tokenizer("a", return_special_tokens_mask=True)
    ids, added = found["input_ids"], found["special_tokens_mask"]
    opening, closing = ids[: added.index(0)], ids[len(ids) - added[::-1].index(0) :]
    pads = config.pad_token_id, tokenizer.pad_token_id, tokenizer.eos_token_id
    if (pad := next((token for token in pads if token is not None), None)) is None:
        raise WorkbenchError("The tokenizer needs a pad_token.")
    while closing[-1:] == [pad] and pads[:2] != (None, None):
        closing.pop()
    length = config.max_position_embeddings - len(opening) - len(closing)
    definition = tokenizer.backend_tokenizer.to_str()
    return Pieces.of_hub(definition, length, opening, closing, pad, config.vocab_size, True)


@torch.inference_mode(False)
def from_transformers(
    folder_or_model: str | os.PathLike[str] | nn.Module,
    tokenizer: Any = None,
    classes: Sequence[str] | None = None,
) -> HookedTransformer:
    """A classifier that you tuned with transformers or peft, as a `HookedTransformer` on the CPU.

    It reads text as its tokenizer does, and gives the same logits. Your model is not changed.

    Args:
        folder_or_model: A GPT-2, GPT-NeoX, Qwen2 or Llama sequence classifier: the model, a folder
            that `save_pretrained` wrote, or a hub name. Only safetensors are read, and no code.
        tokenizer: By default the folder's, or else that of the model that it was tuned from.
        classes: Their names, in the order of the logits. By default the model's `id2label`, which
            peft does not save.
    """
    expect(folder_or_model, str | os.PathLike | nn.Module, "a model, its folder or its hub name")
    if isinstance(folder_or_model, nn.Module):
        model = _plain(copy.deepcopy(folder_or_model))
        folder = None
    else:
        folder = find_any_folder(os.fspath(folder_or_model))
        model = _plain(read_classifier(folder))
    if tokenizer is None:
        tokenizer = tokenizer_for(model, folder)
    head = model.score.weight.detach().T
    labels = class_names(model.config)
    names = labels if classes is None else as_strings(classes)
    if not len(names) == len(set(names)) == head.shape[1]:
        raise WorkbenchError(f"Give {head.shape[1]} different names as classes=, not {names}.")

    name, pieces = "classifier", _pieces(tokenizer, model.config)
    task = Task(name, (), pieces.max_length, classes=names, pieces=pieces)
    body = as_hooked(model.base_model)
    bias = head.new_zeros(len(names)) if model.score.bias is None else model.score.bias.detach()
    tensors = {**dict(body.named_parameters()), "unembed.W_U": head, "unembed.b_U": bias}
    return with_task(filled(body.cfg, tensors), task)
