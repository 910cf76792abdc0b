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
from scipy.stats import spearmanr

import workbench as wb
from workbench.data.outputs import log_probabilities

ROOT = Path(__file__).parents[1]
RESULTS, SEEDS, RUNS = ROOT / "docs/generate/audit.csv", (0, 1, 2), 4
Row = dict[str, object]


def orders(audit: wb.Audit, seed: int, pooled: bool = False) -> dict[str, list[str]]:
    """The searched strings as each baseline would put them."""
    sources = audit.disputes.searched.sources
    strings = np.array(list(sources), object)
    wanted = np.array([source is None or not pooled for source in sources.values()])
    sureness = audit.disputes.behaviour.probabilities[0].max(1)[wanted]
    return {
        "random": list(np.random.default_rng(seed).permutation(strings[wanted])),
        "doubt": list(strings[wanted][np.argsort(sureness, kind="stable")]),
    }


def right_answers(audit: wb.Audit, answers: dict[str, object]) -> pd.Series:
    """For each classifier that is no challenger."""
    table = audit.rank(answers).query("role != 'challenger'").set_index("run_id")
    return table["right"].reindex(audit.models.query("role != 'challenger'").run_id)


def timed(call: Callable[[], wb.Audit]) -> tuple[wb.Audit, Row]:
    wall, cpu = time.perf_counter(), time.process_time()
    audit = call()
    audit.questions(10), audit.cues
    spent = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    counts = {"found": audit.found, "left_out": (audit.left_out.role == "challenger").sum()}
    return audit, spent | counts


def toy(pop: wb.Population, folder: Path, seed: int) -> Iterator[Row]:
    audit, facts = timed(partial(wb.audit, pop, out=folder, seed=seed))
    task, runs = pop.task, audit.population.runs.set_index("run_id")
    if not task.has_rules:
        yield facts | {"method": "audit"}
        return
    rules = task.first_rule, task.second_rule
    for method, strings in {"audit": list(audit.strings.string), **orders(audit, seed)}.items():
        first, second = (task.labels(rule, strings[:100]) for rule in rules)
        questions = audit.questions(10) if method == "audit" else strings[:10]
        for rule in rules:
            answers = dict(zip(questions, task.labels(rule, questions), strict=True))
            following = runs.ood_accuracy if rule == task.first_rule else 1 - runs.ood_accuracy
            row = {"method": method, "rule": rule, "conflicts": np.mean(first != second)}
            if method != "audit":
                yield row | {"chosen": following[right_answers(audit, answers).idxmax()]}
                continue
            row |= {"chosen": following[audit.rank(answers).run_id[0]], **facts}
            row["best_run"] = following[(runs.role == "run") & runs.learned].max()
            if audit.found:
                grid = {"layers": 2, "weight_decay": 0, "replicates": 2, "workers": 1}
                again = wb.sweep(
                    out=folder / f"repaired-{rule}", dataset=audit.repair(answers), **grid
                )
                mean = again.runs.ood_accuracy.mean()
                row["repaired"] = mean if rule == task.first_rule else 1 - mean
            yield row


def trained(task: wb.Task | wb.Dataset, folder: Path) -> wb.Population:
    """As the audit's command trains them."""
    given = {"task" if isinstance(task, wb.Task) else "dataset": task}
    return wb.sweep(out=folder, layers=2, weight_decay=0, replicates=RUNS, **given)


def toys(folder: Path) -> dict[str, Callable[[], wb.Population]]:
    """Each bracket population has runs of one rule only."""

    def shipped(name: str, query: str) -> wb.Population:
        return wb.load_population(ROOT / "checkpoints" / name).query(f"n_layers == 2 and {query}")

    return {
        "brackets, runs that count": partial(shipped, "fresh", "rule == 'equal-count'"),
        "brackets, runs that nest": partial(shipped, "fresh", "rule == 'nested'"),
        "agreement": partial(shipped, "agreement", "replicate < 2"),
        **{task.name: partial(trained, task, folder / task.name) for task in DEVELOPED_ON},
        "settled": partial(trained, SETTLED, folder / "settled"),
    }


