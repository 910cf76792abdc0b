"""The size of a model, without importing torch."""

from typing import Literal

from pydantic import model_validator

from workbench.settings import Count, Settings

N_CLASSES = 2
LAYER_NORM_EPS = 1e-5
MLP_RATIO = 4


class ModelConfig(Settings):
    """A transformer has `n_heads`; an LSTM has `hidden`, and `d_model` is its embedding."""

    architecture: Literal["transformer", "lstm"] = "transformer"
    n_layers: Count
    n_heads: Count | None = None
    hidden: Count | None = None
    d_model: Count = 64

    @model_validator(mode="after")
    def _consistent(self) -> "ModelConfig":
        if self.architecture == "lstm":
            if self.hidden is None or self.n_heads is not None:
                raise ValueError("An LSTM needs `hidden`, and has no heads")
        elif self.n_heads is None or self.hidden is not None:
            raise ValueError("A transformer needs `n_heads`, and has no `hidden`")
        elif self.d_model % self.n_heads:
            raise ValueError(f"{self.n_heads} heads do not divide the width, {self.d_model}")
        return self

    @property
    def heads(self) -> int:
        """Heads per layer; 0 for an LSTM."""
        return self.n_heads or 0

    @property
    def d_head(self) -> int:
        return self.d_model // self.heads

    @property
    def d_mlp(self) -> int:
        return MLP_RATIO * self.d_model
