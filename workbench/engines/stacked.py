"""The `stacked` engine: runs of one shape as one batch of models, in plain torch.

Every tensor has a leading `run` axis. A tiny model cannot keep a GPU busy, but 45 of them take
about as many kernel launches as one. Nothing is read back from the device until `train` returns.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from workbench.data.batch import Batch
from workbench.engines.autograd import example_losses
from workbench.engines.base import BETA_1, BETA_2, EPS, Engine, Examples, Optimiser, State
from workbench.engines.batches import check_batch, evaluation_batches
from workbench.engines.kernel.denormals import flushed_denormals
from workbench.models.build import OUTPUT_BIAS
from workbench.models.config import LAYER_NORM_EPS, ModelConfig

Stream = Float[Tensor, "run batch _ _"]
Weights = dict[str, Tensor]
_ONE_HOT_LIMIT = 128
"""With more tokens than this, a product with one-hot rows is too slow a way to embed them."""


def _layer_norm(x: Stream, w: Weights, name: str) -> Stream:
    unit = functional.layer_norm(x, x.shape[-1:], eps=LAYER_NORM_EPS)
    return torch.addcmul(w[f"{name}.b"][:, None, None], unit, w[f"{name}.w"][:, None, None])


def _linear(
    x: Stream, weight: Float[Tensor, "run d_in d_out"], bias: Float[Tensor, "run d_out"]
) -> Stream:
    return torch.baddbmm(bias[:, None], x.flatten(1, 2), weight).unflatten(1, x.shape[1:3])


def _per_head(
    x: Stream, w: Weights, block: str, letter: str
) -> Float[Tensor, "run batch head _ _"]:
    """Every head's queries, keys or values, as `letter` says."""
    weight = w[f"{block}.attn.W_{letter}"]
    bias = w[f"{block}.attn.b_{letter}"]
    out = _linear(x, weight.transpose(1, 2).flatten(2), bias.flatten(1))
    return out.unflatten(-1, bias.shape[1:]).transpose(2, 3)


def _embed(table: Float[Tensor, "run d_vocab _"], tokens: Int[Tensor, "run batch pos"]) -> Stream:
    n_runs, d_vocab = table.shape[:2]
    if d_vocab > _ONE_HOT_LIMIT:  # The runs' tables are laid end to end, for one lookup.
        offsets = d_vocab * torch.arange(n_runs, device=tokens.device)[:, None, None]
        return functional.embedding(tokens + offsets, table.flatten(0, 1))
    # As a product, the lookup has a backward pass that adds in a fixed order on every device.
    one_hot = tokens[..., None] == torch.arange(d_vocab, device=tokens.device)
    return torch.einsum("rbpv,rvd->rbpd", one_hot.to(table.dtype), table)


def _attention(
    query_input: Stream, x: Stream, w: Weights, block: str, is_masked: Bool[Tensor, "..."]
) -> Stream:
    """What attention adds at the positions of `query_input`, with keys and values from `x`."""
    q = _per_head(query_input, w, block, "Q")
    k = _per_head(x, w, block, "K")
    v = _per_head(x, w, block, "V")
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(-1, -2)
    pattern = scores.masked_fill(is_masked, -torch.inf).softmax(-1)
    z = (pattern @ v).transpose(2, 3).flatten(3)
    return _linear(z, w[f"{block}.attn.W_O"].flatten(1, 2), w[f"{block}.attn.b_O"])


def _mlp(x: Stream, w: Weights, block: str) -> Stream:
    pre = _linear(x, w[f"{block}.mlp.W_in"], w[f"{block}.mlp.b_in"])
    post = functional.gelu(pre, approximate="tanh")
    return _linear(post, w[f"{block}.mlp.W_out"], w[f"{block}.mlp.b_out"])


def _forward(
    w: Weights, n_layers: int, tokens: Int[Tensor, "run batch pos"], ends: Int[Tensor, "run batch"]
) -> Float[Tensor, "run batch _"]:
    """Each run's logits at the EOS of each of its strings. `ends` has the EOS positions."""
    positions = torch.arange(tokens.shape[-1], device=tokens.device)
    resid = _embed(w["embed.W_E"], tokens) + w["pos_embed.W_pos"][:, None, : len(positions)]
    is_masked = positions > positions[:, None]
    for layer in range(n_layers):
        block = f"blocks.{layer}"
        x = _layer_norm(resid, w, f"{block}.ln1")
        query_input = x
        if layer == n_layers - 1:  # From here on, only EOS matters.
            at_eos = ends[..., None, None].expand(-1, -1, 1, x.shape[-1])
            resid = resid.gather(2, at_eos)
            query_input = x.gather(2, at_eos)
            is_masked = positions > ends[..., None, None, None]
        resid = resid + _attention(query_input, x, w, block, is_masked)
        resid = resid + _mlp(_layer_norm(resid, w, f"{block}.ln2"), w, block)
    normalised = _layer_norm(resid, w, "ln_final")[:, :, 0]  # EOS is the one position left.
    return normalised @ w["unembed.W_U"]  # The output bias stays 0, and is left out.


