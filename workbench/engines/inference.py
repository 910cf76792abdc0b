"""A transformer's answers from its weights alone, by the kernel: no hooks, and no torch."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float32, Int

from workbench.data.outputs import Outputs, outputs_of
from workbench.engines.kernel.evaluation import forward_pass
from workbench.engines.kernel.parameters import Parameters, flat_parameters, named_views, sizes_of
from workbench.errors import WorkbenchError
from workbench.models.config import ModelConfig


def _load(
    config: ModelConfig, weights: Mapping[str, np.ndarray]
) -> tuple[Parameters, Float32[np.ndarray, "classes"]]:
    """The kernel's parameters, and the output bias, which an edited model may have."""
    if config.architecture != "transformer" or config.pretrained:
        raise WorkbenchError("The kernel runs only transformers that were trained from scratch.")
    flat, parameters = flat_parameters(config, *sizes_of(weights))
    bias = np.zeros(len(parameters.unembed), np.float32)
    views = {**named_views(parameters, config), "unembed.b_U": bias}
    # `models.build.check_shapes` does the same, but imports torch.
    missing = [name for name in views if name not in weights]
    if missing:
        raise WorkbenchError(f"Missing tensors: {', '.join(missing)}.")
    unknown = [name for name in weights if name not in views]
    if unknown:
        raise WorkbenchError(f"Unexpected tensors: {', '.join(unknown)}.")
    for name, view in views.items():
        shape = np.shape(weights[name])
        if shape != view.shape:
            raise WorkbenchError(f"Tensor {name} has shape {shape}; expected {view.shape}.")
        view[...] = weights[name]
    # The views have filled `flat`, which is quicker to check as a whole.
    if not (np.isfinite(flat).all() and np.isfinite(bias).all()):
        name = next(name for name, view in views.items() if not np.isfinite(view).all())
        raise WorkbenchError(f"Tensor {name} holds NaN or infinity.")
    return parameters, bias


def _require_finite(values: np.ndarray, what: str) -> None:
    if not np.isfinite(values).all():
        raise WorkbenchError(f"This model's {what} are not finite: its weights are too large.")


def kernel_outputs(
    config: ModelConfig,
    weights: Mapping[str, np.ndarray],
    tokens: Int[np.ndarray, "batch pos"],
    keep_attention: bool = False,
) -> tuple[Outputs, Float32[np.ndarray, "_ layer head pos"]]:
    """Each row's outputs at its EOS, and attention from EOS, which is empty unless it is kept.

    `weights` has TransformerLens's names and any float type; the arithmetic is float32.
    """
    parameters, bias = _load(config, weights)
    logits, attention = forward_pass(config, parameters, tokens, keep_attention)
    logits = logits + bias
    _require_finite(logits, "outputs")
    _require_finite(attention, "attention weights")
    return outputs_of(logits), attention


def kernel_margins(
    config: ModelConfig, weights: Mapping[str, np.ndarray], tokens: Int[np.ndarray, "batch pos"]
) -> Float32[np.ndarray, "batch"]:
    """The True logit minus the False logit at each row's EOS, for a model of two classes."""
    outputs, _ = kernel_outputs(config, weights, tokens)
    if outputs.ndim > 1:  # Only with two classes is a row's output one margin.
        raise WorkbenchError(f"This model has {outputs.shape[1]} classes: use kernel_outputs.")
    return outputs


def kernel_eos_attention(
    config: ModelConfig, weights: Mapping[str, np.ndarray], tokens: Int[np.ndarray, "batch pos"]
) -> Float32[np.ndarray, "batch layer head pos"]:
    """Each head's attention from EOS to every position, and 0 after EOS.

    Two attention weights that differ only by rounding may rank the other way in TransformerLens.
    """
    _, attention = kernel_outputs(config, weights, tokens, keep_attention=True)
    return attention
