"""Sets of words as cues: words of one meaning, and words that fill one slot of a template."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from jaxtyping import Bool
from scipy.cluster.hierarchy import linkage
from scipy.sparse import csc_array
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from workbench.auditing.cues.corpus import END, START, Corpus, Spans, is_word
from workbench.auditing.cues.cue import Candidates, Labelled
from workbench.auditing.cues.meanings import Meanings, unit
from workbench.auditing.cues.spans import SpanCue

_N_WORDS_NAMED = 4
_MAX_SET_SIZE = 100
_MIN_SIMILARITY = 0.3
"""The mean cosine between the two halves of a cluster. Below it, people see no common meaning."""
_MIN_SIMILARITY_TO_JOIN = 0.4
"""The cosine between a word and a set's centre."""
_MIN_SIMILARITY_OF_STAND_IN = 0.1
"""The same for a word that also behaves like a synonym, by seldom meeting the set in one text."""
_MAX_STAND_IN_OVERLAP = 0.2
_MIN_EXPECTED_OVERLAP = 8
"""Where eight meetings are expected, a fifth as many or fewer happen by chance once in 300."""
_LEANING_TO_JOIN = 2.5
"""In standard errors: about one word in a hundred leans so far by chance."""
_MIN_TEXTS_TO_JUDGE = 5
"""A rarer word stays in its set whatever its labels, or sets would be fitted to noise."""
_MIN_TEMPLATE_SHARE = 0.2
"""Three tokens that so many texts share are a template, and not just a turn of phrase."""
_MIN_FILLERS = 4


@dataclass(frozen=True)
class WordSet(SpanCue):
    members: tuple[str, ...]
    """The commonest first."""
    template: str = ""
    """The slot that the words fill. Empty for a set that was found by meaning."""

    kind = "set of words"

    @staticmethod
    def of(words: Sequence[str], corpus: Corpus, template: str = "") -> "WordSet":
        by_count = sorted(words, key=lambda word: (-corpus.text_counts[corpus.id_of[word]], word))
        return WordSet(tuple(by_count), template)

    @property
    def words(self) -> Sequence[str]:
        return self.members

    @property
    def has_meaning(self) -> bool:
        return not self.template

    @property
    def name(self) -> str:
        quoted = [f"“{word}”" for word in self.members]
        if len(quoted) > _N_WORDS_NAMED + 1:
            quoted[_N_WORDS_NAMED:] = [f"{len(quoted) - _N_WORDS_NAMED} others"]
        return " or ".join([", ".join(quoted[:-1]), quoted[-1]])

    @property
    def details(self) -> str:
        slot = (
            f" They stand in the place of _ in the recurring words “{self.template}”."
            if self.template
            else ""
        )
        return f"The words are: {', '.join(self.members)}.{slot}"

    def spans(self, corpus: Corpus) -> Spans:
        starts = np.concatenate([corpus.find([word]) for word in self.members])
        return Spans(starts, starts + 1)

    def _stand_ins(self, table: Labelled) -> Bool[np.ndarray, "token"]:
        """The tokens that hardly ever share a text with the set, though their classes often do.

        Words that say the same thing are like that, since a writer needs only one of them.
        """
        has_set = self.has(table.corpus)
        counts = np.bincount(table.targets[has_set], minlength=len(table.classes))
        n_expected = table.token_counts @ (counts / np.maximum(table.class_sizes, 1))
        n_together = table.corpus.token_presence.T @ has_set
        is_rarely_together = n_together <= _MAX_STAND_IN_OVERLAP * n_expected
        return np.asarray(is_rarely_together & (n_expected >= _MIN_EXPECTED_OVERLAP))

    def _like_words(self, table: Labelled, meanings: Meanings) -> list[str]:
        """The content words that are close to the set in meaning. A set from a slot gets none."""
        places = meanings.places(self.members)
        if not places or self.template:
            return []
        similarities = meanings.vectors @ unit(meanings.vectors[places].mean(axis=0))
        token_ids = [table.corpus.id_of[word] for word in meanings.words]
        is_stand_in = self._stand_ins(table)[token_ids]
        needed = np.where(is_stand_in, _MIN_SIMILARITY_OF_STAND_IN, _MIN_SIMILARITY_TO_JOIN)
        words = compress(meanings.words, similarities >= needed)
        return [word for word in words if word not in ENGLISH_STOP_WORDS]

    def refined(
        self, table: Labelled, favoured: Sequence[int], meanings: Meanings, taken: Container[str]
    ) -> "WordSet":
        """The set without its common words that do not lean to `favoured`, and with any words of
        like meaning that clearly do.

        The words in `taken` belong to other cues, and are left out. If no word would remain, the
        set stays as it is.
        """
        corpus = table.corpus
        leanings = table.leanings(favoured)
        kept = set()
        for word in self.members:
            token_id = corpus.id_of[word]
            if leanings[token_id] > 0 or corpus.text_counts[token_id] < _MIN_TEXTS_TO_JUDGE:
                kept.add(word)
        for word in self._like_words(table, meanings):
            if leanings[corpus.id_of[word]] >= _LEANING_TO_JOIN:
                kept.add(word)
        free = [word for word in kept if word not in taken]
        return WordSet.of(free or self.members, corpus, self.template)


def _presence_of(sets: Sequence[Sequence[str]], corpus: Corpus) -> csc_array:
    """A row per text and a column per set, with a 1 where the text has any of the set's words."""
    token_ids = [corpus.id_of[word] for words in sets for word in words]
    columns = [column for column, words in enumerate(sets) for _ in words]
    shape = len(corpus.vocabulary), len(sets)
    membership = csc_array((np.ones(len(columns), np.float32), (token_ids, columns)), shape=shape)
    return (corpus.token_presence @ membership).sign().tocsc()


