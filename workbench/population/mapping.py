"""The one way to call a function on every run of a population."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, Protocol, TypeVar

from workbench.console import progress_bar
from workbench.workers import WorkerLost, outcomes

Result = TypeVar("Result")


class HasMembers(Protocol):
    @property
    def members(self) -> Mapping[str, Any]: ...


def each_member(
    members: HasMembers | Mapping[str, Any],
    function: Callable[[Any], Result],
    label: str,
    workers: int | None = None,
    progress: bool = True,
    *,
    threads: bool = False,
    failures: dict[str, BaseException] | None = None,
    then: Callable[[str, Result], Any] | None = None,
) -> dict[str, Result]:
    """`function(member)` for each run, by run id and in order.

    Args:
        members: A population, or by run id each member, or a tuple that starts with it.
        function: Runs in worker processes, unless there are few runs.
        label: Of the progress bar.
        workers: How many at once. By default one per core.
        progress: Whether to show the bar.
        threads: Use threads, for work in the kernel, which lets them run at once.
        failures: Where to put what the function raises. By default the first error is raised.
        then: Called here with each id and result as it comes. What it gives is the result.
    """
    by_id = members if isinstance(members, Mapping) else members.members
    run_ids, results = list(by_id), dict[str, Result]()
    first = next(iter(by_id.values()), None)
    if workers is None and getattr(first[0] if isinstance(first, tuple) else first, "large", False):
        workers = 1  # Each process would hold the pretrained model, and torch has its own threads.
    found = outcomes(function, list(by_id.values()), workers, threads)
    with closing(found), progress_bar(label, len(by_id), progress) as bar:
        for index, future in found:
            run_id, error = run_ids[index], future.exception()
            if error is None:
                results[run_id] = then(run_id, future.result()) if then else future.result()
            elif failures is not None:
                failures[run_id] = error
            elif isinstance(error, WorkerLost):
                raise WorkerLost(f"{run_id}: {error}. Try again with fewer workers.")
            else:
                error.add_note(f"In run {run_id}.")
                raise error
            bar.update()
    return {run_id: results[run_id] for run_id in run_ids if run_id in results}
