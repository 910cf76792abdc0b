"""Cues that read one clause of a text. They tell apart classifiers that read different parts."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.cue import Labelled
from workbench.auditing.cues.readings import (
    MAX_TRAINING_STRINGS,
    Answers,
    Reading,
    tied_readings,
    usual_label,
)
from workbench.auditing.cues.ties import Tie
from workbench.data.dataset import Dataset, Split, sampled
from workbench.data.words import clauses_of, words_of
from workbench.population.baselines import bag_of_words

_N_TOPICS = 40
"""So many of the commonest long words each get a cue: the clauses that mention the word."""
_MIN_TOPIC_LETTERS = 4
_SAME_ANSWERS = 0.9
"""A clause cue that agrees with a plainer cue on this share of its texts only repeats that cue."""
_SUSPICION = 0.1
"""Any classifier reads the words of some clause, so these come after the cues that name words."""


def _clauses_with(word: str, text: str) -> str:
    """The clauses that have the word, joined. Empty if there are none."""
    if word not in text.lower():
        return ""
    return " ".join(clause for clause in clauses_of(text) if word in words_of(clause))


def _part_classifier(
    part_of: Callable[[str], str], train: Split
) -> Callable[[list[str]], Answers] | None:
    """A bag of words that was fitted to one part of each text, and reads only that part.

    `part_of` gives "" for a text that lacks the part, and the bag answers -1 for such a text. If
    fewer than two classes have the part, there is no bag, and the result is None.
    """
    parts = train.tidied(part_of)
    parts = parts.take([bool(part) for part in parts])
    if len(set(parts.targets)) < 2:
        return None
    model = bag_of_words(parts)

    def classify(texts: list[str]) -> Answers:
        if not texts:
            return np.zeros(0, int)
        asked = [part_of(text) for text in texts]
        has_part = [bool(part) for part in asked]
        return np.where(has_part, model.predict(asked), -1)

    return classify


def _clause_readings(train: Split) -> list[Reading]:
    """A bag of words each for the first clause, the last, and the clauses with each common word."""
    train = sampled(train, MAX_TRAINING_STRINGS)
    parts: dict[str, Callable[[str], str]] = {
        "the words of the first clause": lambda text: " ".join(clauses_of(text)[:1]),
        "the words of the last clause": lambda text: " ".join(clauses_of(text)[-1:]),
    }
    # Sorted, so that words in equally many texts come in the same order in every process.
    words = (word for text in train for word in sorted(set(words_of(text))))
    text_counts = Counter(word for word in words if len(word) >= _MIN_TOPIC_LETTERS)
    for word, _ in text_counts.most_common(_N_TOPICS):
        parts[f"the words of the clause that mentions {word!r}"] = partial(_clauses_with, word)
    classifiers = {name: _part_classifier(part_of, train) for name, part_of in parts.items()}
    label = usual_label(train)
    return [Reading(name, classify, label) for name, classify in classifiers.items() if classify]


def clause_ties(
    data: Dataset, source_of: Mapping[str, str], plainer: Sequence[Tie], table: Labelled
) -> list[Tie]:
    """The clause cues that predict the label, and repeat none of the `plainer` cues.

    `source_of` gives the ID text behind each edited text.
    """
    corpus = Corpus([*data.id, *source_of])
    plainer_answers = [tie.answers(corpus, table) for tie in plainer]
    ties = []
    for tie in tied_readings(_clause_readings(data.train), data, source_of):
        answers = tie.answers(corpus, table)
        is_answered = answers >= 0
        agreements = [np.mean((answers == other)[is_answered]) for other in plainer_answers]
        if max(agreements, default=0) < _SAME_ANSWERS:
            ties.append(replace(tie, suspicion=_SUSPICION))
    return ties
