"""The audit, stage by stage: candidates, what the runs say of them, challengers, and the result."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from workbench.audit.candidates import Editor, is_text
from workbench.audit.disputes import Behaviour, Probabilities
from workbench.audit.functions import function_probabilities
from workbench.audit.result import Audit
from workbench.audit.rounds import challenge, classify
from workbench.data.criteria import learned_bar
from workbench.data.dataset import Dataset
from workbench.data.labelled import prepared
from workbench.data.strings_file import strings_in
from workbench.data.tokens import Alphabet, as_strings
from workbench.errors import WorkbenchError, expect
from workbench.population.population import Population
from workbench.population.union import concat
from workbench.settings import Seed, Settings
from workbench.store.folder import PathLike

_EDITS = {False: (6_000, 12_000), True: (1_000, 1_500)}
"""How many edits are searched, and how many challengers learn from: of symbols, and of text."""
_MOST_POOLED, _SMALL_POOL = 20_000, 200


class _Options(Settings):
    seed: Seed


@dataclass(frozen=True)
class _Candidates:
    editor: Editor
    sources: dict[str, str | None]
    """The strings to search."""
    unlabelled: list[str]
    """Others, for challengers to learn from: what they memorised would look like a dispute."""


def _pooled(pool: Iterable[str] | PathLike | None, alphabet: Alphabet) -> list[str]:
    if isinstance(pool, str | os.PathLike):
        pool = strings_in(pool, alphabet, None, False, None)
    if len(strings := as_strings([] if pool is None else pool)) > _MOST_POOLED:
        raise WorkbenchError(
            f"The pool has {len(strings):,} strings; the limit is {_MOST_POOLED:,}."
        )
    return sorted(set(map(alphabet.tidy, alphabet.checked(strings))))


def _candidates(
    data: Dataset, alphabet: Alphabet, pool: Any, seed: int, teach: bool
) -> _Candidates:
    editor, known = Editor(data.train.strings, alphabet), {*data.train, *data.id}
    rng, (searched, taught) = np.random.default_rng([seed, 0]), _EDITS[is_text(alphabet)]
    pool = [string for string in _pooled(pool, alphabet) if string not in known]
    pool = [pool[n] for n in rng.permutation(len(pool))]
    half = len(pool) // 2 if teach and len(pool) > _SMALL_POOL else 0
    known |= set(pool)
    sources = {**editor.edits(data.id.strings, searched, known, rng), **dict.fromkeys(pool[half:])}
    if not sources:
        raise WorkbenchError(
            "There is nothing to search: every edit that looks like the training strings is one of "
            "them, or an ID string. Give a `pool=` of new strings."
        )
    edits = editor.edits(data.train.strings, taught, known | set(sources), rng) if teach else {}
    return _Candidates(editor, sources, [*edits, *pool[:half]])


def _of_functions(
    functions: Mapping[str, Callable[..., Any]], data: Dataset, pool: Any, seed: int
) -> Audit:
    expect(data, Dataset, "data=, the Dataset that the functions were trained on")
    data = prepared(data)
    assert data.task

    def said(names: list[str], strings: list[str]) -> Probabilities:
        return np.stack(
            [function_probabilities(n, functions[n], strings, data.classes) for n in names]
        )

    accuracies = (said(list(functions), data.id.strings).argmax(-1) == data.id.targets).mean(1)
    table = pd.DataFrame({"run_id": list(functions), "role": "function", "id_accuracy": accuracies})
    learned = accuracies >= (bar := learned_bar(accuracies, data.id))
    if learned.sum() < 2:
        scores = ", ".join(
            f"{name!r} {a:.3f}" for name, a in zip(functions, accuracies, strict=True)
        )
        raise WorkbenchError(
            f"Functions get no challengers, so an audit needs two that have learned the task, with "
            f"an ID accuracy of {bar:.3f}. These have {scores}. Their columns must be the classes "
            f"{', '.join(map(repr, data.classes))}, in that order."
        )
    found, kept = _candidates(data, data.task.alphabet, pool, seed, False), table[learned]
    behaviour = Behaviour(said(list(kept["run_id"]), list(found.sources)))
    parts = found.editor, found.sources, kept.reset_index(drop=True), said, behaviour
    return Audit(data, data.task.alphabet, *parts, table[~learned].reset_index(drop=True))


def _of_population(
    pop: Population, pool: Any, out: PathLike | None, seed: int, progress: bool
) -> Audit:
    if not pop.runs["learned"].any():
        raise WorkbenchError(
            f"None of the {len(pop)} runs has learned the task, with an ID accuracy of "
            f"{pop.learned_bar:.3f}, so there is no rule to audit. Train for longer."
        )
    data, runs = pop.data, pop.query("learned")
    found = _candidates(data, alphabet := pop.task.alphabet, pool, seed, True)
    searched = list(found.sources)
    said = classify(runs, list(runs.members), searched, progress)
    rivals, tried = challenge(runs, Behaviour(said), found.unlabelled, out, seed, progress)
    joined = pop
    if rivals:
        said = np.r_[said, classify(rivals, list(rivals.members), searched, progress)]
        joined = concat({"runs": pop, "challengers": rivals})
    roles = np.where(np.arange(len(joined)) < len(pop), "run", "challenger")
    joined = joined.with_tables(runs=joined.runs.assign(role=roles))
    table = joined.runs[["run_id", "role", "id_accuracy", "learned"]]
    kept, failed = (table[table["learned"] == it].drop(columns="learned") for it in (True, False))
    parts = kept.reset_index(drop=True), partial(classify, joined), Behaviour(said)
    left_out = pd.concat([failed, tried], ignore_index=True)
    return Audit(data, alphabet, found.editor, found.sources, *parts, left_out, joined)


def audit(
    models: Population | Mapping[str, Callable[[list[str]], Any]],
    *,
    data: Dataset | None = None,
    pool: Iterable[str] | PathLike | None = None,
    out: PathLike | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Audit:
    """Find the rules that the training data leaves open, and the strings on which they show.

    It edits ID strings, trains challengers that fit the same labels but contradict the runs, and
    compares them all. It uses no rule of the task and no OOD string.

    Args:
        models: A population, which is not changed. Or two or more classifiers by name: functions
            from a list of strings to probabilities, a row per string and a column per class.
            Functions get no challengers.
        data: For functions, the `Dataset` that they were trained on.
        pool: Up to 20,000 unlabelled strings, or a file of them. Challengers learn from half of a
            pool of over 200, and the rest is searched.
        out: The challengers' folder. The same call continues a stopped audit. By default one under
            `checkpoints/`.
        seed: Of the edits, and of the challengers' data order.
        progress: Whether to print a time estimate and show progress.
    """
    seed = _Options(seed=seed).seed
    expect(models, Population | Mapping, "a Population, or a dict of functions by name")
    if isinstance(models, Mapping):
        return _of_functions(models, data, pool, seed)  # type: ignore[arg-type]
    if data is not None:
        raise WorkbenchError("`data=` is for functions: a population has its own.")
    return _of_population(models, pool, out, seed, progress)
