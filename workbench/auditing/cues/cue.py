"""What every kind of cue can do: say which texts have it, and make texts to test it on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csc_array

from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.meanings import Meanings

PUT_IN = "put in"
TAKEN_OUT = "taken out"
COMPARED = "compared"
"""Two real texts of one class, which differ in more than the cue. That is no experiment."""
_CLASS_WORD_EXCESS = 0.1
_CLASS_WORD_ERRORS = 3
"""A word names a class if that class has so much more than its share of the word's texts, and that
excess is so many standard errors."""


class Pair(NamedTuple):
    """Two texts to give the model. As far as can be, only the cue tells them apart.

    Where the model reads pairs of texts, each of the two is such a pair.
    """

    how: str
    original: Any
    with_cue: Any
    control: Any
    target: int
    """The class of the original."""
    is_lopsided: bool = False
    """Whether the edit also works against the cue, as saying a text twice does. Such a pair can
    show that a cue is used, but not that it is unused."""

    @staticmethod
    def taken_out(original: Any, control: Any, target: int) -> "Pair":
        """For a real text that has the cue, and an edit of it that does not."""
        return Pair(TAKEN_OUT, original, with_cue=original, control=control, target=target)


@dataclass(frozen=True, eq=False)
class Labelled:
    """Texts and their classes, with the counts that several stages need."""

    corpus: Corpus
    targets: Int[np.ndarray, "text"]
    classes: Sequence[str]

    @cached_property
    def fields(self) -> list[Self]:
        """Of pairs, the first texts and the second texts, each with the pairs' classes."""
        return [replace(self, corpus=corpus) for corpus in self.corpus.fields]

    @cached_property
    def class_sizes(self) -> Int[np.ndarray, "classes"]:
        return np.bincount(self.targets, minlength=len(self.classes))

    @cached_property
    def _masks(self) -> dict[int, tuple["Cue", Bool[np.ndarray, "text"]]]:
        return {}

    def has(self, cue: "Cue") -> Bool[np.ndarray, "text"]:
        """Which texts have the cue. It is remembered, since a cue may read the texts one by one."""
        # A user's function need not be hashable. The cue is kept, so that its id is not reused.
        if id(cue) not in self._masks:
            self._masks[id(cue)] = cue, cue.has(self.corpus)
        _, mask = self._masks[id(cue)]
        return mask

    def counts_by_class(self, presence: csc_array) -> Int[np.ndarray, "column classes"]:
        """For each column, how many texts of each class have it."""
        one_hot = np.eye(len(self.classes), dtype=np.float32)[self.targets]
        return np.asarray(presence.T @ one_hot).astype(int)

    @cached_property
    def token_counts(self) -> Int[np.ndarray, "token classes"]:
        return self.counts_by_class(self.corpus.token_presence)

    def leanings(self, favoured: Sequence[int]) -> np.ndarray:
        """For each token, by how many standard errors its texts lean to the favoured classes."""
        base_rate = self.class_sizes[list(favoured)].sum() / len(self.targets)
        totals = self.corpus.text_counts
        excess = self.token_counts[:, list(favoured)].sum(axis=1) - totals * base_rate
        variance = totals * base_rate * (1 - base_rate)
        return np.asarray(excess / np.sqrt(np.maximum(variance, 1e-9)))


