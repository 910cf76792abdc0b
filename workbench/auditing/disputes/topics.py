"""Texts in which one topic contradicts the rest, for a challenger that is to follow that topic."""

from collections import Counter

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from workbench.auditing.disputes.editors import MAX_STRINGS_READ, Editor, TextEditor
from workbench.data.dataset import Split, sampled
from workbench.data.examples import are_pairs
from workbench.data.words import clauses_of, words_of

_MAX_TOPICS = 3
_MIN_TOPIC_SHARE = 0.1
"""A rarer word leaves too few texts to splice."""
_MAX_TOPIC_LEAN = 0.15
"""A word that shifts a class's share by more is a verdict, such as "great", and not a topic."""
_MIN_TOPIC_LETTERS = 4
_N_SPLICES = 500
_TRIES_PER_SPLICE = 10
_MIN_SPLICES = 50
"""A challenger would learn fewer than these by heart."""


def _topics(train: Split) -> list[str]:
    """Up to `_MAX_TOPICS` of the commonest content words that alone say little about the label."""
    word_sets = [set(words_of(text)) for text in train]
    one_hot_labels = np.eye(len(train.classes))[train.targets]
    text_counts = Counter(word for words in word_sets for word in sorted(words))
    topics: list[str] = []
    for word, count in text_counts.most_common():
        if count < _MIN_TOPIC_SHARE * len(train) or len(topics) == _MAX_TOPICS:
            break
        if len(word) >= _MIN_TOPIC_LETTERS and word not in ENGLISH_STOP_WORDS:
            has_word = [word in words for words in word_sets]
            lean = one_hot_labels[has_word].mean(0) - one_hot_labels.mean(0)
            if np.abs(lean).max() < _MAX_TOPIC_LEAN:
                topics.append(word)
    return topics


def splices(train: Split, editor: Editor, rng: np.random.Generator) -> list[Split]:
    """For each topic, training texts whose clauses on that topic come from a text of another class.

    The texts keep their old labels. A topic with under `_MIN_SPLICES` such texts is left out. For
    strings of symbols and for pairs, the list is empty.
    """
    if not isinstance(editor, TextEditor) or are_pairs(train):
        return []
    train = sampled(train, MAX_STRINGS_READ)
    clauses = [clauses_of(text) for text in train]
    splits = []
    for topic in _topics(train):
        on_topic = [[clause for clause in row if topic in words_of(clause)] for row in clauses]
        rows_on_topic = np.flatnonzero(list(map(bool, on_topic)))
        target_of: dict[str, int] = {}
        for host, donor in rng.choice(rows_on_topic, (_TRIES_PER_SPLICE * _N_SPLICES, 2)):
            rest = [clause for clause in clauses[host] if clause not in on_topic[host]]
            place = clauses[host].index(on_topic[host][0])
            text = editor.join([*rest[:place], *on_topic[donor], *rest[place:]])
            is_conflict = rest and train.targets[host] != train.targets[donor]
            if is_conflict and len(target_of) < _N_SPLICES and not editor.alphabet.fault_in(text):
                target_of[text] = train.targets[host]
        if len(target_of) >= _MIN_SPLICES:
            splits.append(
                Split.of_targets(list(target_of), list(target_of.values()), train.classes)
            )
    return splits
