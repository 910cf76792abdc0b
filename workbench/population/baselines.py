"""What the plainest classifiers score on a data set."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.dataset import Dataset, Split, sampled
from workbench.data.examples import are_pairs
from workbench.data.words import has_unspaced_script, words_of

_MAX_STRINGS = 200_000
"""A larger training set is sampled, so that fitting stays quick."""
_MIN_SPACED_SHARE = 0.1
"""If fewer strings have a space, the spaces are slips, and the strings are made of characters."""


def _characters_of(string: str) -> list[str]:
    return list("".join(string.split()))


def _words_by_field(pair: tuple[str, str]) -> list[str]:
    """A word in the first text of a pair is another feature than the same word in the second."""
    return [f"{field} {word}" for field, text in enumerate(pair) for word in words_of(text)]


def _analyzer_for(train: Split) -> Callable[[Any], list[str]]:
    """The function that cuts one of these examples into the features that are counted."""
    if are_pairs(train):
        return _words_by_field
    has_words = [" " in string or has_unspaced_script(string) for string in train]
    return words_of if np.mean(has_words) >= _MIN_SPACED_SHARE else _characters_of


def bag_of_words(train: Split) -> Any:
    """A fitted logistic regression on counts of words, or of characters if few texts have words."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    train = sampled(train, _MAX_STRINGS)
    analyzer = _analyzer_for(train)
    pipeline = make_pipeline(CountVectorizer(analyzer=analyzer), LogisticRegression(max_iter=1000))
    return pipeline.fit(train.strings, train.targets)


def baselines(data: Dataset, with_words: bool) -> pd.DataFrame:
    """A row of test accuracies for the majority class; `with_words`, one for a bag of words too."""
    majority_class = np.bincount(data.train.targets).argmax()
    # The majority's one answer broadcasts over a split's strings.
    answers_by_baseline = {"majority class": dict.fromkeys(data.tested, majority_class)}
    if with_words:
        model = bag_of_words(data.train)
        answers_by_baseline["bag of words"] = {
            split: model.predict(data[split].strings) for split in data.tested
        }
    rows = []
    for baseline, answers_by_split in answers_by_baseline.items():
        row: dict[str, Any] = {"baseline": baseline}
        for split, answers in answers_by_split.items():
            row[f"{split}_accuracy"] = np.mean(answers == data[split].targets)
        rows.append(row)
    return pd.DataFrame(rows)
