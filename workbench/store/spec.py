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
RECIPE_AXES = ("d_model", "batch_size", "learning_rate", "optimizer")
"""The settings of the recipe that a run may have its own value of."""
SHAPE_AXES = ("n_layers", "n_heads", "hidden", "tune_layers")
"""The settings of a `ModelConfig` that only a run has, and the recipe does not."""
_PREFIX_IN_RUN_ID = {
    "d_model": "d",
    "batch_size": "b",
    "learning_rate": "lr",
    "optimizer": "",
    "disambiguate": "dis",
}
MAX_BATCH = 65_536


def _lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _constant_as_none(schedule: Any) -> Any:
    """A constant rate is stored as no schedule, which is how older formats have it."""
    return None if schedule == "constant" else schedule


def _log_or_list(checkpoints: Any) -> Any:
    """Refuse any text but "log", and take one number as a list of one."""
    if isinstance(checkpoints, str) and checkpoints != "log":
        raise ValueError('expected "log", or a list of examples seen')
    return [checkpoints] if isinstance(checkpoints, int) else checkpoints


def _sorted_and_distinct(values: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(set(values)))


BatchSize = Annotated[Count, Field(le=MAX_BATCH)]
OptimizerName = Annotated[Literal["adam", "adamw"], BeforeValidator(_lower_case)]
ScheduleName = Annotated[Literal["linear"] | None, BeforeValidator(_constant_as_none)]
# These are `Seed`s only because that kind of whole number allows 0, and `Count` does not.
_ExampleCounts = Annotated[tuple[Seed, ...], AfterValidator(_sorted_and_distinct)]
CheckpointTimes = Annotated[Literal["log"] | _ExampleCounts, BeforeValidator(_log_or_list)]


class Recipe(Settings):
    """The settings that a folder's runs share. The defaults are the paper's."""

    architecture: Literal["transformer", "lstm"] = "transformer"
    d_model: Count = 64
    examples: Count = 1_000_000
    """How many examples a run sees, over as many passes as that takes. The data set does not
    depend on this number."""
    batch_size: BatchSize = 8
    learning_rate: Rate = 1e-4
    optimizer: OptimizerName = "adam"
    precision: Literal["float16", "float32"] = "float16"
    """The precision of the stored final weights, which the final measurements are taken from."""
    data: DataConfig | None = DataConfig()
    """How the strings were drawn from a task. None if they are the user's own."""
    checkpoints: CheckpointTimes | None = optional()
    """When weights are kept, besides the end: "log", or examples seen. By default at each fifth."""
    teach: str | None = optional()
    """The rule that labels disambiguating strings. By default it is the task's first."""
    schedule: ScheduleName = optional()
    """`linear` lowers the learning rate to 0 at the end. By default the rate is constant."""
    pretrained: Base | None = optional()
    """The model that each run tunes. By default runs start from random weights."""

    def flat(self) -> dict[str, Any]:
        """Every setting by name. Those of the data are named as in `data.n_train`."""
        return dict(_flatten(self))

    def differences(self, other: "Recipe") -> list[str]:
        """A phrase for each setting that differs, as in "examples is THIS, not OTHER".

        If only one of the two recipes draws its strings from a task, that is the only phrase.
        """
        if (self.data is None) != (other.data is None):
            origin = "drawn from a task" if self.data else "given as a data set"
            return [f"the strings were {origin}"]
        other_values = other.flat()
        return [
            f"{name} is {value}, not {other_values[name]}"
            for name, value in self.flat().items()
            if value != other_values[name]
        ]


def _flatten(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting's dotted name and value. A pretrained model counts as one value."""
    for name, value in settings:
        if isinstance(value, Base):
            yield name, f"{value.name} ({value.checksum[:12]})"
        elif isinstance(value, Settings):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _spelled(value: object) -> str:
    """A value as a run's id has it. No setting is negative, so `abs` only makes -0.0 into 0."""
    if isinstance(value, float):
        return repr(abs(value)).removesuffix(".0")
    return str(value)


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
    batch_size: BatchSize | None = optional()
    learning_rate: Rate | None = optional()
    optimizer: OptimizerName | None = optional()
    disambiguate: Share | None = optional()
    """The share of training strings on which the rules disagree. None stands for 0."""

    @property
    def departures(self) -> dict[str, Any]:
        """The settings in which this run departs from its folder's recipe."""
        values = {name: getattr(self, name) for name in (*RECIPE_AXES, "disambiguate")}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def run_id(self) -> str:
        """The run's name, or else its settings, as in `L2-H4-wd0.01-lr0.001-i365-s161`."""
        if self.name:
            return self.name
        parts = [self._shape_in_run_id(), f"wd{_spelled(self.weight_decay)}"]
        for name, value in self.departures.items():
            parts.append(_PREFIX_IN_RUN_ID[name] + _spelled(value))
        parts += [f"i{self.init_seed}", f"s{self.shuffle_seed}"]
        return "-".join(parts)

    def _shape_in_run_id(self) -> str:
        model = self.model
        if model.pretrained:
            return f"T{model.tune_layers}"
        if model.hidden is not None:
            return f"L{model.n_layers}-lstm{model.hidden}"
        return f"L{model.n_layers}-H{model.n_heads}"

    def recipe_under(self, recipe: Recipe) -> Recipe:
        """The folder's recipe, with this run's own values in place of the folder's."""
        own_values = {name: value for name, value in self.departures.items() if name in RECIPE_AXES}
        return recipe.model_copy(update=own_values)

    def setting(self, recipe: Recipe) -> dict[str, Any]:
        """The run's value on every axis of the grid but the seeds."""
        # -0.0 must give the same seeds as 0.0.
        weight_decay = None if self.weight_decay is None else abs(self.weight_decay)
        return {
            **self.model.model_dump(include=set(SHAPE_AXES)),
            "weight_decay": weight_decay,
            **{name: getattr(recipe, name) for name in RECIPE_AXES},
            "disambiguate": 0.0,
            **self.departures,  # Last, so that they replace the recipe's values.
        }

    def replicate(self, recipe: Recipe) -> int | None:
        """Which replicate of its setting this is. None if its seeds were chosen another way."""
        if self.name or self.init_seed is None or self.shuffle_seed is None:
            return None
        return replicate_of(self.setting(recipe), self.init_seed, self.shuffle_seed)

    def columns(self) -> dict[str, Any]:
        """The run's id, sizes, decay and seeds, for a table of a grid that is not yet trained."""
        row: dict[str, Any] = {
            "run_id": self.run_id,
            "n_layers": self.model.n_layers,
            "n_heads": self.model.n_heads,
        }
        if self.model.hidden is not None:
            row["hidden"] = self.model.hidden
        row["weight_decay"] = self.weight_decay
        row["init_seed"] = self.init_seed
        row["shuffle_seed"] = self.shuffle_seed
        return row


def departures_from(recipe: Recipe, values: dict[str, Any]) -> dict[str, Any]:
    """The run's values that differ from the recipe's, and so belong in its `RunSpec`.

    A value of None is left out. A recipe has no `disambiguate`, whose usual value is 0.
    """
    departures = {}
    for name, value in values.items():
        usual_value = 0 if name == "disambiguate" else getattr(recipe, name)
        if value is not None and value != usual_value:
            departures[name] = value
    return departures
