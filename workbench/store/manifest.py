"""`population.json`, which says what a folder's runs share and which runs it should hold."""

from typing import Any, Literal

from workbench.data.classes import TRUTH
from workbench.settings import Settings, optional
from workbench.store.files import FORMAT_VERSION
from workbench.store.names import escaped, portable_name
from workbench.store.spec import Recipe, RunSpec

Origin = Literal["trained", "imported", "given"]
"""How a folder's runs were made: by `sweep`, by `import_population` or by `from_models`."""


class TaskTag(Settings):
    """Which task a folder has. `task.json` holds the rest."""

    name: str
    built_in: bool
    fingerprint: str
    classes: tuple[str, ...] | None = optional()
    """None if the classes are False and True."""


class Manifest(Settings):
    format: int = FORMAT_VERSION
    origin: Origin
    recipe: Recipe
    data_fingerprint: str
    task: TaskTag | None = optional()
    """None in format 1, which has only the default task."""
    learned_bar: float | None = optional()
    """For runs from `from_models`, the ID accuracy that counts as having learned the task. It is
    taken from the population that they are measured like. Otherwise None."""
    libraries: dict[str, str]
    """The versions when the folder was created. Each run records its own too."""
    planned: tuple[RunSpec, ...]
    """Every run that was asked for, finished or not, in sweep order."""

    @property
    def classes(self) -> tuple[str, ...]:
        if self.task and self.task.classes:
            return self.task.classes
        return TRUTH

    @property
    def modes(self) -> tuple[str, ...]:
        """The kinds of ablation that are stored with each run."""
        if self.recipe.pretrained:  # A mean pattern would need the frozen layers again.
            return "uniform", "zero"
        if self.format < 3:
            return "uniform", "padded_mean", "zero"
        return "uniform", "mean", "zero"

    def folder_name(self, run_id: str) -> str:
        """The name of a run's folder, under both `runs/` and `local/`."""
        is_named_by_user = self.origin != "trained"
        if is_named_by_user and self.format >= 3:
            return portable_name(run_id)
        return escaped(run_id)

    def identity(self, spec: RunSpec) -> dict[str, Any]:
        """What is written into a run's files, to show which run and which folder they are of."""
        shared = self.model_dump(mode="json", include={"recipe", "data_fingerprint", "task"})
        return {"spec": spec.model_dump(mode="json"), **shared}

    def mismatches(self, identity: dict[str, Any]) -> list[str]:
        """Each reason why a file with this identity is not from this folder."""
        reasons = Recipe(**identity["recipe"]).differences(self.recipe)
        if identity["data_fingerprint"] != self.data_fingerprint:
            reasons.append("it was made on other strings")
        own_task = self.task.model_dump(mode="json") if self.task else None
        if identity.get("task") != own_task:
            reasons.append("it was made for another task or format version")
        return reasons
