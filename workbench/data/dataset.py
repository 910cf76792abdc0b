"""One data set: training, ID validation and OOD strings, cut from the pools."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int
from pydantic import model_validator

from workbench.data.sampling import Kind, LengthLaw, decode, fill_pool
from workbench.data.tokens import encode
from workbench.errors import WorkbenchError
from workbench.settings import Count, Seed, Settings

EVAL_SPLITS = ("id", "ood")
SPLITS = ("train", *EVAL_SPLITS)


class DataConfig(Settings):
    """Everything that fixes a data set."""

    seed: Seed = 0
    n_train: Count = 200_000
    n_id: Count = 1_000
    n_ood: Count = 1_000
    pool_size: Count = 500_000
    """Distinct strings per class. Larger pools hold longer strings: short ones run out."""
    lengths: LengthLaw = "even"
    """`even` is 2 + 2 Binomial(19, 0.5), as in the authors' code. `binomial` is the paper's
    Binomial(40, 0.5), under which an odd length gives a negative away."""

    @model_validator(mode="after")
    def _fits(self) -> "DataConfig":
        if self.n_train % 2 or self.n_id % 2:
            raise ValueError("n_train and n_id must be even, so that each set is half positive")
        needed = max((self.n_train + self.n_id) // 2, self.n_ood)
        if self.pool_size < needed:
            raise ValueError(f"pool_size is {self.pool_size}, but the sets need {needed} a class")
        return self


@dataclass(frozen=True, eq=False)
class Split:
    """Labelled strings."""

    strings: list[str]
    labels: Bool[np.ndarray, "batch"]

    def __post_init__(self) -> None:
        if len(self.strings) != len(self.labels):
            raise WorkbenchError(f"Got {len(self.strings)} strings but {len(self.labels)} labels.")

    def __len__(self) -> int:
        return len(self.strings)

    def __repr__(self) -> str:
        return f"Split({len(self):,} strings, {int(self.labels.sum()):,} True)"

    @cached_property
    def tokens(self) -> Int[np.ndarray, "batch pos"]:
        return encode(self.strings)


@dataclass(frozen=True, eq=False)
class Dataset:
    """The strings that a whole population is trained and measured on."""

    train: Split
    id: Split
    ood: Split

    def __getitem__(self, split: str) -> Split:
        if split not in SPLITS:
            raise WorkbenchError(f"Unknown split {split!r}: choose from {', '.join(SPLITS)}.")
        result: Split = getattr(self, split)
        return result

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of every string and label, in order."""
        digest = hashlib.sha256()
        for name in SPLITS:
            digest.update("\n".join([name, *self[name].strings, ""]).encode())
            digest.update(self[name].labels.tobytes())
        return digest.hexdigest()


def make_dataset(config: DataConfig | None = None) -> Dataset:
    """Fill a pool per class, then sample the sets from the pools without replacement."""
    config = config or DataConfig()
    *pool_rngs, mixer = np.random.default_rng(config.seed).spawn(4)

    def sample(kind: Kind, count: int, rng: np.random.Generator) -> list[str]:
        pool = fill_pool(kind, config.lengths, config.pool_size, rng)
        return decode(rng.choice(pool, count, replace=False))

    def mix(positives: Iterable[str], negatives: Iterable[str]) -> Split:
        rows = [(s, True) for s in positives] + [(s, False) for s in negatives]
        rows = [rows[index] for index in mixer.permutation(len(rows))]
        return Split([s for s, _ in rows], np.array([label for _, label in rows]))

    half = config.n_train // 2
    positives = sample("positive", half + config.n_id // 2, pool_rngs[0])
    negatives = sample("negative", half + config.n_id // 2, pool_rngs[1])
    return Dataset(
        train=mix(positives[:half], negatives[:half]),
        id=mix(positives[half:], negatives[half:]),
        ood=mix([], sample("ood", config.n_ood, pool_rngs[2])),
    )
