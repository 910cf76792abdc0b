"""The cues of pairs of texts: any cue in one of the two, one text alone, and their overlap."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from workbench.auditing.cues.corpus import Corpus, folded, is_word, tokens_of
from workbench.auditing.cues.cue import PUT_IN, Candidates, Cue, Hosts, Labelled, Pair
from workbench.data.dataset import Split, sampled
from workbench.data.examples import with_field
from workbench.data.words import joined
from workbench.population.baselines import bag_of_words

_N_FOLDS = 5
_MAX_ROWS_FITTED = 20_000
_MIN_ROWS = 50
"""With fewer, a fold could lack a class."""
_OVERLAP_QUANTILES = np.arange(1, 10) / 10


@dataclass(frozen=True, eq=False)
class InField(Cue):
    """A cue that is looked for, and edited, in only one text of each pair."""

    cue: Cue
    field: int
    field_name: str

    @property
    def name(self) -> str:
        return f"{self.cue.name} in {self.field_name}"

    @property
    def kind(self) -> str:
        return self.cue.kind

    @property
    def details(self) -> str:
        return self.cue.details

    @property
    def as_object(self) -> str:
        return f"{self.cue.as_object} in {self.field_name}"

    @property
    def markers(self) -> Sequence[str]:
        return self.cue.markers

    def has(self, corpus: Corpus) -> Bool[np.ndarray, "text"]:
        return self.cue.has(corpus.fields[self.field])

    def features(self, corpus: Corpus) -> Float[np.ndarray, "text feature"]:
        return self.cue.features(corpus.fields[self.field])

    def pairs(
        self, hosts: Hosts, favoured: Sequence[int], count: int, rng: np.random.Generator
    ) -> list[Pair]:
        # The inner cue edits single texts. Each goes back into the first example that has the same
        # text and class.
        example_of: dict[tuple[str, int], Any] = {}
        for example, target in zip(hosts.corpus.texts, hosts.targets, strict=True):
            example_of.setdefault((example[self.field], target), example)
        pairs = []
        for pair in self.cue.pairs(hosts.fields[self.field], favoured, count, rng):
            original = example_of[pair.original, pair.target]
            with_cue = with_field(original, self.field, pair.with_cue)
            control = with_field(original, self.field, pair.control)
            pairs.append(pair._replace(original=original, with_cue=with_cue, control=control))
        return pairs

    def switched(self, hosts: Hosts, rows: Sequence[int], rng: np.random.Generator) -> list[Any]:
        texts = self.cue.switched(hosts.fields[self.field], rows, rng)
        examples = [hosts.corpus.texts[row] for row in rows]
        return [with_field(old, self.field, new) for old, new in zip(examples, texts, strict=True)]


def _folds(texts: Sequence[str]) -> np.ndarray:
    """Each text's fold. It depends on the text alone, so it is the same in any corpus."""
    return np.array([zlib.crc32(text.encode(errors="replace")) % _N_FOLDS for text in texts], int)


class _FieldReader:
    """A bag of words that reads one text of each pair.

    Each fold has its own bag, fitted on the other folds, so no text is read by a bag that saw it.
    """

    def __init__(self, table: Labelled, field: int) -> None:
        self.field = field
        self._n_classes = len(table.classes)
        texts = table.corpus.fields[field].texts
        rows = sampled(Split.of_targets(texts, table.targets, table.classes), _MAX_ROWS_FITTED)
        folds = _folds(rows.strings)
        self._models = [bag_of_words(rows.take(folds != fold)) for fold in range(_N_FOLDS)]

    def probabilities(self, corpus: Corpus) -> Float[np.ndarray, "text classes"]:
        texts = [example[self.field] for example in corpus.texts]
        folds = _folds(texts)
        probabilities = np.zeros((len(texts), self._n_classes))
        for fold, model in enumerate(self._models):
            rows = np.flatnonzero(folds == fold)
            if len(rows):
                own = model.predict_proba([texts[row] for row in rows])
                probabilities[np.ix_(rows, model.classes_)] = own
        return probabilities


@dataclass(frozen=True, eq=False)
class FieldAlone(Cue):
    """One text of a pair gives the label away by itself. A pair *has* the cue if that text's words
    alone point to the class `label`."""

    reader: _FieldReader
    field_name: str
    label: int
    label_name: str
    accuracy: float
    chance: float

    kind = "one field"

    @property
    def name(self) -> str:
        return f"{self.field_name} alone"

    @property
    def details(self) -> str:
        return (
            f"A bag of words that reads only {self.field_name} gets {self.accuracy:.0%} of the "
            f"labels right, where the majority class gets {self.chance:.0%}. A pair has the cue if "
            f"that bag answers “{self.label_name}”. To test it, {self.field_name} is replaced by "
            "an unrelated text that has the cue, and in the control by one that lacks it."
        )

    def has(self, corpus: Corpus) -> Bool[np.ndarray, "text"]:
        return np.asarray(self.reader.probabilities(corpus).argmax(axis=1) == self.label)

    def features(self, corpus: Corpus) -> Float[np.ndarray, "text classes"]:
        return np.log(self.reader.probabilities(corpus).clip(1e-6))

    def pairs(
        self, hosts: Hosts, favoured: Sequence[int], count: int, rng: np.random.Generator
    ) -> list[Pair]:
        """In examples of the other classes, the field is replaced by that of a random example that
        has the cue; and for the control, by that of an example that lacks the cue."""
        examples = hosts.corpus.texts
        field = self.reader.field
        has_cue = self.has(hosts.corpus)
        _, is_other = hosts.sides(favoured)
        rows = hosts.pick(is_other, rng)[:count]
        donors = zip(hosts.pick(has_cue, rng), hosts.pick(~has_cue, rng), strict=False)
        pairs = []
        for row, (donor_with, donor_without) in zip(rows, donors, strict=False):
            with_cue = with_field(examples[row], field, examples[donor_with][field])
            control = with_field(examples[row], field, examples[donor_without][field])
            pairs.append(Pair(PUT_IN, examples[row], with_cue, control, hosts.targets[row]))
        return pairs


