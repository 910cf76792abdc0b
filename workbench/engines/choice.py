"""Which engine trains a model, and roughly how long it takes."""

import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from workbench.data.dataset import Split
from workbench.data.task import Task
from workbench.data.tokens import BOS, EOS, batch_of_rows
from workbench.engines.base import Engine, Examples, Optimiser, State
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.models.config import ModelConfig

EngineName = Literal["auto", "hooked", "kernel", "stacked", "tuned"]

# Milliseconds per step of 8 strings of 22 tokens at width 64: for each layer's weights, whatever
# the batch; for the batch in the last layer; and in each other layer. Rounded from
# benchmarks/engines.py, and used only for estimates of time.
_STEP_MS = {"kernel": (0.06, 0.06, 1.0), "stacked": (0.5, 0.5, 2.7), "hooked": (2.4, 3.0, 2.1)}
_LSTM_LAYER_MS = 4.0
_PRETRAINED_SECONDS = 4.5e-10
"""For a token to pass forwards through a layer, divided by the square of its width."""
_ENCODER_OVERHEAD = 6
"""For each string, whatever its length, in such passes of a token."""
_BATCH, _TOKENS, _WIDTH = 8, 22, 64


def _fault_of(device: str) -> str | None:
    """Why torch cannot compute there, or None if it can."""
    import torch

    try:
        (torch.ones(1, device=device) + 1).cpu()
    except Exception as error:  # Each backend fails in a way of its own.
        return (str(error).strip() or repr(error)).splitlines()[0]
    return None


def _trial(model: ModelConfig | None) -> tuple[ModelConfig, State, Examples]:
    """A model of the kind that will be trained, its first state, and three batches."""
    from workbench.models.build import initial_weights
    from workbench.models.framing import base_alphabet

    rng = np.random.default_rng(0)
    count = 3 * _BATCH
    lengths = rng.integers(1, _TOKENS, count)
    if model and model.pretrained:
        pieces = base_alphabet(model.pretrained)
        task = Task("trial", (), pieces.max_length, pieces=pieces)
        words = "good", "bad", "and", "food"
        batch = pieces.batch(" ".join(rng.choice(words, length)) for length in lengths)
    else:
        model = ModelConfig(n_layers=2, n_heads=2)
        task = None
        tokens = rng.integers(EOS + 1, EOS + 3, (count, _TOKENS))
        tokens[:, 0] = BOS
        tokens[np.arange(count), lengths] = EOS
        batch = batch_of_rows(tokens)
    data = Examples(batch, np.eye(2)[rng.integers(2, size=count)], np.ones(count))
    return model, State(initial_weights(model, 0, task)), data


def _disagreement_on(device: str, model: ModelConfig | None) -> str | None:
    """How a few steps there differ from the same steps on the CPU; None if they do not.

    The trial runs the engine that will be used: `tuned` for a pretrained model, or else `stacked`.
    """
    config, state, data = _trial(model)
    engine_there, engine_here = ("tuned", "tuned") if config.pretrained else ("stacked", "hooked")

    def observe(name: str, where: str) -> dict[str, np.ndarray]:
        if config.pretrained:  # Each device must run the frozen layers itself.
            from workbench.engines.tuned.cache import MEMORY

            MEMORY.clear()
        engine = start_engine(name, config, [Optimiser()], [state], data, where)
        losses = engine.train(np.arange(len(data))[None])
        gradients = np.concatenate([g.ravel() for _, g in sorted(engine.gradients()[0].items())])
        return {"losses": losses, "gradients": gradients, "logits": engine.logits(data.batch)}

    try:
        ours = observe(engine_there, device)
    except RuntimeError as error:
        return (str(error).strip() or repr(error)).splitlines()[0]
    for name, expected in observe(engine_here, "cpu").items():
        if not (gap := np.abs(ours[name] - expected).max() / np.abs(expected).max()) <= 0.01:
            return f"in a trial of three steps, its {name} differ from the CPU's by {gap:.0%}"
    return None


def resolve_device(device: str, model: ModelConfig | None = None) -> str:
    """`auto` is CUDA if there is one that trains as the CPU does, else the CPU. Never MPS, where
    TransformerLens has been reported to give wrong numbers without an error."""
    # A build without CUDA says so in its version, which is seconds quicker than importing it.
    unloaded = device == "auto" and "torch" not in sys.modules
    if device == "cpu" or (unloaded and version("torch").endswith("+cpu")):
        return "cpu"
    import torch

    if device == "auto":
        if not torch.cuda.is_available():
            return "cpu"
        if fault := _fault_of("cuda") or _disagreement_on("cuda", model):
            notice = f"CUDA is installed but does not work, so the CPU is used: {fault}"
            warnings.warn(notice, WorkbenchWarning, stacklevel=2)
        return "cpu" if fault else "cuda"
    if fault := _fault_of(device):
        raise WorkbenchError(f"Cannot use device {device!r}: {fault}")
    return "cpu" if torch.device(device).type == "cpu" else device


