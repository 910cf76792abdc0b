"""The built-in tasks. Each is an ordinary `Task`, and reads as an example for your own."""

from workbench.data.task import Task
from workbench.tasks.agreement import TASK as _AGREEMENT
from workbench.tasks.brackets import TASK as _BRACKETS

# These names hide the two folders, which `from workbench.tasks.NAME import ...` still reaches.
brackets: Task = _BRACKETS
agreement: Task = _AGREEMENT
BUILT_IN = {task.name: task for task in (brackets, agreement)}
__all__ = ["BUILT_IN", "agreement", "brackets"]