def field_alone(table: Labelled, field: int, field_name: str) -> Candidates:
    """One candidate for each class. There are none if this field has too few rows or distinct texts
    to fit a bag of words on, or if the bag does not beat the majority class."""
    if len(table.targets) < _MIN_ROWS:
        return Candidates.of([], table.corpus)
    second_largest_class = np.sort(table.class_sizes)[-2]
    if second_largest_class < 2 * _N_FOLDS:
        return Candidates.of([], table.corpus)
    n_folds_filled = len(set(_folds(table.corpus.fields[field].texts)))
    if n_folds_filled < _N_FOLDS:  # The field is nearly constant.
        return Candidates.of([], table.corpus)
    reader = _FieldReader(table, field)
    answers = reader.probabilities(table.corpus).argmax(axis=1)
    accuracy = float(np.mean(answers == table.targets))
    chance = table.class_sizes.max() / len(table.targets)
    if accuracy <= chance:
        return Candidates.of([], table.corpus)
    cues = [
        FieldAlone(reader, field_name, label, name, accuracy, chance)
        for label, name in enumerate(table.classes)
    ]
    return Candidates.of_columns([answers == cue.label for cue in cues], cues)


def _content_words(text: str) -> list[str]:
    """The distinct words, folded and in order, without English function words."""
    words = dict.fromkeys(folded(token) for token in tokens_of(text) if is_word(token))
    return [word for word in words if word not in ENGLISH_STOP_WORDS]


def _unshared(example: tuple[str, str]) -> list[str]:
    """The content words of the second text that the first lacks."""
    in_first = set(_content_words(example[0]))
    return [word for word in _content_words(example[1]) if word not in in_first]


def _overlap_shares(corpus: Corpus) -> Float[np.ndarray, "text"]:
    """For each pair, the share of the second text's content words that are in the first.

    It is 0 if the second text has no content word.
    """
    n_words = np.array([len(_content_words(second)) for _, second in corpus.texts], int)
    n_unshared = np.array([len(_unshared(example)) for example in corpus.texts], int)
    return np.asarray((n_words - n_unshared) / np.maximum(n_words, 1))


@dataclass(frozen=True)
class Overlap(Cue):
    """How many of the second text's words are in the first."""

    most_in_low: float
    """The largest share of words that still counts as little overlap."""
    is_high: bool
    """Whether the cue is much overlap, or little."""
    field_names: tuple[str, ...]

    kind = "overlap"

    @property
    def name(self) -> str:
        first, second = self.field_names
        extent = "over" if self.is_high else "at most"
        amount = "much" if self.is_high else "little"
        return f"{amount} overlap ({extent} {self.most_in_low:.0%} of {second} is in {first})"

    @property
    def details(self) -> str:
        first, second = self.field_names
        return (
            f"Function words are not counted. The test compares two edits of {first}. One adds the "
            f"words of {second} that it lacks, in a random order, which gives much overlap. The "
            "other adds as many unrelated words, which gives little."
        )

    def has(self, corpus: Corpus) -> Bool[np.ndarray, "text"]:
        return np.asarray((_overlap_shares(corpus) > self.most_in_low) == self.is_high)

    def features(self, corpus: Corpus) -> Float[np.ndarray, "text feature"]:
        return np.column_stack([self.has(corpus), _overlap_shares(corpus)])

    def pairs(
        self, hosts: Hosts, favoured: Sequence[int], count: int, rng: np.random.Generator
    ) -> list[Pair]:
        """The first text gets the second's unshared words, for much overlap; or as many random
        unshared words of all the chosen examples, for little."""
        examples = hosts.corpus.texts
        is_favoured, is_other = hosts.sides(favoured)
        is_low = _overlap_shares(hosts.corpus) <= self.most_in_low
        # An edit can only raise the overlap, so it starts from pairs that have little.
        rows = hosts.pick((is_other if self.is_high else is_favoured) & is_low, rng)[:count]
        unrelated = [word for row in rows for word in _unshared(examples[row])]
        pairs = []
        for row in rows:
            original = examples[row]
            missing = rng.permutation(_unshared(original)).tolist()
            others = rng.choice(unrelated, len(missing)).tolist() if missing else []
            high = joined(original[0], *missing), original[1]
            low = joined(original[0], *others), original[1]
            pair = Pair(PUT_IN, original, high, low, hosts.targets[row])
            pairs.append(pair if self.is_high else pair._replace(with_cue=low, control=high))
        return pairs


def overlaps(table: Labelled, field_names: Sequence[str]) -> Candidates:
    """A candidate for much overlap and another for little, cut at each decile."""
    shares = _overlap_shares(table.corpus)
    limits = np.unique(np.quantile(shares, _OVERLAP_QUANTILES, method="lower")).tolist()
    names = tuple(field_names)
    cues = [Overlap(limit, is_high, names) for limit in limits for is_high in (True, False)]
    columns = [(shares > cue.most_in_low) == cue.is_high for cue in cues]
    return Candidates.of_columns(columns, cues)
