"""Features: named numbers about a model. A user's own and the hand-built ones are one kind."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from workbench.errors import WorkbenchError
from workbench.forecasting.readings import content_keys, readings
from workbench.population.population import Population
from workbench.settings import suggest

OWN = "features"
"""The name of the one family that a user's own features make."""
_ANY_NAME = ""
"""The prefix that every feature's name has."""
ID_CHECK = "check.accuracy"
"""A feature of this name is the model's ID accuracy. A low value puts the forecast in doubt."""


@dataclass(frozen=True, eq=False)
class Features:
    """A function from a model to named numbers, and what else is known about them.

    `fit_forecaster(pop, features=function)` is short for `features=Features(function)`.

    Args:
        read: Gives a dict of numbers for a model. It should run no OOD string: nothing checks.
        key: Values that change whenever `read` does, such as `("my features", 3)`. With a key,
            each run's features are cached in its folder.
        meaning: What a feature measures, in words, given its name.
        families: The choices of `evidence`, each with the prefixes of its features' names. The
            last is the default.
        baselines: Predictors to compare with, each with the prefix of its features' names.
        design_seeds: The init seeds that the features were chosen on, and those kept to test them.
        calibrate: Whether to widen the forest's intervals, if cross-validation finds them narrow.
    """

    read: Callable[[Any], object]
    _: KW_ONLY
    key: Sequence[object] | None = None
    meaning: Callable[[str], str] = str
    families: Mapping[str, tuple[str, ...]] = field(default_factory=lambda: {OWN: (_ANY_NAME,)})
    baselines: Mapping[str, str] = field(default_factory=dict)
    design_seeds: tuple[Sequence[int], Sequence[int]] | None = None
    calibrate: bool = True

    def of_model(self, model: object) -> dict[str, float]:
        return numbers(self.read(model))

    def keys(self, pop: Population) -> dict[str, str] | None:
        """Each run's cache key, or None if these features have no `key` and so are not cached."""
        return None if self.key is None else content_keys(pop, *self.key)

    @property
    def scoring_options(self) -> str:
        """All that changes a forecast's scores without changing the features themselves."""
        return repr((dict(self.families), dict(self.baselines), self.design_seeds, self.calibrate))

    def of_runs(self, pop: Population, **options: Any) -> list[dict[str, float]]:
        """The features of each run, in order. `options` are those of `readings`."""
        return readings(pop, self.of_model, "features", self.keys(pop), **options)

    def only_id(self) -> "Features":
        """The reader for new models. Features are read from them as from the known ones."""
        return self


def _as_number(value: Any) -> float:
    """A number, or an array or tensor that holds one, as a float. Anything else gives NaN."""
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        return np.nan


def numbers(values: Any) -> dict[str, float]:
    """What a feature function returned, as floats by name. Anything else is refused."""
    if not isinstance(values, Mapping | pd.Series) or not len(values):
        raise WorkbenchError(f"Features must be a dict of numbers by name, not {values!r:.80}.")
    features = {}
    for name, value in values.items():
        number = _as_number(value)
        # The forest works in single precision, where a larger number is infinite.
        if np.isnan(number) or abs(number) > float(np.finfo(np.float32).max):
            raise WorkbenchError(f"Feature {name!r} must be one finite number, not {value!r:.80}.")
        features[str(name)] = number
    return features


@dataclass(frozen=True, eq=False)
class Columns(Features):
    """Columns of `runs`. A new model's values come as a dict, or from the function `read`."""

    names: Sequence[str] = ()

    def of_model(self, model: object) -> dict[str, float]:
        """The columns' values. `model` may be those values itself, as a dict or a row of `runs`."""
        values = model if isinstance(model, Mapping | pd.Series) else self.read(model)
        if isinstance(values, Mapping | pd.Series) and all(name in values for name in self.names):
            return numbers({name: values[name] for name in self.names})
        raise WorkbenchError(
            f"This forecaster reads the columns {', '.join(self.names)}. Give it a dict of them, a "
            "row of `runs` or a measured population; or fit it with features=the function too."
        )

    def of_runs(self, pop: Population, **options: Any) -> list[dict[str, float]]:
        allowed = [*pop.measured, *pop.settings, "id_accuracy"]
        for name in self.names:
            if name not in allowed or name not in pop.runs:
                raise WorkbenchError(
                    f"{name!r} is not a measured column of `runs`: add it with pop.measure."
                    + suggest(str(name), allowed)
                )
            runs_without_value = pop.runs["run_id"][pop.runs[name].isna()]
            if len(runs_without_value):
                raise WorkbenchError(
                    f"Column {name!r} has no value for {len(runs_without_value)} runs, such as "
                    f"{runs_without_value.iloc[0]}. Leave them out with pop.query."
                )
        return [numbers(row) for row in pop.runs[list(self.names)].to_dict("records")]


def as_features(features: object) -> Features:
    """The `features` argument of a forecasting call, which may be a bare function."""
    if isinstance(features, Features):
        return features
    if not callable(features):
        raise WorkbenchError(
            f"`features` must be a function from a model to a dict of numbers, not "
            f"{features!r:.80}. Measured columns go in `evidence`."
        )
    return Features(features)
