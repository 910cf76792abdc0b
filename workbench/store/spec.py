"""What a population's runs share (`Recipe`), and what tells them apart (`RunSpec`)."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from workbench.data.config import DataConfig
from workbench.models.config import ModelConfig
from workbench.models.pretrained import Base
from workbench.settings import Count, Decay, Rate, Seed, Settings, Share, optional
from workbench.store.seeds import replicate_of

SEEDS = ["init_seed", "shuffle_seed"]
RECIPE_AXES = {"d_model": "d", "batch_size": "b", "learning_rate": "lr", "optimizer": ""}
"""The recipe's settings that a run may have its own value of, and how a run's id spells each."""
MAX_BATCH = 65_536
Batch = Annotated[Count, Field(le=MAX_BATCH)]
OptimizerName = Annotated[
    Literal["adam", "adamw"], BeforeValidator(lambda v: v.lower() if isinstance(v, str) else v)
]

ScheduleName = Annotated[
    Literal["linear"] | None, BeforeValidator(lambda v: None if v == "constant" else v)
]


def _times(value: Any) -> Any:
    if isinstance(value, str) and value != "log":
        raise ValueError('expected "log", or a list of examples seen')
    return [value] if isinstance(value, int) else value


Times = Annotated[
    Literal["log"] | Annotated[tuple[Seed, ...], AfterValidator(lambda v: tuple(sorted(set(v))))],
    BeforeValidator(_times),
]


class Recipe(Settings):
    """A folder's settings, for each run that has none of its own. Defaults are the paper's."""

    architecture: Literal["transformer", "lstm"] = "transformer"
    d_model: Count = 64
    examples: Count = 1_000_000
    """Examples seen, over as many passes as that takes. It never changes the data set."""
    batch_size: Batch = 8
    learning_rate: Rate = 1e-4
    optimizer: OptimizerName = "adam"
    precision: Literal["float16", "float32"] = "float16"
    """Of the stored final weights, which the final measurements are taken from."""
    data: DataConfig | None = DataConfig()
    """How the strings were drawn. None if they are the user's own."""
    checkpoints: Times | None = optional()
    """When weights are kept, besides the end: "log", or examples seen. By default at each fifth."""
    teach: str | None = optional()
    """The rule that labels disambiguating strings. By default the task's first."""

    schedule: ScheduleName = optional()
    """`linear` lowers the learning rate to 0 at the end. By default it is constant."""
    pretrained: Base | None = optional()
    """The model that each run tunes. By default runs start from random weights."""

    def flat(self) -> dict[str, Any]:
        """Every setting by name, those of the data as `data.NAME`."""
        return dict(_flatten(self))

    def differences(self, other: "Recipe") -> list[str]:
        """A line for each setting whose value here is not the one in `other`."""
        if (self.data is None) != (other.data is None):
            return [
                f"the strings were {'drawn from a task' if self.data else 'given as a data set'}"
            ]
        theirs = other.flat()
        return [f"{k} is {v}, not {theirs[k]}" for k, v in self.flat().items() if v != theirs[k]]


def _flatten(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings:
        if isinstance(value, Base):
            yield key, f"{value.name} ({value.checksum[:12]})"
        elif isinstance(value, Settings):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _spelled(value: object) -> str:
    return repr(abs(value)).removesuffix(".0") if isinstance(value, float) else str(value)


class RunSpec(Settings):
    """One cell of the grid. A model that was made elsewhere may lack its decay and seeds."""

    model: ModelConfig
    weight_decay: Decay | None
    init_seed: Seed | None
    shuffle_seed: Seed | None
    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The id of a run that was made elsewhere. A trained run's id spells its settings."""
    d_model: Count | None = optional()
    """This and the next three are None where the run has the recipe's value."""
    batch_size: Batch | None = optional()
    learning_rate: Rate | None = optional()
    optimizer: OptimizerName | None = optional()
    disambiguate: Share | None = optional()
    """The share of training strings on which the rules disagree; None for 0."""

    @property
    def own(self) -> dict[str, Any]:
        """The settings in which this run departs from its folder's recipe."""
        values = {name: getattr(self, name) for name in (*RECIPE_AXES, "disambiguate")}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def run_id(self) -> str:
        if self.name:
            return self.name
        model = self.model
        width = f"H{model.n_heads}" if model.hidden is None else f"lstm{model.hidden}"
        own = (RECIPE_AXES.get(name, "dis") + _spelled(v) for name, v in self.own.items())
        shape = f"T{model.tune_layers}" if model.pretrained else f"L{model.n_layers}-{width}"
        parts = shape, f"wd{_spelled(self.weight_decay)}", *own
        return f"{'-'.join(parts)}-i{self.init_seed}-s{self.shuffle_seed}"

    def recipe_under(self, recipe: Recipe) -> Recipe:
        """The folder's recipe with this run's own values."""
        return recipe.model_copy(update={k: v for k, v in self.own.items() if k in RECIPE_AXES})

    def setting(self, recipe: Recipe) -> dict[str, Any]:
        """The run's value on every axis of the grid but the seeds."""
        return {
            **self.model.model_dump(include={"n_layers", "n_heads", "hidden", "tune_layers"}),
            "weight_decay": None if self.weight_decay is None else abs(self.weight_decay),
            **{name: getattr(recipe, name) for name in RECIPE_AXES},
            "disambiguate": 0.0,
            **self.own,
        }

    def replicate(self, recipe: Recipe) -> int | None:
        """Which replicate of its setting this is. None if its seeds were chosen another way."""
        if self.name or self.init_seed is None or self.shuffle_seed is None:
            return None
        return replicate_of(self.setting(recipe), self.init_seed, self.shuffle_seed)

    def columns(self) -> dict[str, Any]:
        """The columns of `Population.runs` that every population has for this run."""
        model = self.model
        return {
            "run_id": self.run_id,
            "n_layers": model.n_layers,
            "n_heads": model.n_heads,
            **({} if model.hidden is None else {"hidden": model.hidden}),
            "weight_decay": self.weight_decay,
            "init_seed": self.init_seed,
            "shuffle_seed": self.shuffle_seed,
        }


def own_values(recipe: Recipe, values: dict[str, Any]) -> dict[str, Any]:
    """Of a run's values on the recipe's axes, those that its `RunSpec` must hold."""
    return {name: v for name, v in values.items() if v not in (None, getattr(recipe, name, 0))}
