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
batch = AutoTokenizer.from_pretrained(folder)(strings, padding=True, return_tensors="pt")
batch["position_ids"] = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
logits = model(**batch).logits  # A column per class: see model.config.id2label.
```

The tokenizer pads on the right. If you pad on the left, the `position_ids` line is needed: without
it, GPT-2 counts the padding as positions and gives wrong logits.
"""


def _gpt2_config(config: ModelConfig, alphabet: Alphabet, classes: Sequence[str]) -> GPT2Config:
    return GPT2Config(
        architectures=[
            "GPT2LMHeadModel"
            if len(classes) <= alphabet.d_vocab
            else "GPT2ForSequenceClassification"
        ],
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


def _gpt2_weights(config: ModelConfig, weights: Weights) -> Weights:
    """Both of GPT-2's heads, since some tools load only a language model. That one's first
    logits are ours, and the others are 0. It is left out if classes outnumber tokens."""
    d, score = config.d_model, weights["unembed.W_U"].T
    body = {
        "wte.weight": weights["embed.W_E"],
        "wpe.weight": weights["pos_embed.W_pos"],
        "ln_f.weight": weights["ln_final.w"],
        "ln_f.bias": weights["ln_final.b"],
    }
    for n in range(config.n_layers):
        ours = {name.removeprefix(f"blocks.{n}."): weight for name, weight in weights.items()}
        qkv = np.stack([ours[f"attn.W_{letter}"] for letter in "QKV"])
        qkv_bias = np.stack([ours[f"attn.b_{letter}"] for letter in "QKV"])
        pairs = {
            "ln_1": (ours["ln1.w"], ours["ln1.b"]),
            "attn.c_attn": (qkv.transpose(2, 0, 1, 3).reshape(d, 3 * d), qkv_bias.ravel()),
            "attn.c_proj": (ours["attn.W_O"].reshape(d, d), ours["attn.b_O"]),
            "ln_2": (ours["ln2.w"], ours["ln2.b"]),
            "mlp.c_fc": (ours["mlp.W_in"], ours["mlp.b_in"]),
            "mlp.c_proj": (ours["mlp.W_out"], ours["mlp.b_out"]),
        }
        for name, (weight, bias) in pairs.items():
            body |= {f"h.{n}.{name}.weight": weight, f"h.{n}.{name}.bias": bias}
    heads = {"score.weight": score}
    if (unused := len(body["wte.weight"]) - len(score)) >= 0:
        heads["lm_head.weight"] = np.pad(score, [(0, unused), (0, 0)])
    tensors = {**{f"transformer.{name}": weight for name, weight in body.items()}, **heads}
    return {name: np.ascontiguousarray(weight) for name, weight in tensors.items()}


def save_as_gpt2(model: nn.Module, folder: Path) -> None:
    task = task_of(model)
    config, weights = describe(model)
    _gpt2_config(config, task.alphabet, task.classes).save_pretrained(folder)
    # TransformerLens 4 tries a tokenizer on the letter "a", so this one must not raise.
    options = tokenizer_options(task.alphabet, unknown=True)
    PreTrainedTokenizerFast(**options).save_pretrained(folder)
    tensors = save(_gpt2_weights(config, weights), {"format": "pt"})
    (folder / "model.safetensors").write_bytes(tensors)
    (folder / "README.md").write_text(_README, encoding="utf-8")
