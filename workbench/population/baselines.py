"""What the plainest classifiers score on a data set."""

import numpy as np
import pandas as pd

from workbench.data.dataset import Dataset

_MOST_STRINGS = 200_000


def baselines(data: Dataset, bag_of_words: bool) -> pd.DataFrame:
    """Always the commonest training label; and a logistic regression on counts of words."""
    commonest = np.bincount(data.train.targets).argmax()
    said = {"majority class": dict.fromkeys(data.tested, commonest)}
    if bag_of_words:
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline

        train = data.train.take(np.arange(0, len(data.train), 1 + len(data.train) // _MOST_STRINGS))
        words = any(" " in string for string in train)
        tokens = {"token_pattern": r"\w+|[^\w\s]" if words else r"\S", "lowercase": words}
        model = make_pipeline(CountVectorizer(**tokens), LogisticRegression(max_iter=1000))
        model.fit(train.strings, train.targets)
        said["bag of words"] = {split: model.predict(data[split].strings) for split in data.tested}
    return pd.DataFrame(
        {"baseline": name, **{f"{s}_accuracy": np.mean(by[s] == data[s].targets) for s in by}}
        for name, by in said.items()
    )
