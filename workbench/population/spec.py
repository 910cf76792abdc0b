"""What a population's runs share (`Recipe`), and what tells them apart (`RunSpec`)."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from workbench.data.dataset import DataConfig
from workbench.models.config import ModelConfig
from workbench.settings import Count, Decay, Rate, Seed, Settings


class Recipe(Settings):
    """The settings that every run in one folder has in common. Defaults are the paper's."""

    architecture: Literal["transformer", "lstm"] = "transformer"
    d_model: Count = 64
    examples: Count = 1_000_000
    """Examples seen, over as many passes as that takes. It never changes the data set."""
    batch_size: Count = 8
    learning_rate: Rate = 1e-4
    optimizer: Literal["adam", "adamw"] = "adam"
    precision: Literal["float16", "float32"] = "float16"
    """Of the stored final weights, which the final measurements are taken from."""
    data: DataConfig = DataConfig()

    def differences(self, other: "Recipe") -> list[str]:
        """A line for each setting whose value here is not the one in `other`."""
        theirs = dict(_flatten(other.model_dump()))
        ours = _flatten(self.model_dump())
        return [
            f"{key} is {value}, not {theirs[key]}" for key, value in ours if value != theirs[key]
        ]


def _flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


class RunSpec(Settings):
    """One cell of the grid."""

    model: ModelConfig
    weight_decay: Decay
    init_seed: Seed
    shuffle_seed: Seed
    name: Annotated[str, Field(pattern=r"^\w[\w.+-]*$")] | None = None
    """The id of an imported run. A trained run's id spells its settings."""

    @property
    def run_id(self) -> str:
        if self.name:
            return self.name
        model = self.model
        width = f"H{model.n_heads}" if model.hidden is None else f"lstm{model.hidden}"
        decay = repr(abs(self.weight_decay)).removesuffix(".0")
        return f"L{model.n_layers}-{width}-wd{decay}-i{self.init_seed}-s{self.shuffle_seed}"

    def columns(self) -> dict[str, Any]:
        """The leading columns of this run's row in `Population.runs`."""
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
