"""A pretrained model's files: where they are, and whether they are the ones that a run tuned.

Only JSON, safetensors and tokenizers are read: never a pickle, and never a model's own code.
"""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, get_args

from workbench.data.pieces import Pieces
from workbench.errors import WorkbenchError, expect
from workbench.settings import Count, Settings

Architecture = Literal["gpt2", "gpt_neox", "qwen2", "llama"]
_VOCABULARIES = (
    *("tokenizer.json", "vocab.json", "vocab.txt"),
    *("tokenizer.model", "spiece.model", "spm.model", "sentencepiece.bpe.model"),
)
ADAPTER_CONFIG = "adapter_config.json"
"""The file by which a folder of peft's adapters is known."""
_FILES = (
    *("model*.safetensors", "model.safetensors.index.json", *_VOCABULARIES, "merges.txt"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("config.json", ADAPTER_CONFIG, "adapter_model.safetensors"),
)


class Base(Settings):
    """A pretrained model, as a run records it. `find_base` makes one."""

    name: str
    """A hub name or a folder, as it was given."""
    checksum: str
    """A SHA-256 of the weights and of the settings in `config.json`."""
    architecture: Architecture
    n_layers: Count
    n_heads: Count
    d_model: Count
    n_ctx: Count


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise WorkbenchError(f"Cannot read a model's {path}: {reason}.") from None


def check_architecture(kind: object, name: str) -> None:
    if kind not in get_args(Architecture):
        raise WorkbenchError(
            f"{name!r} is a {kind} model. Only decoders of the GPT-2, GPT-NeoX, Qwen2 and Llama "
            "architectures can be used, such as distilgpt2; an encoder such as BERT cannot."
        )


def _weight_files(folder: Path, name: str) -> list[Path]:
    files, index = [folder / "model.safetensors"], folder / "model.safetensors.index.json"
    if index.exists() and not files[0].exists():
        files = [folder / f for f in sorted(set(read_json(index).get("weight_map", {}).values()))]
    if missing := [path.name for path in files if not path.is_file()]:
        raise WorkbenchError(
            f"{name!r} has no {missing[0]}. Weights in other formats can run code, and are not "
            "read: if you trust them, load the model yourself and call save_pretrained."
        )
    return files


def has_tokenizer(folder: Path) -> bool:
    return any((folder / name).exists() for name in _VOCABULARIES)


def _download(name: str, revision: str | None, decoders_only: bool) -> Path:
    """The copy on this machine if it is whole, so that no network is needed and nothing changes."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    fetch = partial(hub.hf_hub_download, name, revision=revision)
    with suppress(OSError, ValueError):
        folder = Path(fetch("config.json", local_files_only=True)).parent
        if _weight_files(folder, name) and has_tokenizer(folder):
            return folder
    try:
        if decoders_only:  # Before the weights are fetched.
            check_architecture(read_json(Path(fetch("config.json"))).get("model_type"), name)
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=list(_FILES)))
    except WorkbenchError:
        raise
    except Exception as error:  # Each version of the client has its own errors.
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise WorkbenchError(
                f"There is no folder {name!r} in {Path.cwd()}, and the Hugging Face hub offers no "
                "model of that name. If it is private or gated, log in with `hf auth login`."
            ) from None
        raise WorkbenchError(
            f"{name!r} is not on this machine, and could not be downloaded from the Hugging Face "
            f"hub ({type(error).__name__}). Check the network and the disk, or give a folder."
        ) from error


def find_any_folder(name: str, revision: str | None = None, decoders_only: bool = False) -> Path:
    """The folder of this name, or else the hub's model, which is downloaded once."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _download(name, revision, decoders_only)
    if (folder / ADAPTER_CONFIG).exists() and not decoders_only:
        return folder
    architecture = read_json(folder / "config.json").get("model_type")
    if decoders_only:
        check_architecture(architecture, name)
    _weight_files(folder, name)
    return folder


def find_folder(name: str) -> Path:
    """The folder of a decoder that can be a `HookedTransformer`."""
    return find_any_folder(name, decoders_only=True)


@cache
def _digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def find_base(name: str | os.PathLike[str]) -> Base:
    """The pretrained model that a hub name or a folder holds now."""
    expect(name, str | os.PathLike, "a pretrained model's hub name or folder")
    folder = find_folder(name := os.fspath(name))
    settings = read_json(folder / "config.json")
    settings.pop("transformers_version", None)
    stats = {path.resolve(): path.stat() for path in _weight_files(folder, name)}
    digests = [_digest(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats.items()]
    return Base(
        name=name,
        checksum=hashlib.sha256(
            json.dumps([settings, digests], sort_keys=True).encode()
        ).hexdigest(),
        architecture=settings["model_type"],
        n_layers=settings.get("n_layer", settings.get("num_hidden_layers")),
        n_heads=settings.get("n_head", settings.get("num_attention_heads")),
        d_model=settings.get("n_embd", settings.get("hidden_size")),
        n_ctx=settings.get("n_positions", settings.get("max_position_embeddings")),
    )


def folder_of(base: Base) -> Path:
    """Where the base is, unless it has changed."""
    if (found := find_base(base.name).checksum) != base.checksum:
        raise WorkbenchError(
            f"{base.name!r} has changed since these runs were tuned: its checksum was "
            f"{base.checksum[:12]}, and is now {found[:12]}. Their adapters fit only the old "
            "model, so put that back. Their tables are not affected."
        )
    return find_folder(base.name)


def read_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    if not has_tokenizer(folder):
        raise WorkbenchError(f"{folder} has no tokenizer: call tokenizer.save_pretrained on it.")
    try:
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Damaged files fail in many different ways.
        raise WorkbenchError(f"Cannot read the tokenizer in {folder}: {error}") from None


def base_alphabet(base: Base) -> Pieces:
    """The base's own tokens: its start mark (or else its end mark), the text, and its end mark."""
    folder = folder_of(base)
    tokenizer, d_vocab = read_tokenizer(folder), read_json(folder / "config.json")["vocab_size"]
    if (end := tokenizer.eos_token_id) is None:
        raise WorkbenchError(f"The tokenizer of {base.name!r} has no end mark to read answers at.")
    start = end if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    definition = tokenizer.backend_tokenizer.to_str()
    return Pieces.of_hub(definition, base.n_ctx - 2, [start], [end], end, d_vocab)
