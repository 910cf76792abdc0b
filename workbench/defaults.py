"""The task of a call that names none."""

import importlib
from typing import Any

DEFAULT_TASK = "brackets"


def default_task() -> Any:
    """A `Task`. It is looked up by name, so that the layers below the tasks can ask too."""
    return importlib.import_module("workbench.tasks").BUILT_IN[DEFAULT_TASK]
