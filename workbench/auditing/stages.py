"""The audit, stage by stage: find cues, score the classifiers, test the cues, look for disputes."""

import time
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from workbench.auditing.cue_table import group_columns
from workbench.auditing.cues.clauses import clause_ties
from workbench.auditing.cues.meanings import DEFAULT_ENCODER, Encoder, load_encoder
from workbench.auditing.cues.own import Suspicions
from workbench.auditing.cues.plan import plan_cues
from workbench.auditing.disputes.behaviour import Behaviour
from workbench.auditing.disputes.candidates import Searched, strings_to_search
from workbench.auditing.disputes.findings import Disputes
from workbench.auditing.disputes.folder import train_challengers
from workbench.auditing.inputs import ColumnNames, Inputs, gather, panel_of
from workbench.auditing.result import N_QUESTIONS, PAGE, Audit
from workbench.auditing.scores import Scores, rows_to_score
from workbench.classifiers.panel import Panel
from workbench.console import counted, duration
from workbench.data.dataset import Dataset, Split
from workbench.data.examples import Example, n_characters
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.population.population import Population
from workbench.population.union import concat
from workbench.settings import Seed, Settings
from workbench.store.folder import PathLike

_CHARACTERS_TIMED = 4_000
"""About a second of a small transformer: enough to estimate the rest."""
_MAX_CLAUSE_CUES = 4


class _Options(Settings):
    seed: Seed
    progress: bool


def _say(message: str, progress: bool) -> None:
    if progress:
        print(message, flush=True)


def _encoder(meanings: PathLike | None) -> Encoder | None:
    """The sentence encoder, or None if none is wanted.

    If the default encoder cannot be loaded, there is a warning and the result is None too. Any
    other encoder must load.
    """
    if meanings is None:
        return None
    try:
        return load_encoder(str(meanings))
    except WorkbenchError as error:
        if meanings != DEFAULT_ENCODER:
            raise
        message = f"Words of one meaning are not grouped into cues, because {error}"
        warnings.warn(message, WorkbenchWarning, stacklevel=3)
        return None


def _seconds_to_classify(panel: Panel, texts: list[Example]) -> float:
    """An estimate for all the texts, scaled up by characters from timing a few.

    The timed texts are of about one length, as a real batch is.
    """
    by_length = sorted(texts, key=n_characters)
    lengths = np.array([n_characters(text) for text in by_length])
    # Half of all the characters are in texts that are shorter than this one.
    middle = np.searchsorted(lengths.cumsum(), lengths.sum() / 2)
    n_timed = 1 + _CHARACTERS_TIMED // max(lengths[middle], 1)
    timed = by_length[middle : middle + n_timed]
    panel.probabilities(timed[:1])  # The first call may load or compile something.
    started = time.perf_counter()
    panel.probabilities(timed)
    seconds = time.perf_counter() - started
    timed_characters = sum(map(n_characters, timed))
    return float(seconds * lengths.sum() / max(timed_characters, 1))


def _join_challengers(runs: Population, challengers: Population | None) -> Population:
    """The runs and then any challengers, with a column `role` that tells them apart."""
    joined = concat({"runs": runs, "challengers": challengers}) if challengers else runs
    roles = np.where(np.arange(len(joined)) < len(runs), "run", "challenger")
    return joined.with_tables(runs=joined.runs.assign(role=roles))


def _with_disputes(
    result: Audit, searched: Searched, out: PathLike | None, seed: int, progress: bool
) -> Audit:
    """The audit, with a comparison of the classifiers that have learned the task.

    For a population, challengers are first trained and saved, and join the comparison.
    """
    entrants = result.measured.classifiers.query("learned").drop(columns="learned")
    panel = result.inputs.panel.select(entrants["run_id"])
    strings = list(searched.sources)
    bar_label = "Comparing classifiers" if progress else None
    probabilities = panel.probabilities(strings, bar_label)
    population = result.inputs.population
    left_out = result.left_out
    if population is not None and searched.unlabelled:
        runs = population.query("learned")
        behaviour = Behaviour(probabilities)
        challengers, failed = train_challengers(runs, behaviour, searched, out, seed, progress)
        left_out = pd.concat([left_out, failed], ignore_index=True)
        population = _join_challengers(population, challengers)
        entrants = population.runs.query("learned")[list(entrants.columns)]
        panel = panel_of(population.query("learned"))
        challenger_panel = panel.select(panel.names[len(runs) :])
        if len(challenger_panel):
            of_challengers = challenger_panel.probabilities(strings, bar_label)
            probabilities = np.concatenate([probabilities, of_challengers])
    entrants = entrants.reset_index(drop=True)
    disputes = Disputes(result.data.id, searched, entrants, panel, Behaviour(probabilities))
    return replace(result, disputes=disputes, population=population, left_out=left_out)