def _obstacle(engine: str, model: ModelConfig, device: str) -> str | None:
    if (engine == "tuned") != bool(model.pretrained):
        return f"it trains {'no' if model.pretrained else 'only'} pretrained models"
    if engine != "hooked" and model.architecture != "transformer":
        return "it trains only transformers"
    if engine == "kernel" and device != "cpu":
        return "it runs only on the CPU"
    return None


def choose_engine(requested: str, model: ModelConfig, device: str) -> str:
    """The engine asked for; or for `auto`, the fastest that supports this model and device."""
    if requested not in get_args(EngineName):
        known = ", ".join(get_args(EngineName))
        raise WorkbenchError(f"Unknown engine {requested!r}: choose from {known}.")
    if requested == "auto" and model.pretrained:
        return "tuned"
    if requested == "auto":
        fast = "stacked" if device.startswith("cuda") else "kernel"
        return "hooked" if _obstacle(fast, model, device) else fast
    if obstacle := _obstacle(requested, model, device):
        raise WorkbenchError(f"Cannot use the {requested} engine: {obstacle}. Use --engine auto.")
    return requested


def seconds_per_example(
    engine: str,
    model: ModelConfig,
    tokens: float = _TOKENS,
    batch_size: int = _BATCH,
    d_vocab: int = 0,
) -> float:
    """Roughly, on one CPU core. `tokens` is the mean per string, with BOS and EOS."""
    if model.pretrained and model.pretrained.is_encoder and model.tune_layers:
        passes = _ENCODER_OVERHEAD + tokens * (0.5 + 2 * (model.tune_layers - 1))
        return passes * _PRETRAINED_SECONDS * model.d_model**2
    if model.pretrained and model.tune_layers:
        keys = 0 if model.pretrained.architecture == "gpt2" else tokens / 8
        passes = 6 + keys + 2.5 * tokens * (model.tune_layers - 1)
        return passes * _PRETRAINED_SECONDS * model.d_model**2
    work = batch_size / _BATCH * tokens / _TOKENS
    if model.hidden is not None:
        step = _LSTM_LAYER_MS * model.n_layers * (model.hidden / 128) ** 2 * (1 + 3 * work) / 4
    else:
        weights, last, other = _STEP_MS[engine]
        d, layers = model.d_model, model.n_layers
        attending = 1 + (tokens - _TOKENS) / (6 * d)  # Its products, beside the dense ones.
        per_batch = work * (last + other * attending * (layers - 1))
        step = (weights * (layers + d_vocab / (12 * d)) + per_batch) * (d / _WIDTH) ** 2
    return step / batch_size / 1000


def gpu_step_seconds(model: ModelConfig) -> float:
    """The least that a step of `stacked` takes there: the time to launch its many operations."""
    return (0.7 + 3.8 * model.n_layers) / 1000


def frozen_seconds(model: ModelConfig, tokens: float) -> float:
    """What a pretrained model's frozen layers take for a string, once for all runs."""
    return model.frozen_layers * tokens * _PRETRAINED_SECONDS * model.d_model**2


def start_engine(
    name: str,
    model: ModelConfig,
    optimisers: Sequence[Optimiser],
    states: Sequence[State],
    data: Split | Examples,
    device: str = "cpu",
    cache: Path | None = None,
) -> Engine:
    """Only `stacked` takes more than one run. Engines are imported, and compiled, on first use.

    `cache` is the folder in which `tuned` keeps what the frozen layers give.
    """
    data, name = Examples.of(data), choose_engine(name, model, device)
    if name == "stacked":
        from workbench.engines.stacked import StackedEngine

        return StackedEngine(model, optimisers, states, data, device)
    (optimiser,), (state,) = optimisers, states
    if name == "tuned":
        from workbench.engines.tuned.engine import TunedEngine

        return TunedEngine(model, optimiser, state, data, device, cache)
    if name == "kernel":
        from workbench.engines.kernel.engine import KernelEngine

        return KernelEngine(model, optimiser, state, data)
    from workbench.engines.hooked import HookedEngine
    from workbench.models.build import module_of

    embedding = state.weights["embed.weight" if model.hidden else "embed.W_E"]
    n_ctx = len(state.weights.get("pos_embed.W_pos", ()))
    module = module_of(model, state.weights, len(embedding), n_ctx)
    return HookedEngine(module if device == "cpu" else module.to(device), optimiser, data, state)