class StackedEngine(Engine):
    """The runs may differ in weights, decay and data order, and in nothing else."""

    @torch.inference_mode(False)
    def __init__(
        self,
        config: ModelConfig,
        optimisers: Sequence[Optimiser],
        states: Sequence[State],
        data: Examples,
        device: str = "cpu",
    ) -> None:
        schedules = {
            (replace(optimiser, decay=0), state.steps)
            for optimiser, state in zip(optimisers, states, strict=True)
        }
        if len(schedules) != 1:
            raise ValueError("Stacked runs must share their optimiser's settings and step count.")
        first_weights = states[0].weights
        output_bias = first_weights[OUTPUT_BIAS]
        data.check_classes(len(output_bias))
        if device == "cpu":
            check_batch(
                "stacked",
                config,
                optimisers[0].batch_size,
                data.batch.ids.shape,
                at_once=len(states),
                d_vocab=len(first_weights["embed.W_E"]),
            )
        self._n_layers = config.n_layers
        self._optimiser = optimisers[0]
        self._device = device
        self._steps = states[0].steps
        self._output_bias = output_bias

        # All of a run's weights are one row, so that a step of Adam is a few operations.
        trained_names = sorted(first_weights.keys() - {OUTPUT_BIAS})
        self._shapes = {name: first_weights[name].shape for name in trained_names}
        self._weights = self._flatten([state.weights for state in states]).requires_grad_()
        self._gradient = torch.zeros_like(self._weights)
        if self._steps:
            self._mean = self._flatten([state.mean for state in states])
            self._square = self._flatten([state.square for state in states])
        else:
            self._mean = torch.zeros_like(self._weights)
            self._square = torch.zeros_like(self._weights)
        decays = [[optimiser.decay] for optimiser in optimisers]
        self._decay = self._tensor(np.array(decays, np.float32))

        self._ends_on_host = data.batch.lengths - 1  # So a batch's width needs no read from a GPU.
        self._ends = self._tensor(self._ends_on_host)
        self._tokens = self._tensor(data.batch.ids)
        self._fits = self._tensor(data.fits)
        self._example_weights = self._tensor(data.weights)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)

    def _flatten(self, runs: list[dict[str, np.ndarray]]) -> Float[Tensor, "run size"]:
        """Each run's trained tensors as one row, in the order of `_shapes`."""
        rows = [np.concatenate([run[name].ravel() for name in self._shapes]) for run in runs]
        return self._tensor(np.stack(rows).astype(np.float32))

    def _named(self, flat: Float[Tensor, "run size"]) -> Weights:
        """The inverse of `_flatten`, as views."""
        parts = flat.split([int(np.prod(shape)) for shape in self._shapes.values()], dim=1)
        pairs = zip(self._shapes.items(), parts, strict=True)
        return {name: part.unflatten(1, shape) for (name, shape), part in pairs}

    def _per_run(self, flat: Float[Tensor, "run size"]) -> list[dict[str, np.ndarray]]:
        """For each run, copies of its tensors by name, as arrays."""
        named = self._named(flat.detach().cpu())
        return [
            {name: tensor[run].numpy().copy() for name, tensor in named.items()}
            for run in range(len(flat))
        ]

    @torch.inference_mode(False)
    def train(self, orders: Int[np.ndarray, "run example"]) -> Float[np.ndarray, "run step"]:
        size = self._optimiser.batch_size
        orders_on_device = self._tensor(orders)
        starts = range(0, orders.shape[1], size)
        losses = self._weights.new_empty(len(orders), len(starts))
        with flushed_denormals(), torch.enable_grad():
            for step, start in enumerate(starts):
                batch = orders_on_device[:, start : start + size]
                width = self._ends_on_host[orders[:, start : start + size]].max() + 1
                tokens = self._tokens[batch][..., :width]
                ends = self._ends[batch]
                logits = _forward(self._named(self._weights), self._n_layers, tokens, ends)
                by_example = example_losses(logits, self._fits[batch], self._example_weights[batch])
                loss_by_run = by_example.mean(1)
                # The runs share no weight, so the sum gives each the gradient of its own loss.
                (self._gradient,) = torch.autograd.grad(loss_by_run.sum(), self._weights)
                self._adam_step()
                losses[:, step] = loss_by_run.detach()
        return losses.cpu().numpy()

    @torch.no_grad()
    def _adam_step(self) -> None:
        rate = self._optimiser.rates(self._steps, count=1).item()
        gradient = self._gradient
        self._steps += 1
        if self._optimiser.decoupled:
            self._weights.mul_(1 - rate * self._decay)
        else:
            gradient = torch.addcmul(gradient, self._weights, self._decay)
        self._mean.lerp_(gradient, 1 - BETA_1)
        self._square.mul_(BETA_2).addcmul_(gradient, gradient, value=1 - BETA_2)
        # The two running means start at 0, and these factors make up for that.
        mean_correction = 1 - BETA_1**self._steps
        square_correction = 1 - BETA_2**self._steps
        denominator = self._square.sqrt().div_(square_correction**0.5).add_(EPS)
        self._weights.addcdiv_(self._mean, denominator, value=-rate / mean_correction)

    @torch.no_grad()
    def logits(self, batch: Batch) -> Float[np.ndarray, "run batch _"]:
        n_runs = len(self._weights)
        weights = self._named(self._weights)
        result = np.empty((n_runs, len(batch), len(self._output_bias)), np.float32)
        with flushed_denormals():
            for rows in evaluation_batches(batch):
                part = batch.take(rows).trimmed()
                tokens = self._tensor(part.ids).expand(n_runs, -1, -1)
                ends = self._tensor(part.lengths - 1).expand(n_runs, -1)
                result[:, rows] = _forward(weights, self._n_layers, tokens, ends).cpu().numpy()
        return result

    def gradients(self) -> list[dict[str, np.ndarray]]:
        return self._per_run(self._gradient)

    def states(self) -> list[State]:
        weights = self._per_run(self._weights)
        means = self._per_run(self._mean)
        squares = self._per_run(self._square)
        return [
            State({**trained, OUTPUT_BIAS: self._output_bias.copy()}, mean, square, self._steps)
            for trained, mean, square in zip(weights, means, squares, strict=True)
        ]
