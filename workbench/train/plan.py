"""From a request to a checked list of runs, before any work is done."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from workbench.console import counted, duration
from workbench.data.dataset import SPLITS, Split
from workbench.engines.choice import choose_engine, resolve_device
from workbench.errors import StoreError, WorkbenchError
from workbench.models.pretrained import Base, folder_of, own_class_places
from workbench.population.source import Source
from workbench.settings import suggest
from workbench.store.files import DamagedFile
from workbench.store.folder import PathLike, Store
from workbench.store.joining import check_compatible, existing_manifest
from workbench.store.manifest import Manifest
from workbench.store.material import Material
from workbench.store.spec import RECIPE_AXES, Recipe, RunSpec
from workbench.tasks import BUILT_IN
from workbench.tasks.lookup import find_task, make_dataset
from workbench.train.checks import check_batches, check_teaching
from workbench.train.estimates import Estimator, stack_of, startup_seconds
from workbench.train.request import Request
from workbench.workers import worker_count

_DEFAULT_TUNING_WORKERS = 2
"""Each worker holds the pretrained model, and two copies of distilgpt2 stay within 4 GB."""
_MAX_CLASSES_LISTED = 5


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
    """A folder that holds these runs at fewer examples, if they are being trained further."""

    @property
    def to_train(self) -> list[RunSpec]:
        return [spec for spec in self.engines if spec not in self.finished]

    def job_of(self, spec: RunSpec) -> Hashable:
        """A key that is equal for runs that one worker trains at once.

        Only the `stacked` engine trains several: those that differ only in decay and seeds.
        """
        return stack_of(spec) if self.engines[spec] == "stacked" else spec

    @cached_property
    def _estimator(self) -> Estimator:
        return Estimator(self.recipe, self.material)

    def cost(self, spec: RunSpec) -> float:
        """The estimated seconds of one core for a whole run."""
        return self._estimator.run_seconds(spec, self.engines[spec])

    @cached_property
    def compiles(self) -> bool:
        """Whether the kernel must first be compiled on this machine. False for a cluster."""
        uses_kernel = any(self.engines[spec] == "kernel" for spec in self.to_train)
        if self.scheduler or not uses_kernel:
            return False
        from workbench.engines.kernel.cache import is_cached

        return not is_cached()

    def __str__(self) -> str:
        to_train = self.to_train
        summary = (
            f"{counted(len(self.engines), 'run')} of {self.recipe.examples:,} examples in "
            f"{self.store.root}: {len(self.finished)} finished, {len(to_train)} to train."
        )
        if not to_train:
            return summary
        run_counts = Counter(self.engines[spec] for spec in to_train)
        engines = ", ".join(f"{name} ({counted(n, 'run')})" for name, n in run_counts.items())
        how = f"Engine: {engines}, on {self.device}. {self._about_time(to_train)}"
        return "\n".join([summary, how, *self._remarks])

    def _about_time(self, specs: list[RunSpec]) -> str:
        """A sentence on how long these runs will take."""
        core_seconds = sum(self.cost(spec) for spec in specs)
        core_seconds += self._estimator.frozen_layers_seconds(specs)
        if self.scheduler or self.device != "cpu":
            return f"Estimated time on one CPU core: {duration(core_seconds)}."

        n_workers = min(self.workers, len(specs))
        n_machine_cores = worker_count(requested=None)
        n_cores = min(n_workers, n_machine_cores)
        seconds_by_job: dict[Hashable, float] = defaultdict(float)
        for spec in specs:
            seconds_by_job[self.job_of(spec)] += self.cost(spec)
        # However many cores there are, a job runs on one of them.
        wall_seconds = max(core_seconds / n_cores, *seconds_by_job.values())
        wall_seconds += startup_seconds(self.compiles)
        return f"Estimated time with {counted(n_workers, 'worker')}: {duration(wall_seconds)}."

    @cached_property
    def _remarks(self) -> list[str]:
        """Sentences on how many texts are cut, and on starting from a user's classifier."""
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
            own_classes = ", ".join(base.classes[:_MAX_CLASSES_LISTED])
            remarks.append(
                f"The classes of {base.name} ({own_classes}) are not the data set's, so each run "
                "starts with a new last layer."
            )
        elif base and base.classes:
            remarks.append(f"Each run starts from {base.name}, with its own head.")
        if base and base.classes and data.id.is_split_from_training:
            remarks.append(
                f"If {base.name} was trained on this table, it has seen the ID rows, and ID "
                "accuracy will be too high. A `split` column can name rows that it has not seen."
            )
        return remarks


def _recipe_for(request: Request, manifest: Manifest | None) -> Recipe:
    """The recipe to store in the output folder. `manifest` is None for a new folder.

    Runs' ids spell their departures from the recipe. So on the axes where runs can depart, the
    recipe keeps the values that the folder has stored, however the grid grows.
    """
    recipe = request.settings.recipe
    if request.resumed and request.runs is not None:
        # The resumed runs keep their ids, which are relative to the resumed folder's recipe.
        manifest = request.resumed.manifest
    if manifest is None:
        return recipe
    return recipe.replace(**{name: getattr(manifest.recipe, name) for name in RECIPE_AXES})


