"""Who is scored: the baselines, and our forecasters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from workbench.console import progress_bar
from workbench.forecast import baselines
from workbench.forecast.activations import Reader
from workbench.forecast.evidence import Evidence
from workbench.forecast.features import Features
from workbench.forecast.known import Guess, Known
from workbench.forecast.schemes import RANDOM, Fold
from workbench.population.population import Population


@dataclass(frozen=True, eq=False)
class Predictor:
    inputs: np.ndarray
    """An entry per model."""
    guess: Callable[[np.ndarray, Known, np.ndarray], Guess]
    """From the known models' inputs and outcomes, and the new ones' inputs. It sees no more."""
    by_setting: bool = False
    """Whether it reads nothing but the settings."""
    slow: bool = False
    """Whether to spare it the fifty random splits."""


def title(evidence: Evidence) -> str:
    return f"ours: {evidence.name}"


def _ours(evidence: Evidence, x: np.ndarray, known: Known, new: np.ndarray) -> Guess:
    return evidence.fit(list(x), known).guess(list(new))


def predictors(
    pops: Sequence[Population],
    models: Known,
    ours: Sequence[Evidence],
    more_baselines: bool,
    **options: Any,
) -> dict[str, Predictor]:
    """By name. `models` are the runs of `pops` in order, and only the first is ever fitted on."""

    @cache
    def read(reader: Features | Reader) -> list[Any]:
        only_id = reader.only_id() if isinstance(reader, Reader) else reader
        others = [row for pop in pops[1:] for row in only_id.of_runs(pop, **options)]
        return reader.of_runs(pops[0], **options) + others

    def joined(function: Callable[[Population], Any]) -> np.ndarray:
        return np.concatenate([function(pop) for pop in pops])

    codes = models.runs[models.settings].apply(lambda column: pd.factorize(column, sort=True)[0])
    found = {"hyperparameters": Predictor(codes.to_numpy(), baselines.hyperparameters, True)}
    if more_baselines:
        found["setting's mean"] = Predictor(models.setting, baselines.setting_mean, True)
        statistics = joined(baselines.weight_statistics)
        found["weight statistics"] = Predictor(statistics, baselines.random_forest, slow=True)
    for name in pops[0].task.featured_types[:1]:
        scores = joined(partial(baselines.largest_score, head_type=name))
        found[f"largest {name} score"] = Predictor(scores, baselines.one_number)
    for reader in dict.fromkeys(evidence.reader for evidence in ours):
        for name, prefix in reader.baselines.items() if isinstance(reader, Features) else ():
            table = pd.DataFrame(read(reader))
            x = table.loc[:, table.columns.str.startswith(prefix)].to_numpy()
            found[name] = Predictor(x, baselines.random_forest)
    for evidence in ours:
        x, slow = np.array(read(evidence.reader), object), isinstance(evidence.reader, Reader)
        found[title(evidence)] = Predictor(x, partial(_ours, evidence), slow=slow)
    return found


def cross_validate(
    models: Known, chosen: dict[str, Predictor], plan: Sequence[Fold], progress: bool
) -> pd.DataFrame:
    """A row per fold, predictor and scored run. `strings` is the share of its answers foreseen."""
    parts, only_random = [], all(scheme == RANDOM for scheme, _, _ in plan)
    with progress_bar("Scoring forecasts", len(plan), progress) as bar:
        for fold, (scheme, fit, test) in enumerate(plan):
            for name, predictor in chosen.items():
                if predictor.slow and scheme == RANDOM and not only_random:
                    continue
                guess = predictor.guess(predictor.inputs[fit], models[fit], predictor.inputs[test])
                values = {k: np.nan if v is None else v for k, v in vars(guess).items()}
                if guess.strings is not None:
                    values["strings"] = ((guess.strings > 0.5) == models.answers[test]).mean(1)
                labels = {"scheme": scheme, "fold": fold, "predictor": name, "row": test}
                parts.append(pd.DataFrame({**labels, **values, "by_setting": predictor.by_setting}))
            bar.update()
    return pd.concat(parts, ignore_index=True)
