"""Users' own measurements as columns of a population's tables."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.head_types import RESERVED
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.population.each_model import each_model
from workbench.population.population import Population

Value = float | bool | str | list[list[float]] | None
Columns = dict[str, dict[str, Value]]
"""By column, then by run."""
SUMMARIES: dict[str, Callable[..., Any]] = {"max": np.nanmax, "mean": np.nanmean}


class _Unusable(WorkbenchError):
    """A mistake in the function itself, which no other model would mend."""


def _value(name: object, found: Any, shape: tuple[int, int]) -> Value:
    if not isinstance(name, str) or not name:
        raise _Unusable(f"{name!r} cannot name a column: the keys must be text.")
    array = np.asarray(found.tolist() if hasattr(found, "tolist") else found, object)
    fits = array.shape in ((), (1,), shape)
    if not fits or not all(isinstance(v, int | float | np.number | np.bool_) for v in array.flat):
        what = f"shape {array.shape}" if array.ndim else type(found).__name__
        raise _Unusable(
            f"For {name!r} the function gave {what}. It must give a number, an array of shape "
            f"(layer, head), which here is {shape}, or a dict of those."
        )
    result: Value = array.astype(float).tolist() if array.ndim == 2 else float(array.item())
    return result


def require_free(pop: Population, names: Sequence[str]) -> None:
    for name in names:
        if name in RESERVED or name in pop.runs or name in pop.heads:
            mine = f" To measure it again, first: pop = pop.drop_columns({name!r})."
            raise WorkbenchError(
                f"The column name {name!r} is taken. Choose another."
                + mine * (name in pop.measured)
            )


def with_columns(pop: Population, columns: Columns) -> Population:
    runs, heads, added = pop.runs.copy(), pop.heads.copy(), []
    final = heads["examples_seen"] == heads.groupby("run_id")["examples_seen"].transform("max")
    for name, values in columns.items():
        grids = {run_id: v for run_id, v in values.items() if isinstance(v, list)}
        if grids and len(grids) < len(values):
            raise WorkbenchError(f"{name!r} is a number for some models, and per head for others.")
        new = {f"{name}_{how}": f for how, f in SUMMARIES.items()} if grids else {}
        require_free(pop.with_tables(runs=runs, heads=heads), [name, *new])
        if not grids:
            runs[name] = runs["run_id"].map(values)
        else:
            places = heads.loc[final & heads["run_id"].isin(grids), ["run_id", "layer", "head"]]
            cells = [grids[run_id][layer][head] for run_id, layer, head in places.to_numpy()]
            heads[name] = pd.Series(cells, places.index, float)
        for column, summary in new.items():
            known = {r: summary(g) for r, g in grids.items() if not np.isnan(g).all()}
            runs[column] = runs["run_id"].map(known).astype(float)
        added += [name, *new]
    changed = pop.with_tables(runs=runs, heads=heads)
    changed.measured = [*pop.measured, *added]
    return changed


def measure(
    pop: Population,
    function: Callable[[Any], object],
    name: str | None,
    workers: int | None,
    progress: bool,
) -> Population:
    if not callable(function):
        raise WorkbenchError(f"measure takes a function of a model, not {type(function).__name__}.")
    own_name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "measure")

    def values(run_id: str, model: Any) -> dict[str, Value]:
        cfg = getattr(model, "cfg", None)
        with warnings.catch_warnings():  # Such as `float(model.W_Q.norm())`, which is as meant.
            warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")
            shape, found = (cfg.n_layers, cfg.n_heads) if cfg else (0, 0), function(model)
        named = found if isinstance(found, Mapping) else {name or own_name: found}
        return {key: _value(key, value, shape) for key, value in named.items()}

    columns: Columns = {}
    failures: dict[str, BaseException] = {}
    for run_id, result in each_model(pop, values, "Measuring", workers, progress):
        if isinstance(result, _Unusable):
            raise WorkbenchError(f"{run_id}: {result}")
        if isinstance(result, BaseException):
            failures[run_id] = result
            continue
        require_free(pop, list(result))
        for key, value in result.items():
            columns.setdefault(key, {})[run_id] = value
    if failures:
        lines = "".join(f"\n  {run_id}: {error!r}" for run_id, error in list(failures.items())[:10])
        if len(failures) == len(pop):
            cause = next(iter(failures.values()))
            raise WorkbenchError(f"The function failed on every model:{lines}") from cause
        message = f"The function failed on {len(failures)} of {len(pop)} models, which get NaN:"
        warnings.warn(message + lines, WorkbenchWarning, stacklevel=3)
    return with_columns(pop, columns)
