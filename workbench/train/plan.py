"""From a request to a checked list of runs, before any work is done."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from workbench.console import counted, duration
from workbench.data.config import DataConfig
from workbench.data.dataset import SPLITS
from workbench.data.task import Task
from workbench.data.taught import taught_count
from workbench.engines.batches import check_batch
from workbench.engines.choice import (
    choose_engine,
    frozen_seconds,
    gpu_step_seconds,
    resolve_device,
    seconds_per_example,
)
from workbench.errors import StoreError, WorkbenchError
from workbench.models.pretrained import folder_of, own_class_places
from workbench.population.source import Source
from workbench.settings import suggest
from workbench.store.files import DamagedFile
from workbench.store.folder import PathLike, Store
from workbench.store.joining import check_compatible, existing_manifest
from workbench.store.material import Material
from workbench.store.spec import RECIPE_AXES, Recipe, RunSpec
from workbench.tasks import BUILT_IN
from workbench.tasks.lookup import find_task, make_dataset
from workbench.train.request import Request
from workbench.workers import worker_count

_MEAN_SECONDS = 5e-4
"""For the mean ablations of a string, per layer."""
_START_SECONDS, _COMPILE_SECONDS = 10, 9
"""For a worker's imports and the strings; and for compiling, of which a spare core hides most."""
_PRETRAINED_WORKERS = 2
"""By default. Each holds the model, and two of distilgpt2 stay within 4 GB."""


def _sizes_of(material: Material) -> tuple[float, int]:
    """Tokens per string, taken as 60% of the most if the strings are not drawn yet; and d_vocab."""
    data = material.data
    alphabet = find_task(data.task if data else material.task).alphabet
    lengths = [len(alphabet.split(string)) + 2 for string in data.id] if data else []
    return fmean(lengths or [0.6 * alphabet.n_ctx]), alphabet.d_vocab


def _stack_of(spec: RunSpec) -> object:
    return spec.model, *spec.departures.items()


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
    material: Material
    continued: Source | None = None
    """A folder that holds these runs at fewer examples."""

    def job_of(self, spec: RunSpec) -> object:
        """Equal for runs that one worker trains at once: in `stacked`, those that differ only in
        decay and seeds."""
        return _stack_of(spec) if self.engines[spec] == "stacked" else spec

    def cost(self, spec: RunSpec) -> float:
        """Estimated seconds of one core for a whole run."""
        tokens, d_vocab = self._sizes
        batch_size = spec.recipe_under(self.recipe).batch_size
        each = seconds_per_example(self.engines[spec], spec.model, tokens, batch_size, d_vocab)
        return self.recipe.examples * each + self._measuring(spec, each)

    def _measuring(self, spec: RunSpec, each: float) -> float:
        """Forward passes over the test strings: for the curves, and for each ablation."""
        data, config, model = self.material.data, self.recipe.data or DataConfig(), spec.model
        strings = len(data.id) + len(data.ood) if data else config.n_id + config.n_ood
        evaluations = 15 + self.recipe.examples // 10_000
        ablations = (model.n_layers - model.frozen_layers) * (model.heads + 1) + 2
        return strings * each * (
            evaluations + ablations
        ) / 3 + _MEAN_SECONDS * strings * model.n_layers * (not model.pretrained)

    @cached_property
    def _sizes(self) -> tuple[float, int]:
        return _sizes_of(self.material)

    @property
    def to_train(self) -> list[RunSpec]:
        return [spec for spec in self.engines if spec not in self.finished]

    @cached_property
    def compiles(self) -> bool:
        """Whether this install must compile the kernel first."""
        if self.scheduler or "kernel" not in map(self.engines.get, self.to_train):
            return False
        from workbench.engines.kernel.cache import is_cached

        return not is_cached()

    def __str__(self) -> str:
        todo = self.to_train
        lines = [
            f"{counted(len(self.engines), 'run')} of {self.recipe.examples:,} examples in "
            f"{self.store.root}: {len(self.finished)} finished, {len(todo)} to train."
        ]
        if todo:
            counts = Counter(self.engines[spec] for spec in todo)
            engines = ", ".join(
                f"{name} ({counted(count, 'run')})" for name, count in counts.items()
            )
            lines.append(f"Engine: {engines}, on {self.device}. {self._time(todo)}")
            lines += self._remarks
        return "\n".join(lines)

    @cached_property
    def _remarks(self) -> list[str]:
        """What the runs will do with the texts and the base that the user might not expect."""
        data = self.material.data
        if data is None:
            return []
        remarks = []
        alphabet = find_task(data.task).alphabet
        n_cut = sum(alphabet.count_cut(data[split]) for split in SPLITS)
        if n_cut:
            limit = f"{alphabet.n_ctx:,} tokens"
            remarks.append(
                f"Texts that are longer than the model's {limit}, and are cut: {n_cut:,}."
            )
        base = self.recipe.pretrained
        if base and base.classes and own_class_places(base, data.classes) is None:
            remarks.append(
                f"The classes of {base.name} ({', '.join(base.classes[:5])}) are not the data "
                "set's, so each run starts with a new last layer."
            )
        elif base and base.classes:
            remarks.append(f"Each run starts from {base.name}, with its own head.")
        return remarks

    def _time(self, todo: list[RunSpec]) -> str:
        models, data = {spec.model for spec in todo if spec.model.pretrained}, self.material.data
        strings = sum(len(data[split]) for split in SPLITS) if data else 0
        total = sum(map(self.cost, todo)) + strings * sum(
            frozen_seconds(m, self._sizes[0]) for m in models
        )
        if self.scheduler or self.device != "cpu":
            return f"Estimated time on one CPU core: {duration(total)}."
        workers = min(self.workers, len(todo))
        jobs = defaultdict[object, float](float)
        for spec in todo:
            jobs[self.job_of(spec)] += self.cost(spec)
        wall = max(total / min(workers, worker_count(None)), *jobs.values())
        compiling = _COMPILE_SECONDS / (3 if worker_count(None) > 1 else 1)
        wall += _START_SECONDS + compiling * self.compiles
        return f"Estimated time with {counted(workers, 'worker')}: {duration(wall)}."


