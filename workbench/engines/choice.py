"""Which engine trains a model, and roughly how long it takes."""

from collections.abc import Sequence
from typing import Literal, get_args

from workbench.data.dataset import Split
from workbench.engines.base import Engine, Optimiser, State
from workbench.errors import WorkbenchError
from workbench.models.config import ModelConfig

EngineName = Literal["auto", "hooked", "kernel", "stacked"]

# Milliseconds per 8 examples at width 64: for one layer, and for each further one. Rounded from
# benchmarks/engines.py, and used only for estimates of time.
_STEP_MS = {"kernel": (0.1, 0.85), "stacked": (1.0, 3.2), "hooked": (9.0, 7.5)}
_LSTM_LAYER_MS = 4.0


def resolve_device(device: str) -> str:
    """`auto` is CUDA if there is one, else the CPU. Never MPS, where TransformerLens has been
    reported to give wrong numbers without an error."""
    if device == "cpu":
        return device
    import torch

    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        kind = torch.device(device).type
        torch.ones(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise WorkbenchError(
            f"Cannot use device {device!r}: {str(error).splitlines()[0]}"
        ) from None
    return "cpu" if kind == "cpu" else device


def _obstacle(engine: str, model: ModelConfig, device: str) -> str | None:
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
    if requested == "auto":
        fast = "stacked" if device.startswith("cuda") else "kernel"
        return "hooked" if _obstacle(fast, model, device) else fast
    if obstacle := _obstacle(requested, model, device):
        raise WorkbenchError(f"Cannot use the {requested} engine: {obstacle}. Use --engine auto.")
    return requested


def seconds_per_example(engine: str, model: ModelConfig) -> float:
    """On one CPU core."""
    if model.hidden is not None:
        step = _LSTM_LAYER_MS * model.n_layers * (model.hidden / 128) ** 2
    else:
        first, further = _STEP_MS[engine]
        step = (first + further * (model.n_layers - 1)) * (model.d_model / 64) ** 2
    return step / 8 / 1000


def start_engine(
    name: str,
    model: ModelConfig,
    optimisers: Sequence[Optimiser],
    states: Sequence[State],
    data: Split,
    device: str = "cpu",
) -> Engine:
    """Only `stacked` takes more than one run. Engines are imported, and compiled, on first use."""
    if name == "stacked":
        from workbench.engines.stacked import StackedEngine

        return StackedEngine(model, optimisers, states, data, device)
    (optimiser,), (state,) = optimisers, states
    if choose_engine(name, model, device) == "kernel":
        from workbench.engines.kernel.engine import KernelEngine

        return KernelEngine(model, optimiser, state, data)
    from workbench.engines.hooked import HookedEngine
    from workbench.models.build import module_of

    embedding = state.weights["embed.weight" if model.hidden else "embed.W_E"]
    module = module_of(model, state.weights, len(embedding), data.tokens.shape[1])
    return HookedEngine(module if device == "cpu" else module.to(device), optimiser, data, state)
