"""How long a sweep will take, and so whether it is worth a GPU."""

from collections.abc import Hashable, Sequence
from statistics import fmean

from workbench.data.config import DataConfig
from workbench.data.dataset import SPLITS
from workbench.engines.choice import (
    choose_engine,
    frozen_seconds,
    gpu_step_seconds,
    seconds_per_example,
)
from workbench.store.material import Material
from workbench.store.spec import Recipe, RunSpec
from workbench.tasks.lookup import find_task
from workbench.workers import worker_count

_TYPICAL_SHARE_OF_CONTEXT = 0.6
"""Strings that are not drawn yet are taken to fill this much of the context."""
_FORWARD_PASSES_PER_STEP = 3
"""Training on an example costs about as much as this many forward passes."""
_N_EXTRA_EVALUATIONS = 15
_EXAMPLES_PER_EVALUATION = 10_000
"""A run is evaluated this often, and about `_N_EXTRA_EVALUATIONS` more times: see `Schedule`."""
_MEAN_ABLATION_SECONDS = 5e-4
"""For the mean ablations of one string, per layer."""
_START_SECONDS = 10
"""For a worker's imports, and for drawing the strings."""
_COMPILE_SECONDS = 9
_COMPILE_SECONDS_WITH_SPARE_CORE = 3
"""A spare core compiles the kernel while the sweep starts, which hides most of that time."""


def stack_of(spec: RunSpec) -> Hashable:
    """Equal for runs that differ only in decay and seeds, which `stacked` trains at once."""
    return spec.model, *spec.departures.items()


def startup_seconds(compiles: bool) -> float:
    """The time before the first training step."""
    if not compiles:
        return _START_SECONDS
    n_cores = worker_count(requested=None)
    has_spare_core = n_cores > 1
    compile_seconds = _COMPILE_SECONDS_WITH_SPARE_CORE if has_spare_core else _COMPILE_SECONDS
    return _START_SECONDS + compile_seconds


class Estimator:
    """Estimates the times of runs that share a recipe and their strings."""

    def __init__(self, recipe: Recipe, material: Material) -> None:
        self._recipe = recipe
        self._data = material.data
        alphabet = find_task(self._data.task if self._data else material.task).alphabet
        self._d_vocab = alphabet.d_vocab
        if self._data and len(self._data.id):
            # Each string also has a start token and an end token.
            self._mean_tokens = fmean(len(alphabet.split(string)) + 2 for string in self._data.id)
        else:
            self._mean_tokens = _TYPICAL_SHARE_OF_CONTEXT * alphabet.n_ctx

    def _batch_size(self, spec: RunSpec) -> int:
        return spec.recipe_under(self._recipe).batch_size

    def _seconds_per_example(self, spec: RunSpec, engine: str) -> float:
        batch_size = self._batch_size(spec)
        return seconds_per_example(engine, spec.model, self._mean_tokens, batch_size, self._d_vocab)

    def _n_test_strings(self) -> int:
        if self._data:
            return len(self._data.id) + len(self._data.ood)
        config = self._recipe.data or DataConfig()
        return config.n_id + config.n_ood

    def run_seconds(self, spec: RunSpec, engine: str) -> float:
        """Seconds of one core to train and measure a whole run, without any frozen layers."""
        model = spec.model
        example_seconds = self._seconds_per_example(spec, engine)
        training_seconds = self._recipe.examples * example_seconds

        # Each evaluation and each ablation is a forward pass over the test strings.
        n_evaluations = _N_EXTRA_EVALUATIONS + self._recipe.examples // _EXAMPLES_PER_EVALUATION
        n_trained_layers = model.n_layers - model.frozen_layers
        # Each head alone, each layer, and all the heads at once in two modes.
        n_ablations = n_trained_layers * model.heads + n_trained_layers + 2
        n_strings = self._n_test_strings()
        pass_seconds = n_strings * example_seconds / _FORWARD_PASSES_PER_STEP
        measuring_seconds = (n_evaluations + n_ablations) * pass_seconds
        if not model.pretrained:  # A tuned run stores no mean ablations.
            measuring_seconds += _MEAN_ABLATION_SECONDS * n_strings * model.n_layers
        return training_seconds + measuring_seconds

    def frozen_layers_seconds(self, specs: Sequence[RunSpec]) -> float:
        """Seconds of one core to run every string through a pretrained model's frozen layers.

        Runs that freeze the same layers share that work. For runs from scratch the time is 0.
        """
        models = {spec.model for spec in specs if spec.model.pretrained}
        n_strings = sum(len(self._data[split]) for split in SPLITS) if self._data else 0
        return n_strings * sum(frozen_seconds(model, self._mean_tokens) for model in models)

    def kernel_outruns_a_gpu(self, specs: Sequence[RunSpec], n_cores: int) -> bool:
        """Whether the CPU kernel supports all these runs, and would finish them before a GPU.

        A step on a GPU takes as long for one run as for hundreds, so the CPU wins for a few runs.
        """
        if any(choose_engine("auto", spec.model, "cpu") != "kernel" for spec in specs):
            return False
        # All the runs see as many examples, so the times of one example can be compared.
        cpu_seconds = [self._seconds_per_example(spec, "kernel") for spec in specs]
        gpu_seconds_by_stack = {
            stack_of(spec): gpu_step_seconds(spec.model) / self._batch_size(spec) for spec in specs
        }
        slowest_run = max(cpu_seconds, default=0.0)
        cpu_wall_seconds = max(sum(cpu_seconds) / n_cores, slowest_run)
        return cpu_wall_seconds < sum(gpu_seconds_by_stack.values())
