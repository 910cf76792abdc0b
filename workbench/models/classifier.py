"""A decoder classifier that was tuned with transformers or peft."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import nn
from transformer_lens import HookedTransformer
from transformers import AutoModelForSequenceClassification, PreTrainedTokenizerFast

from workbench.data.dataset import Dataset, Split
from workbench.data.pieces import Pieces
from workbench.data.stored_task import label_rules
from workbench.data.task import Task
from workbench.data.tokens import as_strings
from workbench.errors import WorkbenchError, expect
from workbench.models.build import with_task
from workbench.models.lens import as_hooked, filled, read_model
from workbench.models.pretrained import (
    check_architecture,
    find_folder,
    has_tokenizer,
    read_json,
    read_tokenizer,
)


def _read_adapter(folder: Path) -> Any:
    """A folder of peft's, on top of the base that it names."""
    try:
        from peft import PeftModel
    except ImportError:
        raise WorkbenchError(f"{folder} holds peft's adapters: pip install peft.") from None
    try:
        with safe_open(folder / "adapter_model.safetensors", "pt") as file:
            heads = [file.get_tensor(k) for k in [*file.keys()] if k.endswith("score.weight")]
    except (OSError, SafetensorError) as error:
        raise WorkbenchError(
            f"Cannot read adapter_model.safetensors in {folder}: {error}"
        ) from None
    if not heads:
        raise WorkbenchError(f"{folder} has no head: tune with peft's task_type='SEQ_CLS'.")
    base = find_folder(str(read_json(folder / "adapter_config.json")["base_model_name_or_path"]))
    model = read_model(AutoModelForSequenceClassification, base, True, num_labels=len(heads[0]))
    with torch.random.fork_rng([]):
        return PeftModel.from_pretrained(model, folder, torch_device="cpu")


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
    kind = model.config.problem_type
    if model.score.out_features < 2 or kind not in (None, "single_label_classification"):
        raise WorkbenchError("A classifier must choose one of two or more classes.")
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
    folder = None
    if isinstance(folder_or_model, nn.Module):
        model = copy.deepcopy(folder_or_model)
    elif ((folder := Path(folder_or_model).expanduser()) / "adapter_config.json").exists():
        model = _read_adapter(folder)
    else:
        folder = find_folder(os.fspath(folder_or_model))
        model = read_model(AutoModelForSequenceClassification, folder)
    model = _plain(model)
    if tokenizer is None:
        if not model.name_or_path:
            raise WorkbenchError("This model was not loaded from anywhere: pass its tokenizer=.")
        at_hand = folder and has_tokenizer(folder)
        tokenizer = read_tokenizer(
            folder if folder and at_hand else find_folder(model.name_or_path)
        )
    head = model.score.weight.detach().T
    labels = [str(label) for _, label in sorted(model.config.id2label.items())]
    names = labels if classes is None else as_strings(classes)
    if not len(names) == len(set(names)) == head.shape[1]:
        raise WorkbenchError(f"Give {head.shape[1]} different names as classes=, not {names}.")

    name, pieces = "classifier", _pieces(tokenizer, model.config)
    rules = label_rules(name, Dataset(Split([], [])))
    task = Task(name, (), pieces.max_length, rules, classes=names, pieces=pieces)
    body = as_hooked(model.base_model)
    bias = head.new_zeros(len(names)) if model.score.bias is None else model.score.bias.detach()
    tensors = {**dict(body.named_parameters()), "unembed.W_U": head, "unembed.b_U": bias}
    return with_task(filled(body.cfg, tensors), task)