@dataclass(frozen=True, eq=False)
class Hosts(Labelled):
    """The texts that are edited, to test a cue or to switch it.

    The first `n_preferred` are ID texts, and the rest are training texts.
    """

    n_preferred: int

    @cached_property
    def is_class_word(self) -> Bool[np.ndarray, "token"]:
        """Whether each token is clearly tied to some class, so that it would be a poor control.

        With many classes, a word may say nothing of a cue's class and still name another class. As
        a control, the word would pull the answer there, and the cue would get the credit. With two
        classes, no token is marked.
        """
        if len(self.classes) == 2:  # What leans to neither side then names no class.
            return np.zeros(len(self.corpus.vocabulary), bool)
        totals = np.maximum(self.corpus.text_counts, 1)[:, None]
        base_rates = self.class_sizes / len(self.targets)
        excess = self.token_counts / totals - base_rates
        standard_errors = np.sqrt(base_rates * (1 - base_rates) / totals)
        is_marked = excess > np.maximum(_CLASS_WORD_EXCESS, _CLASS_WORD_ERRORS * standard_errors)
        return np.asarray(is_marked.any(axis=1))

    def pick(self, is_eligible: Bool[np.ndarray, "text"], rng: np.random.Generator) -> list[int]:
        """All eligible rows in a random order, ID texts first: a model may know training texts."""
        rows = rng.permutation(np.flatnonzero(is_eligible))
        is_training = rows >= self.n_preferred
        return list(rows[np.argsort(is_training, kind="stable")].tolist())

    def sides(self, favoured: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Two masks: the texts of the favoured classes, and those of the others.

        For a cue that favours no class yet, every text is on both sides.
        """
        if not favoured:
            every_text = np.ones(len(self.targets), bool)
            return every_text, every_text
        is_favoured = np.isin(self.targets, favoured)
        return is_favoured, ~is_favoured


class Cue(ABC):
    """Each has a `name`, which is the cue in words, and a `kind`. Either may be a field."""

    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...

        @property
        def kind(self) -> str: ...

    @property
    def details(self) -> str:
        """What the name leaves out, such as all the words of a set."""
        return ""

    @abstractmethod
    def has(self, corpus: Corpus) -> Bool[np.ndarray, "text"]: ...

    @property
    def as_object(self) -> str:
        """The name, as it follows "the model goes by"."""
        return self.name

    @property
    def words(self) -> Sequence[str]:
        """The words that it is made of, if any."""
        return ()

    @property
    def markers(self) -> Sequence[str]:
        """For a cue that no edit can point at, the tokens that show it most."""
        return ()

    @property
    def has_meaning(self) -> bool:
        """Whether it could be a fair sign of a class because of what it says."""
        return bool(self.words)

    def pairs(
        self, hosts: Hosts, favoured: Sequence[int], count: int, rng: np.random.Generator
    ) -> list[Pair]:
        """Up to `count` edits that test the cue. There are none if it cannot be edited.

        `favoured` has the numbers of the classes that the cue points to.
        """
        return []

    def switched(self, hosts: Hosts, rows: Sequence[int], rng: np.random.Generator) -> list[Any]:
        """The texts of these rows, with the cue taken out of those that have it and put into the
        others. A text stays as it is where that cannot be done."""
        return [hosts.corpus.texts[row] for row in rows]

    def features(self, corpus: Corpus) -> Float[np.ndarray, "text feature"]:
        """All that the cue says of each text. For a matter of degree, that is more than `has`."""
        return self.has(corpus)[:, None].astype(float)

    def answers(self, corpus: Corpus, label: int, otherwise: int) -> Int[np.ndarray, "text"]:
        """The cue as a tiny classifier: `label` for a text that has it, and else `otherwise`."""
        return np.where(self.has(corpus), label, otherwise)


class Candidates(NamedTuple):
    """Possible cues of one kind. There may be too many to build, so they are columns at first."""

    presence: csc_array
    """A row per text, and a 1 in the column of each candidate that it has."""
    build: Callable[[int], Cue]
    """Makes the cue of a column."""
    is_judged: Bool[np.ndarray, "text"] | None = None
    """The texts on which the candidates may be tested: those whose labels did not help to make
    them. None means every text."""

    @staticmethod
    def of(cues: Sequence[Cue], corpus: Corpus) -> "Candidates":
        if not cues:
            return Candidates(csc_array((len(corpus), 0)), cues.__getitem__)
        return Candidates.of_columns([cue.has(corpus) for cue in cues], cues)

    @staticmethod
    def of_columns(columns: Sequence[np.ndarray], cues: Sequence[Cue]) -> "Candidates":
        """`columns` has, for each of at least one cue, a mask of the texts that have it."""
        return Candidates(csc_array(np.stack(columns, axis=1, dtype=np.float32)), cues.__getitem__)


Finder = Callable[[Labelled, Meanings], Candidates]
"""A new kind of cue is one such function, listed in `search.FINDERS`."""
