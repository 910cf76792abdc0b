"""Several populations as one."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count

import numpy as np
import pandas as pd

from workbench.errors import WorkbenchError, expect
from workbench.population.columns import Columns
from workbench.population.population import Population
from workbench.store.records import TABLES

Parts = Mapping[str, Population]
"""The populations to join, each under a name of its own."""
NewIds = dict[str, dict[str, str]]
"""By part, and then by a run's id in that part, its id in the joined population."""


def _named_parts(populations: Iterable[Population] | Mapping[str, Population]) -> Parts:
    """Name each population by its key or its folder. A repeated name gets a number."""
    expect(populations, Iterable, "a list of populations, or a dict of them by name")
    parts = list(populations.values() if isinstance(populations, Mapping) else populations)
    if not parts or not all(isinstance(part, Population) for part in parts):
        raise WorkbenchError("concat takes a list of populations, or a dict of them by name.")
    if isinstance(populations, Mapping):
        names = [str(key) for key in populations]
    else:
        names = [part.path.resolve().name for part in parts]

    part_by_name: dict[str, Population] = {}
    for name, part in zip(names, parts, strict=True):
        if names.count(name) > 1:
            name = _numbered(name, taken={*names, *part_by_name})
        part_by_name[name] = part
    return part_by_name


def _numbered(name: str, taken: set[str]) -> str:
    """The first of NAME-1, NAME-2 and so on that is not taken."""
    candidates = (f"{name}-{number}" for number in count(1))
    return next(candidate for candidate in candidates if candidate not in taken)


def _shared_traits(part: Population) -> dict[str, object]:
    """What joined populations must have in common, under the names that an error gives them."""
    return {
        "architecture": part.architecture,
        "symbols": list(part.task.symbols),
        "classes": part.task.classes,
        "OOD sets, which only one has": part.has_ood,
        "rules": list(part.task.rules),
        "head types": sorted(part.head_types),
    }


def _differing_rule(first: Population, second: Population) -> str | None:
    """A rule that the two tasks apply differently to a test string, in words. None if none does."""
    for one, other in (first, second), (second, first):
        data = one.sources[0].data
        for rule in one.task.rules:
            for string in data.id.strings + data.ood.strings:
                with suppress(WorkbenchError):  # Without its code, a rule knows only its strings.
                    if one.task.says(rule, string) != other.task.says(rule, string):
                        return f"rule {rule!r}, as on {string[:60]!r}"
    return None


def _differing_head_type(first: Population, second: Population) -> str | None:
    """A type that was added to both under one name, but is not the same, in words; or None."""
    data = first.sources[0].data
    strings = data.id.strings + data.ood.strings
    alphabet = first.task.alphabet
    second_types = {head_type.name: head_type for head_type in second._types}
    for one in first._types:
        other = second_types.get(one.name, one)
        if one == other:
            continue
        is_scored_alike = one.share == other.share and one.either_way == other.either_way
        marks_alike = np.array_equal(one.masks(strings, alphabet), other.masks(strings, alphabet))
        if not (is_scored_alike and marks_alike):
            return f"head type {one.name!r}, which is defined in two ways"
    return None


def _difference(first: Population, second: Population) -> str | None:
    """The first thing that keeps two populations from being joined, in words; or None."""
    second_traits = _shared_traits(second)
    for trait, value in _shared_traits(first).items():
        if value != second_traits[trait]:
            return trait
    return _differing_rule(first, second) or _differing_head_type(first, second)


def _require_joinable(parts: Parts) -> None:
    first_name, *other_names = parts
    for name in other_names:
        difference = _difference(parts[first_name], parts[name])
        if difference:
            raise WorkbenchError(
                f"Cannot join {first_name!r} and {name!r}: they differ in their {difference}."
            )
    run_folders = Counter(
        part.stored(run_id).folder.resolve()
        for part in parts.values()
        for run_id in part.runs["run_id"]
    )
    for folder, times in run_folders.items():
        if times > 1:
            raise WorkbenchError(f"The run in {folder} is given twice, and would count twice.")


def _new_ids(parts: Parts) -> NewIds:
    """Each run's id in the joined population: `PART/ID` if several parts have that id."""
    id_counts = Counter(run_id for part in parts.values() for run_id in part.runs["run_id"])
    new_ids: NewIds = {}
    taken: set[str] = set()
    for name, part in parts.items():
        new_ids[name] = {
            run_id: f"{name}/{run_id}" if id_counts[run_id] > 1 else run_id
            for run_id in part.members
        }
        clashes = taken.intersection(new_ids[name].values())
        if clashes:
            raise WorkbenchError(
                f"Two runs would be called {min(clashes)!r}: name the parts in a dict."
            )
        taken.update(new_ids[name].values())
    return new_ids


def _joined_columns(parts: Parts, new_ids: NewIds) -> Columns:
    """The users' measurements of all the parts, under the runs' new ids."""
    columns: Columns = {}
    for name, part in parts.items():
        for column, values in part._columns.items():
            renamed = {new: values[old] for old, new in new_ids[name].items() if old in values}
            columns.setdefault(column, {}).update(renamed)
    return columns


def _joined_table(table: str, parts: Parts, new_ids: NewIds) -> pd.DataFrame:
    """One table of all the parts, under the runs' new ids."""
    pieces = []
    for name, part in parts.items():
        rows = getattr(part, table)
        rows = rows.assign(run_id=rows["run_id"].map(new_ids[name]).astype(str))
        if table == "runs" and "source" not in rows:  # An earlier `concat`'s sources stay.
            rows = rows.assign(source=name)
        pieces.append(rows)
    return pd.concat(pieces, ignore_index=True)


def concat(populations: Iterable[Population] | Mapping[str, Population]) -> Population:
    """One population made of several, which must share a task. Nothing is written.

    `runs.source` says where each run is from: its folder's name, or its key in a dict. An id that
    occurs in more than one population becomes `SOURCE/ID`. Each setting in which the folders differ
    becomes a column and a factor, and so does `run_origin` (trained, imported or given). Where the
    strings differ and no setting explains that, so does `data_set`, the start of their fingerprint.
    """
    parts = _named_parts([populations] if isinstance(populations, Population) else populations)
    _require_joinable(parts)
    new_ids = _new_ids(parts)

    # A table that some part has loaded may have been changed, so it is joined as it stands. The
    # others are read from the folders when they are first needed.
    loaded = [table for table in TABLES if any(table in vars(part) for part in parts.values())]
    tables = {table: _joined_table(table, parts, new_ids) for table in ("runs", *loaded)}

    sources = dict.fromkeys(source for part in parts.values() for source in part.sources)
    members = {
        new_ids[name][run_id]: member
        for name, part in parts.items()
        for run_id, member in part.members.items()
    }
    first_part = next(iter(parts.values()))  # All the parts have the same head types.
    joined = Population(sources, members, _joined_columns(parts, new_ids), first_part._types)

    # The settings come from the joined population, since more of them may vary than in any part.
    settings = joined.runs[["run_id", *joined.settings]]
    other_columns = tables["runs"].drop(columns=settings.columns, errors="ignore")
    tables["runs"] = settings.join(other_columns)  # Both list the runs part by part, from row 0.
    return joined.with_tables(**tables)