def _clusters(meanings: Meanings) -> Iterator[list[str]]:
    """Every close-knit branch of the tree that joins words by their meaning. No label is read."""
    content_words = [word for word in meanings.words if word not in ENGLISH_STOP_WORDS]
    if len(content_words) < 2:
        return
    branches = [[word] for word in content_words]
    vectors = meanings.vectors[meanings.places(content_words)]
    distances = (1 - vectors @ vectors.T)[np.triu_indices(len(vectors), k=1)]
    # Merges come closest first, and SciPy numbers each new branch as `branches` does.
    for left, right, distance, size in linkage(np.maximum(distances, 0), "average"):
        if 1 - distance < _MIN_SIMILARITY:
            return
        branches.append(branches[int(left)] + branches[int(right)])
        if size <= _MAX_SET_SIZE:
            yield branches[-1]


def find_meanings(table: Labelled, meanings: Meanings) -> Candidates:
    """A candidate for each cluster of words of like meaning."""
    clusters = list(_clusters(meanings))
    presence = _presence_of(clusters, table.corpus)
    return Candidates(presence, lambda column: WordSet.of(clusters[column], table.corpus))


def _slots(corpus: Corpus) -> Iterator[tuple[str, np.ndarray]]:
    """Each common template of three tokens and a gap, and the positions of the words in its gap.

    A template needs a word among its tokens, and `_MIN_FILLERS` different words in its gap.
    """
    token_is_word = np.array([is_word(token) for token in corpus.vocabulary])
    starts = np.arange(len(corpus.ids) - 3)
    starts = starts[corpus.rows[starts] == corpus.rows[starts + 3]]
    min_texts = _MIN_TEMPLATE_SHARE * len(corpus)
    for gap in range(4):
        offsets = [offset for offset in range(4) if offset != gap]
        contexts = corpus.ids[starts[:, None] + offsets]
        is_candidate = (corpus.text_counts[contexts] >= min_texts).all(axis=1)
        is_candidate &= token_is_word[contexts].any(axis=1)
        is_candidate &= token_is_word[corpus.ids[starts + gap]]
        templates, template_ids, counts = np.unique(
            contexts[is_candidate], axis=0, return_inverse=True, return_counts=True
        )
        for template_id in np.flatnonzero(counts >= min_texts):
            positions = starts[is_candidate][template_ids == template_id] + gap
            tokens = [corpus.vocabulary[token_id] for token_id in templates[template_id]]
            tokens.insert(gap, "_")
            is_common = corpus.rows_with(positions).sum() >= min_texts
            if is_common and len(set(corpus.ids[positions])) >= _MIN_FILLERS:
                shown = [token for token in tokens if token not in (START, END)]
                yield " ".join(shown), positions


def _leaning_fillers(
    table: Labelled,
    positions: np.ndarray,
    fitted_positions: np.ndarray,
    target: int,
    meanings: Meanings,
) -> list[str]:
    """The words at `positions` that go with the class `target`, as fitted on `fitted_positions`.

    It is a ridge regression on each word's identity and meaning, so that "Lima" is taken for a city
    even if it occurs once.
    """
    corpus = table.corpus
    token_ids = np.unique(corpus.ids[positions])
    words = [corpus.vocabulary[token_id] for token_id in token_ids]
    vectors = np.zeros((len(words), meanings.vectors.shape[1]))
    for row, word in enumerate(words):
        # The sum is over one vector, or over none: a word without a meaning gets zeros.
        vectors[row] = meanings.vectors[meanings.places([word])].sum(axis=0)

    fitted_words = np.searchsorted(token_ids, corpus.ids[fitted_positions])
    is_target = table.targets[corpus.rows[fitted_positions]] == target
    counts = np.bincount(fitted_words, minlength=len(words))
    excess = np.bincount(fitted_words, is_target - is_target.mean(), minlength=len(words))
    # Each word's own term is solved for in closed form, which leaves a system the size of a vector.
    own_weight = 1 / (counts + 1)
    gram = vectors.T @ ((counts * own_weight)[:, None] * vectors) + np.eye(vectors.shape[1])
    by_meaning = vectors @ np.linalg.solve(gram, vectors.T @ (own_weight * excess))
    scores = own_weight * (by_meaning + excess)
    return [word for word, score in zip(words, scores, strict=True) if score > 0]


def find_slot_fillers(table: Labelled, meanings: Meanings) -> Candidates:
    """For each slot and class, a candidate: the words in that slot that go with the class.

    Labels choose these sets, so half of the texts choose and the other half judge.
    """
    corpus = table.corpus
    is_judged = np.arange(len(corpus)) % 2 == 1
    slot_targets = []
    half_fitted_sets = []
    for template, positions in _slots(corpus):
        fitted_positions = positions[~is_judged[corpus.rows[positions]]]
        for target in np.unique(table.targets[corpus.rows[fitted_positions]]).tolist():
            slot_targets.append((template, positions, target))
            fillers = _leaning_fillers(table, positions, fitted_positions, target, meanings)
            half_fitted_sets.append(fillers)

    def build(column: int) -> WordSet:
        template, positions, target = slot_targets[column]
        # A set that has passed is fitted again, on all the texts.
        words = _leaning_fillers(table, positions, positions, target, meanings)
        return WordSet.of(words or half_fitted_sets[column], corpus, template)

    return Candidates(_presence_of(half_fitted_sets, corpus), build, is_judged)
