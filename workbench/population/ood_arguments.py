"""The `--ood` flag of the commands that open a population, and the flags for reading its file."""

from pathlib import Path
from typing import Protocol

from workbench.errors import WorkbenchError
from workbench.population.folders import load_population
from workbench.population.population import Population
from workbench.store.folder import Store
from workbench.tasks.files import read_split


class OodArguments(Protocol):
    @property
    def ood(self) -> str | None: ...

    @property
    def text(self) -> tuple[str, ...] | None: ...

    @property
    def label(self) -> str | None: ...

    @property
    def encoding(self) -> str | None: ...


def require_populations(*folders: Path | None) -> None:
    """Refuse a folder whose manifest cannot be read. None, for an absent flag, is skipped.

    Call this first, so that a mistyped folder is found before any runs are measured on an OOD set.
    """
    for folder in folders:
        if folder is not None:
            Store(folder).manifest()


def load_with_ood(folder: Path, task: str | None, arguments: OodArguments) -> Population:
    """Open a population with the OOD set that `--ood` names, or by default the folder's own set."""
    if not (arguments.text or arguments.label or arguments.encoding):
        return load_population(folder, task, ood=arguments.ood)
    if arguments.ood is None:
        raise WorkbenchError("--text, --label and --encoding say how to read an --ood FILE.")
    pop = load_population(folder, task)
    split = read_split(
        arguments.ood,
        pop.task,
        text=arguments.text,
        label=arguments.label,
        encoding=arguments.encoding,
    )
    return pop.with_ood(split)
