"""What a run adds to a pretrained model: a head, and low-rank adapters in the top layers.

Each linear map of a tuned layer's attention has an adapter, which adds `SCALE * down @ up` to its
matrix. The head's last layer is `unembed`. An encoder's head has layers before that one, such as
BERT's pooler. They are tuned in full, and named `head.` and then as in transformers.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
import transformers
from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens import HookedTransformer

from workbench.data.task import Task
from workbench.models.attending import family_of, layers_of, open_attention
from workbench.models.config import ModelConfig
from workbench.models.encoder import HookedEncoder
from workbench.models.framing import base_tokenizer
from workbench.models.generator import generator_of
from workbench.models.lens import filled, shared_decoder
from workbench.models.loading import HEADS, name_classes, read_merged, read_model
from workbench.models.mingpt import INIT_STD
from workbench.models.pretrained import Base, folder_of, own_class_places

RANK = 4
SCALE = 4.0
Tensors = Mapping[str, Tensor]


def change_of(weights: Tensors, name: str) -> Float[Tensor, "d_in d_out"]:
    """What the adapter of this name adds to its matrix."""
    return SCALE * weights[f"{name}.down"].double() @ weights[f"{name}.up"].double()


class Tuning(ABC):
    """The weights of the runs that tune one base to one depth."""

    def __init__(self, config: ModelConfig, device: str) -> None:
        assert config.pretrained
        self.config = config
        self.base: Base = config.pretrained
        self.device = device
        self.tuned_layers = range(config.frozen_layers, config.n_layers)

    @abstractmethod
    def _adapted_sizes(self) -> dict[str, tuple[int, int]]:
        """The numbers of inputs and outputs of each matrix that has an adapter."""

    def _inner_head(self) -> dict[str, tuple[Tensor, bool]]:
        """The head's weights before its last layer, and whether the base has trained each."""
        return {}

    @abstractmethod
    def _own_last_layer(self) -> tuple[Float[Tensor, "d_model own"], Float[Tensor, "own"]]:
        """The weights and biases that a classifier came with."""

    @abstractmethod
    def merged(self, weights: Tensors, task: Task) -> Any:
        """A copy of the base that has this head, and these adapters added to its weights."""

    def shapes(self, n_classes: int) -> dict[str, tuple[int, ...]]:
        """The shape of each weight that a run has, by name."""
        shapes = {"unembed.W_U": (self.config.d_model, n_classes), "unembed.b_U": (n_classes,)}
        for name, (d_in, d_out) in self._adapted_sizes().items():
            shapes[f"{name}.down"] = d_in, RANK
            shapes[f"{name}.up"] = RANK, d_out
        head_shapes = {name: tuple(w.shape) for name, (w, _) in self._inner_head().items()}
        return shapes | head_shapes

    def initial(self, seed: int, classes: Sequence[str]) -> dict[str, Tensor]:
        """The weights that a run starts from.

        As in peft, each `up` is 0, so the adapters add nothing yet. The head's last layer is the
        base's own if the base is a classifier of these classes, and otherwise random. Each earlier
        layer of the head is the base's if the base came with it, and otherwise starts afresh.
        """
        generator = generator_of(seed)
        shapes = self.shapes(len(classes))
        state = {name: torch.zeros(shape, dtype=torch.float32) for name, shape in shapes.items()}
        state["unembed.W_U"].normal_(0, INIT_STD, generator=generator)
        for name in self._adapted_sizes():
            down = state[f"{name}.down"]
            bound = len(down) ** -0.5
            down.uniform_(-bound, bound, generator=generator)
        for name, (weight, is_trained) in self._inner_head().items():
            if is_trained or weight.ndim == 1:  # An untrained bias is 0, and a norm's gain is 1.
                state[name].copy_(weight)
            else:
                state[name].normal_(0, INIT_STD, generator=generator)
        places = own_class_places(self.base, classes)
        if places is not None:
            own_weight, own_bias = self._own_last_layer()
            state["unembed.W_U"][:, places] = own_weight.cpu()
            state["unembed.b_U"][places] = own_bias.cpu()
        return state


def own(attention: nn.Module, name: str) -> Tensor:
    """A weight or bias as it is stored: once for each group, if heads share keys and values.

    TransformerLens then keeps it as, say, `_W_K`, and its `W_K` is a copy for each head.
    """
    return attention.get_parameter(f"_{name}" if hasattr(attention, f"_{name}") else name)


def matrix(attention: nn.Module, letter: str) -> Float[Tensor, "d_in d_out"]:
    """A decoder's Q, K, V or O, with the heads side by side."""
    weight = own(attention, f"W_{letter}")
    return weight.flatten(0, 1) if letter == "O" else weight.transpose(0, 1).flatten(1)


