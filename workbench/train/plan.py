"""From what a user asked for to a checked list of runs, before any work is done."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.console import duration
from workbench.engines.choice import choose_engine, resolve_device, seconds_per_example
from workbench.errors import WorkbenchError
from workbench.population.files import DamagedFile
from workbench.population.spec import Recipe, RunSpec
from workbench.population.store import PathLike, Store
from workbench.population.writer import check_compatible
from workbench.train.config import GRID_AXES, SweepConfig, config_of, preset, read_config
from workbench.workers import worker_count

_MEASURE_SECONDS_PER_LAYER = 8


@dataclass(frozen=True)
class Plan:
    """A sweep that is ready to run. `str(plan)` is what `--dry-run` prints."""

    store: Store
    recipe: Recipe
    engines: dict[RunSpec, str]
    """Every run, in order, and the engine that trains it."""
    finished: frozenset[RunSpec]
    device: str
    workers: int
    scheduler: str | None

    def cost(self, spec: RunSpec) -> float:
        """Estimated seconds of one core for a whole run."""
        training = self.recipe.examples * seconds_per_example(self.engines[spec], spec.model)
        return training + _MEASURE_SECONDS_PER_LAYER * spec.model.n_layers

    @property
    def to_train(self) -> list[RunSpec]:
        return [spec for spec in self.engines if spec not in self.finished]

    def __str__(self) -> str:
        todo = self.to_train
        lines = [
            f"{len(self.engines)} runs of {self.recipe.examples:,} examples in {self.store.root}: "
            f"{len(self.finished)} finished, {len(todo)} to train."
        ]
        if todo:
            counts = Counter(self.engines[spec] for spec in todo)
            engines = ", ".join(f"{name} ({count} runs)" for name, count in counts.items())
            lines.append(f"Engine: {engines}, on {self.device}. {self._time(todo)}")
        return "\n".join(lines)

    def _time(self, todo: list[RunSpec]) -> str:
        total = sum(map(self.cost, todo))
        if self.scheduler or self.device != "cpu":
            return f"Estimated time on one CPU core: {duration(total)}."
        workers = min(self.workers, len(todo))
        wall = max(total / min(workers, worker_count(None)), *map(self.cost, todo))
        return f"Estimated time with {workers} worker{'s' * (workers > 1)}: {duration(wall)}."


def _settings(
    name: str | SweepConfig | None, config: PathLike | None, resume: PathLike | None
) -> tuple[SweepConfig, list[RunSpec] | None, Path]:
    """The settings before overrides, the runs if they are not the whole grid, and the folder."""
    if resume is not None:
        if name or config:
            raise WorkbenchError(
                "--resume takes its settings from the folder: give no preset or config."
            )
        manifest = Store(resume).manifest()
        return config_of(manifest.recipe, manifest.planned), list(manifest.planned), Path(resume)
    if isinstance(name, SweepConfig):
        if config:
            raise WorkbenchError("Give a SweepConfig or a config file, not both.")
        return name, None, Path("checkpoints/custom")
    if config is not None:
        return read_config(config, name), None, Path("checkpoints", Path(config).stem)
    return preset(name or "quick"), None, Path("checkpoints", name or "quick")


def make_plan(
    name: str | SweepConfig | None,
    overrides: Mapping[str, Any],
    out: PathLike | None,
    config: PathLike | None,
    resume: PathLike | None,
    engine: str,
    device: str,
    workers: int | None,
    scheduler: str | None,
) -> Plan:
    settings, specs, folder = _settings(name, config, resume)
    settings = settings.override(overrides)
    if specs is None or {"architecture", "d_model", *GRID_AXES}.intersection(overrides):
        specs = settings.runs()
    store = Store(folder if out is None else out)
    manifest = check_compatible(store, settings.recipe, "trained")

    # A cluster's devices cannot be seen from here.
    device = device.replace("auto", "cpu") if scheduler else resolve_device(device)
    workers = worker_count(1 if workers is None and device != "cpu" else workers)
    engines = {spec: choose_engine(engine, spec.model, device) for spec in specs}

    def is_finished(spec: RunSpec) -> bool:
        try:
            if manifest:
                store.run(spec.run_id, manifest).verify()
        except DamagedFile:
            return False
        return manifest is not None

    finished = frozenset(filter(is_finished, specs))
    return Plan(store, settings.recipe, engines, finished, device, workers, scheduler)
