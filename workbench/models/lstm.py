"""The recurrent baseline."""

import torch
from jaxtyping import Float, Int
from torch import nn
from torch.backends import cudnn

from workbench.data.task import Task
from workbench.models.config import ModelConfig
from workbench.models.generator import generator_of


class LSTMClassifier(nn.Module):
    """Reads the whole padded row, and gives the classes' logits from the last step's state."""

    task: Task

    def __init__(self, config: ModelConfig, d_vocab: int, n_classes: int = 2) -> None:
        super().__init__()
        assert config.hidden is not None
        # Built without storage, so that torch's own init draws nothing from the global generator.
        with torch.device("meta"):
            self.embed = nn.Embedding(d_vocab, config.d_model)
            self.lstm = nn.LSTM(config.d_model, config.hidden, config.n_layers, batch_first=True)
            self.unembed = nn.Linear(config.hidden, n_classes)
        self.to_empty(device="cpu")

    @property
    def config(self) -> ModelConfig:
        return ModelConfig(
            architecture="lstm",
            n_layers=self.lstm.num_layers,
            hidden=self.lstm.hidden_size,
            d_model=self.lstm.input_size,
        )

    def forward(
        self, tokens: Int[torch.Tensor, "batch pos"]
    ) -> Float[torch.Tensor, "batch classes"]:
        # cuDNN would compute in TF32, which keeps 10 bits of each mantissa.
        was_enabled = cudnn.enabled
        cudnn.enabled = False
        try:
            states, _ = self.lstm(self.embed(tokens))
        finally:
            cudnn.enabled = was_enabled
        logits: torch.Tensor = self.unembed(states[:, -1])
        return logits


def lstm_init(
    config: ModelConfig, seed: int, d_vocab: int, n_classes: int = 2
) -> dict[str, torch.Tensor]:
    """Weights from the distributions of torch's default init, drawn from a private generator."""
    generator = generator_of(seed)
    model = LSTMClassifier(config, d_vocab, n_classes)
    bound = model.lstm.hidden_size**-0.5
    state = dict(model.state_dict())
    for name, tensor in state.items():
        if name == "embed.weight":
            tensor.normal_(generator=generator)
        else:
            tensor.uniform_(-bound, bound, generator=generator)
    return state
