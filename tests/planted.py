"""Made-up tables with a planted shortcut, and classifiers whose rule is known."""

import numpy as np
import pandas as pd

import workbench as wb

FILLERS = [
    a + b for a in ("ba", "ko", "mi", "ter", "sun", "la") for b in ("ra", "ven", "tos", "ly")
]
FILLERS += ["a", "of", "the", "and", "with", "about"]
CLASSES = ("bad", "good")


def put(word):
    def plant(words, marked, rng):
        if marked:
            words.insert(rng.integers(len(words) + 1), word)
        return " ".join(words) + "."

    return plant


def table(plant, count=600, strength=0.95, seed=0, n_classes=2, fillers=FILLERS):
    """Labels take turns, as in paired data. `plant` mostly marks the texts of the last class."""
    rng = np.random.default_rng(seed)
    classes = CLASSES if n_classes == 2 else [f"class {n:02}" for n in range(n_classes)]
    rows = []
    for n in range(count):
        target = n % n_classes
        marked = (target == n_classes - 1) == (rng.random() < strength)
        words = rng.choice(fillers, rng.integers(6, 16)).tolist()
        rows.append((plant(words, marked, rng), classes[target], marked))
    return pd.DataFrame(rows, columns=["text", "label", "marked"])


def split_of(rows):
    return wb.Split(list(rows.text), list(rows.label))


def goes_by(test, sureness=0.9):
    """A classifier of two classes that asks `test` of a text, and nothing else."""
    return lambda texts: [sureness if test(text) else 1 - sureness for text in texts]


def audit(model, rows, **options):
    options = {"meanings": None, "progress": False} | options
    return wb.audit(model, data=wb.Dataset(split_of(rows)), **options)
