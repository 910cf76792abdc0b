"""A population from a labelled table alone: three classes, no rules and no OOD set."""

import numpy as np
from odd_populations import once
from own_tasks import GRID, sweep

import workbench as wb

WORDS = ["so", "the", "food", "was", "very", "not", "quite", "rather"]


@once
def reviews(folders):
    rng, texts = np.random.default_rng(0), {}
    for label in rng.choice(["bad", "fine", "good"], 400):
        texts[" ".join([*rng.choice(WORDS, 4), label])] = str(label)
    grid = GRID | {"heads": [2], "replicates": 6, "learning_rate": 0.01, "examples": 1600}
    return sweep(folders.mktemp("reviews"), dataset=wb.Dataset(wb.Split(texts)), **grid)
