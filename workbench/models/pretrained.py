"""A pretrained model's files: where they are, and whether they are the ones that a run tuned.

Only JSON, safetensors and tokenizers are read: never a pickle, and never a model's own code.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from workbench.data.classes import TRUTH, cannot_tell_true, class_index
from workbench.errors import WorkbenchError, expect
from workbench.models.families import ENCODERS, check_architecture
from workbench.settings import Count, Settings, optional

SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
"""The default for English text. It is 90 MB, under the Apache 2.0 licence."""
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_VOCABULARIES = (
    *("tokenizer.json", "vocab.json", "vocab.txt"),
    *("tokenizer.model", "spiece.model", "spm.model", "sentencepiece.bpe.model"),
)
ADAPTER_CONFIG = "adapter_config.json"
"""The file by which a folder of peft's adapters is known."""
_ADAPTER_WEIGHTS = "adapter_model.safetensors"
_LAST_LAYERS = "score.weight", ".classifier.weight", "classifier.out_proj.weight"
"""How the weights with a row for each class end. The dot keeps out `pre_classifier.weight`."""
_EMBEDDINGS = {"wte", "embed_in", "embed_tokens", "word_embeddings", "tok_embeddings", "shared"}
"""The modules that have a row for each token."""
_KEPT_BESIDE_ADAPTERS = "id2label", "problem_type", "pad_token_id"
"""Settings of a classifier that peft does not save, but a `config.json` in its folder may give."""
_LAYER_COUNTS = "n_layer", "n_layers", "num_hidden_layers"
"""What different architectures' configs call the number of layers."""
_FILES = (
    *("model*.safetensors", "model.safetensors.index.json", *_VOCABULARIES, "merges.txt"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("config.json", ADAPTER_CONFIG, _ADAPTER_WEIGHTS),
)


class Base(Settings):
    """A pretrained model, as a run records it. `find_base` makes one."""

    name: str
    """A hub name as it was given, or a folder's whole path."""
    checksum: str
    """A SHA-256 of the weights and of the settings in `config.json`."""
    architecture: str
    n_layers: Count
    n_heads: Count
    d_model: Count
    n_ctx: Count
    commit: str | None = optional()
    """Of a hub model. Its name may later move to other weights."""
    classes: tuple[str, ...] | None = optional()
    """Of a classifier, whose head the runs start from."""

    @property
    def is_encoder(self) -> bool:
        return self.architecture in ENCODERS


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise WorkbenchError(f"Cannot read a model's {path}: {reason}.") from None


def _weight_files(folder: Path) -> list[Path]:
    """Where the weights should be: in one file, or in the shards that the folder's index lists."""
    single_file = folder / "model.safetensors"
    index = folder / "model.safetensors.index.json"
    if single_file.exists() or not index.exists():
        return [single_file]
    shards = set(read_json(index).get("weight_map", {}).values())
    return [folder / shard for shard in sorted(shards)]


def _require_weights(folder: Path, name: str) -> None:
    """Refuse a folder that lacks a file of weights. `name` is what the error calls the model."""
    for path in _weight_files(folder):
        if not path.is_file():
            raise WorkbenchError(
                f"{name!r} has no {path.name}. Weights in other formats can run code, and are not "
                "read: if you trust them, load the model yourself and call save_pretrained."
            )


def has_tokenizer(folder: Path) -> bool:
    return any((folder / name).exists() for name in _VOCABULARIES)


def _download(name: str, revision: str | None, needs_hooks: bool) -> Path:
    """The folder of a hub model.

    A whole copy on this machine is used as it is, so that no network is needed and nothing changes.
    """
    import huggingface_hub as hub
    from huggingface_hub import errors

    fetch = partial(hub.hf_hub_download, name, revision=revision)
    with suppress(OSError, ValueError):  # There is no copy here, or its index is damaged.
        folder = Path(fetch("config.json", local_files_only=True)).parent
        files = _weight_files(folder)
        if files and all(path.is_file() for path in files) and has_tokenizer(folder):
            return folder
    try:
        if needs_hooks:  # Refuse before the weights are fetched. Adapters have no config.json.
            with suppress(errors.RemoteEntryNotFoundError):
                settings = read_json(Path(fetch("config.json")))
                check_architecture(settings.get("model_type"), name)
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=list(_FILES)))
    except WorkbenchError:
        raise
    except Exception as error:  # Each version of the client has its own errors.
        response = getattr(error.__cause__ or error, "response", None)
        status = getattr(response, "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise WorkbenchError(
                f"There is no folder {name!r} in {Path.cwd()}, and the Hugging Face hub offers no "
                "model of that name. If it is private or gated, log in with `hf auth login`."
            ) from None
        raise WorkbenchError(
            f"{name!r} is not on this machine, and could not be downloaded from the Hugging Face "
            f"hub ({type(error).__name__}). Check the network and the disk, or give a folder."
        ) from error


