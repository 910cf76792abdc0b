"""Small tasks of the kind that users write, and sweeps that run in the test's own process."""

from unittest import mock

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
