"""Which engine trains a model, and roughly how long it takes."""

import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np

from workbench.data.dataset import Split
from workbench.data.task import Task
from workbench.data.tokens import BOS, EOS, batch_of_rows
from workbench.engines.base import Engine, Examples, Optimiser, State
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.models.config import ModelConfig

EngineName = Literal["auto", "hooked", "kernel", "stacked", "tuned"]

# The times below are rounded from the benchmarks, and used only for estimates. They are for a step
# on the papers' batch and model: 8 strings of 22 tokens, at width 64.
_BATCH = 8
_TOKENS = 22
_WIDTH = 64


class _StepMs(NamedTuple):
    """The parts of one such step, in milliseconds."""

    weights: float
    """For each layer's weights, whatever the batch."""
    last_layer: float
    """For the batch in the last layer, of which the fast engines compute only EOS."""
    other_layer: float


_STEP_MS = {
    "kernel": _StepMs(weights=0.06, last_layer=0.06, other_layer=1.0),
    "stacked": _StepMs(weights=0.5, last_layer=0.5, other_layer=2.7),
    "hooked": _StepMs(weights=2.4, last_layer=3.0, other_layer=2.1),
}
_LSTM_LAYER_MS = 4.0
_LSTM_HIDDEN = 128
"""The size of the LSTM that was timed."""
_GPU_STEP_MS = 0.7
_GPU_LAYER_MS = 3.8

_PRETRAINED_SECONDS = 4.5e-10
"""For a token to pass forwards through a layer, divided by the square of its width. The costs of
tuning below are counted in such passes."""
_TUNING_OVERHEAD = 6
"""For each string, whatever its length."""
_DECODER_LAYER = 2.5
"""For each token in a tuned layer below the top one, forwards and backwards."""
_ENCODER_LAYER = 2
_ENCODER_TOP_LAYER = 0.5
"""For each token in the top layer, which computes little beyond where the model answers."""
_ROTARY_TOP_LAYER = 1 / 8
"""For each token in the top layer of a decoder that rotates its keys, and so must compute them."""

_TRIAL_STEPS = 3
_TRIAL_TOLERANCE = 0.01
"""How far a device may be from the CPU, as a share of the largest value. Rounding gives less."""


def _first_line(error: Exception) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0]


def _fault_of(device: str) -> str | None:
    """Why torch cannot compute on this device, or None if torch can."""
    import torch

    try:
        (torch.ones(1, device=device) + 1).cpu()
    except Exception as error:  # Each backend fails in a way of its own.
        return _first_line(error)
    return None


def _trial(model: ModelConfig | None) -> tuple[ModelConfig, State, Examples]:
    """A model to try a device with, its first state, and a few batches of random strings.

    A pretrained `model` is tried as it is. For any other, even an LSTM, a small transformer stands
    in.
    """
    from workbench.models.build import initial_weights
    from workbench.models.framing import base_alphabet

    rng = np.random.default_rng(0)
    n_strings = _TRIAL_STEPS * _BATCH
    lengths = rng.integers(1, _TOKENS, n_strings)
    if model and model.pretrained:
        pieces = base_alphabet(model.pretrained)
        task = Task("trial", (), pieces.max_length, pieces=pieces)
        words = "good", "bad", "and", "food"
        batch = pieces.batch(" ".join(rng.choice(words, length)) for length in lengths)
    else:
        model = ModelConfig(n_layers=2, n_heads=2)
        task = None
        tokens = rng.integers(EOS + 1, EOS + 3, (n_strings, _TOKENS))  # The two brackets.
        tokens[:, 0] = BOS
        tokens[np.arange(n_strings), lengths] = EOS
        batch = batch_of_rows(tokens)
    labels = rng.integers(2, size=n_strings)
    data = Examples(batch, fits=np.eye(2)[labels], weights=np.ones(n_strings))
    return model, State(initial_weights(model, seed=0, task=task)), data


