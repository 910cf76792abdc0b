"""Keeping users' own columns in a population's folder."""

import warnings
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import StoreError, WorkbenchError, WorkbenchWarning
from workbench.population.own_columns import SUMMARIES, Value, with_columns
from workbench.population.population import Population
from workbench.population.source import Source
from workbench.store.files import read_sealed, seal, sha256, write_atomically, writing
from workbench.store.folder import WEIGHTS, expecting

Entries = dict[str, list[Any]]
"""A saved column. By run: the checksum of the measured weights, and the value."""


def _path(source: Source, name: str) -> Path:
    return source.store.root / "measured" / f"{sha256(name.encode())[:16]}.json"


def _families(pop: Population, names: Sequence[str]) -> dict[str, list[str]]:
    """The measurements that these columns belong to, each with all of its columns."""
    if unknown := [name for name in names if name not in pop.measured]:
        raise WorkbenchError(f"{unknown[0]!r} is not among the measured columns, {pop.measured}.")
    per_head = {
        n: [n, *(f"{n}_{how}" for how in SUMMARIES)] for n in pop.measured if n in pop.heads
    }
    owner = {column: name for name, family in per_head.items() for column in family}
    return {(key := owner.get(name, name)): per_head.get(key, [key]) for name in names}


def _values(pop: Population, name: str) -> dict[str, Value]:
    if name in pop.runs:
        return dict(pop.runs.set_index("run_id")[name].dropna().astype(object).items())
    groups = pop.final_heads.query("split == 'id'").groupby("run_id")
    return {
        run_id: rows.pivot(index="layer", columns="head", values=name).to_numpy().tolist()
        for run_id, rows in groups
    }


def _read(path: Path) -> tuple[str, Entries]:
    with expecting(path, "a measured column"):
        content = read_sealed(path)
        return content["column"], dict(content["runs"])


def _entries(pop: Population, source: Source, name: str) -> tuple[Entries, Entries]:
    """What the folder has saved of a column, and what these runs would add to it."""
    try:
        saved = _read(_path(source, name))[1]
    except StoreError:
        saved = {}
    values, members = _values(pop, name), {run: pop.member(run) for run in pop.runs["run_id"]}
    return saved, {
        member.run.spec.run_id: [member.run.info["files"][WEIGHTS], values.get(run_id)]
        for run_id, member in members.items()
        if member.source is source
    }


def _changed(old: list[Any], new: list[Any]) -> bool:
    """Whether the same weights now have another value, beyond rounding."""
    if old[0] != new[0] or old[1] is None or new[1] is None:
        return False
    if isinstance(old[1], str) or isinstance(new[1], str) or np.shape(old[1]) != np.shape(new[1]):
        return bool(old[1] != new[1])
    return not np.allclose(old[1], new[1], rtol=1e-4, atol=0, equal_nan=True)


def require_one_meaning(pop: Population, names: Sequence[str]) -> None:
    """Refuse to save other values for some runs, if the rest would keep the earlier ones."""
    for name, source in product(_families(pop, names), pop.sources):
        saved, new = _entries(pop, source, name)
        kept = [run for run in saved if run not in new and saved[run][1] is not None]
        if kept and any(_changed(saved[run], new[run]) for run in new if run in saved):
            raise WorkbenchError(
                f"{name!r} is saved with other values for these runs, and {len(kept)} more runs "
                "would keep theirs, which would mix two measurements. Choose another name, "
                f"measure all the runs, or first call drop_columns({name!r}, saved=True)."
            )


def save_columns(pop: Population, names: Sequence[str]) -> None:
    for name, source in product(_families(pop, names), pop.sources):
        saved, new = _entries(pop, source, name)
        write_atomically(_path(source, name), seal({"column": name, "runs": saved | new}))


def drop_columns(pop: Population, names: Sequence[str], saved: bool) -> Population:
    families = _families(pop, names)
    for path in (_path(source, name) for source in pop.sources for name in families if saved):
        with writing(path):
            path.unlink(missing_ok=True)
    gone = [column for family in families.values() for column in family]
    tables = {n: getattr(pop, n).drop(columns=gone, errors="ignore") for n in ("runs", "heads")}
    changed = pop.with_tables(**tables)
    changed.measured = [name for name in pop.measured if name not in gone]
    return changed


def with_saved_columns(pop: Population) -> Population:
    """A value is restored only to the weights that it was measured on."""
    weights = {run_id: pop.stored(run_id).info["files"][WEIGHTS] for run_id in pop.runs["run_id"]}
    for path in sorted((pop.path / "measured").glob("*.json")):
        try:
            name, saved = _read(path)
            values = {
                r: v for r, (of, v) in saved.items() if weights.get(r) == of and v is not None
            }
            pop = with_columns(pop, {name: values})
        except WorkbenchError as error:
            message = f"A saved column is left out: {error} Measure and save it again."
            warnings.warn(message, WorkbenchWarning, stacklevel=4)
    return pop
