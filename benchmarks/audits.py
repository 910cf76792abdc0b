"""Does the audit find a rule that nobody told it of? python benchmarks/audits.py FOLDER PART

PART is `toys`, `functions`, `reviews` or `held-out`. `reviews` needs the tables and runs that
benchmarks/cebab.py has put in FOLDER. Rules and OOD strings only answer the questions and score the
result. Each audit adds rows to docs/generate/audit.csv, and is not repeated once it is there.

The baselines have no challengers, and choose the run that gets most of their questions right. One
asks of random candidates, and one of those on which the first run is least sure.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from audit_tasks import DEVELOPED_ON, HELD_OUT, SETTLED
from results_file import GENERATED, Row, add_case, has_case
from scipy.stats import spearmanr

import workbench as wb
from workbench.data.outputs import log_probabilities

CHECKPOINTS = Path(__file__).parents[1] / "checkpoints"
SEEDS = 0, 1, 2
N_RUNS = 4
N_QUESTIONS = 10
N_QUESTIONS_ON_REVIEWS = 40
"""Many reviews do not speak of both food and service, and so cannot be answered."""
N_INSPECTED = 100
"""`conflicts` is the share of a method's first so many strings on which the two rules differ."""
AUDIT = "audit"
Case = Callable[[Path, int], Iterator[Row]]
"""Given a folder and a seed, it runs one audit and gives the rows of results."""


def baseline_orders(audit: wb.Audit, seed: int, only_pool: bool = False) -> dict[str, list[str]]:
    """The searched strings in the order in which each baseline would ask about them."""
    sources = audit.disputes.searched.sources  # A string of the pool has no source.
    is_wanted = np.array([source is None or not only_pool for source in sources.values()])
    strings = np.array(list(sources), object)[is_wanted]
    sureness = audit.disputes.behaviour.probabilities[0].max(axis=1)[is_wanted]
    return {
        "random": list(np.random.default_rng(seed).permutation(strings)),
        "doubt": list(strings[np.argsort(sureness, kind="stable")]),
    }


def right_answers(audit: wb.Audit, answers: dict[str, object]) -> pd.Series:
    """How many of the answers each classifier gets right, leaving out the challengers."""
    table = audit.rank(answers).query("role != 'challenger'").set_index("run_id")
    return table["right"].reindex(audit.models.query("role != 'challenger'").run_id)


def chosen_run(audit: wb.Audit, method: str, answers: dict[str, object]) -> str:
    """The classifier that a method recommends, given these answers to its questions."""
    if method == AUDIT:
        return audit.rank(answers).run_id[0]
    return right_answers(audit, answers).idxmax()


def timed(run_audit: Callable[[], wb.Audit]) -> tuple[wb.Audit, Row]:
    """The audit, and what it cost and found."""
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    audit = run_audit()
    audit.questions(N_QUESTIONS)  # These are computed on demand, and belong to the cost.
    return audit, {
        "seconds": time.perf_counter() - wall_start,
        "cpu_seconds": time.process_time() - cpu_start,
        "found": audit.found,
        "left_out": (audit.left_out.role == "challenger").sum(),
    }


def accuracy_by_rule(pop: wb.Population, rule: str) -> pd.Series:
    """Each run's agreement with a rule on the OOD strings, where the two rules always differ."""
    accuracy = pop.runs.set_index("run_id").ood_accuracy
    return accuracy if rule == pop.task.first_rule else 1 - accuracy


def toy(make_population: Callable[[], wb.Population], folder: Path, seed: int) -> Iterator[Row]:
    """A row for each method, and for each of the two rules as the one that the user means."""
    pop = make_population()
    audit, facts = timed(partial(wb.audit, pop, out=folder, seed=seed))
    task = pop.task
    if not task.has_rules:
        yield facts | {"method": AUDIT}
        return
    runs = audit.population.runs.set_index("run_id")
    is_plain_run = (runs.role == "run") & runs.learned
    rules = task.first_rule, task.second_rule
    orders = {AUDIT: list(audit.strings.string), **baseline_orders(audit, seed)}
    for method, strings in orders.items():
        by_first, by_second = (task.labels(rule, strings[:N_INSPECTED]) for rule in rules)
        questions = audit.questions(N_QUESTIONS) if method == AUDIT else strings[:N_QUESTIONS]
        for rule in rules:
            answers = dict(zip(questions, task.labels(rule, questions), strict=True))
            accuracy = accuracy_by_rule(audit.population, rule)
            row = {
                "method": method,
                "rule": rule,
                "conflicts": np.mean(by_first != by_second),
                "chosen": accuracy[chosen_run(audit, method, answers)],
            }
            if method == AUDIT:
                row |= facts
                row["best_run"] = accuracy[is_plain_run].max()
            if method == AUDIT and audit.found:
                grid = {"layers": 2, "weight_decay": 0, "replicates": 2, "workers": 1}
                out = folder / f"repaired-{rule}"
                repaired = wb.sweep(out=out, dataset=audit.repair(answers), **grid)
                mean = repaired.runs.ood_accuracy.mean()
                row["repaired"] = mean if rule == task.first_rule else 1 - mean
            yield row


