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
    BatchSize,
    OptimizerName,
    Recipe,
    RunSpec,
    departures_from,
)

SEED_AXES = ("init_seeds", "shuffle_seeds")
GRID_AXES = (
    *("layers", "heads", "hidden", "tune_layers", "weight_decay", *RECIPE_AXES, "disambiguate"),
    *(*SEED_AXES, "replicates"),
)
MAX_RUNS = 100_000


def _listed(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return [value] if isinstance(value, int | float | str) else value


_AXIS = (
    Field(min_length=1),
    BeforeValidator(_listed),
    AfterValidator(lambda values: tuple(dict.fromkeys(values))),
)
_ONE_OR_AXIS = *_AXIS, AfterValidator(lambda values: values if values[1:] else values[0])


class SweepConfig(Recipe):
    """A recipe, and the values of each axis of the grid. Defaults are the paper's.

    `d_model`, `batch_size`, `learning_rate` and `optimizer` take one value or several.
    """

    d_model: Annotated[tuple[Count, ...], *_ONE_OR_AXIS] = 64  # type: ignore[assignment]
    batch_size: Annotated[tuple[BatchSize, ...], *_ONE_OR_AXIS] = 8  # type: ignore[assignment]
    learning_rate: Annotated[tuple[Rate, ...], *_ONE_OR_AXIS] = 1e-4  # type: ignore[assignment]
    optimizer: Annotated[tuple[OptimizerName, ...], *_ONE_OR_AXIS] = "adam"  # type: ignore[assignment]
    layers: Annotated[tuple[Count, ...], *_AXIS] = (1, 2, 3)
    heads: Annotated[tuple[Count, ...], *_AXIS] = (2, 4)
    """Transformers only."""
    hidden: Annotated[tuple[Count, ...], *_AXIS] = (128, 256)
    """LSTMs only."""
    tune_layers: Annotated[tuple[Count, ...], *_AXIS] = (1,)
    """With `pretrained`: how many of its top layers get adapters."""
    weight_decay: Annotated[tuple[Decay, ...], *_AXIS] = (0.0, 0.001, 0.01)
    disambiguate: Annotated[tuple[Share, ...], *_AXIS] = (0.0,)
    """The share of training strings on which the rules disagree."""
    init_seeds: Annotated[tuple[Seed, ...], *_AXIS] = (365, 495, 109, 92, 105)
    shuffle_seeds: Annotated[tuple[Seed, ...], *_AXIS] = (161, 231, 220)
    replicates: Annotated[Count, Field(le=MAX_REPLICATES)] | None = None
    """Runs per setting, each with seeds of its own, in place of the two lists of seeds."""

    @model_validator(mode="after")
    def _buildable(self) -> Self:
        unused = "heads" if self.architecture == "lstm" else "hidden"
        if not self._is_default(unused):
            raise ValueError(f"`{unused}` does not apply to the {self.architecture} architecture")
        if self.pretrained and (self.architecture, self.d_model) != (
            "transformer",
            self.pretrained.d_model,
        ):
            raise ValueError("A pretrained model has its own architecture and `d_model`")
        if not self.pretrained and not self._is_default("tune_layers"):
            raise ValueError("`tune_layers` applies only to a `pretrained` model")
        if self.replicates and not all(map(self._is_default, SEED_AXES)):
            raise ValueError(_NOT_BOTH)
        if isinstance(self.checkpoints, tuple) and max(self.checkpoints, default=0) > self.examples:
            raise ValueError(f"A checkpoint lies beyond the run's {self.examples:,} examples")
        seeds = self.replicates or len(self.init_seeds) * len(self.shuffle_seeds)
        if (size := seeds * math.prod(map(len, self._axes().values()))) > MAX_RUNS:
            raise ValueError(f"This grid has {size:,} runs; the limit is {MAX_RUNS:,}")
        self._settings(self.recipe)
        return self

    def _is_default(self, name: str) -> bool:
        return bool(getattr(self, name) == type(self).model_fields[name].default)

    def _axes(self) -> dict[str, Sequence[Any]]:
        lstm = self.architecture == "lstm"
        width = {"hidden": self.hidden} if lstm else {"n_heads": self.heads}
        return {
            **(
                {"tune_layers": self.tune_layers}
                if self.pretrained
                else {"n_layers": self.layers, **width}
            ),
            "weight_decay": self.weight_decay,
            **{name: _listed(getattr(self, name)) for name in (*RECIPE_AXES, "disambiguate")},
        }

    def _settings(self, recipe: Recipe) -> list[RunSpec]:
        """A run without seeds for each setting."""
        axes, specs = self._axes(), []
        for cell in itertools.product(*axes.values()):
            values = dict(zip(axes, cell, strict=True))
            shape = {
                k: values.pop(k, None) for k in ("n_layers", "n_heads", "hidden", "tune_layers")
            }
            shape["pretrained"] = self.pretrained
            model = ModelConfig(architecture=self.architecture, d_model=values["d_model"], **shape)
            common = {"weight_decay": values.pop("weight_decay"), **departures_from(recipe, values)}
            specs.append(RunSpec(model=model, init_seed=None, shuffle_seed=None, **common))
        return specs

    @property
    def recipe(self) -> Recipe:
        """Where an axis has several values, the recipe has the default, and runs have their own."""
        values = {name: getattr(self, name) for name in Recipe.model_fields}
        varying = [name for name in RECIPE_AXES if isinstance(values[name], tuple)]
        return Recipe(**{name: v for name, v in values.items() if name not in varying})

    def runs(self, recipe: Recipe | None = None) -> list[RunSpec]:
        """Seeds by seeds, so that a sweep stopped early is still a balanced grid.

        `recipe` is that of the folder that they are for; by default this sweep's.
        """
        recipe = recipe or self.recipe
        settings = self._settings(recipe)
        if self.replicates:
            cells = itertools.product(range(self.replicates), settings)
            seeded = [(replicate_seeds(spec.setting(recipe), n), spec) for n, spec in cells]
            _require_distinct([seeds for seeds, _ in seeded])
        else:
            pairs = itertools.product(self.init_seeds, self.shuffle_seeds)
            seeded = list(itertools.product(pairs, settings))
        return [
            spec.model_copy(update={"init_seed": init, "shuffle_seed": shuffle})
            for (init, shuffle), spec in seeded
        ]

    def override(self, changes: Mapping[str, Any]) -> "SweepConfig":
        """Like `replace`, but a partial `data` table changes only the keys that it has, and
        `replicates` takes the place of the seeds that were there."""
        if isinstance(data := changes.get("data"), Mapping):
            changes = {**changes, "data": (self.data or DataConfig()).replace(**data)}
        if changes.get("replicates", self.replicates) and not changes.keys().isdisjoint(SEED_AXES):
            raise WorkbenchError(f"{_NOT_BOTH}.")
        reset = list(SEED_AXES) if changes.get("replicates") else []
        if changes.get("architecture", self.architecture) != self.architecture:
            reset += ["heads", "hidden"]
        defaults = {name: type(self).model_fields[name].default for name in reset}
        return self.replace(**{**defaults, **changes})


_NOT_BOTH = "`replicates` gives each run seeds of its own: leave out init_seeds and shuffle_seeds"


def _require_distinct(pairs: list[tuple[int, int]]) -> None:
    if any(len(set(seeds)) < len(pairs) for seeds in zip(*pairs, strict=True)):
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


_FEWEST_TUNING, _FEWEST_EXAMPLES, _MOST_EXAMPLES = 3_000, 10_000, 200_000


def defaults_for(data: Dataset | None, base: Base | None = None) -> SweepConfig:
    """A recipe that learns a user's task or data set, on the `quick` grid; or one that tunes a
    pretrained model. Longer training only memorises a small data set."""
    recipe: dict[str, Any] = {"optimizer": "adamw", "batch_size": 16, "schedule": "linear"}
    if base and data:
        recipe |= {"pretrained": base, "d_model": base.d_model, "learning_rate": 2e-3}
        examples = np.clip(3 * len(data.train), _FEWEST_TUNING, _MOST_EXAMPLES)
        return SweepConfig(examples=int(examples), weight_decay=0, replicates=8, **recipe)
    examples = (
        np.clip(4 * len(data.train), _FEWEST_EXAMPLES, _MOST_EXAMPLES) if data else _MOST_EXAMPLES
    )
    recipe |= {"examples": int(examples), "learning_rate": 1e-3, "weight_decay": (0.0, 0.1)}
    return PRESETS["quick"].replace(**recipe)


def preset(name: object) -> SweepConfig:
    if not isinstance(name, str) or name not in PRESETS:
        raise WorkbenchError(f"Unknown preset {name!r}: choose from {', '.join(PRESETS)}.")
    return PRESETS[name]


def config_of(recipe: Recipe, specs: Sequence[RunSpec]) -> SweepConfig:
    """The smallest grid that holds these runs. Replicates' seeds are never crossed with others."""
    settings, numbers = [s.setting(recipe) for s in specs], [s.replicate(recipe) for s in specs]
    columns = {"layers": "n_layers", "heads": "n_heads"}
    axes: dict[str, Any] = {
        axis: [v for setting in settings if (v := setting.get(columns.get(axis, axis))) is not None]
        for axis in GRID_AXES
    }
    chosen = [spec for spec, number in zip(specs, numbers, strict=True) if number is None]
    axes["init_seeds"] = [spec.init_seed for spec in chosen]
    axes["shuffle_seeds"] = [spec.shuffle_seed for spec in chosen]
    axes["replicates"] = not chosen and max((n + 1 for n in numbers if n is not None), default=0)
    return SweepConfig(**{**dict(recipe), **{name: v for name, v in axes.items() if v}})
