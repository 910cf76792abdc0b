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
    """None is the default task."""
    if task is None:
        task = brackets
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


def _from_file(path: Path) -> Task:
    """The file is run, as Python would run it. Its task is `task`, or else the only one it has."""
    if not path.is_file():
        raise WorkbenchError(f"There is no file {path}.")
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise WorkbenchError(f"{path} failed: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    tasks = {name: value for name, value in names.items() if isinstance(value, Task)}
    if "task" not in tasks and len(set(tasks.values())) != 1:
        found = f"several ({', '.join(tasks)})" if tasks else "none"
        raise WorkbenchError(f"{path} must make one wb.Task, or call one `task`. It has {found}.")
    return tasks.get("task") or next(iter(tasks.values()))
