"""Users' own measurements as columns of a population's tables."""

import warnings
from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.head_types import RESERVED
from workbench.errors import WorkbenchError, WorkbenchWarning, expect
from workbench.population.mapping import each_member
from workbench.population.member import Member

Value = float | bool | str | list[list[float]] | None
"""One run's measurement. A list of lists has a number for each layer and head."""
Columns = dict[str, dict[str, Any]]
"""Values by the measurement's name, and then by run id."""
_SUMMARIES: dict[str, Callable[..., Any]] = {"max": np.nanmax, "mean": np.nanmean}
"""How a measurement of each head is reduced to columns of `runs`."""
_MAX_FAILURES_LISTED = 10


class _Unusable(WorkbenchError):
    """A mistake in the user's function itself, which no other model would mend."""


def _is_per_head(values: Mapping[str, Value]) -> bool:
    return any(isinstance(value, list) for value in values.values())


def column_names(name: str, values: Mapping[str, Value]) -> list[str]:
    """The columns that one measurement makes: its name and, if it is per head, its summaries."""
    if not _is_per_head(values):
        return [name]
    return [name, *(f"{name}_{summary}" for summary in _SUMMARIES)]


def all_column_names(columns: Columns) -> list[str]:
    return [column for name, values in columns.items() for column in column_names(name, values)]


def require_free(names: Iterable[str], taken: Container[str], measured: Container[str]) -> None:
    """Refuse a name that is reserved or taken. For a `measured` name, say how to free the name."""
    for name in names:
        if name in RESERVED or name in taken:
            message = f"The column name {name!r} is taken. Choose another."
            if name in measured:
                message += f" To measure it again, first: pop = pop.drop_columns({name!r})."
            raise WorkbenchError(message)


def runs_with(runs: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """A copy of `runs` with the measurements. A per-head measurement gives its max and its mean."""
    runs = runs.copy()
    for name, values in columns.items():
        if not _is_per_head(values):
            runs[name] = runs["run_id"].map(values)
            continue
        if not all(isinstance(value, list) for value in values.values()):
            raise WorkbenchError(f"{name!r} is a number for some models, and per head for others.")
        grids = {run_id: grid for run_id, grid in values.items() if not np.isnan(grid).all()}
        for summary, summarise in _SUMMARIES.items():
            summary_by_run = {run_id: summarise(grid) for run_id, grid in grids.items()}
            runs[f"{name}_{summary}"] = runs["run_id"].map(summary_by_run).astype(float)
    return runs


def is_final(heads: pd.DataFrame) -> pd.Series:
    """For each row of `heads`, whether it is of its run's last checkpoint."""
    return heads["examples_seen"] == heads.groupby("run_id")["examples_seen"].transform("max")


def heads_with(heads: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """A copy of `heads` with the measurements of each head. Earlier checkpoints get NaN."""
    heads = heads.copy()
    final_rows = heads.loc[is_final(heads), ["run_id", "layer", "head"]]
    for name, grids in columns.items():
        if _is_per_head(grids):
            rows = final_rows[final_rows["run_id"].isin(grids)]
            cells = [grids[run_id][layer][head] for run_id, layer, head in rows.to_numpy()]
            heads[name] = pd.Series(cells, rows.index, float)
    return heads


def _as_value(name: object, result: Any, heads_shape: tuple[int, int]) -> Value:
    """What the user's function gave for one column, as a float or as lists of floats.

    Anything else raises `_Unusable`.
    """
    if not isinstance(name, str) or not name:
        raise _Unusable(f"{name!r} cannot name a column: the keys must be text.")
    plain_result = result.tolist() if hasattr(result, "tolist") else result  # It may be a tensor.
    array = np.asarray(plain_result, object)
    has_right_shape = array.shape in ((), (1,), heads_shape)
    is_numeric = all(isinstance(cell, int | float | np.number | np.bool_) for cell in array.flat)
    if not (has_right_shape and is_numeric):
        description = f"shape {array.shape}" if array.ndim else type(result).__name__
        raise _Unusable(
            f"For {name!r} the function gave {description}. It must give a number, an array of "
            f"shape (layer, head), which here is {heads_shape}, or a dict of those."
        )
    value: Value = array.astype(float).tolist() if array.ndim == 2 else float(array.item())
    return value


def _measure_member(
    function: Callable[[Any], object], default_name: str, member: Member
) -> dict[str, Value] | _Unusable:
    """One run's values, by column name.

    If the function gives a result of the wrong kind, that error is returned and not raised, so that
    it is not taken for the failure of just this model. The function's own errors are raised.
    """
    model = member.model()
    with warnings.catch_warnings():  # torch warns of `float(model.W_Q.norm())`, which is harmless.
        warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")
        result = function(model)
    result_by_name = result if isinstance(result, Mapping) else {default_name: result}
    config = member.run.spec.model
    heads_shape = (config.n_layers, config.heads) if config.heads else (0, 0)  # An LSTM has none.
    try:
        return {name: _as_value(name, part, heads_shape) for name, part in result_by_name.items()}
    except _Unusable as error:
        return error


def _report_failures(failures: Mapping[str, BaseException], n_models: int) -> None:
    """Raise an error if the user's function failed on every model, and otherwise warn."""
    listed = list(failures.items())[:_MAX_FAILURES_LISTED]
    lines = "".join(f"\n  {run_id}: {error!r}" for run_id, error in listed)
    if len(failures) == n_models:
        first_error = next(iter(failures.values()))
        raise WorkbenchError(f"The function failed on every model:{lines}") from first_error
    message = f"The function failed on {len(failures)} of {n_models} models, which get NaN:{lines}"
    warnings.warn(message, WorkbenchWarning, stacklevel=4)


def measured_columns(
    members: Mapping[str, Member],
    function: Callable[[Any], object],
    name: str | None,
    check_names: Callable[[Iterable[str]], None],
    workers: int | None,
    progress: bool,
) -> Columns:
    """Apply a user's function to each final model, for `Population.measure`.

    `check_names` is called as each result arrives, so a name that is taken stops the work at once.
    """
    expect(function, Callable, "a function of a model")
    function_name = getattr(function, "__name__", "measure")
    if function_name == "<lambda>":
        function_name = "measure"
    columns: Columns = {}
    failures: dict[str, BaseException] = {}

    def collect(run_id: str, values: dict[str, Value] | _Unusable) -> None:
        if isinstance(values, _Unusable):
            raise WorkbenchError(f"{run_id}: {values}")
        check_names(values)
        for column, value in values.items():
            columns.setdefault(column, {})[run_id] = value

    measure = partial(_measure_member, function, name or function_name)
    each_member(members, measure, "Measuring", workers, progress, failures=failures, then=collect)
    if failures:
        _report_failures(failures, len(members))
    return columns
