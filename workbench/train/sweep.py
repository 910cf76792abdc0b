"""`sweep`: the Python form of `python -m workbench.train`."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

import pandas as pd

from workbench.data.criteria import weighing
from workbench.data.dataset import EVAL_SPLITS, Dataset
from workbench.data.stored_task import has_code
from workbench.data.task import UNCONVERGED
from workbench.errors import WorkbenchError
from workbench.population.population import Population, RunsFailed, read_population
from workbench.store.folder import PathLike, Store
from workbench.store.lock import locked
from workbench.store.writer import open_writer, write_manifest
from workbench.tasks.lookup import TaskLike
from workbench.train.config import SweepConfig
from workbench.train.coordinator import Coordinator
from workbench.train.plan import Plan, make_plan
from workbench.train.request import new_request, resumed_request
from workbench.train.starts import unfinished_runs
from workbench.train.warm_up import warming_up
from workbench.workers import InlinePool, LocalPool, Pool


def plan_sweep(
    preset: str | SweepConfig | None = None,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    resume: PathLike | None = None,
    task: TaskLike | None = None,
    dataset: Dataset | PathLike | None = None,
    runs: Sequence[str] | None = None,
    engine: str = "auto",
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    **overrides: Any,
) -> Plan:
    """Check the arguments of `sweep` and estimate its time, without training or writing."""
    if resume is None:
        request = new_request(preset, config, task, dataset, overrides, out)
    elif preset or config:
        raise WorkbenchError(
            "`resume=` takes its settings from the folder: give no preset or config."
        )
    else:
        request = resumed_request(resume, task, dataset, overrides)
    return make_plan(request, out, runs, engine, device, workers, scheduler)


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
        preset: `quick`, `paper`, `fresh` or `lstm`, which have the papers' recipe; or a
            `SweepConfig`. By default `quick` for brackets, and for any other task or data set its
            grid with a recipe that suits the strings.
        out: The population's folder; by default `checkpoints/` and the preset's or file's name.
        progress: Whether to print the plan, the progress and a closing table.
        **options: `task`, a `Task`, a built-in one's name or a .py file; `dataset`, a `Dataset` or
            a file of labelled strings, with `read_dataset`'s `text`, `label`, `group` and
            `encoding`; `pretrained`, a hub name or a folder, to tune its top `tune_layers` layers;
            `config`, a TOML file; `resume`, a population to take the settings from;
            `runs`, to train only those ids of the grid; `engine`, `device`, `workers` and
            `scheduler`, as in the command; `epochs`, in place of `examples`; and any field of
            `SweepConfig`, which overrides the preset and the file. `resume` with more `examples`
            trains finished runs further, into a new folder.

    Raises:
        RunsFailed: After all other runs are done, if any diverged or crashed.
    """
    return run_plan(plan_sweep(preset, out, **options), progress)


def _open_pool(plan: Plan) -> Pool:
    if plan.scheduler is None:
        return (
            LocalPool(plan.workers) if min(plan.workers, len(plan.to_train)) > 1 else InlinePool()
        )
    from workbench.train.cluster import ClusterPool

    return ClusterPool(plan.scheduler)


def run_plan(plan: Plan, progress: bool = True) -> Population:
    def say(text: object) -> None:
        if progress:
            print(text, flush=True)

    with ExitStack() as stack:
        pool = stack.enter_context(closing(_open_pool(plan)))
        say(plan)
        opening = open_writer(
            plan.store, plan.recipe, list(plan.engines), "trained", say, plan.material
        )
        with warming_up(plan, pool) as finish:
            writer = stack.enter_context(opening)
            if plan.compiles:
                finish(writer.parcel)
        failures = Coordinator(plan, writer, unfinished_runs(plan, writer, say), progress).run(pool)
    population = read_population(plan.store.root, writer.task if has_code(writer.task) else None)
    if len(population) and progress:
        say(f"\n{rules_table(population).to_string(float_format='{:.3f}'.format)}\n")
        for baseline, *accuracies in population.baselines.itertuples(index=False):
            scores = (f"{s.upper()} {a:.3f}" for s, a in zip(EVAL_SPLITS, accuracies, strict=False))
            say(f"Baseline, {baseline}: {', '.join(scores)}")
    if stuck := (~population.runs["learned"]).sum():
        say(
            f"{stuck} of {len(population)} runs ended under {population.learned_bar:.1%} ID "
            f"accuracy{weighing(population.data.id)}, and so have not learned the task. Their "
            "curves show whether they were still improving."
        )
    if failures:
        raise RunsFailed(failures, population)
    return population


def rules_table(population: Population) -> pd.DataFrame:
    """How many models learned each rule, and their mean accuracies, by setting. Head counts are
    pooled, unless nothing else varies."""
    runs, names = population.runs, {"n_layers": "layers", "weight_decay": "decay"}
    factors = [name for name in population.factors if name != "n_heads"]
    keys = [runs[name].rename(names.get(name, name)) for name in factors or population.factors]
    keys = keys or [runs.get("tune_layers", runs["n_layers"].rename("layers"))]
    outcome = runs.get("rule", runs["learned"].map({True: "learned", False: UNCONVERGED}))
    counts = pd.crosstab(keys, outcome).rename_axis(columns=None)
    titles = {f"{split}_accuracy": f"mean {split.upper()}" for split in EVAL_SPLITS}
    table = pd.concat(
        [counts, runs.filter(titles).groupby(keys).mean().rename(columns=titles)], axis=1
    )
    return table.rename(index=lambda value: f"{value:g}" if isinstance(value, float) else value)


def drop_unfinished(path: PathLike) -> list[str]:
    """Forget the planned runs that have no folder, as after a mistyped grid. Returns their ids.

    Nothing is deleted: a run that had started goes on from there if it is asked for again.
    """
    store = Store(path)
    store.manifest()  # Before the lock, which would make the folder.
    with locked(store):
        manifest, present = store.manifest(), store.run_ids()
        kept = [spec for spec in manifest.planned if spec.run_id in present]
        write_manifest(store, manifest.replace(planned=kept))
    return [spec.run_id for spec in manifest.planned if spec.run_id not in present]
