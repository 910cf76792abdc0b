"""Ways to hold models out, so that forecasts can be scored on them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.data.criteria import FEWEST_RUNS
from workbench.forecasting.known import CLASS_BOUNDARY, Known, Rows, groups_of

# These hold out parts of one population in turn.
RANDOM = "random splits"
UNSEEN_SETTING = "unseen setting"
UNSEEN_SEED = "unseen init seed"
# These fit on the seeds that the features were designed on, and score only the other seeds.
HELD_OUT = "held-out seeds"
HELD_OUT_WITHIN = "held-out seeds, unseen setting"
# These fit on one population and score another.
NEW = "new models"
NEW_WITHIN = "within settings"
NEW_UNSEEN = "within unseen settings"
CLEAN = (HELD_OUT, HELD_OUT_WITHIN, NEW, NEW_WITHIN, NEW_UNSEEN)
"""The schemes that score no model which a forecaster's design could have been fitted to."""

_N_RANDOM_SPLITS = 50
_TEST_SHARE = 120 / 270
"""The share of models that the papers' authors test on."""
_MAX_UNSEEN_SETTINGS = 24
"""Each costs a fit, so of more settings than this only some are held out."""


class Trial(NamedTuple):
    """One fold of one scheme."""

    scheme: str
    fit: Rows
    test: Rows


def _unseen_settings(scheme: str, models: Known, known_rows: Rows, new_rows: Rows) -> list[Trial]:
    """For each setting, fit on the known rows outside it, and score the new rows inside it.

    The settings are those of `Known.cells`. Of very many, only evenly spaced ones get a trial.
    """
    cells = models.cells()
    step = math.ceil(len(cells) / _MAX_UNSEEN_SETTINGS)
    return [
        Trial(scheme, np.setdiff1d(known_rows, cell), np.intersect1d(new_rows, cell))
        for cell in cells[::step]
    ]


def _usable(trials: list[Trial]) -> list[Trial]:
    """The trials with enough runs to fit on, and at least one run to score."""
    return [trial for trial in trials if len(trial.fit) >= FEWEST_RUNS and len(trial.test)]


def random_folds(models: Known) -> list[Trial]:
    """The papers' random splits, stratified by which side of `CLASS_BOUNDARY` a model is on.

    The list is empty unless each side has two models or more.
    """
    from sklearn.model_selection import StratifiedShuffleSplit

    is_above = models.accuracy >= CLASS_BOUNDARY
    if min(is_above.sum(), (~is_above).sum()) < 2:
        return []
    test_size = round(_TEST_SHARE * len(models))
    splitter = StratifiedShuffleSplit(_N_RANDOM_SPLITS, test_size=test_size, random_state=0)
    return [Trial(RANDOM, fit, test) for fit, test in splitter.split(is_above, is_above)]


def folds(
    models: Known, design_seeds: tuple[Sequence[int], Sequence[int]] | None = None
) -> list[Trial]:
    """Hold out each setting of one population in turn, and then each of its `seed_groups`.

    `design_seeds` is two lists of init seeds: the development seeds, which the features were chosen
    on, and the held-out seeds. If the population has all of both, further trials fit on the
    development seeds and score the held-out seeds.
    Trials with too few runs to fit on are left out, so there may be none.
    """
    rows = np.arange(len(models))
    trials = _unseen_settings(UNSEEN_SETTING, models, known_rows=rows, new_rows=rows)
    for test in groups_of(models.seed_groups):
        trials.append(Trial(UNSEEN_SEED, np.setdiff1d(rows, test), test))
    if design_seeds:
        seeds = models.runs["init_seed"]
        development_seeds, held_out_seeds = design_seeds
        if set(seeds.dropna()) >= {*development_seeds, *held_out_seeds}:
            known_rows = np.flatnonzero(seeds.isin(development_seeds))
            new_rows = np.flatnonzero(seeds.isin(held_out_seeds))
            trials.append(Trial(HELD_OUT, known_rows, new_rows))
            trials += _unseen_settings(HELD_OUT_WITHIN, models, known_rows, new_rows)
    return _usable(trials)


def folds_across(models: Known, n_known: int) -> list[Trial]:
    """Fit on the first `n_known` rows and score the rest: all at once, and as unseen settings."""
    known_rows = np.arange(n_known)
    new_rows = np.arange(n_known, len(models))
    unseen = _unseen_settings(NEW_UNSEEN, models, known_rows, new_rows)
    return _usable([Trial(NEW, known_rows, new_rows), *unseen])
