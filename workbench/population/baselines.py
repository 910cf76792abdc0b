"""What the plainest classifiers score on a data set."""

import re
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.dataset import Dataset, Split, thinned

WORD = re.compile(r"\w+|[^\w\s]")
_MOST_STRINGS = 200_000


def bag_of_words(train: Split) -> Any:
    """A fitted logistic regression on counts of words; or of characters, if there are no spaces."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    train = thinned(train, _MOST_STRINGS)
    words = any(" " in string for string in train)
    counts = CountVectorizer(token_pattern=WORD.pattern if words else r"\S", lowercase=words)
    return make_pipeline(counts, LogisticRegression(max_iter=1000)).fit(
        train.strings, train.targets
    )


def baselines(data: Dataset, with_words: bool) -> pd.DataFrame:
    commonest = np.bincount(data.train.targets).argmax()
    said = {"majority class": dict.fromkeys(data.tested, commonest)}
    if with_words:
        model = bag_of_words(data.train)
        said["bag of words"] = {split: model.predict(data[split].strings) for split in data.tested}
    return pd.DataFrame(
        {"baseline": name, **{f"{s}_accuracy": np.mean(by[s] == data[s].targets) for s in by}}
        for name, by in said.items()
    )