def _disagreement_on(device: str, model: ModelConfig | None) -> str | None:
    """How a few training steps fail on `device`, or differ from the CPU's; None if they agree.

    A pretrained model runs in `tuned` on both. Otherwise a small transformer runs in `stacked` on
    the device, and in `hooked` on the CPU.
    """
    config, state, data = _trial(model)
    device_engine = "tuned" if config.pretrained else "stacked"
    cpu_engine = "tuned" if config.pretrained else "hooked"

    def observe(name: str, where: str) -> dict[str, np.ndarray]:
        if config.pretrained:  # Each device must run the frozen layers itself.
            from workbench.engines.tuned.cache import MEMORY

            MEMORY.clear()
        engine = start_engine(name, config, [Optimiser()], [state], data, where)
        losses = engine.train(np.arange(len(data))[None])
        (by_name,) = engine.gradients()
        gradients = np.concatenate([by_name[weight].ravel() for weight in sorted(by_name)])
        return {"losses": losses, "gradients": gradients, "logits": engine.logits(data.batch)}

    try:
        on_device = observe(device_engine, device)
    except RuntimeError as error:
        return _first_line(error)
    for name, expected in observe(cpu_engine, "cpu").items():
        gap = np.abs(on_device[name] - expected).max() / np.abs(expected).max()
        if not gap <= _TRIAL_TOLERANCE:  # NaN fails too.
            return f"in a trial of three steps, its {name} differ from the CPU's by {gap:.0%}"
    return None


def _automatic_device(model: ModelConfig | None) -> str:
    """CUDA if there is one that trains as the CPU does, and otherwise the CPU.

    It is never MPS, where TransformerLens has been reported to give wrong numbers without an error.
    """
    # A build without CUDA says so in its version, which is seconds quicker than importing it.
    if "torch" not in sys.modules and version("torch").endswith("+cpu"):
        return "cpu"
    import torch

    if not torch.cuda.is_available():
        return "cpu"
    fault = _fault_of("cuda") or _disagreement_on("cuda", model)
    if fault:
        notice = f"CUDA is installed but does not work, so the CPU is used: {fault}"
        warnings.warn(notice, WorkbenchWarning, stacklevel=3)
        return "cpu"
    return "cuda"


def resolve_device(device: str, model: ModelConfig | None = None) -> str:
    """The device to use. A named device is refused if torch cannot compute on it.

    `auto` gives CUDA if that passes a trial of training, for which `model` is used if it is
    pretrained. Otherwise `auto` gives the CPU.
    """
    if device == "cpu":
        return "cpu"
    if device == "auto":
        return _automatic_device(model)
    import torch

    fault = _fault_of(device)
    if fault:
        raise WorkbenchError(f"Cannot use device {device!r}: {fault}")
    return "cpu" if torch.device(device).type == "cpu" else device


def _obstacle(engine: str, model: ModelConfig, device: str) -> str | None:
    """Why this engine cannot train this model on this device, or None if nothing prevents it."""
    if engine == "tuned" and not model.pretrained:
        return "it trains only pretrained models"
    if engine != "tuned" and model.pretrained:
        return "it trains no pretrained models"
    if engine != "hooked" and model.architecture != "transformer":
        return "it trains only transformers"
    if engine == "kernel" and device != "cpu":
        return "it runs only on the CPU"
    return None


def choose_engine(requested: str, model: ModelConfig, device: str) -> str:
    """The engine asked for, which is refused if it does not support this model and device.

    `auto` gives `tuned` for a pretrained model. For another transformer it gives `stacked` on CUDA
    and `kernel` on the CPU. For anything else it gives `hooked`.
    """
    if requested not in get_args(EngineName):
        names = ", ".join(get_args(EngineName))
        raise WorkbenchError(f"Unknown engine {requested!r}: choose from {names}.")
    if requested == "auto" and model.pretrained:
        return "tuned"
    if requested == "auto":
        fast = "stacked" if device.startswith("cuda") else "kernel"
        return "hooked" if _obstacle(fast, model, device) else fast
    obstacle = _obstacle(requested, model, device)
    if obstacle:
        raise WorkbenchError(f"Cannot use the {requested} engine: {obstacle}. Use --engine auto.")
    return requested