def functions(folder: Path, seed: int) -> Iterator[Row]:
    pop = wb.load_population(ROOT / "checkpoints/fresh").query("n_layers > 1")

    def classifier(run_id: str, strings: list[str]) -> np.ndarray:
        split = wb.Split(strings, [True] * len(strings), pop.task.alphabet)
        return np.exp(log_probabilities(pop.member(run_id).subject().run(split)[0]))

    plain = wb.Dataset(*(wb.Split(s.strings, s.labels) for s in (pop.data.train, pop.data.id)))
    named = {run_id: partial(classifier, run_id) for run_id in pop.runs.run_id}
    audit, facts = timed(partial(wb.audit, named, data=plain, seed=seed))
    truth = pop.runs.set_index("run_id").ood_accuracy
    for method, strings in {"audit": audit.questions(10), **orders(audit, seed)}.items():
        for rule, sign in ("nested", 1), ("equal-count", -1):
            answers = {string: pop.task.says(rule, string) for string in strings[:10]}
            ranked = audit.rank(answers).set_index("run_id").score
            scores = ranked if method == "audit" else right_answers(audit, answers)
            rho = spearmanr(scores, sign * truth[scores.index]).statistic
            yield {
                "method": method,
                "rule": rule,
                "spearman": rho,
                **(facts if method == "audit" else {}),
            }


def reviews(source: Path, folder: Path, seed: int) -> Iterator[Row]:
    pop = wb.load_population(source / "tuned")
    if pop.factors:  # It holds the whole study, and not only this setting.
        pop = pop.query("learning_rate == 0.002 and weight_decay == 0")
    pool = source / "reviews-unlabelled.csv"
    audit, facts = timed(partial(wb.audit, pop, pool=pool, out=folder, seed=seed))
    key = pd.read_csv(source / "reviews-key.csv").drop_duplicates("text").set_index("text")
    key = key.where(key.isin(pop.classes))
    runs = audit.population.with_ood(wb.read_split(source / "reviews-food.csv")).runs.set_index(
        "run_id"
    )
    listed = list(audit.strings.string[audit.strings.source.isna()])
    for method, strings in {"audit": listed, **orders(audit, seed, pooled=True)}.items():
        questions = audit.questions(40) if method == "audit" else strings[:40]
        conflicts = (key.loc[strings[:100]].nunique(axis=1) == 2).mean()
        for rule, following in {
            "food": runs.ood_accuracy,
            "service": 1 - runs.ood_accuracy,
        }.items():
            answers = key[rule].reindex(questions).to_dict()
            ours = method == "audit"
            best = audit.rank(answers).run_id[0] if ours else right_answers(audit, answers).idxmax()
            row = {
                "method": method,
                "rule": rule,
                "conflicts": conflicts,
                "chosen": following[best],
            }
            row |= {
                "id_accuracy": runs.id_accuracy[best],
                "best_run": following[runs.role == "run"].max(),
            }
            yield row | (facts if ours else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=["toys", "functions", "reviews", "held-out"])
    parser.add_argument("--results", type=Path, default=RESULTS)
    given = parser.parse_args()
    folder = given.folder
    held_out = {task.name: partial(trained, task, folder / task.name) for task in HELD_OUT}
    cases: dict[str, Callable[[Path, int], Iterator[Row]]] = {
        name: lambda out, seed, make=make: toy(make(), out, seed)
        for name, make in {"toys": toys(folder), "held-out": held_out}.get(given.part, {}).items()
    } or {given.part: functions if given.part == "functions" else partial(reviews, folder)}
    for seed in SEEDS:
        for name, case in cases.items():
            done = (
                pd.read_csv(given.results)
                if given.results.exists()
                else pd.DataFrame(columns=["case", "seed"])
            )
            if not ((done.case == name) & (done.seed == seed)).any():
                rows = pd.DataFrame(case(folder / "audits" / f"{name}-{seed}", seed))
                rows = rows.assign(part=given.part, case=name, seed=seed)
                print(rows.to_string(), flush=True)
                table = (
                    pd.concat([pd.read_csv(given.results), rows])
                    if given.results.exists()
                    else rows
                )
                table.to_csv(given.results, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
