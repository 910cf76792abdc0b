"""Several populations as one."""

from collections import Counter
from collections.abc import Iterable, Mapping

import pandas as pd

from workbench.errors import WorkbenchError
from workbench.population.member import Member
from workbench.population.population import Population
from workbench.population.run_table import run_table
from workbench.store.records import TABLES


def _named(populations: Iterable[Population] | Mapping[str, Population]) -> dict[str, Population]:
    parts = list(populations.values() if isinstance(populations, Mapping) else populations)
    if not parts or not all(isinstance(part, Population) for part in parts):
        raise WorkbenchError("concat takes a list of populations, or a dict of them by name.")
    if isinstance(populations, Mapping):
        return dict(zip(map(str, populations), parts, strict=True))
    names = [part.path.resolve().name for part in parts]
    return {
        name if names.count(name) == 1 else f"{name}-{names[: n + 1].count(name)}": part
        for n, (name, part) in enumerate(zip(names, parts, strict=True))
    }


def _require_joinable(parts: Mapping[str, Population]) -> None:
    def kind(part: Population) -> dict[str, object]:
        task = part.task
        found = {"architecture": part.architecture, "symbols": list(task.symbols)}
        return found | {"rules": list(task.rules), "head types": sorted(part.head_types)}

    (first, expected), *others = ((name, kind(part)) for name, part in parts.items())
    for name, found in others:
        if differing := [what for what in expected if found[what] != expected[what]]:
            raise WorkbenchError(
                f"Cannot join {first!r} and {name!r}: they differ in their {differing[0]}."
            )
    folders = Counter(
        p.stored(r).folder.resolve() for p in parts.values() for r in p.runs["run_id"]
    )
    if twice := [folder for folder, count in folders.items() if count > 1]:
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
    pieces: dict[str, list[pd.DataFrame]] = {name: [] for name in ("runs", *TABLES)}
    members: dict[str, Member] = {}
    for name, part in parts.items():
        ids = {old: f"{name}/{old}" if counts[old] > 1 else old for old in part.runs["run_id"]}
        members |= {new: part.member(old) for old, new in ids.items()}
        for table in pieces:
            rows = getattr(part, table)
            rows = rows.assign(run_id=rows["run_id"].map(ids).astype(str))
            own = table == "runs" and "source" not in rows  # A joined part keeps its own.
            pieces[table].append(rows.assign(source=name) if own else rows)
    tables = {name: pd.concat(found, ignore_index=True) for name, found in pieces.items()}
    sources = list(dict.fromkeys(source for part in parts.values() for source in part.sources))
    runs, settings = run_table(sources, members)
    leading = runs[["run_id", *settings]]
    tables["runs"] = leading.join(tables["runs"].drop(columns=leading.columns, errors="ignore"))
    measured = dict.fromkeys(name for part in parts.values() for name in part.measured)
    return Population(sources, members, settings, measured, **tables)