def _tuning_seconds(model: ModelConfig, tokens: float) -> float:
    """The time to train on one example of so many tokens, in a pretrained model's tuned layers."""
    assert model.pretrained and model.tune_layers
    n_lower_layers = model.tune_layers - 1
    if model.pretrained.is_encoder:
        passes_per_token = _ENCODER_TOP_LAYER + _ENCODER_LAYER * n_lower_layers
    elif model.pretrained.architecture == "gpt2":  # Its top layer computes no key or value.
        passes_per_token = _DECODER_LAYER * n_lower_layers
    else:
        passes_per_token = _ROTARY_TOP_LAYER + _DECODER_LAYER * n_lower_layers
    passes = _TUNING_OVERHEAD + tokens * passes_per_token
    return passes * _PRETRAINED_SECONDS * model.d_model**2


def seconds_per_example(
    engine: str,
    model: ModelConfig,
    tokens: float = _TOKENS,
    batch_size: int = _BATCH,
    d_vocab: int = 0,
) -> float:
    """Roughly how long one CPU core takes to train on an example.

    `tokens` is the mean per string, with BOS and EOS. `engine` and `d_vocab` count only for a
    transformer that is trained from scratch. A pretrained model's frozen layers are left out.
    """
    if model.pretrained:
        return _tuning_seconds(model, tokens)
    relative_batch = batch_size / _BATCH * tokens / _TOKENS
    if model.hidden is not None:  # An LSTM.
        layer_ms = _LSTM_LAYER_MS * (model.hidden / _LSTM_HIDDEN) ** 2
        # A quarter of an LSTM's time does not depend on the batch.
        step_ms = layer_ms * model.n_layers * (1 + 3 * relative_batch) / 4
    else:
        ms = _STEP_MS[engine]
        # A layer has 12 d_model² weights. For each token, attention adds 2 d_model products a key.
        embedding_in_layers = d_vocab / (12 * model.d_model)
        with_attention = 1 + (tokens - _TOKENS) / (6 * model.d_model)
        weights_ms = ms.weights * (model.n_layers + embedding_in_layers)
        layers_ms = ms.last_layer + ms.other_layer * with_attention * (model.n_layers - 1)
        step_ms = (weights_ms + relative_batch * layers_ms) * (model.d_model / _WIDTH) ** 2
    return step_ms / batch_size / 1000


def gpu_step_seconds(model: ModelConfig) -> float:
    """The least that a step of `stacked` takes on a GPU: the time to launch its operations."""
    return (_GPU_STEP_MS + _GPU_LAYER_MS * model.n_layers) / 1000


def frozen_seconds(model: ModelConfig, tokens: float) -> float:
    """One core's time to run a string of so many tokens through the model's frozen layers."""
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
    """An engine that trains these runs on `data`, each from its state.

    Only `stacked` takes more than one run. Engines are imported, and compiled, on first use.
    `cache` is the folder in which `tuned` keeps what the frozen layers give.
    """
    data = Examples.of(data)
    name = choose_engine(name, model, device)
    if name == "stacked":
        from workbench.engines.stacked import StackedEngine

        return StackedEngine(model, optimisers, states, data, device)
    (optimiser,) = optimisers
    (state,) = states
    if name == "tuned":
        from workbench.engines.tuned.engine import TunedEngine

        return TunedEngine(model, optimiser, state, data, device, cache)
    if name == "kernel":
        from workbench.engines.kernel.engine import KernelEngine

        return KernelEngine(model, optimiser, state, data)
    from workbench.engines.hooked import HookedEngine
    from workbench.models.build import module_of

    is_lstm = bool(model.hidden)
    d_vocab = len(state.weights["embed.weight" if is_lstm else "embed.W_E"])
    n_ctx = len(state.weights.get("pos_embed.W_pos", ()))  # An LSTM has no positions.
    module = module_of(model, state.weights, d_vocab, n_ctx)
    if device != "cpu":
        module = module.to(device)
    return HookedEngine(module, optimiser, data, state)
