"""From what a user wrote for `task` to a `Task`."""

import os
import runpy
import sys
from pathlib import Path

from workbench.data.config import DataConfig
from workbench.data.dataset import Dataset
from workbench.data.draws import draw_dataset
from workbench.data.task import Task
from workbench.errors import WorkbenchError
from workbench.settings import suggest
from workbench.tasks import BUILT_IN, brackets

TaskLike = Task | str | os.PathLike[str]
"""A task, a built-in task's name, or a Python file that makes one."""


def find_task(task: TaskLike | None) -> Task:
    """The task that a name or a file stands for. None stands for the brackets task."""
    if task is None:
        return brackets
    if isinstance(task, Task):
        return task
    if isinstance(task, str) and task.casefold() in BUILT_IN:
        return BUILT_IN[task.casefold()]
    if isinstance(task, str | os.PathLike) and Path(task).suffix == ".py":
        return _from_file(Path(task).expanduser())
    raise WorkbenchError(
        f"Unknown task {task!r}: give {', '.join(BUILT_IN)}, a Task, or a .py file that makes one."
        + suggest(str(task), BUILT_IN)
    )


def make_dataset(config: DataConfig | None = None, task: TaskLike | None = None) -> Dataset:
    """Draw a task's training, ID and OOD strings. No string occurs twice.

    Training and ID strings are those on which the first two rules agree, half of them True. OOD
    strings are those on which they disagree, labelled by the first.
    """
    return draw_dataset(config or DataConfig(), find_task(task))


def _run_file(path: Path) -> dict[str, object]:
    """Run a file as Python would, so that it can import its neighbours. Returns its globals."""
    if not path.is_file():
        raise WorkbenchError(f"There is no file {path}.")
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        return runpy.run_path(str(path))
    except Exception as error:
        raise WorkbenchError(f"{path} failed: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)


def _from_file(path: Path) -> Task:
    """Run a Python file, and take its `Task` called `task`, or else the only `Task` that it has."""
    tasks = {name: value for name, value in _run_file(path).items() if isinstance(value, Task)}
    if "task" in tasks:
        return tasks["task"]
    distinct_tasks = set(tasks.values())
    if len(distinct_tasks) == 1:
        return distinct_tasks.pop()
    how_many = f"several ({', '.join(tasks)})" if tasks else "none"
    raise WorkbenchError(f"{path} must make one wb.Task, or call one `task`. It has {how_many}.")
