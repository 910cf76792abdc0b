"""A model as a folder that transformers loads without this package."""

import copy
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformer_lens import HookedTransformer

from workbench.errors import WorkbenchError
from workbench.models.encoder import HookedEncoder
from workbench.models.export_gpt2 import save_as_gpt2
from workbench.models.export_tuned import as_transformers_decoder
from workbench.models.loading import name_classes, quietly
from workbench.models.usable import require_transformer, require_unhooked, task_of

_DRAFT = ".export-draft"
# All that an export may write.
_FILES = {
    *("README.md", "config.json", "model.safetensors"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
}
_README = """# A text classifier

```python
from transformers import pipeline

classify = pipeline("text-classification", model=folder, truncation=True)
classify(["A text to classify."])
classify([{{"text": "The first text of a pair.", "text_pair": "The second."}}])
```

It reads up to {limit:,} tokens. With `truncation=True`, a longer text is cut.
"""
_TIDY_NOTE = """
It was tuned on texts with single spaces. transformers builds some tokenizers anew, as it does
Qwen2's, and then leaves white space as it is. So pass each text as `" ".join(text.split())`.
"""


def _require_loadable(classifier: Any) -> None:
    """Refuse a weight that the config has no place for: loading would drop it without an error."""
    with torch.device("meta"), quietly():
        as_loaded = type(classifier)(copy.deepcopy(classifier.config))
    extra = dict(classifier.named_parameters()).keys() - as_loaded.state_dict().keys()
    if extra:
        raise WorkbenchError(
            f"A {type(classifier).__name__} has no place for {min(extra)}, such as peft's "
            "lora_bias adds, so transformers could not load this model again."
        )


def save_classifier(classifier: Any, tokenizer: Any, limit: int, folder: Path) -> None:
    """Save a transformers model, and a copy of its tokenizer that knows its limit in tokens."""
    _require_loadable(classifier)
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.model_max_length = limit
    with quietly():
        classifier.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    (folder / "README.md").write_text(_README.format(limit=limit), encoding="utf-8")


def _save(model: HookedTransformer | HookedEncoder, folder: Path) -> None:
    """Save an encoder as it is, and a tuned run's decoder in its base's architecture.

    Any other decoder is saved as a GPT-2, or refused if `describe` cannot put it in our format.
    """
    task = task_of(model)
    base = getattr(model, "tuned_from", None)
    if isinstance(model, HookedEncoder):
        name_classes(model.classifier, task.classes)
        save_classifier(model.classifier, model.tokenizer, task.alphabet.n_ctx, folder)
    elif base:
        classifier, tokenizer = as_transformers_decoder(model, base)
        save_classifier(classifier, tokenizer, task.alphabet.n_ctx, folder)
        if not base.classes:  # Only a base that was no classifier is tuned on tidied texts.
            with (folder / "README.md").open("a", encoding="utf-8") as readme:
                readme.write(_TIDY_NOTE)
    else:
        save_as_gpt2(model, folder)


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A temporary folder, whose files move into `folder` if the block ends without an error.

    An error of the operating system, in the block or in the move, becomes a `WorkbenchError`.
    """
    draft = folder / _DRAFT
    try:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        try:
            yield draft
            for file in list(draft.iterdir()):
                file.replace(folder / file.name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    except Exception as error:
        # The tokenizers and safetensors libraries report an OS error only in words.
        is_os_error = isinstance(error, OSError) or "os error" in str(error)
        if not is_os_error:
            raise
        cause = getattr(error, "strerror", None) or error
        raise WorkbenchError(f"Cannot export to {folder}: {cause}.") from None


def export_model(model: object, path: object) -> Path:
    """Write a folder that transformers' Auto classes load, with the tokenizer, the classes' names
    and the length limit.

    `AutoModelForSequenceClassification` gives each string's logits, a column per class. A tuned run
    keeps its base's architecture. A model that was trained from scratch becomes a GPT-2, and
    `AutoModelForCausalLM` then gives its logits at every position.

    Args:
        model: A run's model, or any transformer that `Population.from_models` accepts.
        path: A new or empty folder. If writing fails, the folder is left empty. If the process is
            killed, call again with the same folder.
    """
    transformer = require_transformer(model, "An export")
    require_unhooked(transformer, "An export")
    if not isinstance(path, str | os.PathLike):
        raise WorkbenchError(f"Expected the path of a folder, not {path!r}.")
    folder = Path(path).expanduser().resolve()
    present = {file.name for file in folder.iterdir()} if folder.is_dir() else set()
    # A draft folder shows that an export was killed here, so that export's files may be replaced.
    replaceable = {*_FILES, _DRAFT} if _DRAFT in present else set()
    if present - replaceable:
        raise WorkbenchError(f"{folder} is not empty: export to a new folder, or delete it.")
    with drafting(folder) as draft:
        _save(transformer, draft)
    return folder
