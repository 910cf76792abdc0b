"""A tuned decoder, put back into the transformers model that it was converted from."""

from typing import Any

import torch
import transformers
from torch import Tensor
from transformer_lens import HookedTransformer

from workbench.errors import WorkbenchError
from workbench.models.families import WITHOUT_FINAL_BIAS
from workbench.models.loading import HEADS, name_classes, quietly, read_merged, read_model
from workbench.models.pretrained import Base, folder_of
from workbench.models.readout import batch_logits
from workbench.models.tokenizer import tokenizer_options
from workbench.models.tuning import matrix
from workbench.models.usable import task_of

_PADDING = "<|padding|>"
_PROBES = ["A first text.", "And then another one, which is somewhat longer."]
_TOLERANCE = 1e-3
"""How far logits may differ, as a share of the largest. Rounding gives a thousandth of that."""


def _put_attention(body: Any, layer: int, attention: torch.nn.Module) -> None:
    """Copy the matrices of a TransformerLens attention module into a layer of transformers'."""
    query, key, value, out = (matrix(attention, letter).cpu() for letter in "QKVO")
    kind = body.config.model_type
    if kind == "gpt2":
        body.h[layer].attn.c_attn.weight.copy_(torch.cat([query, key, value], dim=1))
        body.h[layer].attn.c_proj.weight.copy_(out)
    elif kind == "gpt_neox":  # Each head's query, key and value lie side by side.
        n_heads = body.config.num_attention_heads
        by_head = [weight.unflatten(1, (n_heads, -1)) for weight in (query, key, value)]
        neox_attention = body.layers[layer].attention
        neox_attention.query_key_value.weight.copy_(torch.cat(by_head, dim=2).flatten(1).T)
        neox_attention.dense.weight.copy_(out.T)
    else:
        for letter, weight in zip("qkvo", (query, key, value, out), strict=True):
            body.layers[layer].self_attn.get_submodule(f"{letter}_proj").weight.copy_(weight.T)


def _put_head(classifier: Any, weights: Tensor, bias: Tensor) -> None:
    """Set the classifier's head, from `[d_model, classes]` weights and a bias for each class.

    transformers' head has no bias, so the last norm's bias is shifted to the same effect. Where
    that norm has no bias either, a `bias` other than 0 is refused.
    """
    classifier.score.weight = torch.nn.Parameter(weights.T.contiguous())
    kind = classifier.config.model_type
    if kind not in WITHOUT_FINAL_BIAS:
        body = classifier.base_model
        last_norm = body.ln_f if kind == "gpt2" else body.final_layer_norm
        last_norm.bias += bias.double() @ torch.linalg.pinv(weights.double())
    elif bias.any():
        raise WorkbenchError(
            f"This run's head has a bias, which a {kind} classifier of transformers cannot hold. "
            "Runs that are tuned now have none: tune it again, into a new folder."
        )


def _tokenizer_for(classifier: Any, model: HookedTransformer) -> Any:
    """The exported tokenizer, whose padding token is also recorded in the classifier.

    transformers answers at the last token that is not padding. So if the end mark serves as the
    padding, or the config names no padding token, a new padding token is added. The classifier's
    embedding grows by a row of zeros if it has no row for the new token.
    """
    alphabet = task_of(model).alphabet
    tokenizer = transformers.PreTrainedTokenizerFast(**tokenizer_options(alphabet))
    if alphabet.pad in alphabet.closing or classifier.config.pad_token_id is None:
        tokenizer.add_special_tokens({"pad_token": _PADDING})
        if tokenizer.pad_token_id >= classifier.config.vocab_size:
            with quietly():
                classifier.resize_token_embeddings(len(tokenizer), mean_resizing=False)
            classifier.get_input_embeddings().weight[tokenizer.pad_token_id] = 0
    classifier.config.pad_token_id = tokenizer.pad_token_id
    return tokenizer


@torch.inference_mode(False)
@torch.no_grad()
def as_transformers_decoder(model: HookedTransformer, base: Base) -> tuple[Any, Any]:
    """A sequence classifier and its tokenizer, which give this model's logits.

    The base is read again, and gets only the model's attention matrices and head. The model is
    refused if the two then differ on two probe texts, as they do after an edit of other weights.
    """
    task = task_of(model)
    if base.classes:
        classifier = read_merged(folder_of(base))
    else:
        auto_class = transformers.AutoModelForSequenceClassification
        classifier = read_model(auto_class, folder_of(base), may_lack=HEADS)
    for layer, block in enumerate(model.blocks):
        _put_attention(classifier.base_model, layer, block.attn)
    _put_head(classifier, model.W_U.detach().cpu().clone(), model.b_U.cpu())
    name_classes(classifier, task.classes)
    tokenizer = _tokenizer_for(classifier, model)

    expected = batch_logits(model, task.alphabet.batch(_PROBES)).cpu()
    inputs = tokenizer(_PROBES, padding=True, truncation=True, return_tensors="pt")
    gap = float((classifier(**inputs).logits - expected).abs().max())
    allowed = _TOLERANCE * max(1, float(expected.abs().max()))
    if not gap <= allowed:  # A gap of NaN is refused too.
        raise WorkbenchError(
            f"In transformers this model's logits would differ by {gap:.3g}. Only its attention "
            "weights and its head can be exported, so it must not be folded or otherwise edited."
        )
    return classifier, tokenizer