def _with_clause_cues(audit: Audit, disputes: Disputes, progress: bool) -> Audit:
    """The audit, with trials added for a few cues that each read one clause of a text.

    Groups often differ in which part of a text they read, and no word says that. A clause is listed
    only if it tells the groups apart better than any cue that is listed already.
    """
    table = audit.plan.table
    plainer = [trial.tie for trial in audit.trials]
    ties = clause_ties(audit.data, disputes.searched.source_of_edits, plainer, table)
    strengths = group_columns(ties, table, disputes)["strength"].astype(float)
    best_plainer = max(group_columns(plainer, table, disputes)["strength"], default=0)
    strongest = strengths[strengths > best_plainer].nlargest(_MAX_CLAUSE_CUES).index
    # Emptied first, so that only the new cues are run.
    plan = replace(audit.plan, pairs={}).with_ties([ties[place] for place in strongest])
    return replace(audit, trials=[*audit.trials, *plan.run(audit.measured.tested_panel, progress)])


def _first_results(
    inputs: Inputs, searched: Searched | None, encoder: Encoder | None, seed: int, progress: bool
) -> Audit:
    """All that needs no comparison of classifiers: their scores, and the cues that they go by."""
    _say(f"Looking for cues in {counted(len(inputs.data.train), 'training row')}.", progress)
    symbols = None
    if searched and not inputs.is_text:
        symbols = inputs.alphabet, searched.source_of_edits
    splits = rows_to_score(inputs)
    n_scored = len(set(splits["id"]))
    plan = plan_cues(inputs.data, inputs.own_cues, encoder, symbols, n_scored, seed)

    if progress:
        # A text is read once for each of these that has it.
        batches = [plan.texts, *(split.strings for split in splits.values())]
        texts = [text for batch in batches for text in set(batch)]
        wait = duration(_seconds_to_classify(inputs.panel, texts))
        work = f"{counted(len(plan.pairs), 'cue')}, on {counted(len(texts), 'text')} in all"
        _say(f"Testing {work}. Estimated time: {wait}.", progress)
    scores = Scores.measure(inputs, splits, progress)
    trials = plan.run(scores.tested_panel, progress)

    left_out = scores.classifiers[~scores.is_tested].drop(columns="learned").reset_index(drop=True)
    population = None
    if inputs.population:
        population = _join_challengers(inputs.population, challengers=None)
    had_meanings = encoder is not None
    return Audit(inputs, scores, plan, trials, had_meanings, left_out, population)


def audit(
    models: object,
    *,
    data: Dataset | None = None,
    test: Split | PathLike | None = None,
    cues: Suspicions | None = None,
    classes: ColumnNames | None = None,
    meanings: PathLike | None = DEFAULT_ENCODER,
    pool: Iterable[str] | PathLike | None = None,
    out: PathLike | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Audit:
    """Say what a classifier goes by.

    It finds cues in the training rows, such as a word that is far commoner in one class. Then it
    tests each on the classifier, by editing the cue into texts and out of them. Given several
    classifiers, it also finds the strings on which they part ways. A population gets challengers
    for that: runs that are trained further, to fit the same labels by another rule.

    Args:
        models: A transformers folder, hub name, model or pipeline; a fitted scikit-learn estimator;
            a `HookedTransformer`; or a function from a list of texts to their probabilities. Or a
            dict of those by name, or a `Population`. None of them is changed.
        data: The `Dataset` that they were trained on. A population has its own.
        test: Labelled rows from elsewhere, as a `Split` or a file. The audit says how much of the
            fall in accuracy on them each cue accounts for. By default, the data set's OOD rows.
        cues: Your own suspicions, which are tested even if the table shows no tie: a list of words,
            phrases, and functions that say whether a text has the cue; or a dict of such functions.
        classes: The table's name for each of the classifier's classes, in the classifier's order.
            It is needed where those are called `LABEL_0` and so on. For several, it may be a dict.
        meanings: The sentence encoder that groups words of one meaning: a hub name or a folder. The
            default knows English. With None, nothing is downloaded and no words are grouped so.
        pool: Up to 20,000 unlabelled strings, or a file of them, on which to compare classifiers.
            Challengers learn from half of a pool of over 200.
        out: A folder for `audit.html`, which is first written before any challenger is trained. The
            challengers go there too, or by default under `checkpoints/`, and the same call
            continues a stopped audit.
        seed: Of the edits, and of the challengers' data order.
        progress: Whether to print a time estimate and show progress.
    """
    options = _Options(seed=seed, progress=progress)
    seed = options.seed
    page = None if out is None else Path(out).expanduser() / PAGE
    inputs = gather(models, data, test, cues, classes, pool)
    encoder = _encoder(meanings) if inputs.is_text else None
    has_challengers = inputs.population is not None
    searched = None
    # The edits serve to compare classifiers, and also to test the cues of strings of symbols.
    if has_challengers or len(inputs.panel) > 1 or not inputs.is_text:
        searched = strings_to_search(
            inputs.data, inputs.alphabet, inputs.pool, seed, has_challengers
        )

    result = _first_results(inputs, searched, encoder, seed, progress)
    n_learned = result.measured.classifiers["learned"].sum()
    n_needed_to_compare = 1 if has_challengers else 2
    if searched and searched.sources and n_learned >= n_needed_to_compare:
        if page and has_challengers:
            replace(result, awaits_challengers=True).write(page)
            _say(f"Wrote {page}. You can read it while the challengers train.", progress)
        result = _with_disputes(result, searched, out, seed, progress)
        if result.disputes and result.found and inputs.is_text and not inputs.fields:
            result = _with_clause_cues(result, result.disputes, progress)
    if page:
        result.write(page, N_QUESTIONS)
    return result
