"""Models that a user holds, made into a population."""

import copy
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd

from workbench.console import progress_bar
from workbench.errors import WorkbenchError
from workbench.population.loading import RunsFailed, read_population
from workbench.population.own_columns import require_free, with_columns
from workbench.population.population import Population
from workbench.population.saved_columns import save_columns
from workbench.store import provenance
from workbench.store.files import sha256, tensors_to_bytes
from workbench.store.folder import WEIGHTS, PathLike, Store
from workbench.store.material import Material, Parcel
from workbench.store.records import Record
from workbench.store.spec import SEEDS, Recipe, RunSpec, own_values
from workbench.store.writer import open_writer
from workbench.workers import outcomes

Weights = dict[str, np.ndarray]
_KNOWN_SETTINGS = ["weight_decay", *SEEDS]


def _column_table(columns: Any, names: list[str]) -> pd.DataFrame:
    """A row per model, in order."""
    try:
        if isinstance(columns, pd.DataFrame):
            table = columns.set_index("run_id") if "run_id" in columns else columns
        else:
            by_name = Mapping | pd.Series
            table = pd.DataFrame(
                {
                    k: pd.Series(v, None if isinstance(v, by_name) else names)
                    for k, v in columns.items()
                }
            )
        if table.shape[1] and (set(table.index) != set(names) or not table.index.is_unique):
            raise ValueError(f"their rows are {list(table.index[:3])}, and so on")
    except (ValueError, TypeError, AttributeError) as error:
        raise WorkbenchError(
            f"`columns` needs one value for each model, by name: {error}."
        ) from None
    table = table.reindex(names).astype(object)
    for name in table:
        plain = table[name].dropna().map(lambda value: isinstance(value, int | float | str))
        if not isinstance(name, str) or not plain.all():
            raise WorkbenchError(
                f"Column {name!r} must have a text name, and hold numbers or text."
            )
    return table.where(table.notna(), None)


def _describe(name: str, model: Any, like: Population, row: pd.Series) -> tuple[RunSpec, Weights]:
    from workbench.models.build import from_weights
    from workbench.models.description import describe

    try:
        if not isinstance(name, str):
            raise WorkbenchError("Its name must be text.")
        if (task := getattr(model, "task", like.task)).symbols != like.task.symbols:
            raise WorkbenchError(f"It is for task {task.name!r}, not {like.task.name!r}.")
        if hasattr(model, "parameters"):
            vars(model := copy.copy(model))["task"] = like.task
        config, weights = describe(model)
        from_weights(config, weights, like.task)  # Refuses the shapes of another task.
        own = own_values(Recipe(), {"d_model": config.d_model})
        known = {setting: row.get(setting) for setting in _KNOWN_SETTINGS}
        return RunSpec(model=config, name=name, **known, **own), weights
    except WorkbenchError as error:
        raise WorkbenchError(f"Model {name!r}: {error}") from None


def _measure(task: tuple[RunSpec, Weights, Parcel]) -> Record:
    from workbench.models.build import from_weights
    from workbench.population.measure import measurer_of

    spec, weights, parcel = task
    measurer, record = measurer_of(parcel), Record(provenance=provenance.of("given"))
    model = from_weights(spec.model, weights, measurer.task)
    measurer.last_checkpoint(record, 0, model, spec.run_id)
    return record


def from_models(
    models: Mapping[str, Any],
    like: Population,
    out: PathLike,
    columns: Any,
    workers: int | None,
    progress: bool,
) -> Population:
    if not isinstance(models, Mapping) or not models or not isinstance(like, Population):
        raise WorkbenchError("from_models takes a dict of models by name, and like=a population.")
    table = _column_table({} if columns is None else columns, list(models))
    own = table.drop(columns=_KNOWN_SETTINGS, errors="ignore")
    require_free(like.drop_columns(*like.measured), list(own))
    weights = dict(_describe(name, models[name], like, table.loc[name]) for name in models)
    if len(kinds := {spec.model.architecture for spec in weights}) > 1:
        raise WorkbenchError(
            "A population holds transformers or LSTMs, and these are of both kinds."
        )
    data = like.sources[0].manifest.recipe.data
    recipe, store = Recipe(architecture=kinds.pop(), precision="float32", data=data), Store(out)
    say, material = print if progress else lambda _: None, Material(like.task, like.data)
    failures = {}
    with open_writer(store, recipe, [], "given", say, material) as writer:
        todo = [spec for spec in weights if not writer.is_finished(spec)]
        for spec in set(weights).difference(todo):
            run, ours = store.run(spec.run_id, writer.manifest), tensors_to_bytes(weights[spec])
            if (run.spec, run.info["files"][WEIGHTS]) != (spec, sha256(ours)):
                raise WorkbenchError(
                    f"{store.root} already holds another model called {spec.run_id!r}. Choose "
                    f"another name or folder, or delete {run.folder}."
                )
        tasks = ((spec, weights[spec], writer.parcel) for spec in todo)
        results = outcomes(_measure, tasks, len(todo), workers)
        with closing(results), progress_bar("Measuring", len(todo), progress) as bar:
            for index, result in results:
                if isinstance(result, Record):
                    writer.save_run(todo[index], weights[todo[index]], result)
                else:
                    failures[todo[index].run_id] = str(result)
                bar.update()
        writer.plan([spec for spec in weights if spec.run_id not in failures])
    stored = read_population(store.root).select(set(models).difference(failures))
    save_columns(with_columns(stored.drop_columns(*stored.measured), own.to_dict()), list(own))
    population = read_population(store.root, like.task)
    if failures:
        raise RunsFailed(failures, population)
    return population
