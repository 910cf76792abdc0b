"""The size of a model, without importing torch."""

from typing import Any, Literal

from pydantic import model_validator

from workbench.models.pretrained import Base
from workbench.settings import Count, Settings, optional

LAYER_NORM_EPS = 1e-5
MLP_RATIO = 4


class ModelConfig(Settings):
    """A transformer has `n_heads`. An LSTM has `hidden`, and `d_model` is its embedding's width.

    A `pretrained` model has its base's sizes, and adapters in its top `tune_layers` layers.
    """

    architecture: Literal["transformer", "lstm"] = "transformer"
    n_layers: Count
    n_heads: Count | None = None
    hidden: Count | None = None
    d_model: Count = 64
    pretrained: Base | None = optional()
    tune_layers: Count | None = optional()

    @model_validator(mode="before")
    @classmethod
    def _sized_as_its_base(cls, values: Any) -> Any:
        """With `pretrained`, the base's sizes replace any sizes that were given."""
        if isinstance(values, dict) and isinstance(values.get("pretrained"), Base | dict):
            base = dict(values["pretrained"])
            return values | {name: base.get(name) for name in ("n_layers", "n_heads", "d_model")}
        return values

    @model_validator(mode="after")
    def _consistent(self) -> "ModelConfig":
        if self.architecture == "lstm":
            if self.hidden is None or self.n_heads is not None:
                raise ValueError("An LSTM needs `hidden`, and has no heads")
        elif self.n_heads is None or self.hidden is not None:
            raise ValueError("A transformer needs `n_heads`, and has no `hidden`")
        elif self.d_model % self.n_heads and not self.pretrained:
            raise ValueError(f"{self.n_heads} heads do not divide the width, {self.d_model}")
        if (self.pretrained is None) != (self.tune_layers is None):
            raise ValueError("`pretrained` and `tune_layers` go together")
        if self.pretrained and self.frozen_layers < 0:
            raise ValueError(
                f"tune_layers is {self.tune_layers}, but {self.pretrained.name!r} has "
                f"{self.n_layers} layers"
            )
        return self

    @property
    def frozen_layers(self) -> int:
        """How many layers, from the bottom, training leaves alone; 0 unless it is pretrained."""
        return self.n_layers - (self.tune_layers or self.n_layers)

    @property
    def heads(self) -> int:
        """Heads per layer; 0 for an LSTM."""
        return self.n_heads or 0

    @property
    def d_head(self) -> int:
        """Of a transformer that is trained from scratch. A pretrained one's may differ."""
        return self.d_model // self.heads

    @property
    def d_mlp(self) -> int:
        """Of a transformer that is trained from scratch. A pretrained one's may differ."""
        return MLP_RATIO * self.d_model
