"""Models of the transformers library, as its own loaders and peft's read them.

Only safetensors are read, and none of a model's own code is run.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from workbench.errors import WorkbenchError
from workbench.models.pretrained import (
    ADAPTER_CONFIG,
    adapter_contents,
    find_folder,
    folder_under_adapters,
    has_tokenizer,
    names_in_order,
    read_json,
    read_tokenizer,
)

HEADS = "score", "classifier", "pre_classifier", "classification_head", "pooler", "head"
"""The modules that transformers adds to a base model to make a classifier of it."""
_GIVE_TOKENIZER = "pass its tokenizer=, or for an audit put both in a transformers pipeline."


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' reports, and without drawing from the process's random numbers."""
    log = transformers.logging
    level = log.get_verbosity()
    had_bars = log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        log.set_verbosity(level)
        if had_bars:
            log.enable_progress_bar()


def _is_in(modules: Sequence[str], weight_name: str) -> bool:
    return any(module in modules for module in weight_name.split("."))


def read_model(kind: Any, folder: Path, may_lack: Sequence[str] = (), **settings: Any) -> Any:
    """`kind.from_pretrained`, in float32. The files may lack only the modules in `may_lack`.

    The model's `untrained_weights` then names the weights that were not in the files.
    """
    settings |= {"use_safetensors": True, "trust_remote_code": False, "dtype": torch.float32}
    try:
        with quietly():
            model, report = kind.from_pretrained(folder, output_loading_info=True, **settings)
    except Exception as error:  # Damaged files fail in many different ways.
        raise WorkbenchError(f"Cannot read the model in {folder}: {error}") from None
    missing = [name for name in report["missing_keys"] if not _is_in(may_lack, name)]
    missing_from_body = [name for name in missing if not _is_in(HEADS, name)]
    if missing_from_body:
        raise WorkbenchError(f"The weights in {folder} lack {min(missing_from_body)}.")
    if missing:
        raise WorkbenchError(
            f"{folder} is not a classifier: it has no trained head. Tune it on your labels first."
        )
    model.untrained_weights = set(report["missing_keys"])
    return model


def _head_in_adapter(folder: Path) -> tuple[list[str], int]:
    """The head's modules that peft saved, and the number of classes."""
    names, n_classes = adapter_contents(folder)
    whole_weights = [name for name in names if "lora_" not in name]
    modules = [head for head in HEADS if any(_is_in([head], name) for name in whole_weights)]
    return modules, n_classes


def _read_adapted(folder: Path) -> Any:
    """A folder of peft's, on top of the base that it names. The adapters are not merged."""
    try:
        from peft import PeftModel
    except ImportError:
        raise WorkbenchError(f"{folder} holds peft's adapters: pip install peft.") from None
    base = folder_under_adapters(folder)
    saved_modules, n_classes = _head_in_adapter(folder)
    settings: dict[str, Any] = {"num_labels": n_classes}
    if (folder / "config.json").exists():  # Only this file can name the classes.
        saved = read_json(folder / "config.json")
        kept = "id2label", "problem_type", "pad_token_id"
        settings |= {key: saved[key] for key in kept if saved.get(key) is not None}
    kind = transformers.AutoModelForSequenceClassification
    model = read_model(kind, base, may_lack=saved_modules, **settings)
    try:
        with quietly():
            return PeftModel.from_pretrained(model, folder, torch_device="cpu")
    except Exception as error:  # As in `read_model`.
        raise WorkbenchError(f"peft cannot load the adapters in {folder}: {error}") from None


def read_classifier(folder: Path) -> Any:
    """The sequence classifier that transformers or peft saved in a folder, of any architecture."""
    if (folder / ADAPTER_CONFIG).exists():
        return _read_adapted(folder)
    return read_model(transformers.AutoModelForSequenceClassification, folder)


def tokenizer_for(model: Any, folder: Path | None = None) -> Any:
    """The folder's tokenizer, or else that of the folder or hub model that `model` came from."""
    if folder and has_tokenizer(folder):
        return read_tokenizer(folder)
    if not model.name_or_path:
        raise WorkbenchError(f"This model was not loaded from anywhere: {_GIVE_TOKENIZER}")
    origin = find_folder(model.name_or_path)
    old_size = read_json(origin / "config.json").get("vocab_size")
    if old_size and old_size != model.config.vocab_size:
        raise WorkbenchError(f"This model's vocabulary has been changed: {_GIVE_TOKENIZER}")
    return read_tokenizer(origin)


def require_single_label(config: Any) -> None:
    if config.num_labels < 2 or config.problem_type not in (None, "single_label_classification"):
        raise WorkbenchError(
            "A classifier must choose one of two or more classes, and this model gives a score, "
            "or several labels at once."
        )


def class_names(config: Any) -> list[str]:
    return names_in_order(config.id2label)


def merged_copy(model: Any) -> Any:
    """In float32 on the CPU, with any adapters merged into its weights. `model` is not changed."""
    plain = copy.deepcopy(model).to("cpu", torch.float32).eval()
    if hasattr(plain, "merge_and_unload"):
        plain = plain.merge_and_unload()
    if hasattr(plain, "active_peft_config"):
        raise WorkbenchError(
            f"The tuning of this {type(plain).__name__} cannot be merged into its weights. Give an "
            "AutoModelForSequenceClassification, or a LoRA PeftModel."
        )
    return plain


def read_merged(folder: Path) -> Any:
    model = read_classifier(folder)
    return merged_copy(model) if (folder / ADAPTER_CONFIG).exists() else model


def name_classes(classifier: Any, classes: Sequence[str]) -> None:
    """Record the classes of a classifier whose last layer has a row for each."""
    classifier.config.id2label = dict(enumerate(classes))
    classifier.config.label2id = {name: place for place, name in enumerate(classes)}
    classifier.config.problem_type = "single_label_classification"
    classifier.num_labels = len(classes)
