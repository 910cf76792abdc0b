"""Users' own measurements as columns of a population's tables."""

import warnings
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.head_types import RESERVED
from workbench.errors import WorkbenchError, WorkbenchWarning, expect
from workbench.population.mapping import each_member
from workbench.population.member import Member

Value = float | bool | str | list[list[float]] | None
Columns = dict[str, dict[str, Any]]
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


def per_head(values: Mapping[str, Value]) -> bool:
    return any(isinstance(value, list) for value in values.values())


def family(name: str, values: Mapping[str, Value]) -> list[str]:
    """A measurement's columns: one per head has summaries in `runs` too."""
    return [name, *(f"{name}_{how}" for how in SUMMARIES if per_head(values))]


def require_free(names: Iterable[str], taken: Container[str], own: Container[str]) -> None:
    for name in names:
        if name in RESERVED or name in taken:
            mine = f" To measure it again, first: pop = pop.drop_columns({name!r})."
            raise WorkbenchError(
                f"The column name {name!r} is taken. Choose another." + mine * (name in own)
            )


def runs_with(runs: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    runs = runs.copy()
    for name, values in columns.items():
        if not per_head(values):
            runs[name] = runs["run_id"].map(values)
            continue
        if not all(isinstance(value, list) for value in values.values()):
            raise WorkbenchError(f"{name!r} is a number for some models, and per head for others.")
        for how, summary in SUMMARIES.items():
            known = {r: summary(grid) for r, grid in values.items() if not np.isnan(grid).all()}
            runs[f"{name}_{how}"] = runs["run_id"].map(known).astype(float)
    return runs


def heads_with(heads: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    heads = heads.copy()
    final = heads["examples_seen"] == heads.groupby("run_id")["examples_seen"].transform("max")
    for name, grids in columns.items():
        if per_head(grids):
            places = heads.loc[final & heads["run_id"].isin(grids), ["run_id", "layer", "head"]]
            cells = [grids[run_id][layer][head] for run_id, layer, head in places.to_numpy()]
            heads[name] = pd.Series(cells, places.index, float)
    return heads


def measured_columns(
    members: Mapping[str, Member],
    function: Callable[[Any], object],
    name: str | None,
    check: Callable[[Iterable[str]], None],
    workers: int | None,
    progress: bool,
) -> Columns:
    """`check` sees the columns' names as soon as they are known."""
    expect(function, Callable, "a function of a model")
    own_name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "measure")

    def values(member: Member) -> dict[str, Value] | _Unusable:
        config, model = member.run.spec.model, member.model()
        with warnings.catch_warnings():  # Such as `float(model.W_Q.norm())`, which is as meant.
            warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")
            found = function(model)
        named = found if isinstance(found, Mapping) else {name or own_name: found}
        shape = (config.n_layers, config.heads) if config.heads else (0, 0)
        try:
            return {key: _value(key, value, shape) for key, value in named.items()}
        except _Unusable as error:
            return error

    def keep(run_id: str, result: dict[str, Value] | _Unusable) -> None:
        if isinstance(result, _Unusable):
            raise WorkbenchError(f"{run_id}: {result}")
        check(result)
        for key, value in result.items():
            columns.setdefault(key, {})[run_id] = value

    columns: Columns = {}
    failures: dict[str, BaseException] = {}
    each_member(members, values, "Measuring", workers, progress, failures=failures, then=keep)
    if failures:
        lines = "".join(f"\n  {run_id}: {error!r}" for run_id, error in list(failures.items())[:10])
        if len(failures) == len(members):
            cause = next(iter(failures.values()))
            raise WorkbenchError(f"The function failed on every model:{lines}") from cause
        message = f"The function failed on {len(failures)} of {len(members)} models, which get NaN:"
        warnings.warn(message + lines, WorkbenchWarning, stacklevel=3)
    return columns
