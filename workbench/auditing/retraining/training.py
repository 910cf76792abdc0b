"""Training a transformers classifier of any architecture further, so that a kill loses little."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import cross_entropy

from workbench.classifiers.hub import context_length
from workbench.console import progress_bar
from workbench.data.examples import Example
from workbench.engines.batches import parts_of_like_length
from workbench.errors import StoreError, WorkbenchError
from workbench.store.files import read_sealed_tensors, write_sealed_tensors

_BATCH_SIZE = 32
_RATE_TIMES_WIDTH = 0.04
"""It gives BERT's usual 0.00005, and a narrower model takes larger steps."""
_WARM_UP_SHARE = 0.1
_MAX_GRADIENT_NORM = 1.0
_SECONDS_BETWEEN_SAVES = 60


@dataclass(frozen=True, eq=False)
class Lesson:
    """What a model is trained on, in one pass and in a random order."""

    examples: Sequence[Example]
    targets: Float[np.ndarray, "example classes"]
    """The probabilities that each example should get, in the order of the model's logits."""
    offsets: Float[np.ndarray, "example classes"]
    """Added to the logits in training. The model has no reason to learn what these already say."""

    def loss(self, logits: Float[Tensor, "part classes"], rows: Int[np.ndarray, "part"]) -> Tensor:
        """The cross-entropy of the logits plus their offsets, summed over the examples `rows`."""
        offsets = torch.tensor(self.offsets[rows]).to(logits)
        targets = torch.tensor(self.targets[rows]).to(logits)
        return cross_entropy(logits + offsets, targets, reduction="sum")


def _width_of(model: Any) -> int:
    """The width of its layers. In ALBERT and ELECTRA, the embeddings are narrower than that."""
    embedding_width = model.get_input_embeddings().embedding_dim
    return int(getattr(model.config, "hidden_size", embedding_width))


class Trainer:
    """Changes `model` in place. Without dropout, a resumed run ends as an unbroken run does.

    Args:
        model: A sequence classifier. Its word embeddings stay as they are.
        tokenizer: Its tokenizer.
        progress_file: Where the state is saved once a minute.
        key: Says what is being trained. A saved state with another key is ignored.
    """

    def __init__(self, model: Any, tokenizer: Any, progress_file: Path, key: str) -> None:
        self._model = model.eval().requires_grad_(True)
        self._model.get_input_embeddings().requires_grad_(False)
        self._tokenizer = tokenizer
        self._limit = context_length(model, tokenizer)
        self._file = progress_file
        self._key = key
        self._trained = {name: w for name, w in model.named_parameters() if w.requires_grad}
        self._rate = _RATE_TIMES_WIDTH / _width_of(model)
        self._optimiser = torch.optim.AdamW(self._trained.values(), fused=True)
        self._n_done = self._resume()

    def _resume(self) -> int:
        """Load any saved weights and optimiser state. Returns how many steps were done."""
        with suppress(StoreError):  # If it is missing or damaged, training starts again.
            tensors, note = read_sealed_tensors(self._file)
            if note["key"] != self._key:
                return 0
            for label, array in tensors.items():
                part, name = label.split(":")
                weight = self._trained[name]
                value = torch.tensor(array, device=weight.device)
                if part == "weight":
                    weight.data.copy_(value)
                elif part == "step":  # AdamW's count of steps is a scalar.
                    self._optimiser.state[weight][part] = value.reshape(())
                else:
                    self._optimiser.state[weight][part] = value
            return int(note["n_done"])
        return 0

    def _save(self, n_done: int) -> None:
        tensors = {}
        for name, weight in self._trained.items():
            for part, value in {"weight": weight, **self._optimiser.state[weight]}.items():
                tensors[f"{part}:{name}"] = value.detach().cpu().numpy()
        write_sealed_tensors(self._file, tensors, {"key": self._key, "n_done": n_done})

    def _passes(self, examples: list[Example]) -> Iterator[tuple[np.ndarray, Tensor]]:
        """The row numbers and the logits of each part of the examples.

        A part has rows of like length; or a single row, for a model that cannot be padded.
        """
        encoded = self._tokenizer(examples, truncation=True, max_length=self._limit)
        lengths = np.array([len(row) for row in encoded["input_ids"]])
        pad_token_id = getattr(self._model.config, "pad_token_id", None)
        can_pad = pad_token_id is not None and pad_token_id == self._tokenizer.pad_token_id
        single_rows = np.arange(len(lengths))[:, None]
        for rows in parts_of_like_length(lengths) if can_pad else single_rows:
            part = {key: [column[row] for row in rows] for key, column in encoded.items()}
            if can_pad:
                part = self._tokenizer.pad(part, padding_side="right")
            inputs = {key: torch.tensor(v, device=self._model.device) for key, v in part.items()}
            yield rows, self._model(**inputs).logits

    def _step(self, lesson: Lesson, batch: np.ndarray, rate: float) -> None:
        self._optimiser.zero_grad()
        for rows, logits in self._passes([lesson.examples[row] for row in batch]):
            summed_loss = lesson.loss(logits, batch[rows])
            (summed_loss / len(batch)).backward()  # The parts add up to the batch's mean.
        norm = torch.nn.utils.clip_grad_norm_(self._trained.values(), _MAX_GRADIENT_NORM)
        if not norm.isfinite():
            raise WorkbenchError("Retraining diverged: the model's gradients are not finite.")
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.step()

    def teach(self, lesson: Lesson, seed: int, progress: bool) -> None:
        """Train for one pass over the lesson, from where any saved state left off.

        The learning rate rises for the first tenth of the steps, and then falls towards 0.
        """
        order = np.random.default_rng([seed, 6]).permutation(len(lesson.examples))
        batches = np.array_split(order, math.ceil(len(order) / _BATCH_SIZE))
        last_saved = time.monotonic()
        with progress_bar("Retraining", len(batches) - self._n_done, progress) as bar:
            for step in range(self._n_done, len(batches)):
                rising = (step + 1) / (_WARM_UP_SHARE * len(batches))
                falling = (1 - step / len(batches)) / (1 - _WARM_UP_SHARE)
                with torch.enable_grad():
                    self._step(lesson, batches[step], self._rate * min(rising, falling, 1))
                bar.update()
                if time.monotonic() - last_saved > _SECONDS_BETWEEN_SAVES:
                    self._save(step + 1)
                    last_saved = time.monotonic()
        self._optimiser.zero_grad()
        self._save(len(batches))
