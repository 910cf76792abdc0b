"""A sweep's settings: a recipe and a grid, from presets, TOML files and overrides."""

import itertools
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from workbench.errors import WorkbenchError
from workbench.models.config import ModelConfig
from workbench.population.seeds import replicate_seeds
from workbench.population.spec import Recipe, RunSpec
from workbench.population.store import PathLike
from workbench.settings import Count, Decay, Seed

GRID_AXES = ("layers", "heads", "hidden", "weight_decay", "init_seeds", "shuffle_seeds")
_AXIS = (
    Field(min_length=1),
    BeforeValidator(lambda value: [value] if isinstance(value, int | float) else value),
    AfterValidator(lambda values: tuple(dict.fromkeys(values))),
)


class SweepConfig(Recipe):
    """A recipe, and the values of each axis of the grid. Defaults are the paper's."""

    layers: Annotated[tuple[Count, ...], *_AXIS] = (1, 2, 3)
    heads: Annotated[tuple[Count, ...], *_AXIS] = (2, 4)
    """Transformers only."""
    hidden: Annotated[tuple[Count, ...], *_AXIS] = (128, 256)
    """LSTMs only."""
    weight_decay: Annotated[tuple[Decay, ...], *_AXIS] = (0.0, 0.001, 0.01)
    init_seeds: Annotated[tuple[Seed, ...], *_AXIS] = (365, 495, 109, 92, 105)
    shuffle_seeds: Annotated[tuple[Seed, ...], *_AXIS] = (161, 231, 220)
    replicates: Count | None = None
    """Runs per setting, each with seeds of its own, in place of the two lists of seeds."""

    @model_validator(mode="after")
    def _buildable(self) -> Self:
        unused = "heads" if self.architecture == "lstm" else "hidden"
        if getattr(self, unused) != type(self).model_fields[unused].default:
            raise ValueError(f"`{unused}` does not apply to the {self.architecture} architecture")
        self._shapes()
        return self

    def _shapes(self) -> list[ModelConfig]:
        lstm = self.architecture == "lstm"
        return [
            ModelConfig(
                architecture=self.architecture,
                n_layers=n_layers,
                n_heads=None if lstm else width,
                hidden=width if lstm else None,
                d_model=self.d_model,
            )
            for n_layers in self.layers
            for width in (self.hidden if lstm else self.heads)
        ]

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})

    def runs(self) -> list[RunSpec]:
        """Seed pair by seed pair, so that a sweep stopped early is still a balanced grid."""
        if self.replicates:
            cells = itertools.product(range(self.replicates), self._shapes(), self.weight_decay)
            return [self._replicate(*cell) for cell in cells]
        axes = self.init_seeds, self.shuffle_seeds, self._shapes(), self.weight_decay
        return [
            RunSpec(model=model, weight_decay=decay, init_seed=init, shuffle_seed=shuffle)
            for init, shuffle, model, decay in itertools.product(*axes)
        ]

    def _replicate(self, number: int, model: ModelConfig, decay: float) -> RunSpec:
        setting = {
            **model.model_dump(include={"n_layers", "n_heads", "hidden", "d_model"}),
            **self.model_dump(include={"batch_size", "learning_rate", "optimizer"}),
            "weight_decay": abs(decay),
        }
        init, shuffle = replicate_seeds(setting, number)
        return RunSpec(model=model, weight_decay=decay, init_seed=init, shuffle_seed=shuffle)

    def override(self, changes: Mapping[str, Any]) -> "SweepConfig":
        """Like `replace`, but a partial `data` table changes only the keys that it has."""
        if isinstance(data := changes.get("data"), Mapping):
            changes = {**changes, "data": self.data.replace(**data)}
        if changes.get("architecture", self.architecture) != self.architecture:
            widths = {name: type(self).model_fields[name].default for name in ("heads", "hidden")}
            changes = {**widths, **changes}
        return self.replace(**changes)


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


def read_config(path: PathLike, base: str | None = None) -> SweepConfig:
    """A TOML file's values over a preset: `base`, or else the file's `preset` key, or `quick`."""
    try:
        values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        named = values.pop("preset", "quick")
        return preset(base or named).override(values)
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise WorkbenchError(f"{path} is not valid TOML: {error}.") from None
    except WorkbenchError as error:
        raise WorkbenchError(f"{path}: {error}") from None


def config_of(recipe: Recipe, specs: Sequence[RunSpec]) -> SweepConfig:
    """The smallest grid that holds these runs."""
    axes = {
        "layers": [spec.model.n_layers for spec in specs],
        "heads": [spec.model.n_heads for spec in specs if spec.model.n_heads],
        "hidden": [spec.model.hidden for spec in specs if spec.model.hidden],
        "weight_decay": [spec.weight_decay for spec in specs],
        "init_seeds": [spec.init_seed for spec in specs],
        "shuffle_seeds": [spec.shuffle_seed for spec in specs],
    }
    return SweepConfig(**dict(recipe), **{name: values for name, values in axes.items() if values})
