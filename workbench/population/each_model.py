"""Calling a function on every model of a population."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

from workbench.console import progress_bar
from workbench.population.member import Member
from workbench.population.population import Population
from workbench.workers import WorkerLost, outcomes, worker_count

Result = TypeVar("Result")


def each_model(
    pop: Population,
    function: Callable[[str, Any], Result],
    label: str,
    workers: int | None,
    progress: bool,
) -> Iterator[tuple[str, Result | BaseException]]:
    """Each run's id, with what `function(run_id, model)` gave or raised, as they finish."""
    run_ids = pop.runs["run_id"].tolist()
    tasks = {source: source.portable_task for source in pop.sources}

    def call(item: tuple[str, Any, Any, Any]) -> Result:
        from workbench.models.build import from_weights

        run_id, *parts = item
        return function(run_id, from_weights(*parts))

    members = ((run_id, pop.member(run_id)) for run_id in run_ids)
    items = ((run_id, m.run.spec.model, m.weights(), tasks[m.source]) for run_id, m in members)
    results = outcomes(call, items, len(pop), workers)
    with closing(results), progress_bar(label, len(pop), progress) as bar:
        for index, result in results:
            yield run_ids[index], result
            bar.update()


def each_in_threads(
    pop: Population,
    function: Callable[[Member], Result],
    label: str,
    workers: int | None,
    progress: bool,
) -> Iterator[tuple[str, Result]]:
    """Each run's id and result, in order. For work in the kernel, which lets threads run at
    once."""
    run_ids, threads = pop.runs["run_id"].tolist(), ThreadPoolExecutor(worker_count(workers))
    try:
        with progress_bar(label, len(pop), progress) as bar:
            results = threads.map(function, map(pop.member, run_ids))
            for run_id, result in zip(run_ids, results, strict=True):
                yield run_id, result
                bar.update()
    finally:
        threads.shutdown(cancel_futures=True)


def map_models(
    pop: Population,
    function: Callable[[str, Any], Result],
    *,
    label: str = "Models",
    workers: int | None = None,
    progress: bool = True,
) -> dict[str, Result]:
    """`function(run_id, model)` for each final model, by run id, with a progress bar.

    By default a large population uses a process per core. The function may be a lambda or come
    from a notebook. With `workers=1` it runs in this process, which a function that uses
    `multiprocessing` needs: workers are daemons, and daemons may not start processes.
    """
    results: dict[str, Result] = {}
    for run_id, result in each_model(pop, function, label, workers, progress):
        if isinstance(result, WorkerLost):
            raise WorkerLost(f"{run_id}: {result}. Try again with fewer workers.")
        if isinstance(result, BaseException):
            result.add_note(f"In run {run_id}.")
            raise result
        results[run_id] = result
    return {run_id: results[run_id] for run_id in pop.runs["run_id"]}
