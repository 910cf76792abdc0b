"""The one way to call a function on every run of a population."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, TypeVar

from workbench.console import progress_bar
from workbench.workers import WorkerLost, outcomes

Result = TypeVar("Result")


def _is_large(argument: Any) -> bool:
    """Whether a member tunes a pretrained model. `argument` is a member, or starts with one."""
    member = argument[0] if isinstance(argument, tuple) else argument
    return bool(getattr(member, "large", False))


def each_member(
    members: Mapping[str, Any],
    function: Callable[[Any], Result],
    label: str,
    workers: int | None = None,
    progress: bool = True,
    *,
    threads: bool = False,
    failures: dict[str, BaseException] | None = None,
    then: Callable[[str, Result], Any] | None = None,
) -> dict[str, Result]:
    """Call `function(member)` for each run. Returns the results by run id, in the runs' order.

    Args:
        members: By run id, each member, or a tuple that starts with the member.
        function: Called with each value of `members`, tuple and all.
        label: The progress bar's label.
        workers: How many processes or threads to use. With 1, the calls are made in this process.
            The default is one per core, with two exceptions that get 1: runs that tune a pretrained
            model, and a few runs without `threads`.
        progress: Whether to show the bar.
        threads: Use threads in place of processes. That suits work in the compiled kernel, which
            releases Python's global lock.
        failures: A dict to put each run's error in. Such a run is left out of the results. By
            default the first error is raised.
        then: Called in this process with each run's id and result, as they arrive. What it
            returns takes the place of the result.
    """
    run_ids = list(members)
    arguments = list(members.values())
    if workers is None and arguments and _is_large(arguments[0]):
        workers = 1  # Each process would hold the pretrained model, and torch has its own threads.

    results: dict[str, Result] = {}
    finished = outcomes(function, arguments, workers, threads)
    with closing(finished), progress_bar(label, len(run_ids), progress) as bar:
        for index, future in finished:
            run_id = run_ids[index]
            error = future.exception()
            if error is None:
                result = future.result()
                results[run_id] = then(run_id, result) if then else result
            elif failures is not None:
                failures[run_id] = error
            elif isinstance(error, WorkerLost):
                raise WorkerLost(f"{run_id}: {error}. Try again with fewer workers.")
            else:
                error.add_note(f"In run {run_id}.")
                raise error
            bar.update()
    return {run_id: results[run_id] for run_id in run_ids if run_id in results}