def _material(request: Request, recipe: Recipe, elsewhere: bool) -> Material:
    """A user's sampler is run now, so that its faults and any change to it show before training."""
    task, source = request.task, request.resumed
    if source and not elsewhere and not request.dataset and not recipe.data:
        with suppress(StoreError):  # If they are damaged, the writer says so.
            return Material(task, source.data)
    if request.dataset or (source and not elsewhere):
        return Material(task, request.dataset)
    if source and source.manifest.recipe.data == recipe.data:
        try:
            same = source.manifest.recipe.teach == recipe.teach
            taught = source.store.taught(source.manifest) if same else None
        except DamagedFile:
            taught = None
        return Material(source.task, source.data, taught)
    task = task or (source.task if source else None)
    assert task
    if task is BUILT_IN.get(task.name):
        return Material(task)
    return Material(task, make_dataset(recipe.data, task))


def _check_teaching(recipe: Recipe, specs: Sequence[RunSpec], material: Material) -> None:
    task: Task | None = material.task
    if task and recipe.teach is not None and recipe.teach not in task.rules:
        raise WorkbenchError(
            f"teach = {recipe.teach!r}: the task's rules are {', '.join(task.rules)}."
            + suggest(recipe.teach, task.rules)
        )
    if not (shares := {spec.disambiguate for spec in specs if spec.disambiguate}):
        return
    if (
        n_train := len(material.data.train)
        if material.data
        else recipe.data and recipe.data.n_train
    ):
        taught_count(min(shares), n_train)
    if task and not (task.sample or task.draw or material.taught):
        raise WorkbenchError(
            "`disambiguate` draws new strings on which the rules disagree, so it needs a task with "
            "rules and a sampler. With only a data set, add such strings to its train split."
        )