def trained(task: wb.Task | wb.Dataset, folder: Path) -> wb.Population:
    """Runs from scratch, as the audit's command trains them."""
    data = {"task" if isinstance(task, wb.Task) else "dataset": task}
    return wb.sweep(out=folder, layers=2, weight_decay=0, replicates=N_RUNS, **data)


def shipped(name: str, query: str) -> wb.Population:
    return wb.load_population(CHECKPOINTS / name).query(f"n_layers == 2 and {query}")


def functions(folder: Path, seed: int) -> Iterator[Row]:
    """The shipped runs, given as plain functions. How well does each method rank them?"""
    pop = wb.load_population(CHECKPOINTS / "fresh").query("n_layers > 1")

    def classify(run_id: str, strings: list[str]) -> np.ndarray:
        split = wb.Split(strings, [True] * len(strings), pop.task.alphabet)
        return np.exp(log_probabilities(pop.member(run_id).subject().run(split)[0]))

    splits = (wb.Split(split.strings, split.labels) for split in (pop.data.train, pop.data.id))
    classifiers = {run_id: partial(classify, run_id) for run_id in pop.runs.run_id}
    audit, facts = timed(partial(wb.audit, classifiers, data=wb.Dataset(*splits), seed=seed))
    orders = {AUDIT: audit.questions(N_QUESTIONS), **baseline_orders(audit, seed)}
    for method, strings in orders.items():
        for rule in "nested", "equal-count":
            answers = {string: pop.task.says(rule, string) for string in strings[:N_QUESTIONS]}
            row: Row = {"method": method, "rule": rule}
            if method == AUDIT:
                scores = audit.rank(answers).set_index("run_id").score
                row |= facts
            else:
                scores = right_answers(audit, answers)
            truth = accuracy_by_rule(pop, rule)[scores.index]
            yield row | {"spearman": spearmanr(scores, truth).statistic}


def reviews(source: Path, folder: Path, seed: int) -> Iterator[Row]:
    """A row for each method, and for food and for service as what the user means."""
    pop = wb.load_population(source / "tuned")
    if pop.factors:  # It holds the whole study, and not only this setting.
        pop = pop.query("learning_rate == 0.002 and weight_decay == 0")
    pool = source / "reviews-unlabelled.csv"
    audit, facts = timed(partial(wb.audit, pop, pool=pool, out=folder, seed=seed))

    verdicts = pd.read_csv(source / "reviews-key.csv").drop_duplicates("text").set_index("text")
    verdicts = verdicts.where(verdicts.isin(pop.classes))
    labelled_by_food = wb.read_split(source / "reviews-food.csv")
    runs = audit.population.with_ood(labelled_by_food).runs.set_index("run_id")
    accuracies = {"food": runs.ood_accuracy, "service": 1 - runs.ood_accuracy}
    from_pool = list(audit.strings.string[audit.strings.source.isna()])
    orders = {AUDIT: from_pool, **baseline_orders(audit, seed, only_pool=True)}
    for method, strings in orders.items():
        count = N_QUESTIONS_ON_REVIEWS
        questions = audit.questions(count) if method == AUDIT else strings[:count]
        n_distinct_verdicts = verdicts.loc[strings[:N_INSPECTED]].nunique(axis=1)
        for rule, accuracy in accuracies.items():
            best = chosen_run(audit, method, verdicts[rule].reindex(questions).to_dict())
            row = {
                "method": method,
                "rule": rule,
                "conflicts": (n_distinct_verdicts == 2).mean(),
                "chosen": accuracy[best],
                "id_accuracy": runs.id_accuracy[best],
                "best_run": accuracy[runs.role == "run"].max(),
            }
            yield row | facts if method == AUDIT else row


def cases_by_part(folder: Path) -> dict[str, dict[str, Case]]:
    def on_shipped(name: str, query: str) -> Case:
        return partial(toy, partial(shipped, name, query))

    def on_new_runs(task: wb.Task | wb.Dataset, name: str) -> Case:
        return partial(toy, partial(trained, task, folder / name))

    toys = {
        "brackets, runs that count": on_shipped("fresh", "rule == 'equal-count'"),
        "brackets, runs that nest": on_shipped("fresh", "rule == 'nested'"),
        "agreement": on_shipped("agreement", "replicate < 2"),
        **{task.name: on_new_runs(task, task.name) for task in DEVELOPED_ON},
        "settled": on_new_runs(SETTLED, "settled"),
    }
    return {
        "toys": toys,
        "functions": {"functions": functions},
        "reviews": {"reviews": partial(reviews, folder)},
        "held-out": {task.name: on_new_runs(task, task.name) for task in HELD_OUT},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=["toys", "functions", "reviews", "held-out"])
    parser.add_argument("--results", type=Path, default=GENERATED / "audit.csv")
    arguments = parser.parse_args()
    for seed in SEEDS:
        for name, run_case in cases_by_part(arguments.folder)[arguments.part].items():
            case = {"part": arguments.part, "case": name, "seed": seed}
            if not has_case(arguments.results, case):
                rows = run_case(arguments.folder / "audits" / f"{name}-{seed}", seed)
                add_case(arguments.results, case, rows)


if __name__ == "__main__":
    main()
