"""A sweep's settings: a recipe and a grid, and the presets."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from workbench.data.config import DataConfig
from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError
from workbench.models.config import ModelConfig
from workbench.models.pretrained import Base
from workbench.settings import Count, Decay, Rate, Seed, Share
from workbench.store.seeds import MAX_REPLICATES, replicate_seeds
from workbench.store.spec import (
    RECIPE_AXES,
    SHAPE_AXES,
    BatchSize,
    OptimizerName,
    Recipe,
    RunSpec,
    departures_from,
)

_SETTING_AXES = (
    "layers",
    "heads",
    "hidden",
    "tune_layers",
    "weight_decay",
    *RECIPE_AXES,
    "disambiguate",
)
SEED_AXES = ("init_seeds", "shuffle_seeds")
GRID_AXES = (*_SETTING_AXES, *SEED_AXES, "replicates")
_NAME_IN_A_RUN = {"layers": "n_layers", "heads": "n_heads"}
"""The axes whose value has another name in one run's setting."""
MAX_RUNS = 100_000
SEEDS_CONFLICT = (
    "`replicates` gives each run seeds of its own: leave out init_seeds and shuffle_seeds"
)


def _as_list(value: Any) -> Any:
    """An axis may be given as a list, as an array, or as a single value."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return [value] if isinstance(value, int | float | str) else value


def _without_repeats(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))


def _unwrapped_if_single(values: tuple[Any, ...]) -> Any:
    return values[0] if len(values) == 1 else values


_AXIS = Field(min_length=1), BeforeValidator(_as_list), AfterValidator(_without_repeats)
_ONE_OR_AXIS = *_AXIS, AfterValidator(_unwrapped_if_single)
"""For a setting of the recipe: one value stays a plain value, and several become a tuple."""


class SweepConfig(Recipe):
    """A recipe, and the values of each axis of the grid. The defaults are the paper's.

    `d_model`, `batch_size`, `learning_rate` and `optimizer` take one value or several.
    """

    d_model: Annotated[tuple[Count, ...], *_ONE_OR_AXIS] = 64  # type: ignore[assignment]
    batch_size: Annotated[tuple[BatchSize, ...], *_ONE_OR_AXIS] = 8  # type: ignore[assignment]
    learning_rate: Annotated[tuple[Rate, ...], *_ONE_OR_AXIS] = 1e-4  # type: ignore[assignment]
    optimizer: Annotated[tuple[OptimizerName, ...], *_ONE_OR_AXIS] = "adam"  # type: ignore[assignment]
    layers: Annotated[tuple[Count, ...], *_AXIS] = (1, 2, 3)
    heads: Annotated[tuple[Count, ...], *_AXIS] = (2, 4)
    """Heads per layer, for transformers only."""
    hidden: Annotated[tuple[Count, ...], *_AXIS] = (128, 256)
    """Hidden sizes, for LSTMs only."""
    tune_layers: Annotated[tuple[Count, ...], *_AXIS] = (1,)
    """How many of the top layers of the `pretrained` model get adapters."""
    weight_decay: Annotated[tuple[Decay, ...], *_AXIS] = (0.0, 0.001, 0.01)
    disambiguate: Annotated[tuple[Share, ...], *_AXIS] = (0.0,)
    """The share of training strings on which the rules disagree."""
    init_seeds: Annotated[tuple[Seed, ...], *_AXIS] = (365, 495, 109, 92, 105)
    shuffle_seeds: Annotated[tuple[Seed, ...], *_AXIS] = (161, 231, 220)
    replicates: Annotated[Count, Field(le=MAX_REPLICATES)] | None = None
    """Runs per setting, each with seeds of its own, in place of the two lists of seeds."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_axes_suit_the_model()
        if self.replicates and not all(self._is_default(axis) for axis in SEED_AXES):
            raise ValueError(SEEDS_CONFLICT)
        if isinstance(self.checkpoints, tuple) and max(self.checkpoints, default=0) > self.examples:
            raise ValueError(f"A checkpoint lies beyond the run's {self.examples:,} examples")
        n_runs = self._n_runs()
        if n_runs > MAX_RUNS:
            raise ValueError(f"This grid has {n_runs:,} runs; the limit is {MAX_RUNS:,}")
        self._require_buildable_shapes()
        return self

    def _require_buildable_shapes(self) -> None:
        """Make every setting's `ModelConfig`, which refuses a shape that cannot be built."""
        self._unseeded_runs(self.recipe)

    def _check_axes_suit_the_model(self) -> None:
        unused_axis = "heads" if self.architecture == "lstm" else "hidden"
        if not self._is_default(unused_axis):
            raise ValueError(
                f"`{unused_axis}` does not apply to the {self.architecture} architecture"
            )
        if self.pretrained:
            if self.architecture != "transformer" or self.d_model != self.pretrained.d_model:
                raise ValueError("A pretrained model has its own architecture and `d_model`")
        elif not self._is_default("tune_layers"):
            raise ValueError("`tune_layers` applies only to a `pretrained` model")

    def _is_default(self, name: str) -> bool:
        return bool(getattr(self, name) == type(self).model_fields[name].default)

    def _n_runs(self) -> int:
        n_settings = math.prod(len(values) for values in self._axes().values())
        runs_per_setting = self.replicates or len(self.init_seeds) * len(self.shuffle_seeds)
        return n_settings * runs_per_setting

    def _axes(self) -> dict[str, Sequence[Any]]:
        """The values of each axis that applies, but for seeds, by the axis's name in a run."""
        axes: dict[str, Sequence[Any]]
        if self.pretrained:
            axes = {"tune_layers": self.tune_layers}
        elif self.architecture == "lstm":
            axes = {"n_layers": self.layers, "hidden": self.hidden}
        else:
            axes = {"n_layers": self.layers, "n_heads": self.heads}
        for name in ("weight_decay", *RECIPE_AXES, "disambiguate"):
            axes[name] = _as_list(getattr(self, name))
        return axes

    def _unseeded_runs(self, recipe: Recipe) -> list[RunSpec]:
        """A run without seeds for each setting of the grid, in a folder that has this recipe."""
        axes = self._axes()
        specs = []
        for cell in itertools.product(*axes.values()):
            setting = dict(zip(axes, cell, strict=True))
            model = ModelConfig(
                architecture=self.architecture,
                d_model=setting["d_model"],
                pretrained=self.pretrained,
                **{name: setting.get(name) for name in SHAPE_AXES},
            )
            recipe_values = {name: setting[name] for name in (*RECIPE_AXES, "disambiguate")}
            spec = RunSpec(
                model=model,
                weight_decay=setting["weight_decay"],
                init_seed=None,
                shuffle_seed=None,
                **departures_from(recipe, recipe_values),
            )
            specs.append(spec)
        return specs

    @property
    def recipe(self) -> Recipe:
        """What the runs share. Where an axis has several values, the recipe keeps its default."""
        values = {name: getattr(self, name) for name in Recipe.model_fields}
        # Validation has unwrapped any axis of one value, so a tuple means several values.
        for name in RECIPE_AXES:
            if isinstance(values[name], tuple):
                del values[name]
        return Recipe(**values)

    def runs(self, recipe: Recipe | None = None) -> list[RunSpec]:
        """Every run of the grid, for a folder with this recipe, which by default is the sweep's.

        All the settings come with their first seeds, then all with their second, and so on. So a
        sweep that is stopped early is still a balanced grid.
        """
        recipe = recipe or self.recipe
        unseeded_runs = self._unseeded_runs(recipe)
        if not self.replicates:
            seed_pairs = itertools.product(self.init_seeds, self.shuffle_seeds)
            return [_seeded(spec, *seeds) for seeds in seed_pairs for spec in unseeded_runs]
        specs = [
            _seeded(spec, *replicate_seeds(spec.setting(recipe), replicate))
            for replicate in range(self.replicates)
            for spec in unseeded_runs
        ]
        _require_distinct_seeds(specs)
        return specs

    def override(self, changes: Mapping[str, Any]) -> "SweepConfig":
        """A validated copy with some values changed, as a user means the changes.

        A partial `data` table changes only the keys that it has. New `replicates` take the place of
        the lists of seeds, but new lists are refused while `replicates` stays set. A change of
        architecture resets `heads` and `hidden` to their defaults.
        """
        changes = dict(changes)
        if isinstance(changes.get("data"), Mapping):
            changes["data"] = (self.data or DataConfig()).replace(**changes["data"])
        has_new_seeds = any(axis in changes for axis in SEED_AXES)
        if has_new_seeds and changes.get("replicates", self.replicates):
            raise WorkbenchError(f"{SEEDS_CONFLICT}.")

        axes_to_reset: list[str] = []
        if changes.get("replicates"):
            axes_to_reset += SEED_AXES
        if changes.get("architecture", self.architecture) != self.architecture:
            axes_to_reset += ["heads", "hidden"]
        defaults = {axis: type(self).model_fields[axis].default for axis in axes_to_reset}
        return self.replace(**(defaults | changes))


