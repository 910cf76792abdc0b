"""Ways to hold models out."""

from collections.abc import Iterator, Sequence

import numpy as np

from workbench.data.criteria import FEWEST_RUNS
from workbench.forecast.known import CLASS_BOUNDARY, Known, groups_of

RANDOM, UNSEEN_SETTING, UNSEEN_SEED = "random splits", "unseen setting", "unseen init seed"
HELD_OUT, HELD_OUT_WITHIN = "held-out seeds", "held-out seeds, unseen setting"
"""The schemes that fit on the seeds that features were designed on, and score only the others."""
NEW, NEW_WITHIN, NEW_UNSEEN = "new models", "within settings", "within unseen settings"
"""The schemes that fit on one population and score another."""
CLEAN = (HELD_OUT, HELD_OUT_WITHIN, NEW, NEW_WITHIN, NEW_UNSEEN)
_SPLITS, _TEST_SHARE, _MOST_CELLS = 50, 120 / 270, 24
Fold = tuple[str, np.ndarray, np.ndarray]
"""A scheme, the rows to fit on, and the rows to score."""


def _unseen(scheme: str, models: Known, known: np.ndarray, new: np.ndarray) -> Iterator[Fold]:
    cells = models.cells()
    for cell in cells[:: -(-len(cells) // _MOST_CELLS)]:  # Each costs a fit, so many are sampled.
        yield scheme, np.setdiff1d(known, cell), np.intersect1d(new, cell)


def _usable(plan: list[Fold]) -> list[Fold]:
    return [
        (scheme, fit, test) for scheme, fit, test in plan if len(fit) >= FEWEST_RUNS and len(test)
    ]


def random_folds(models: Known) -> list[Fold]:
    """The authors' stratified splits, if there are models on both sides of the boundary."""
    from sklearn.model_selection import StratifiedShuffleSplit

    above = models.accuracy >= CLASS_BOUNDARY
    if min(above.sum(), (~above).sum()) < 2:
        return []
    size = round(_TEST_SHARE * len(models))
    splitter = StratifiedShuffleSplit(_SPLITS, test_size=size, random_state=0)
    return [(RANDOM, fit, test) for fit, test in splitter.split(above, above)]


def folds(models: Known, design: tuple[Sequence[int], Sequence[int]] | None = None) -> list[Fold]:
    """Within one population. `design` is the init seeds that features were chosen on, and those
    that were kept from them."""
    rows, seeds = np.arange(len(models)), models.runs["init_seed"]
    plan = list(_unseen(UNSEEN_SETTING, models, rows, rows))
    plan += [(UNSEEN_SEED, np.setdiff1d(rows, t), t) for t in groups_of(models.seed_groups)]
    if design and set(seeds.dropna()) >= {*design[0], *design[1]}:
        known, new = (np.flatnonzero(seeds.isin(part)) for part in design)
        plan += [(HELD_OUT, known, new), *_unseen(HELD_OUT_WITHIN, models, known, new)]
    return _usable(plan)


def folds_across(models: Known, n_known: int) -> list[Fold]:
    """The first `n_known` rows are fitted on, and the rest are scored."""
    known, new = np.split(np.arange(len(models)), [n_known])
    return _usable([(NEW, known, new), *_unseen(NEW_UNSEEN, models, known, new)])
