"""Milliseconds per training step and model, on one core: python benchmarks/engines.py

Times are CPU time. Contenders take turns, so that a busy spell on the machine slows them all alike,
and each figure is the median of the rounds. With the argument `cuda` it times a GPU, by the clock.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch import nn

import workbench as wb
from workbench.data.dataset import Dataset, Split
from workbench.data.tokens import EOS, eos_positions
from workbench.engines.base import Optimiser, State
from workbench.engines.choice import start_engine
from workbench.engines.kernel.parameters import round_up
from workbench.models.build import initial_weights
from workbench.models.config import ModelConfig
from workbench.models.usable import device_of
from workbench.tasks import agreement, brackets

ROUNDS = 5
BATCH = 8
DECAY = 0.001
STACK = 15
STACKS = 1, 15, 45, 270
"""On a GPU. The paper has 45 runs of each shape."""
ODD_WIDTHS = [(2, 8), (2, 40), (2, 66), (4, 36), (4, 100), (8, 64), (16, 64)]
"""Heads, and d_model."""
Contender = Callable[[], float]
"""Does some work, and returns how many model-steps that was."""


class PlainGPT(nn.Module):
    """The same architecture from torch's own layers."""

    def __init__(self, n_layers: int, n_heads: int, d_vocab: int, n_ctx: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(d_vocab, 64)
        self.positions = nn.Parameter(torch.zeros(n_ctx, 64))
        options = {"dropout": 0, "activation": nn.GELU("tanh"), "batch_first": True}
        layer = nn.TransformerEncoderLayer(64, n_heads, 256, norm_first=True, **options)
        self.layers = nn.TransformerEncoder(layer, n_layers, nn.LayerNorm(64), False)
        self.out = nn.Linear(64, 2, bias=False)
        self.mask = nn.Transformer.generate_square_subsequent_mask(n_ctx)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.out(
            self.layers(self.tokens(tokens) + self.positions, self.mask, is_causal=True)
        )


def stock_loop(model: nn.Module, data: Split, steps: int = 30) -> Contender:
    adam = torch.optim.Adam(model.parameters(), lr=1e-4, weight_decay=DECAY)
    device = device_of(model)
    tokens, labels = (torch.tensor(a, device=device).long() for a in (data.tokens, data.labels))

    def run() -> float:
        for batch in torch.arange(steps * BATCH, device=device).split(BATCH):
            logits = model(tokens[batch])[tokens[batch] == EOS]
            adam.zero_grad()
            nn.functional.cross_entropy(logits, labels[batch]).backward()
            adam.step()
        logits.cpu()  # Waits for a GPU.
        return steps

    return run


def engine(
    name: str, config: ModelConfig, data: Dataset, steps: int, runs: int = 1, device: str = "cpu"
) -> Contender:
    states = [State(initial_weights(config, seed, data.task)) for seed in range(runs)]
    optimisers = [Optimiser(decay=DECAY)] * runs
    trainer = start_engine(name, config, optimisers, states, data.train, device)
    orders = np.arange(runs * steps * BATCH).reshape(runs, -1) % len(data.train)
    return lambda: trainer.train(orders).size


def blas_floor(n_layers: int, data: Split) -> Contender:
    """Only a step's dense products, at the rate that BLAS reaches on large matrices.

    It counts every real token in all layers but the last, and only EOS in the last.
    """
    rows = (n_layers - 1) * BATCH * (eos_positions(data.tokens).mean() + 1) + BATCH
    per_step = 3 * rows * 12 * 64**2
    square = np.ones((1024, 1024), np.float32)
    return lambda: sum(len(square @ square) ** 3 for _ in range(5)) / per_step


def race(
    contenders: dict[str, Contender], clock: Callable[[], float] = time.process_time
) -> pd.Series:
    """Milliseconds per model-step for each."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + ROUNDS):
        for name, contender in contenders.items():
            started = clock()
            steps = contender()
            times[name].append(1000 * (clock() - started) / steps)
    return pd.DataFrame(times).iloc[1:].median()  # The first turn warms up, and compiles.


def compare_engines(data: Dataset, n_layers: int, n_heads: int) -> pd.Series:
    config = ModelConfig(n_layers=n_layers, n_heads=n_heads)
    train = data.train
    model = wb.build_model(n_layers, n_heads, task=data.task)
    plain = PlainGPT(n_layers, n_heads, model.cfg.d_vocab, model.cfg.n_ctx)
    return race(
        {
            "stock HookedTransformer loop": stock_loop(model, train),
            "plain PyTorch GPT": stock_loop(plain, train),
            "hooked": engine("hooked", config, data, 30),
            f"stacked, {STACK} runs": engine("stacked", config, data, 6, STACK),
            "kernel": engine("kernel", config, data, 400),
            "BLAS floor": blas_floor(n_layers, train),
        }
    )


def compare_on_gpu(data: Dataset, n_layers: int, n_heads: int) -> pd.Series:
    config = ModelConfig(n_layers=n_layers, n_heads=n_heads)
    model = wb.build_model(n_layers, n_heads, task=data.task).to("cuda", print_details=False)
    contenders = {
        "stock HookedTransformer loop": stock_loop(model, data.train),
        "hooked": engine("hooked", config, data, 30, device="cuda"),
        **{f"stacked, {n} runs": engine("stacked", config, data, 50, n, "cuda") for n in STACKS},
        "kernel, on one CPU core": engine("kernel", config, data, 400),
    }
    return race(contenders, time.perf_counter)


def compare_widths(data: Dataset, n_heads: int, d_model: int) -> pd.Series:
    """Two layers in the kernel, against the next width whose heads are a multiple of 16 wide."""

    def kernel(heads: int, width: int) -> Contender:
        return engine("kernel", ModelConfig(n_layers=2, n_heads=heads, d_model=width), data, 100)

    wider = n_heads * round_up(d_model // n_heads)
    times = race({"odd": kernel(n_heads, d_model), "next": kernel(n_heads, wider)})
    return pd.Series({"next d_model": wider, **times, "ratio": times["odd"] / times["next"]})


def main(device: str = "cpu") -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)
    size = wb.DataConfig(n_train=10_000)
    datasets = {task.name: wb.make_dataset(size, task) for task in (brackets, agreement)}
    compare = {"cpu": compare_engines, "cuda": compare_on_gpu}[device]
    for task, data in datasets.items():
        table = pd.DataFrame(
            {n: (compare(data, n, 2) + compare(data, n, 4)) / 2 for n in (1, 2, 3)}
        )
        total = table.sum(axis=1)
        table = table.assign(total=total, speedup=total.iloc[0] / total)
        print(task, table.round(3).to_string(), sep="\n", end="\n\n", flush=True)
        if device == "cuda":
            print(torch.cuda.get_device_name(), "with torch", torch.__version__)
            return
    widths = pd.DataFrame({odd: compare_widths(datasets["brackets"], *odd) for odd in ODD_WIDTHS})
    print(widths.T.rename_axis(["heads", "d_model"]).round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