def _check_batches(
    recipe: Recipe, engines: Mapping[RunSpec, str], material: Material, workers: int
) -> None:
    if material.data:
        shape = len(material.data.train), material.data.id.tokens.shape[1]
    elif material.task and recipe.data:
        shape = recipe.data.n_train, material.task.long_enough_for(recipe.data).alphabet.n_ctx
    else:  # A resumed folder's own task. Each engine checks too.
        return
    d_vocab = find_task(material.data.task if material.data else material.task).alphabet.d_vocab
    kinds = {(e, spec.model, spec.recipe_under(recipe).batch_size) for spec, e in engines.items()}
    for kind in kinds:
        check_batch(*kind, shape, min(workers, len(engines)), d_vocab)


def _chosen(specs: Sequence[RunSpec], run_ids: Sequence[str] | str | None) -> list[RunSpec]:
    if run_ids is None:
        return list(specs)
    by_id = {spec.run_id: spec for spec in specs}
    wanted = [run_ids] if isinstance(run_ids, str) else list(run_ids)
    if unknown := [run_id for run_id in wanted if run_id not in by_id]:
        raise WorkbenchError(f"No run {unknown[0]!r} in this grid.{suggest(unknown[0], by_id)}")
    return [by_id[run_id] for run_id in wanted]


def _kernel_outruns_a_gpu(
    recipe: Recipe, specs: Sequence[RunSpec], material: Material, cores: int
) -> bool:
    """A step on a GPU takes as long for one run as for hundreds, so few runs are quicker here."""
    if any(choose_engine("auto", spec.model, "cpu") != "kernel" for spec in specs):
        return False
    (tokens, d_vocab), here, there = _sizes_of(material), [0.0], {}
    for spec in specs:
        batch_size = spec.recipe_under(recipe).batch_size
        here.append(seconds_per_example("kernel", spec.model, tokens, batch_size, d_vocab))
        there[_stack_of(spec)] = gpu_step_seconds(spec.model) / batch_size
    return max(sum(here) / cores, *here) < sum(there.values())


def make_plan(
    request: Request,
    out: PathLike | None,
    runs: Sequence[str] | str | None,
    engine: str,
    device: str,
    workers: int | None,
    scheduler: str | None,
) -> Plan:
    store, source = Store(request.folder if out is None else out), request.resumed
    recipe, known = request.settings.recipe, existing_manifest(store, "trained")
    # Runs' ids spell their departures from the folder's recipe, so that stays as the grid grows.
    if base := source.manifest if source and request.runs is not None else known:
        recipe = recipe.replace(**{name: getattr(base.recipe, name) for name in RECIPE_AXES})
    specs = _chosen(request.settings.runs(recipe) if request.runs is None else request.runs, runs)
    elsewhere = source is not None and source.store.root.resolve() != store.root.resolve()
    check_compatible(store, recipe, specs, "trained", request.task)
    if recipe.pretrained and not scheduler:
        folder_of(recipe.pretrained)  # Refuses a base that is gone or has changed.
    material = _material(request, recipe, elsewhere)
    _check_teaching(recipe, specs, material)

    if scheduler or engine == "kernel":  # A cluster's devices cannot be seen from here.
        device = device.replace("auto", "cpu")
    elif device == engine == "auto":
        cores = min(worker_count(workers), worker_count(None))
        device = "cpu" if _kernel_outruns_a_gpu(recipe, specs, material, cores) else device
    device = device if scheduler else resolve_device(device, specs[0].model if specs else None)
    if workers is None and recipe.pretrained and device == "cpu":
        workers = min(worker_count(None), _PRETRAINED_WORKERS)
    workers = worker_count(1 if workers is None and device != "cpu" else workers)
    engines = {spec: choose_engine(engine, spec.model, device) for spec in specs}
    if device == "cpu" and not scheduler:
        _check_batches(recipe, engines, material, workers)

    def is_finished(spec: RunSpec) -> bool:
        try:
            if known:
                store.run(spec.run_id, known).verify()
        except DamagedFile:
            return False
        return known is not None

    finished = frozenset(filter(is_finished, specs))
    continued = source if source and recipe.examples > source.manifest.recipe.examples else None
    return Plan(store, recipe, engines, finished, device, workers, scheduler, material, continued)