def locate_folder(name: str, revision: str | None = None, needs_hooks: bool = False) -> Path:
    """The folder of this name, or else the hub's model, which is downloaded once.

    A relative folder that holds no model, such as an `out=` that was named after a hub model, does
    not hide that hub model.
    """
    folder = Path(name).expanduser()
    holds_model = any((folder / file).exists() for file in ("config.json", ADAPTER_CONFIG))
    is_plainly_a_folder = folder.is_absolute() and folder.is_dir()
    if not holds_model and not is_plainly_a_folder:
        return _download(name, revision, needs_hooks)
    return folder


def find_folder(name: str, revision: str | None = None, needs_hooks: bool = False) -> Path:
    """`locate_folder`, for a model whose weights are to be read.

    A folder of adapters is returned unchecked. Any other folder must have its weights in
    safetensors, and with `needs_hooks`, an architecture that can be hooked.
    """
    folder = locate_folder(name, revision, needs_hooks)
    if (folder / ADAPTER_CONFIG).exists():
        return folder
    architecture = read_json(folder / "config.json").get("model_type")
    if needs_hooks:
        check_architecture(architecture, name)
    _require_weights(folder, name)
    return folder


def folder_under_adapters(folder: Path) -> Path:
    """The model that a folder of peft's adapters goes on top of; or any other folder itself."""
    if not (folder / ADAPTER_CONFIG).exists():
        return folder
    adapter = read_json(folder / ADAPTER_CONFIG)
    return find_folder(str(adapter["base_model_name_or_path"]), adapter.get("revision"))


def _adapter_shapes(folder: Path) -> dict[str, list[int]]:
    """The shape of each weight that peft saved."""
    try:
        with safe_open(folder / _ADAPTER_WEIGHTS, "np") as file:
            names = list(file.keys())
            return {name: file.get_slice(name).get_shape() for name in names}
    except (OSError, SafetensorError) as error:
        raise WorkbenchError(f"Cannot read {_ADAPTER_WEIGHTS} in {folder}: {error}") from None


def adapter_contents(folder: Path) -> tuple[list[str], int]:
    """The names of the weights that peft saved, and the number of classes.

    peft does not record that number, so it is read from the shape of the head.
    """
    shapes = _adapter_shapes(folder)
    for name, shape in shapes.items():
        if name.endswith(_LAST_LAYERS):
            return list(shapes), int(shape[0])
    raise WorkbenchError(f"{folder} has no head: tune with peft's task_type='SEQ_CLS'.")


def adapter_vocab_size(folder: Path) -> int | None:
    """The number of rows in the embedding that peft saved, or None if it saved no embedding.

    peft saves the whole embedding once a token has been added.
    """
    for name, shape in _adapter_shapes(folder).items():
        if name.endswith(".weight") and not _EMBEDDINGS.isdisjoint(name.split(".")):
            return int(shape[0])
    return None


def settings_beside_adapters(folder: Path) -> dict[str, Any]:
    """What a `config.json` in a folder of peft's says of the classifier, if there is one."""
    if not (folder / "config.json").exists():
        return {}
    saved = read_json(folder / "config.json")
    return {key: saved[key] for key in _KEPT_BESIDE_ADAPTERS if saved.get(key) is not None}


def settings_in(folder: Path) -> dict[str, Any]:
    """The settings in a model's `config.json`.

    For a folder of peft's they are the base's settings, updated with what tuning changed: the
    classes, the padding token, the size of the vocabulary and the number of layers.
    """
    settings = read_json(folder_under_adapters(folder) / "config.json")
    if not (folder / ADAPTER_CONFIG).exists():
        return settings
    settings |= settings_beside_adapters(folder)
    vocab_size = adapter_vocab_size(folder)
    if vocab_size:
        settings["vocab_size"] = vocab_size
    layer_ranges = read_json(folder / ADAPTER_CONFIG).get("layer_replication")
    if layer_ranges:
        n_layers = sum(stop - start for start, stop in layer_ranges)
        settings |= dict.fromkeys(_LAYER_COUNTS, n_layers)
    return settings


def placeholders(count: int) -> list[str]:
    """What transformers calls classes that nobody named."""
    return [f"LABEL_{place}" for place in range(count)]


def names_in_order(id2label: dict[Any, Any]) -> list[str]:
    """The classes' names in the order of the logits. The keys may be numbers, or digits as text."""
    name_of = {int(place): str(name) for place, name in id2label.items()}
    return [name_of[place] for place in sorted(name_of)]


