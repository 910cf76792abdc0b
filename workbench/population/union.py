"""Several populations as one."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

import pandas as pd

from workbench.errors import WorkbenchError, expect
from workbench.population.member import Member
from workbench.population.population import Population
from workbench.store.records import TABLES


def _named(populations: Iterable[Population] | Mapping[str, Population]) -> dict[str, Population]:
    expect(populations, Iterable, "a list of populations, or a dict of them by name")
    parts = list(populations.values() if isinstance(populations, Mapping) else populations)
    if not parts or not all(isinstance(part, Population) for part in parts):
        raise WorkbenchError("concat takes a list of populations, or a dict of them by name.")
    if isinstance(populations, Mapping):
        names = list(map(str, populations))
    else:
        names = [part.path.resolve().name for part in parts]
    named: dict[str, Population] = {}
    for name, part in zip(names, parts, strict=True):
        numbered = (f"{name}-{n}" for n in count(1))
        free = (other for other in numbered if other not in names and other not in named)
        named[name if names.count(name) == 1 else next(free)] = part
    return named


def _differing_rule(first: Population, second: Population) -> str | None:
    """A rule that the two tasks apply differently to test strings that both can label."""
    for one, other in (first, second), (second, first):
        data = one.sources[0].data
        for rule in one.task.rules:
            for string in data.id.strings + data.ood.strings:
                with suppress(WorkbenchError):
                    if one.task.says(rule, string) != other.task.says(rule, string):
                        return f"rule {rule!r}, as on {string[:60]!r}"
    return None


def _require_joinable(parts: Mapping[str, Population]) -> None:
    def kind(part: Population) -> dict[str, object]:
        task = part.task
        found: dict[str, object] = {
            "architecture": part.architecture,
            "symbols": list(task.symbols),
        }
        found |= {"classes": task.classes, "OOD sets, which only one has": part.has_ood}
        return found | {"rules": list(task.rules), "head types": sorted(part.head_types)}

    (first, expected), *others = ((name, kind(part)) for name, part in parts.items())
    for name, found in others:
        differing = [what for what in expected if found[what] != expected[what]]
        if differing := differing or list(
            filter(None, [_differing_rule(parts[first], parts[name])])
        ):
            raise WorkbenchError(
                f"Cannot join {first!r} and {name!r}: they differ in their {differing[0]}."
            )
    folders = Counter(
        p.stored(r).folder.resolve() for p in parts.values() for r in p.runs["run_id"]
    )
    if twice := [folder for folder, times in folders.items() if times > 1]:
        raise WorkbenchError(f"The run in {twice[0]} is given twice, and would count twice.")


def concat(populations: Iterable[Population] | Mapping[str, Population]) -> Population:
    """One population of several, which must share a task. Nothing is written.

    `runs.source` says where each run is from: its folder's name, or its key in a dict. An id that
    occurs in more than one becomes `SOURCE/ID`. Each setting in which the folders differ becomes a
    column and a factor. So do `run_origin` (trained, imported or given) and `data_set`, the start
    of the strings' fingerprint.
    """
    parts = _named([populations] if isinstance(populations, Population) else populations)
    _require_joinable(parts)
    counts = Counter(run_id for part in parts.values() for run_id in part.runs["run_id"])
    made = [n for n in TABLES if any(n in vars(part) for part in parts.values())]
    pieces: dict[str, list[pd.DataFrame]] = {name: [] for name in ("runs", *made)}
    members, columns = dict[str, Member](), dict[str, dict[str, Any]]()
    for name, part in parts.items():
        ids = {old: f"{name}/{old}" if counts[old] > 1 else old for old in part.members}
        if twice := members.keys() & ids.values():
            raise WorkbenchError(
                f"Two runs would be called {min(twice)!r}: name the parts in a dict."
            )
        members |= {new: part.members[old] for old, new in ids.items()}
        for column, values in part._columns.items():
            columns.setdefault(column, {}).update({ids[r]: values[r] for r in ids if r in values})
        for table in pieces:
            rows = getattr(part, table)
            rows = rows.assign(run_id=rows["run_id"].map(ids).astype(str))
            own = table == "runs" and "source" not in rows  # A joined part keeps its own.
            pieces[table].append(rows.assign(source=name) if own else rows)
    tables = {name: pd.concat(found, ignore_index=True) for name, found in pieces.items()}
    sources = dict.fromkeys(source for part in parts.values() for source in part.sources)
    joined = Population(sources, members, columns, next(iter(parts.values()))._types)
    leading = joined.runs[["run_id", *joined.settings]]
    tables["runs"] = leading.join(tables["runs"].drop(columns=leading.columns, errors="ignore"))
    return joined.with_tables(**tables)
