"""Models of the transformers library, as its own loaders and peft's read them.

Only safetensors are read, and none of a model's own code is run.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from workbench.errors import WorkbenchError
from workbench.models.pretrained import (
    ADAPTER_CONFIG,
    adapter_contents,
    adapter_vocab_size,
    folder_under_adapters,
    has_tokenizer,
    locate_folder,
    names_in_order,
    read_json,
    read_tokenizer,
    settings_beside_adapters,
)

HEADS = "score", "classifier", "pre_classifier", "classification_head", "pooler", "head"
"""The modules that transformers adds to a base model to make a classifier of it."""
_GIVE_TOKENIZER = "pass its tokenizer=, or for an audit put both in a transformers pipeline."


@contextmanager
def quietly() -> Iterator[None]:
    """Hide transformers' warnings and bars, and afterwards restore torch's CPU random state."""
    log = transformers.logging
    level = log.get_verbosity()
    had_bars = log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        log.set_verbosity(level)
        if had_bars:
            log.enable_progress_bar()


def _is_in(modules: Sequence[str], weight_name: str) -> bool:
    """Whether a weight lies, at any depth, within a module that has one of these names."""
    return any(module in modules for module in weight_name.split("."))


def read_model(auto_class: Any, folder: Path, may_lack: Sequence[str] = (), **settings: Any) -> Any:
    """`auto_class.from_pretrained`, in float32. The files may lack only the modules in `may_lack`.

    The model's `untrained_weights` names the weights that the files lack or have in another shape.
    """
    settings |= {"use_safetensors": True, "trust_remote_code": False, "dtype": torch.float32}
    try:
        with quietly():
            model, report = auto_class.from_pretrained(folder, output_loading_info=True, **settings)
    except Exception as error:  # Damaged files fail in many different ways.
        raise WorkbenchError(f"Cannot read the model in {folder}: {error}") from None
    untrained = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    missing = [name for name in untrained if not _is_in(may_lack, name)]
    missing_from_body = [name for name in missing if not _is_in(HEADS, name)]
    if missing_from_body:
        raise WorkbenchError(f"The weights in {folder} lack {min(missing_from_body)}.")
    if missing:
        raise WorkbenchError(
            f"{folder} is not a classifier: it has no trained head. Tune it on your labels first."
        )
    model.untrained_weights = untrained
    return model


def _head_in_adapter(folder: Path) -> tuple[list[str], int]:
    """The head's modules that peft saved, and the number of classes."""
    names, n_classes = adapter_contents(folder)
    whole_weights = [name for name in names if "lora_" not in name]
    modules = [head for head in HEADS if any(_is_in([head], name) for name in whole_weights)]
    return modules, n_classes


def _require_repeatable_start(folder: Path) -> None:
    """Refuse adapters that were started by the fast form of PiSSA.

    PiSSA moves part of the base's weights into the adapters, and peft does so again on loading.
    The fast form draws random numbers, so loading would leave other base weights than training had.
    """
    start = read_json(folder / ADAPTER_CONFIG).get("init_lora_weights")
    if str(start).startswith("pissa_niter"):
        raise WorkbenchError(
            f"The adapters in {folder} were started with {start}, which changed the base's weights "
            "at random, and those were not saved. Give the trained model itself, or save it with "
            "model.merge_and_unload().save_pretrained(folder)."
        )


def _read_adapted(folder: Path) -> Any:
    """A folder of peft's, on top of the base that it names. The adapters are not merged."""
    try:
        from peft import PeftModel
    except ImportError:
        raise WorkbenchError(f"{folder} holds peft's adapters: pip install peft.") from None
    _require_repeatable_start(folder)
    saved_modules, n_classes = _head_in_adapter(folder)
    settings = settings_beside_adapters(folder)
    pad_token = settings.pop("pad_token_id", None)  # The base's embedding may lack this token.
    model = read_model(
        transformers.AutoModelForSequenceClassification,
        folder_under_adapters(folder),
        may_lack=saved_modules,
        num_labels=n_classes,
        ignore_mismatched_sizes=True,  # The base may have a head for other classes.
        **settings,
    )
    vocab_size = adapter_vocab_size(folder)
    try:
        with quietly():
            if vocab_size:
                model.resize_token_embeddings(vocab_size, mean_resizing=False)
            if pad_token is not None:
                model.config.pad_token_id = pad_token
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
    origin = locate_folder(model.name_or_path)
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


def float32_copy(model: Any) -> Any:
    """A copy on the CPU, in evaluation mode."""
    return copy.deepcopy(model).to("cpu", torch.float32).eval()


def _separate_repeated_layers(adapted: Any) -> None:
    """Give each copy that peft's `layer_replication` made its own weights to merge into.

    The copies share their weights, but not their adapters.
    """
    for config in adapted.peft_config.values():
        if getattr(config, "layer_replication", None):
            config.layer_replication = None
            for module in adapted.modules():
                for name, weight in list(module.named_parameters(recurse=False)):
                    setattr(module, name, nn.Parameter(weight.detach().clone()))


def _add_missing_biases(adapted: Any) -> None:
    """Give a bias of zeros to each layer that has none for its `lora_bias` to merge into."""
    for module in adapted.modules():
        lora_bias = getattr(module, "lora_bias", None)
        if isinstance(lora_bias, dict) and any(lora_bias.values()):
            layer = module.get_base_layer()
            if layer.bias is None:
                layer.bias = nn.Parameter(torch.zeros(layer.out_features))


def merged_copy(model: Any) -> Any:
    """A float32 copy on the CPU, with any adapters merged. Unmergeable adapters are refused."""
    plain = float32_copy(model)
    if hasattr(plain, "merge_and_unload"):
        _separate_repeated_layers(plain)
        _add_missing_biases(plain)
        with suppress(NotImplementedError, ValueError):  # An unmerged model is refused below.
            plain = plain.merge_and_unload()
    if hasattr(plain, "active_peft_config"):
        raise WorkbenchError(
            f"The tuning of this {type(plain).__name__} cannot be merged into its weights. Give an "
            "AutoModelForSequenceClassification, or a LoRA PeftModel."
        )
    return plain


def read_merged(folder: Path) -> Any:
    """The folder's classifier, with any adapters merged into its weights."""
    model = read_classifier(folder)
    return merged_copy(model) if (folder / ADAPTER_CONFIG).exists() else model


def name_classes(classifier: Any, classes: Sequence[str]) -> None:
    """Record the classes of a classifier whose last layer has a row for each."""
    classifier.config.id2label = dict(enumerate(classes))
    classifier.config.label2id = {name: place for place, name in enumerate(classes)}
    classifier.config.problem_type = "single_label_classification"
    classifier.num_labels = len(classes)
