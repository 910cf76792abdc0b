"""`Population.runs`: a row per run, with a column for each setting that varies."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from workbench.population.mapping import each_member
from workbench.population.member import Member
from workbench.population.source import Source
from workbench.store.spec import SEEDS, RunSpec

_ALWAYS = ("n_layers", "n_heads", "weight_decay")
_WHOLE = ("n_layers", "n_heads", "hidden", "tune_layers", *SEEDS, "replicate")
_NONE_IS_A_VALUE = ("teach", "schedule", "pretrained", "data_max_length", "data_ood_lengths")
OF_THE_FOLDER = ["run_origin", "data_set"]
"""Settings that only joined folders differ in: how the runs came about, and their strings."""
_RESULTS = {"id_accuracy": float, "ood_accuracy": float, "rule": str, "learned": bool}


def _setting(source: Source, spec: RunSpec) -> dict[str, Any]:
    """Everything but the seeds that can differ between runs, also those of different folders."""
    recipe = source.manifest.recipe
    folder = source.manifest.origin, source.fingerprint[:8]
    setting = spec.setting(recipe) | dict(zip(OF_THE_FOLDER, folder, strict=True))
    if source.manifest.origin == "given":  # Nobody knows how they were trained.
        return setting | dict.fromkeys(["batch_size", "learning_rate", "optimizer", "disambiguate"])
    rest = {
        name.replace(".", "_"): "-".join(map(str, value)) if isinstance(value, tuple) else value
        for name, value in recipe.flat().items()
        if name not in (*setting, "checkpoints", "precision", "data")
    }
    return setting | rest


def run_table(
    sources: Sequence[Source], members: Mapping[str, Member]
) -> tuple[pd.DataFrame, list[str]]:
    """The table, and which of its columns are settings. What is planned counts as varying, so that
    the columns stay the same while a sweep fills the folder."""
    settings = [_setting(member.source, member.run.spec) for member in members.values()]
    planned = [_setting(source, spec) for source in sources for spec in source.manifest.planned]
    every = settings + planned

    def is_column(name: str) -> bool:
        values = {setting.get(name) for setting in every}
        if name in ("hidden", "tune_layers", "disambiguate"):
            return any(values)
        if name == "data_set" and len(values) > 1:  # Unless other columns tell them apart.
            drawn = [{k: v for k, v in s.items() if k.startswith("data_")} for s in every]
            table = pd.DataFrame(drawn).drop_duplicates()
            return bool(table.drop(columns=name).assign(same=0).duplicated().any())
        return name in _ALWAYS or len(values if name in _NONE_IS_A_VALUE else values - {None}) > 1

    names = [name for name in {k: 0 for row in every for k in row} or _ALWAYS if is_column(name)]
    added = any(source.added for source in sources)
    behaviours = each_member(
        members, Member.behaviour, "Testing", None if added else 1, added, threads=True
    )
    rows = [
        {
            "run_id": run_id,
            **{name: setting.get(name) for name in names},
            **member.run.spec.model_dump(include=set(SEEDS)),
            **behaviours[run_id],
            "examples_seen": member.checkpoints[-1],
            **{k: v for k, v in member.run.info["provenance"].items() if not isinstance(v, dict)},
            "replicate": member.run.spec.replicate(member.source.manifest.recipe),
        }
        for (run_id, member), setting in zip(members.items(), settings, strict=True)
    ]
    if not rows:
        types = {"run_id": str, **{n: "int64" if n in _WHOLE else float for n in names + SEEDS}}
        return pd.DataFrame(columns=[*types, *_RESULTS]).astype(types | _RESULTS), names
    table = pd.DataFrame(rows).astype({"weight_decay": float})
    for name in set(_WHOLE).intersection(table.columns[table.isna().any()]):
        table[name] = pd.array([row[name] for row in rows], "Int64")
    return table if table["replicate"].notna().any() else table.drop(columns="replicate"), names
