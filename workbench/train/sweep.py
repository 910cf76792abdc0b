"""`sweep`: the Python form of `python -m workbench.train`."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from workbench.data.dataset import Dataset
from workbench.data.formats.lookup import TableLike
from workbench.data.stored_task import has_code
from workbench.errors import WorkbenchError
from workbench.population.population import Population, RunsFailed, read_population
from workbench.store.folder import PathLike, Store
from workbench.store.lock import locked
from workbench.store.writer import Say, open_writer, say_nothing, write_manifest
from workbench.tasks.lookup import TaskLike
from workbench.train.config import SweepConfig
from workbench.train.coordinator import Coordinator
from workbench.train.plan import Plan, make_plan
from workbench.train.request import new_request, recorded_base, resumed_request
from workbench.train.starts import unfinished_runs
from workbench.train.summary import print_summary
from workbench.train.warm_up import warming_up
from workbench.workers import InlinePool, LocalPool, Pool


def plan_sweep(
    preset: str | SweepConfig | None = None,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    resume: PathLike | None = None,
    task: TaskLike | None = None,
    dataset: Dataset | TableLike | None = None,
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
        base = request.settings.pretrained
        if out is None and base and recorded_base(request.folder) not in (None, base):
            # The default folder is known only now, and it holds runs that were tuned from another
            # record of a model. Those runs may settle which weights `pretrained=` means.
            request = new_request(preset, config, task, dataset, overrides, out=request.folder)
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
        out: The population's folder. By default it is in `checkpoints/`, and named after the task,
            the preset or the config file. With `resume`, the default is the resumed folder.
        progress: Whether to print the plan, the progress and a closing table. A cluster's notices,
            that it has no worker or that one is left out, are printed either way.
        **options: Any field of `SweepConfig`, which overrides the preset and the file, and these.
            `task` is a `Task`, a built-in one's name or a .py file. `dataset` is a `Dataset`, or a
            table of labelled strings that is read with `read_dataset`'s `text`, `label`, `group`
            and `encoding`. `pretrained` is a hub name or a folder, whose top `tune_layers` layers
            are tuned. `config` is a TOML file. `epochs` takes the place of `examples`. `runs`
            trains only those ids of the grid. `resume` is a population to take the settings from;
            with more `examples`, its finished runs are trained further, into a new folder.
            `engine`, `device`, `workers` and `scheduler` are as in the command.

    Raises:
        RunsFailed: After all other runs are done, if any diverged or crashed.
    """
    return run_plan(plan_sweep(preset, out, **options), progress)


def _open_pool(plan: Plan) -> Pool:
    if plan.scheduler is not None:
        from workbench.train.cluster import ClusterPool

        # This pool prints even without `progress`, or a sweep could wait for workers in silence.
        return ClusterPool(plan.scheduler, base=plan.recipe.pretrained)
    if plan.workers > 1 and len(plan.to_train) > 1:
        return LocalPool(plan.workers)
    return InlinePool()


def run_plan(plan: Plan, progress: bool = True) -> Population:
    """Carry out a plan from `plan_sweep`, and open the folder that it has filled."""
    say: Say = partial(print, flush=True) if progress else say_nothing
    specs = list(plan.engines)
    with ExitStack() as stack:
        pool = stack.enter_context(closing(_open_pool(plan)))
        say(str(plan))
        # Opening the writer draws the strings, and meanwhile the kernel is compiled if it must be.
        with warming_up(plan, pool) as wait_until_warm:
            writer = stack.enter_context(
                open_writer(
                    plan.store,
                    plan.recipe,
                    specs,
                    origin="trained",
                    say=say,
                    material=plan.material,
                )
            )
            if plan.compiles:
                wait_until_warm(writer.parcel)
        runs = unfinished_runs(plan, writer, say)
        failures = Coordinator(plan, writer, runs, progress).run(pool)

    # A folder does not hold a user's functions, so a task whose rules are code is passed on.
    task_with_code = writer.task if has_code(writer.task) else None
    population = read_population(plan.store.root, task_with_code)
    if progress:
        print_summary(population)
    if failures:
        raise RunsFailed(failures, population)
    return population


def _require_population(store: Store) -> None:
    """Refuse a folder whose manifest cannot be read."""
    store.manifest()


def drop_unfinished(path: PathLike) -> list[str]:
    """Forget the planned runs that have no folder, as after a mistyped grid. Returns their ids.

    Nothing is deleted: a run that had started goes on from its saved state if asked for again.
    """
    store = Store(path)
    _require_population(store)  # This comes first, since locking a wrong path would make a folder.
    with locked(store):
        manifest = store.manifest()
        present_ids = store.run_ids()
        kept = [spec for spec in manifest.planned if spec.run_id in present_ids]
        write_manifest(store, manifest.replace(planned=kept))
    return [spec.run_id for spec in manifest.planned if spec.run_id not in present_ids]
