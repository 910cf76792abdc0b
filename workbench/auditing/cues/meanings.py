"""What words mean, as vectors from a small sentence encoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np
from jaxtyping import Float

from workbench.models.pretrained import SMALL_ENCODER, find_folder, read_tokenizer

DEFAULT_ENCODER = SMALL_ENCODER
"""It was trained so that like meanings lie close."""
_BATCH_SIZE = 256

Encoder = Callable[[Sequence[str]], Float[np.ndarray, "word d_model"]]
"""It gives NaN for a word that it cannot read."""


@lru_cache(maxsize=1)
def load_encoder(name: str) -> Encoder:
    """A function that gives each word alone to this transformers encoder, and takes the mean of the
    last layer over the word's tokens."""
    import torch
    import transformers

    from workbench.models.loading import read_model

    folder = find_folder(name)
    model = read_model(transformers.AutoModel, folder, may_lack=["pooler"]).eval()
    tokenizer = read_tokenizer(folder)

    @torch.no_grad()
    def encode(words: Sequence[str]) -> Float[np.ndarray, "word d_model"]:
        token_rows = tokenizer(list(words), truncation=True, max_length=32)["input_ids"]
        lengths = np.array([len(row) for row in token_rows])
        is_readable = np.array([tokenizer.unk_token_id not in row for row in token_rows])
        vectors = np.full((len(words), model.config.hidden_size), np.nan, np.float32)
        for length in np.unique(lengths[is_readable]):  # Words of one length need no padding.
            places = np.flatnonzero(is_readable & (lengths == length))
            for batch in np.array_split(places, 1 + len(places) // _BATCH_SIZE):
                tokens = torch.tensor([token_rows[place] for place in batch])
                vectors[batch] = model(tokens).last_hidden_state.mean(dim=1).numpy()
        return vectors

    return encode


def unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9))


@dataclass(frozen=True, eq=False)
class Meanings:
    """Unit vectors of a table's words, and of its classes' names. Without an encoder it is empty.

    The mean vector is taken off first. All words share it, so it would make them all look alike.
    A word that the encoder cannot read is left out, and such a class's vector is all zeros.
    """

    words: Sequence[str] = ()
    vectors: Float[np.ndarray, "word d_model"] = field(default_factory=lambda: np.zeros((0, 1)))
    class_vectors: Float[np.ndarray, "classes d_model"] | None = None

    @staticmethod
    def of(words: Sequence[str], classes: Sequence[str], encoder: Encoder) -> "Meanings":
        class_names = [name.replace("_", " ") for name in classes]
        encoded = unit(encoder([*words, *class_names]))
        word_vectors, class_vectors = np.split(encoded, [len(words)])
        has_vector = ~np.isnan(word_vectors).any(axis=1)
        if not has_vector.any():
            return Meanings()
        centre = word_vectors[has_vector].mean(axis=0)
        kept_words = list(compress(words, has_vector))
        centred_classes = np.nan_to_num(unit(class_vectors - centre))
        return Meanings(kept_words, unit(word_vectors[has_vector] - centre), centred_classes)

    @cached_property
    def _place_of(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    def places(self, words: Sequence[str]) -> list[int]:
        """The rows of `vectors` for those of the words that have one."""
        return [self._place_of[word] for word in words if word in self._place_of]