def _seeded(spec: RunSpec, init_seed: int, shuffle_seed: int) -> RunSpec:
    return spec.model_copy(update={"init_seed": init_seed, "shuffle_seed": shuffle_seed})


def _require_distinct_seeds(specs: list[RunSpec]) -> None:
    """Replicates' seeds start at a hash of their setting, so two settings could share one."""
    init_seeds = {spec.init_seed for spec in specs}
    shuffle_seeds = {spec.shuffle_seed for spec in specs}
    if len(init_seeds) < len(specs) or len(shuffle_seeds) < len(specs):
        raise WorkbenchError(
            "By chance, two settings of this grid would share a seed. Use fewer replicates, or "
            "change one of the grid's values slightly."
        )


PRESETS = {
    "paper": SweepConfig(),
    "fresh": SweepConfig(replicates=8),
    "quick": SweepConfig(
        layers=(1, 2),
        heads=(2,),
        weight_decay=(0.0, 0.01),
        init_seeds=(365, 495),
        shuffle_seeds=(161,),
        examples=200_000,
    ),
    "lstm": SweepConfig(architecture="lstm", layers=(2, 3)),
}


def preset(name: object) -> SweepConfig:
    if not isinstance(name, str) or name not in PRESETS:
        raise WorkbenchError(f"Unknown preset {name!r}: choose from {', '.join(PRESETS)}.")
    return PRESETS[name]


