"""An encoder classifier of the transformers library, with TransformerLens's hook points."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens import ActivationCache, HookedTransformerConfig
from transformer_lens.hook_points import HookPoint
from transformer_lens.HookedRootModule import HookedRootModule

from workbench.data.batch import Batch
from workbench.data.pieces import Pieces
from workbench.data.task import Task
from workbench.errors import WorkbenchError
from workbench.models.attending import (
    Heads,
    attend_with,
    family_of,
    layers_of,
    masked_scores,
    open_attention,
)
from workbench.models.families import Family

Change = Callable[[Tensor], Tensor]


def _on_input(module: nn.Module, change: Change) -> Any:
    return module.register_forward_pre_hook(lambda _, inputs: (change(inputs[0]), *inputs[1:]))


def _on_output(module: nn.Module, change: Change) -> Any:
    return module.register_forward_hook(lambda _, inputs, output: change(output))


def inputs_of(batch: Batch, device: torch.device | str) -> dict[str, Tensor]:
    """A batch as a transformers model takes it."""
    arrays = {"input_ids": batch.ids, "attention_mask": batch.mask}
    if batch.segments is not None:
        arrays["token_type_ids"] = batch.segments
    return {name: torch.tensor(array, device=device).long() for name, array in arrays.items()}


class _Attention(nn.Module):
    """Attention itself, between transformers' projections. The axes are TransformerLens's."""

    def __init__(self) -> None:
        super().__init__()
        self.hook_q = HookPoint()
        self.hook_k = HookPoint()
        self.hook_v = HookPoint()
        self.hook_attn_scores = HookPoint()
        self.hook_pattern = HookPoint()
        self.hook_z = HookPoint()

    def forward(
        self, query: Heads, key: Heads, value: Heads, visible: Tensor | None, scaling: float
    ) -> Heads:
        query = self.hook_q(query.transpose(1, 2)).transpose(1, 2)
        key = self.hook_k(key.transpose(1, 2)).transpose(1, 2)
        value = self.hook_v(value.transpose(1, 2)).transpose(1, 2)
        scores = self.hook_attn_scores(masked_scores(query, key, visible, scaling))
        pattern = self.hook_pattern(scores.softmax(dim=-1))
        mixed: Tensor = self.hook_z((pattern @ value).transpose(1, 2))
        return mixed.transpose(1, 2)


class _MLP(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hook_pre = HookPoint()
        self.hook_post = HookPoint()


class _Block(nn.Module):
    """The hook points of one layer. It has no weights."""

    def __init__(self) -> None:
        super().__init__()
        self.hook_resid_pre = HookPoint()
        self.attn = _Attention()
        self.hook_attn_out = HookPoint()
        self.hook_resid_mid = HookPoint()
        self.mlp = _MLP()
        self.hook_mlp_out = HookPoint()
        self.hook_resid_post = HookPoint()

    def _join_resid_mid(self, layer: nn.Module, family: Family) -> list[Any]:
        """`join` for `resid_mid`: the stream after attention, and after any norm that follows."""
        if family.norm_after_attention:
            norm = layer.get_submodule(family.norm_after_attention)
            return [_on_output(norm, self.hook_resid_mid)]
        # Here no module gives the sum of the stream and attention's output. So we form that sum,
        # and put whatever a hook changes in the sum into attention's output.
        streams: list[Tensor] = []  # It holds the layer's input, until attention is done.

        def remember(stream: Tensor) -> Tensor:
            streams.append(stream)
            return stream

        def through_hook(attn_out: Tensor) -> Tensor:
            stream = streams.pop()
            edited: Tensor = self.hook_resid_mid(stream + attn_out)
            if not self.hook_resid_mid._forward_hooks:
                return attn_out  # Adding the stream and taking it off again would round this.
            return edited - stream

        projection = layer.get_submodule(family.projections["O"])
        return [_on_input(layer, remember), _on_output(projection, through_hook)]

    def join(self, layer: nn.Module, family: Family) -> list[Any]:
        """Pass a layer's activations through these points. Returns torch's handles."""
        return [
            _on_input(layer, self.hook_resid_pre),
            _on_output(layer.get_submodule(family.projections["O"]), self.hook_attn_out),
            *self._join_resid_mid(layer, family),
            _on_output(layer.get_submodule(family.mlp_in), self.mlp.hook_pre),
            _on_input(layer.get_submodule(family.mlp_out), self.mlp.hook_post),
            _on_output(layer.get_submodule(family.mlp_out), self.hook_mlp_out),
            _on_output(layer, self.hook_resid_post),
        ]


def _config_of(classifier: Any, task: Task) -> HookedTransformerConfig:
    """The classifier's sizes under TransformerLens's names. No module is built from this config."""
    settings = classifier.config
    mlp_out = layers_of(classifier)[0].get_submodule(family_of(classifier).mlp_out)
    return HookedTransformerConfig(
        n_layers=settings.num_hidden_layers,
        n_heads=settings.num_attention_heads,
        d_model=settings.hidden_size,
        d_head=settings.hidden_size // settings.num_attention_heads,
        d_mlp=mlp_out.in_features,
        n_ctx=task.alphabet.n_ctx,
        d_vocab=settings.vocab_size,
        d_vocab_out=len(task.classes),
        act_fn="gelu",  # TransformerLens demands one. The real one stays in `classifier.config`.
        attention_dir="bidirectional",
        original_architecture=type(classifier).__name__,
        device="cpu",
    )


class HookedEncoder(HookedRootModule):
    """A BERT-like classifier, as `wb.from_transformers` and `Population.model` give it.

    It runs in transformers' own modules, and has TransformerLens's `run_with_cache`,
    `run_with_hooks` and names for hook points. Calling it gives a logit for each class.

    >>> logits, cache = model.run_with_cache(["A fine film.", "Dull."])
    >>> cache["pattern", 5].shape  # [batch, head, query, key]

    Attributes:
        classifier: The transformers model itself.
        tokenizer: Its tokenizer.
        cfg: Its sizes, under TransformerLens's names.
        task: Its classes, and how it cuts texts into tokens.
    """

    def __init__(self, classifier: Any, tokenizer: Any, task: Task) -> None:
        super().__init__()
        if getattr(classifier.config, "is_decoder", False):
            raise WorkbenchError(f"This {type(classifier).__name__} has been made a decoder.")
        open_attention(classifier)
        self.classifier = classifier
        self.tokenizer = tokenizer
        self.task = task
        self.cfg = _config_of(classifier, task)
        self.hook_tokens = HookPoint()
        self.hook_embed = HookPoint()
        self.blocks: Any = nn.ModuleList(_Block() for _ in range(self.cfg.n_layers))
        self.setup()
        self.eval()

    @contextmanager
    def _joined(self) -> Iterator[None]:
        """Route the classifier's activations through the hook points, inside a `with` block.

        Between passes the classifier has no hooks of ours, so that it can be copied and saved.
        """
        classifier = self.classifier
        with ExitStack() as stack:  # A handle of torch's removes its hook on exit.
            stack.enter_context(_on_output(classifier.get_input_embeddings(), self.hook_embed))
            for block, layer in zip(self.blocks, layers_of(classifier), strict=True):
                for handle in block.join(layer, family_of(classifier)):
                    stack.enter_context(handle)
                attend_with(classifier, layer, block.attn)
                stack.callback(attend_with, classifier, layer, None)
            yield

    def _batch(self, texts: Any) -> Batch:
        return self.task.alphabet.batch([texts] if isinstance(texts, str | tuple) else texts)

    def to_tokens(self, texts: Any) -> Int[Tensor, "batch pos"]:
        """For a text, a pair as a tuple, or a list of either. Rows are padded on the right."""
        return inputs_of(self._batch(texts), self.classifier.device)["input_ids"]

    def to_str_tokens(self, text: Any) -> list[str]:
        """The tokens of one text or pair."""
        return list(self.tokenizer.convert_ids_to_tokens(self.to_tokens(text)[0].tolist()))

    def _implied_inputs(self, tokens: Int[Tensor, "batch pos"]) -> dict[str, Tensor]:
        """The attention mask that these tokens imply, and for a model with segments, those too."""
        pieces = self.task.alphabet
        is_real = tokens != pieces.pad
        inputs = {"attention_mask": is_real.long()}
        if isinstance(pieces, Pieces) and pieces.has_segments and pieces.between:
            separator = pieces.between[-1]
            is_separator = (tokens == separator).long()
            n_separators_before = is_separator.cumsum(dim=1) - is_separator
            is_in_second_text = n_separators_before >= pieces.between.count(separator)
            inputs["token_type_ids"] = (is_in_second_text & is_real).long()
        return inputs

    def forward(self, input_ids: Any, **inputs: Tensor) -> Float[Tensor, "batch classes"]:
        """The logits for a text, a pair as a tuple, a list of either, or the tokenizer's tensors.

        Bare tokens get the mask that their padding implies. If the model is told which text of a
        pair each token is in, the second text starts after the first separator among the tokens.
        """
        if isinstance(input_ids, Tensor):
            tokens = torch.atleast_2d(input_ids)
            inputs = self._implied_inputs(tokens) | inputs
        else:
            inputs = inputs_of(self._batch(input_ids), self.classifier.device) | inputs
            tokens = inputs.pop("input_ids")
        with self._joined():
            logits: Tensor = self.classifier(self.hook_tokens(tokens), **inputs).logits
        return logits

    def run_with_cache(
        self, *inputs: Any, remove_batch_dim: bool = False, **options: Any
    ) -> tuple[Any, ActivationCache]:
        """The logits, and every hook point's activation."""
        logits, activations = super().run_with_cache(
            *inputs, remove_batch_dim=remove_batch_dim, **options
        )
        return logits, ActivationCache(activations, self, has_batch_dim=not remove_batch_dim)