def _chosen_runs(specs: Sequence[RunSpec], run_ids: Sequence[str] | str | None) -> list[RunSpec]:
    """The runs with these ids, or all the runs if `run_ids` is None."""
    if run_ids is None:
        return list(specs)
    spec_by_id = {spec.run_id: spec for spec in specs}
    chosen = []
    for run_id in [run_ids] if isinstance(run_ids, str) else run_ids:
        if run_id not in spec_by_id:
            raise WorkbenchError(f"No run {run_id!r} in this grid.{suggest(run_id, spec_by_id)}")
        chosen.append(spec_by_id[run_id])
    return chosen


def _reusable_taught(source: Source, recipe: Recipe) -> Split | None:
    """A folder's disambiguating strings; None if missing, damaged, or for another `teach`."""
    if source.manifest.recipe.teach != recipe.teach:
        return None
    try:
        return source.store.taught(source.manifest)
    except DamagedFile:
        return None


def _material_for(request: Request, recipe: Recipe, store: Store) -> Material:
    """The task and the strings to train on, as far as they are needed before the writer opens.

    The writer reads from the folder, or draws, whichever parts of the `Material` are left as None.
    """
    task = request.task
    source = request.resumed
    if request.dataset:
        return Material(task, request.dataset)

    is_resumed_in_place = source and source.store.root.resolve() == store.root.resolve()
    if source and is_resumed_in_place:
        if not recipe.data:  # The estimate needs the sizes of a user's data set.
            with suppress(StoreError):  # If the strings are damaged, the writer says so.
                return Material(task, source.data)
        return Material(task)
    if source and source.manifest.recipe.data == recipe.data:  # Same strings, in another folder.
        return Material(source.task, source.data, _reusable_taught(source, recipe))

    if task is None:
        assert source
        task = source.task
    if task is BUILT_IN.get(task.name):
        return Material(task)
    # A user's sampler is run now, so that its faults and any change to it show before training.
    return Material(task, make_dataset(recipe.data, task))


def _device_for(
    device: str,
    engine: str,
    workers: int | None,
    recipe: Recipe,
    specs: Sequence[RunSpec],
    material: Material,
) -> str:
    """The device on this machine that the arguments `device` and `engine` come to."""
    if engine == "kernel":  # It runs only on the CPU, so `auto` must not find a GPU.
        device = device.replace("auto", "cpu")
    elif device == "auto" and engine == "auto":
        n_machine_cores = worker_count(requested=None)
        n_cores = min(worker_count(workers), n_machine_cores)
        if Estimator(recipe, material).kernel_outruns_a_gpu(specs, n_cores):
            device = "cpu"
    # A GPU is tried out on one model. The runs are all pretrained, or none is.
    return resolve_device(device, specs[0].model if specs else None)


def _workers_for(workers: int | None, recipe: Recipe, device: str) -> int:
    """The number asked for. By default one for a GPU, or else one per core, but few for tuning."""
    if workers is not None:
        return worker_count(workers)
    if device != "cpu":
        return 1
    n_cores = worker_count(requested=None)
    return min(n_cores, _DEFAULT_TUNING_WORKERS) if recipe.pretrained else n_cores


def _is_finished(store: Store, manifest: Manifest | None, spec: RunSpec) -> bool:
    """Whether the folder holds this run, undamaged. `manifest` is None for a new folder."""
    if manifest is None:
        return False
    try:
        store.run(spec.run_id, manifest).verify()
    except DamagedFile:  # A missing run raises this too.
        return False
    return True


def _require_unchanged(base: Base) -> None:
    """Refuse a pretrained model that is gone, or whose checksum has changed."""
    folder_of(base)


def make_plan(
    request: Request,
    out: PathLike | None,
    runs: Sequence[str] | str | None,
    engine: str,
    device: str,
    workers: int | None,
    scheduler: str | None,
) -> Plan:
    """Settle what to train and how. The arguments after `request` are those of `plan_sweep`."""
    store = Store(request.folder if out is None else out)
    manifest = existing_manifest(store, origin="trained")
    recipe = _recipe_for(request, manifest)
    grid = request.settings.runs(recipe) if request.runs is None else request.runs
    specs = _chosen_runs(grid, runs)
    requested_material = Material(request.task, request.dataset)
    check_compatible(store, recipe, specs, origin="trained", material=requested_material)
    if recipe.pretrained and not scheduler:
        _require_unchanged(recipe.pretrained)
    material = _material_for(request, recipe, store)
    check_teaching(recipe, specs, material)

    if scheduler:  # A cluster's devices cannot be seen from here.
        device = device.replace("auto", "cpu")
    else:
        device = _device_for(device, engine, workers, recipe, specs, material)
    workers = _workers_for(workers, recipe, device)
    engines = {spec: choose_engine(engine, spec.model, device) for spec in specs}
    if device == "cpu" and not scheduler:
        check_batches(recipe, engines, material, workers)

    finished = frozenset(spec for spec in specs if _is_finished(store, manifest, spec))
    source = request.resumed
    trains_further = source and recipe.examples > source.manifest.recipe.examples
    continued = source if trains_further else None
    return Plan(store, recipe, engines, finished, device, workers, scheduler, material, continued)