_DEFAULT_RECIPE: dict[str, Any] = {"optimizer": "adamw", "batch_size": 16, "schedule": "linear"}
"""The papers' recipe has Adam, whose L2 decay holds other tasks at chance."""
_EPOCHS_FROM_SCRATCH = 4
_EPOCHS_OF_TUNING = 3
"""Longer training only memorises a small data set."""
_MIN_EXAMPLES_FROM_SCRATCH = 10_000
_MIN_EXAMPLES_OF_TUNING = 3_000
"""A few epochs of a very small data set would be too few steps to learn from."""
_MAX_EXAMPLES = 200_000
"""As many as the `quick` preset has, so that a default sweep takes minutes."""


def defaults_for(data: Dataset | None, base: Base | None = None) -> SweepConfig:
    """The default settings for a user's data set, or for a task if `data` is None.

    Given both `data` and `base`, they are for tuning `base`. Otherwise they train from scratch.
    """
    if base and data:
        examples = _EPOCHS_OF_TUNING * len(data.train)
        return SweepConfig(
            pretrained=base,
            d_model=base.d_model,
            examples=int(np.clip(examples, _MIN_EXAMPLES_OF_TUNING, _MAX_EXAMPLES)),
            learning_rate=2e-3,
            weight_decay=0,
            replicates=8,
            **_DEFAULT_RECIPE,
        )
    examples = _EPOCHS_FROM_SCRATCH * len(data.train) if data else _MAX_EXAMPLES
    return PRESETS["quick"].replace(
        examples=int(np.clip(examples, _MIN_EXAMPLES_FROM_SCRATCH, _MAX_EXAMPLES)),
        learning_rate=1e-3,
        weight_decay=(0.0, 0.1),
        **_DEFAULT_RECIPE,
    )


def _seed_axes_of(recipe: Recipe, specs: Sequence[RunSpec]) -> dict[str, Any]:
    """The lists of seeds that these runs had, or else their `replicates`. Empty without runs.

    If there are runs of both kinds, only the lists are returned. A replicate's seeds never go into
    the lists, where they would be crossed with every other seed.
    """
    replicates = []
    with_listed_seeds = []
    for spec in specs:
        replicate = spec.replicate(recipe)
        if replicate is None:
            with_listed_seeds.append(spec)
        else:
            replicates.append(replicate)
    if with_listed_seeds:
        return {
            "init_seeds": [spec.init_seed for spec in with_listed_seeds],
            "shuffle_seeds": [spec.shuffle_seed for spec in with_listed_seeds],
        }
    return {"replicates": max(replicates) + 1} if replicates else {}


def config_of(recipe: Recipe, specs: Sequence[RunSpec]) -> SweepConfig:
    """The grid whose axes have the values of these runs, of a folder with this recipe.

    The grid crosses all those values, so it may hold more runs than `specs`. If some runs are
    replicates and others have listed seeds, the grid lacks the replicates.
    """
    settings = [spec.setting(recipe) for spec in specs]
    axes = _seed_axes_of(recipe, specs)
    for axis in _SETTING_AXES:
        name = _NAME_IN_A_RUN.get(axis, axis)
        values = [setting[name] for setting in settings if setting.get(name) is not None]
        if values:
            axes[axis] = values
    return SweepConfig(**(dict(recipe) | axes))  # This drops the repeats in each axis.