def own_class_places(base: Base, classes: Sequence[str]) -> list[int] | None:
    """For each of a classifier's own classes, its place in `classes`; None if the two sets differ.

    It is None, too, for a base that is no classifier. `LABEL_0` and so on match `classes` that are
    the numbers from 0, or False and True.
    """
    own_classes = base.classes or ()
    numbers = [str(place) for place in range(len(own_classes))]
    is_unnamed = list(own_classes) == placeholders(len(own_classes))
    if is_unnamed and list(classes) in (numbers, list(TRUTH)):
        own_classes = tuple(numbers)
    if cannot_tell_true(own_classes, classes):
        return None
    try:
        places = [class_index(name, classes) for name in own_classes]
    except WorkbenchError:
        return None
    has_each_class_once = sorted(places) == list(range(len(classes)))
    return places if has_each_class_once else None


def _classes_in(folder: Path) -> list[str] | None:
    """The classes of a sequence classifier. None for any other model."""
    settings = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
    names = names_in_order(settings.get("id2label") or {})
    if (folder / ADAPTER_CONFIG).exists():
        if names:
            return names
        _, n_classes = adapter_contents(folder)
        return placeholders(n_classes)
    kinds = settings.get("architectures") or []
    if any(kind.endswith("ForSequenceClassification") for kind in kinds):
        return names or placeholders(2)  # transformers does not save its default of two classes.
    return None


@cache
def _digest(path: Path, *version: int) -> str:
    """A file's SHA-256. `version` is its size and times, so that a changed file is read again."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksum(folder: Path, name: str) -> str:
    """A SHA-256 of a model's settings and weights, with any adapters."""
    base_folder = folder_under_adapters(folder)
    settings = read_json(base_folder / "config.json")
    settings.pop("transformers_version", None)
    _require_weights(base_folder, name)
    files = _weight_files(base_folder)
    if base_folder != folder:
        files += [folder / ADAPTER_CONFIG, folder / _ADAPTER_WEIGHTS]
    digests = []
    for path in files:
        stat = path.stat()
        digests.append(_digest(path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return hashlib.sha256(json.dumps([settings, digests], sort_keys=True).encode()).hexdigest()


def _is_from_hub(folder: Path) -> bool:
    """Whether the folder is in the hub's cache, which keeps each commit in `snapshots/COMMIT`."""
    return folder.parent.name == "snapshots"


def find_base(name: str | os.PathLike[str]) -> Base:
    """The pretrained model that a hub name or a folder holds now.

    A folder is recorded by its whole path, so that a population opens from anywhere.
    """
    expect(name, str | os.PathLike, "a pretrained model's hub name or folder")
    name = os.fspath(name)
    folder = find_folder(name, needs_hooks=True)
    is_folder = folder == Path(name).expanduser()
    settings = settings_in(folder)
    check_architecture(settings.get("model_type"), name)

    def setting(*spellings: str) -> Any:
        return next((settings[key] for key in spellings if key in settings), None)

    return Base(
        name=str(folder.resolve()) if is_folder else name,
        checksum=_checksum(folder, name),
        architecture=settings["model_type"],
        n_layers=setting(*_LAYER_COUNTS),
        n_heads=setting("n_head", "n_heads", "num_attention_heads"),
        d_model=setting("n_embd", "dim", "hidden_size"),
        n_ctx=setting("n_positions", "max_position_embeddings"),
        commit=None if is_folder else folder.name,  # A cached folder is named for its commit.
        classes=_classes_in(folder),
    )


def _places_to_look(base: Base) -> Iterator[Path]:
    """The base's folder or recorded commit, and then that model's other commits on this machine."""
    folder = find_folder(base.name, base.commit)
    yield folder
    if _is_from_hub(folder):
        yield from sorted(set(folder.parent.iterdir()) - {folder})


def folder_of(base: Base) -> Path:
    """The folder whose files have the base's checksum. A hub model is downloaded if need be.

    A name can move to other weights, so it is an error if no folder has that checksum.
    """
    checksums = []
    for folder in _places_to_look(base):
        with suppress(WorkbenchError):  # Only some files of another commit may be here.
            checksums.append(_checksum(folder, base.name))
            if checksums[-1] == base.checksum:
                return folder
    current = checksums[0][:12] if checksums else "unknown"
    raise WorkbenchError(
        f"{base.name!r} has changed since these runs were tuned: its checksum was "
        f"{base.checksum[:12]}, and is now {current}. Their adapters fit only the old model, so "
        "put that back. Their tables are not affected."
    )


def read_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    if not has_tokenizer(folder):
        raise WorkbenchError(f"{folder} has no tokenizer: call tokenizer.save_pretrained on it.")
    try:
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Damaged files fail in many different ways.
        raise WorkbenchError(f"Cannot read the tokenizer in {folder}: {error}") from None
