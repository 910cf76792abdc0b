"""Small tasks of the kind that users write, and sweeps that run in the test's own process."""

from unittest import mock

import numpy as np
import pandas as pd

import workbench as wb
from workbench.workers import InlinePool

SMALL = {"n_train": 400, "n_id": 60, "n_ood": 60}
GRID = {"layers": [1], "weight_decay": [0], "d_model": 16, "examples": 400}


def vowels(**changes):
    task = wb.Task(
        name="vowels",
        symbols=list("aeiobcd"),
        max_length=12,
        rules={
            "mostly_vowels": lambda s: sum(c in "aeio" for c in s) > len(s) / 2,
            "starts_with_one": lambda s: s[0] in "aeio",
        },
        sample=lambda rng: "".join(rng.choice(list("aeiobcd"), rng.integers(6, 13))),
        head_types=[wb.HeadType("vowel", lambda s: [c in "aeio" for c in s])],
    )
    return task.replace(**changes)


class StoppingPool(InlinePool):
    """Stops like Ctrl-C after `jobs` jobs."""

    def __init__(self, jobs=None):
        self.left = jobs

    def submit(self, function, argument):
        if self.left is not None:
            if not self.left:
                raise KeyboardInterrupt
            self.left -= 1
        return super().submit(function, argument)


def inline(jobs=None):
    return mock.patch("workbench.train.sweep._open_pool", lambda plan: StoppingPool(jobs))


def sweep(out=None, jobs=None, **options):
    with inline(jobs):
        return wb.sweep(out=out, **{"progress": False, "device": "cpu", **options})


def reviews(count, n_classes=2, conflict=False):
    """Made-up reviews, labelled by the food. The service agrees with it, unless in `conflict`."""
    rng, rows = np.random.default_rng([n_classes, conflict]), {}
    dishes, staff = ["soup", "fish", "pie", "rice", "stew"], ["waiter", "host", "staff", "owner"]
    food = [["awful", "stale", "bland"], ["great", "tasty", "fresh"], ["okay", "plain", "fair"]]
    service = [["rude", "slow", "cold"], ["kind", "quick", "warm"], ["there", "quiet", "busy"]]
    names = ["negative", "positive"] if n_classes == 2 else ["1", "3", "2"]
    while len(rows) < count:
        label = len(rows) % n_classes
        first = f"The {rng.choice(dishes)} was {rng.choice(food[label])}"
        second = (
            f"the {rng.choice(staff)} was {rng.choice(service[(label + conflict) % n_classes])}"
        )
        rows[f"{first}, and {second}{rng.choice(['.', '!', ' too.'])}"] = names[label]
    return pd.DataFrame({"text": list(rows), "label": list(rows.values())})
