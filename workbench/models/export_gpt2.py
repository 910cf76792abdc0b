"""A model that was trained from scratch, as transformers' GPT-2, whose architecture it has."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import save
from torch import nn
from transformers import GPT2Config, PreTrainedTokenizerFast

from workbench.data.tokens import BOS, EOS, PAD, Alphabet
from workbench.models.build import Weights
from workbench.models.config import LAYER_NORM_EPS, ModelConfig
from workbench.models.description import describe
from workbench.models.tokenizer import tokenizer_options
from workbench.models.usable import task_of

_README = """# A classifier of strings

```python
from transformers import AutoModelForSequenceClassification, AutoTokenizer

model = AutoModelForSequenceClassification.from_pretrained(folder)
tokenizer = AutoTokenizer.from_pretrained(folder)
batch = tokenizer(strings, padding=True, truncation=True, return_tensors="pt")
batch["position_ids"] = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
logits = model(**batch).logits  # A column per class: see model.config.id2label.
```

The tokenizer pads on the right. If you pad on the left, the `position_ids` line is needed: without
it, GPT-2 counts the padding as positions and gives wrong logits.
"""


def _gpt2_config(config: ModelConfig, alphabet: Alphabet, classes: Sequence[str]) -> GPT2Config:
    has_language_head = len(classes) <= alphabet.d_vocab  # `_gpt2_weights` then adds one.
    architectures = ["GPT2ForSequenceClassification"]
    if has_language_head:
        architectures.insert(0, "GPT2LMHeadModel")  # TransformerLens reads only the first.
    return GPT2Config(
        architectures=architectures,
        vocab_size=alphabet.d_vocab,
        n_positions=alphabet.n_ctx,
        n_embd=config.d_model,
        n_layer=config.n_layers,
        n_head=config.heads,
        n_inner=config.d_mlp,
        layer_norm_epsilon=LAYER_NORM_EPS,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        bos_token_id=BOS,
        pad_token_id=PAD,
        eos_token_id=EOS,
        tie_word_embeddings=False,
        id2label=dict(enumerate(classes)),
        label2id={name: n for n, name in enumerate(classes)},
    )


def _gpt2_layer(weights: Weights, layer: int, d_model: int) -> Weights:
    """One layer's weights under GPT-2's names. GPT-2 keeps Q, K and V in one matrix."""
    block = {name.removeprefix(f"blocks.{layer}."): weight for name, weight in weights.items()}
    qkv = np.stack([block[f"attn.W_{letter}"] for letter in "QKV"])  # [3, head, d_model, d_head]
    qkv_bias = np.stack([block[f"attn.b_{letter}"] for letter in "QKV"])
    modules = {
        "ln_1": (block["ln1.w"], block["ln1.b"]),
        "attn.c_attn": (qkv.transpose(2, 0, 1, 3).reshape(d_model, -1), qkv_bias.ravel()),
        "attn.c_proj": (block["attn.W_O"].reshape(d_model, d_model), block["attn.b_O"]),
        "ln_2": (block["ln2.w"], block["ln2.b"]),
        "mlp.c_fc": (block["mlp.W_in"], block["mlp.b_in"]),
        "mlp.c_proj": (block["mlp.W_out"], block["mlp.b_out"]),
    }
    tensors = {}
    for name, (weight, bias) in modules.items():
        tensors[f"transformer.h.{layer}.{name}.weight"] = weight
        tensors[f"transformer.h.{layer}.{name}.bias"] = bias
    return tensors


def _gpt2_weights(config: ModelConfig, weights: Weights) -> Weights:
    """The weights under GPT-2's names, with a classifier's head and a language model's.

    Some tools load only a language model. That head's first logits are the classes', and the others
    are 0. It is left out if there are more classes than tokens.
    """
    score = weights["unembed.W_U"].T
    tensors = {
        "transformer.wte.weight": weights["embed.W_E"],
        "transformer.wpe.weight": weights["pos_embed.W_pos"],
        "transformer.ln_f.weight": weights["ln_final.w"],
        "transformer.ln_f.bias": weights["ln_final.b"],
        "score.weight": score,
    }
    for layer in range(config.n_layers):
        tensors |= _gpt2_layer(weights, layer, config.d_model)
    n_unused_logits = len(weights["embed.W_E"]) - len(score)
    if n_unused_logits >= 0:
        tensors["lm_head.weight"] = np.pad(score, [(0, n_unused_logits), (0, 0)])
    return {name: np.ascontiguousarray(weight) for name, weight in tensors.items()}


def save_as_gpt2(model: nn.Module, folder: Path) -> None:
    task = task_of(model)
    config, weights = describe(model)
    _gpt2_config(config, task.alphabet, task.classes).save_pretrained(folder)
    # TransformerLens 4 tries a tokenizer on the letter "a", so a foreign symbol must not raise.
    options = tokenizer_options(task.alphabet, unknown=True)
    PreTrainedTokenizerFast(**options).save_pretrained(folder)
    file_contents = save(_gpt2_weights(config, weights), metadata={"format": "pt"})
    (folder / "model.safetensors").write_bytes(file_contents)
    (folder / "README.md").write_text(_README, encoding="utf-8")