class DecoderTuning(Tuning):
    @property
    def model(self) -> HookedTransformer:
        return shared_decoder(self.base, self.device).body

    def _adapted_sizes(self) -> dict[str, tuple[int, int]]:
        sizes = {}
        for layer in self.tuned_layers:
            for letter in "QKVO":
                d_in, d_out = matrix(self.model.blocks[layer].attn, letter).shape
                sizes[f"blocks.{layer}.attn.{letter}"] = d_in, d_out
        return sizes

    def _own_last_layer(self) -> tuple[Tensor, Tensor]:
        head = shared_decoder(self.base, self.device).head
        assert head is not None
        return head, head.new_zeros(head.shape[1])

    def merged(self, weights: Tensors, task: Task) -> HookedTransformer:
        # The run's `unembed` replaces the base's. `filled` ignores the adapters.
        model = filled(self.model.cfg, {**dict(self.model.named_parameters()), **weights})
        for layer in self.tuned_layers:
            for letter in "QKVO":
                # A view of the parameter, with its axes in the order that `matrix` flattens them.
                weight = own(model.blocks[layer].attn, f"W_{letter}").detach()
                if letter != "O":
                    weight = weight.transpose(0, 1)
                change = change_of(weights, f"blocks.{layer}.attn.{letter}")
                weight += change.view(weight.shape)
        vars(model)["tuned_from"] = self.base  # An export starts from it.
        return model


@lru_cache(maxsize=2)
@torch.inference_mode(False)
def _shared_encoder(base: Base, device: str) -> Any:
    """A cached copy of a base as a classifier, which callers share. It must not be changed."""
    if base.classes:
        classifier = read_merged(folder_of(base))
    else:
        auto_class = transformers.AutoModelForSequenceClassification
        classifier = read_model(auto_class, folder_of(base), may_lack=HEADS)
    open_attention(classifier)
    return classifier.requires_grad_(False).eval().to(device)


def _put(module: nn.Module, name: str, value: Tensor) -> None:
    """Set a weight to this very tensor, so that gradients reach it."""
    owner_name, _, attribute = name.rpartition(".")
    module.get_submodule(owner_name)._parameters[attribute] = value  # type: ignore[assignment]


class EncoderTuning(Tuning):
    @property
    def model(self) -> Any:
        return _shared_encoder(self.base, self.device)

    def projections(self, layer: int) -> dict[str, str]:
        """Each adapter of a layer, and the name of its module within that layer."""
        paths = family_of(self.model).projections
        return {f"blocks.{layer}.attn.{letters}": path for letters, path in paths.items()}

    def _adapted_sizes(self) -> dict[str, tuple[int, int]]:
        sizes = {}
        for layer in self.tuned_layers:
            for name, path in self.projections(layer).items():
                linear = layers_of(self.model)[layer].get_submodule(path)
                sizes[name] = linear.in_features, linear.out_features
        return sizes

    def _inner_head(self) -> dict[str, tuple[Tensor, bool]]:
        last_layer = family_of(self.model).last_layer
        untrained = () if self.base.classes else self.model.untrained_weights
        inner_head = {}
        for name, weight in self.model.named_parameters():
            module_name, _, _ = name.rpartition(".")
            is_in_head = any(part in HEADS for part in name.split("."))
            if is_in_head and module_name != last_layer:
                inner_head[f"head.{name}"] = weight, name not in untrained
        return inner_head

    def _own_last_layer(self) -> tuple[Tensor, Tensor]:
        linear = self.model.get_submodule(family_of(self.model).last_layer)
        return linear.weight.T, linear.bias

    def put_head(self, classifier: Any, weights: Tensors) -> None:
        """Set the head of `classifier`, a copy of the base, to the very tensors in `weights`."""
        last_layer = family_of(classifier).last_layer
        _put(classifier, f"{last_layer}.weight", weights["unembed.W_U"].T)
        _put(classifier, f"{last_layer}.bias", weights["unembed.b_U"])
        for name, weight in weights.items():
            if name.startswith("head."):
                _put(classifier, name.removeprefix("head."), weight)

    @torch.inference_mode(False)
    @torch.no_grad()
    def merged(self, weights: Tensors, task: Task) -> HookedEncoder:
        classifier = copy.deepcopy(self.model)
        self.put_head(classifier, weights)
        # `put_head` set the caller's own tensors, so each weight is made a parameter of its own.
        for name, weight in list(classifier.named_parameters()):
            _put(classifier, name, nn.Parameter(weight.detach().contiguous().clone()))
        for layer in self.tuned_layers:
            for name, path in self.projections(layer).items():
                linear = layers_of(classifier)[layer].get_submodule(path)
                linear.weight += change_of(weights, name).T
        name_classes(classifier, task.classes)
        last_layer = classifier.get_submodule(family_of(classifier).last_layer)
        last_layer.out_features = len(task.classes)
        return HookedEncoder(classifier, base_tokenizer(self.base), task)


def tuning_of(config: ModelConfig, device: str = "cpu") -> Tuning:
    assert config.pretrained
    kind = EncoderTuning if config.pretrained.is_encoder else DecoderTuning
    return kind(config, device)
