"""Models of the transformers library, as its own loaders and peft's read them.

Only safetensors are read, and none of a model's own code is run.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError, safe_open

from workbench.errors import WorkbenchError
from workbench.models.pretrained import (
    ADAPTER_CONFIG,
    find_any_folder,
    has_tokenizer,
    read_json,
    read_tokenizer,
)

_HEADS = "score", "classifier", "pre_classifier", "classification_head", "pooler"
"""The modules that transformers adds to a base model to make a classifier of it."""
_LAST_LAYERS = "score.weight", ".classifier.weight", "classifier.out_proj.weight"
"""The weights that have a row for each class."""
_GIVE_TOKENIZER = "pass its tokenizer=, or for an audit put both in a transformers pipeline."


@contextmanager
def _quietly() -> Iterator[None]:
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


def _is_in_head(weight_name: str) -> bool:
    return any(module in _HEADS for module in weight_name.split("."))


def read_model(kind: Any, folder: Path, new_head: bool = False, **settings: Any) -> Any:
    """`kind.from_pretrained`, in float32. The files may lack only a `new_head`."""
    settings |= {"use_safetensors": True, "trust_remote_code": False, "dtype": torch.float32}
    try:
        with _quietly():
            model, report = kind.from_pretrained(folder, output_loading_info=True, **settings)
    except Exception as error:  # Damaged files fail in many different ways.
        raise WorkbenchError(f"Cannot read the model in {folder}: {error}") from None
    missing = report["missing_keys"]
    missing_from_body = [name for name in missing if not _is_in_head(name)]
    if missing_from_body:
        raise WorkbenchError(f"The weights in {folder} lack {min(missing_from_body)}.")
    if missing and not new_head:
        raise WorkbenchError(
            f"{folder} is not a classifier: it has no trained head. Tune it on your labels first."
        )
    return model


def _classes_in_adapter(folder: Path) -> int:
    """How many classes the head has. peft saves its weights, and not that number."""
    try:
        with safe_open(folder / "adapter_model.safetensors", "pt") as file:
            names = [name for name in list(file.keys()) if name.endswith(_LAST_LAYERS)]
            sizes = [file.get_slice(name).get_shape()[0] for name in names]
    except (OSError, SafetensorError) as error:
        raise WorkbenchError(
            f"Cannot read adapter_model.safetensors in {folder}: {error}"
        ) from None
    if not sizes:
        raise WorkbenchError(f"{folder} has no head: tune with peft's task_type='SEQ_CLS'.")
    return int(sizes[0])


def _read_adapted(folder: Path) -> Any:
    """A folder of peft's, on top of the base that it names. The adapters are not merged."""
    try:
        from peft import PeftModel
    except ImportError:
        raise WorkbenchError(f"{folder} holds peft's adapters: pip install peft.") from None
    adapter = read_json(folder / ADAPTER_CONFIG)
    base = find_any_folder(str(adapter["base_model_name_or_path"]), adapter.get("revision"))
    settings = {"num_labels": _classes_in_adapter(folder)}
    if (folder / "config.json").exists():  # Only this file can name the classes.
        saved = read_json(folder / "config.json")
        kept = "id2label", "problem_type", "pad_token_id"
        settings |= {key: saved[key] for key in kept if saved.get(key) is not None}
    kind = transformers.AutoModelForSequenceClassification
    model = read_model(kind, base, new_head=True, **settings)
    try:
        with _quietly():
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
    origin = find_any_folder(model.name_or_path)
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
    """In the order of the logits. The keys of `id2label` may be numbers or text."""
    name_of = {int(place): str(name) for place, name in config.id2label.items()}
    return [name_of[place] for place in sorted(name_of)]
