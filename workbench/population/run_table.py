"""`Population.runs`: a row per run, with a column for each setting that varies."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from workbench.population.mapping import each_member
from workbench.population.member import Member
from workbench.population.source import Source
from workbench.store.records import Row
from workbench.store.spec import SEEDS, SHAPE_AXES, RunSpec

Setting = dict[str, Any]
"""Everything but the seeds in which a run can differ from another, even one of another folder."""

OF_THE_FOLDER = ["run_origin", "data_set"]
"""Settings that only joined folders differ in: how the runs came about, and their strings."""
_ALWAYS_COLUMNS = ("n_layers", "n_heads", "weight_decay")
_COLUMNS_IF_USED = ("hidden", "tune_layers", "disambiguate")
"""Each is a column as soon as one run has a value other than 0, even if all have the same."""
_NONE_IS_A_VALUE = ("teach", "schedule", "pretrained", "data_max_length", "data_ood_lengths")
"""For these, None is a choice that differs from the others. Elsewhere it means "unknown"."""
_NEVER_COLUMNS = ("checkpoints", "precision", "data")
"""The first two change what is stored, and not what is learned. The third has a column for each of
its parts."""
_UNKNOWN_OF_GIVEN_MODELS = ("batch_size", "learning_rate", "optimizer", "disambiguate")
_INTEGER_COLUMNS = (*SHAPE_AXES, *SEEDS, "replicate")
_RESULT_DTYPES = {"id_accuracy": float, "ood_accuracy": float, "rule": str, "learned": bool}


def _setting_of(source: Source, spec: RunSpec) -> Setting:
    """The run's own settings, and then those of its folder's recipe, as cells of a table."""
    recipe = source.manifest.recipe
    setting = spec.setting(recipe)
    setting["run_origin"] = source.manifest.origin
    setting["data_set"] = source.fingerprint[:8]
    if source.manifest.origin == "given":  # Nobody knows how they were trained.
        return setting | dict.fromkeys(_UNKNOWN_OF_GIVEN_MODELS)
    for name, value in recipe.flat().items():
        if name in setting or name in _NEVER_COLUMNS:
            continue
        cell = "-".join(map(str, value)) if isinstance(value, tuple) else value
        setting[name.replace(".", "_")] = cell
    return setting


def _has_unexplained_data_sets(settings: list[Setting]) -> bool:
    """Whether two data sets have different strings, though they were drawn with equal settings."""
    # `data_` starts the names of the draw's settings, and also `data_set`, the fingerprint.
    draws = [
        {name: value for name, value in setting.items() if name.startswith("data_")}
        for setting in settings
    ]
    distinct_draws = pd.DataFrame(draws).drop_duplicates()
    # The fingerprint is made constant, not dropped: pandas finds no duplicates without a column.
    without_fingerprint = distinct_draws.assign(data_set=0)
    return bool(without_fingerprint.duplicated().any())


def _is_column(name: str, settings: list[Setting]) -> bool:
    """Whether `runs` shows this part of the runs' settings."""
    if name in _ALWAYS_COLUMNS:
        return True
    values = {setting.get(name) for setting in settings}
    if name in _COLUMNS_IF_USED:
        return any(values)
    if name == "data_set":
        return len(values) > 1 and _has_unexplained_data_sets(settings)
    if name not in _NONE_IS_A_VALUE:
        values.discard(None)
    return len(values) > 1


def _setting_columns(settings: list[Setting]) -> list[str]:
    if not settings:
        return list(_ALWAYS_COLUMNS)
    names = dict.fromkeys(name for setting in settings for name in setting)
    return [name for name in names if _is_column(name, settings)]


def _row(run_id: str, member: Member, shown_setting: Setting, behaviour: Row) -> Row:
    spec = member.run.spec
    provenance = member.run.info["provenance"]
    return {
        "run_id": run_id,
        **shown_setting,
        "init_seed": spec.init_seed,
        "shuffle_seed": spec.shuffle_seed,
        **behaviour,
        "examples_seen": member.checkpoints[-1],
        **{name: value for name, value in provenance.items() if not isinstance(value, dict)},
        "replicate": spec.replicate(member.source.manifest.recipe),
    }


def _empty_table(setting_columns: list[str]) -> pd.DataFrame:
    dtypes: dict[str, Any] = {"run_id": str}
    for name in setting_columns + SEEDS:
        dtypes[name] = "int64" if name in _INTEGER_COLUMNS else float
    dtypes |= _RESULT_DTYPES
    return pd.DataFrame(columns=list(dtypes)).astype(dtypes)


def _table_of(rows: list[Row]) -> pd.DataFrame:
    """The rows as a table, whose whole numbers stay whole. An empty `replicate` is left out."""
    table = pd.DataFrame(rows).astype({"weight_decay": float})
    for name in _INTEGER_COLUMNS:
        if name in table and table[name].isna().any():  # pandas has made these floats.
            table[name] = pd.array([row[name] for row in rows], "Int64")
    if table["replicate"].isna().all():
        return table.drop(columns="replicate")
    return table


def run_table(
    sources: Sequence[Source], members: Mapping[str, Member]
) -> tuple[pd.DataFrame, list[str]]:
    """The table, and the names of those of its columns that are settings."""
    setting_by_run = {
        run_id: _setting_of(member.source, member.run.spec) for run_id, member in members.items()
    }
    # Planned runs count too, so that the columns stay the same while a sweep fills the folder.
    planned = [_setting_of(source, spec) for source in sources for spec in source.manifest.planned]
    setting_columns = _setting_columns([*setting_by_run.values(), *planned])
    if not members:
        return _empty_table(setting_columns), setting_columns

    # Stored results are only read. On an added OOD set, each model has to be run.
    must_run_models = any(source.added for source in sources)
    workers = None if must_run_models else 1
    behaviours = each_member(
        members, Member.behaviour, "Testing", workers, progress=must_run_models, threads=True
    )
    rows = []
    for run_id, member in members.items():
        shown_setting = {name: setting_by_run[run_id].get(name) for name in setting_columns}
        rows.append(_row(run_id, member, shown_setting, behaviours[run_id]))
    return _table_of(rows), setting_columns
