"""Calling a function on every model of a population."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from itertools import starmap
from typing import Any, TypeVar

from workbench.console import Meter
from workbench.population.population import Population
from workbench.workers import WorkerLost, run_all, worker_count

Result = TypeVar("Result")
_WORTH_WORKERS = 30
"""Starting a worker takes several seconds, which fewer models than this do not repay."""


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
    run_ids = pop.runs["run_id"].tolist()
    count = 1 if workers is None and len(pop) < _WORTH_WORKERS else worker_count(workers)

    def task(item: tuple[str, Any, Any]) -> Result:
        from workbench.models.build import from_weights

        run_id, config, weights = item
        return function(run_id, from_weights(config, weights))

    def result_of(index: int, future: Future[Result]) -> tuple[int, Result]:
        try:
            return index, future.result()
        except WorkerLost as error:
            raise WorkerLost(f"{run_ids[index]}: {error}. Try again with fewer workers.") from None

    items = ((run_id, pop.stored(run_id).spec.model, pop.weights(run_id)) for run_id in run_ids)
    futures, results = run_all(task, items, count), {}  # No worker starts until it is read.
    with closing(futures), Meter(label, len(pop), progress, stderr=True) as meter:
        done = enumerate(map(task, items)) if count == 1 else starmap(result_of, futures)
        for index, result in done:
            results[index] = result
            meter.advance()
    return {run_id: results[index] for index, run_id in enumerate(run_ids)}
