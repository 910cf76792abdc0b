"""`sweep`: the Python form of `python -m workbench.train`."""

from contextlib import ExitStack, closing
from typing import Any

import pandas as pd

from workbench.population.loading import RunsFailed, read_population
from workbench.population.population import Population
from workbench.population.store import PathLike
from workbench.population.writer import open_writer
from workbench.train.config import SweepConfig
from workbench.train.coordinator import Coordinator, unfinished_runs
from workbench.train.plan import Plan, make_plan
from workbench.workers import LocalPool, Pool


def plan_sweep(
    preset: str | SweepConfig | None = None,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    resume: PathLike | None = None,
    engine: str = "auto",
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    **overrides: Any,
) -> Plan:
    """Check the arguments of `sweep` and estimate its time, without training or writing."""
    return make_plan(preset, overrides, out, config, resume, engine, device, workers, scheduler)


def sweep(
    preset: str | SweepConfig | None = None,
    out: PathLike | None = None,
    *,
    progress: bool = True,
    **options: Any,
) -> Population:
    """Train, measure and store every run of a grid that the folder does not have yet.

    >>> pop = sweep("quick", "checkpoints/mine", layers=[2], init_seeds=[1, 2, 3])

    Args:
        preset: `quick` (the default), `paper`, `lstm`, or a `SweepConfig`.
        out: The population's folder; by default `checkpoints/` and the preset's or file's name.
        progress: Whether to print the plan, the progress and a closing table.
        **options: `config`, a TOML file; `resume`, a population to take the settings from;
            `engine`, `device`, `workers` and `scheduler`, as in the command; and any field of
            `SweepConfig`, which overrides the preset and the file.

    Raises:
        RunsFailed: After all other runs are done, if any diverged or crashed.
    """
    return run_plan(plan_sweep(preset, out, **options), progress)


def _open_pool(plan: Plan) -> Pool:
    if plan.scheduler is None:
        return LocalPool(plan.workers)
    from workbench.train.cluster import ClusterPool

    return ClusterPool(plan.scheduler)


def run_plan(plan: Plan, progress: bool = True) -> Population:
    def say(text: object) -> None:
        if progress:
            print(text, flush=True)

    with ExitStack() as stack:
        pool = stack.enter_context(closing(_open_pool(plan)))
        say(plan)
        opening = open_writer(plan.store, plan.recipe, list(plan.engines), "trained", say)
        writer = stack.enter_context(opening)
        failures = Coordinator(plan, writer, unfinished_runs(plan, writer), progress).run(pool)
    population = read_population(plan.store.root)
    if len(population):
        say(f"\n{rules_table(population).to_string(float_format='{:.3f}'.format)}")
    if failures:
        raise RunsFailed(failures, population)
    return population


def rules_table(population: Population) -> pd.DataFrame:
    """How many models learned each rule, and their mean accuracies, by depth and decay."""
    runs = population.runs
    keys = [runs["n_layers"].rename("layers"), runs["weight_decay"].rename("decay")]
    counts = pd.crosstab(keys, runs["rule"]).rename_axis(columns=None)
    means = runs.groupby(keys)[["id_accuracy", "ood_accuracy"]].mean()
    table = counts.join(means.set_axis(["mean ID", "mean OOD"], axis=1))
    return table.rename(index="{:g}".format, level="decay")
