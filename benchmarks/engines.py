"""Milliseconds per training step and model, on one core: python benchmarks/engines.py

Contenders take turns, so that a busy spell on the machine slows them all alike, and each figure is
the median of the rounds. Run it on an otherwise idle machine.
"""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch import nn

import workbench as wb
from workbench.data.dataset import Split
from workbench.data.tokens import EOS, eos_positions
from workbench.engines.base import Optimiser, State
from workbench.engines.choice import start_engine
from workbench.models.build import initial_weights
from workbench.models.config import ModelConfig

ROUNDS, BATCH, DECAY, STACK = 5, 8, 0.001, 15
Contender = Callable[[], float]
"""Does some work, and returns how many model-steps that was."""


class PlainGPT(nn.Module):
    """The same architecture from torch's own layers."""

    def __init__(self, n_layers: int, n_heads: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(5, 64), nn.Parameter(torch.zeros(42, 64))
        options = {"dropout": 0, "activation": nn.GELU("tanh"), "batch_first": True}
        layer = nn.TransformerEncoderLayer(64, n_heads, 256, norm_first=True, **options)
        self.layers = nn.TransformerEncoder(layer, n_layers, nn.LayerNorm(64), False)
        self.out = nn.Linear(64, 2, bias=False)
        self.mask = nn.Transformer.generate_square_subsequent_mask(42)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.out(
            self.layers(self.tokens(tokens) + self.positions, self.mask, is_causal=True)
        )


def stock_loop(model: nn.Module, data: Split, steps: int = 30) -> Contender:
    adam = torch.optim.Adam(model.parameters(), lr=1e-4, weight_decay=DECAY)
    tokens, labels = torch.tensor(data.tokens).long(), torch.tensor(data.labels).long()

    def run() -> float:
        for batch in torch.arange(steps * BATCH).split(BATCH):
            logits = model(tokens[batch])[tokens[batch] == EOS]
            adam.zero_grad()
            nn.functional.cross_entropy(logits, labels[batch]).backward()
            adam.step()
        return steps

    return run


def engine(name: str, config: ModelConfig, data: Split, steps: int, runs: int = 1) -> Contender:
    states = [State(initial_weights(config, seed)) for seed in range(runs)]
    trainer = start_engine(name, config, [Optimiser(decay=DECAY)] * runs, states, data)
    orders = np.arange(runs * steps * BATCH).reshape(runs, -1)
    return lambda: trainer.train(orders).size


def blas_floor(n_layers: int, data: Split) -> Contender:
    """Only a step's dense products, at the rate that BLAS reaches on large matrices.

    It counts every real token in all layers but the last, and only EOS in the last.
    """
    rows = (n_layers - 1) * BATCH * (eos_positions(data.tokens).mean() + 1) + BATCH
    per_step, square = 3 * rows * 12 * 64**2, np.ones((1024, 1024), np.float32)
    return lambda: sum(len(square @ square) ** 3 for _ in range(5)) / per_step


def main() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)
    data, rows = wb.make_dataset().train, []
    for n_layers in 1, 2, 3:
        for n_heads in 2, 4:
            config = ModelConfig(n_layers=n_layers, n_heads=n_heads)
            contenders = {
                "stock HookedTransformer loop": stock_loop(wb.build_model(n_layers, n_heads), data),
                "plain PyTorch GPT": stock_loop(PlainGPT(n_layers, n_heads), data),
                "hooked": engine("hooked", config, data, 30),
                f"stacked, {STACK} runs": engine("stacked", config, data, 6, STACK),
                "kernel": engine("kernel", config, data, 400),
                "BLAS floor": blas_floor(n_layers, data),
            }
            for turn in range(1 + ROUNDS):
                for name, contender in contenders.items():
                    started = time.perf_counter()
                    steps = contender()
                    if turn:  # The first turn warms up, and compiles.
                        rows.append(
                            (name, n_layers, n_heads, (time.perf_counter() - started) / steps)
                        )
    times = pd.DataFrame(rows, columns=["contender", "layers", "heads", "seconds"])
    medians = times.groupby(["contender", "layers", "heads"], sort=False)["seconds"].median()
    table = 1000 * medians.groupby(level=[0, 1], sort=False).mean().unstack(sort=False)
    total = table.sum(axis=1)
    print(table.assign(total=total, speedup=total.iloc[0] / total).round(2).to_string())


if __name__ == "__main__":
    main()
