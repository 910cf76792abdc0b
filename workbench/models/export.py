"""A model as a Hugging Face folder. Our architecture is GPT-2's."""

import os
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save
from transformers import GPT2Config, PreTrainedTokenizerFast

from workbench.data.tokens import BOS, EOS, PAD, Alphabet
from workbench.errors import WorkbenchError
from workbench.models.build import Weights
from workbench.models.config import LAYER_NORM_EPS, N_CLASSES, ModelConfig
from workbench.models.description import describe
from workbench.models.tokenizer import tokenizer_options
from workbench.models.usable import require_transformer, task_of


def _gpt2_config(config: ModelConfig, alphabet: Alphabet) -> GPT2Config:
    return GPT2Config(
        architectures=["GPT2LMHeadModel"],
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
        id2label={0: "False", 1: "True"},
        label2id={"False": 0, "True": 1},
    )


def _gpt2_weights(config: ModelConfig, weights: Weights) -> Weights:
    """Both of GPT-2's heads, since some tools load only a language model. That one's first two
    logits are ours, and the others are 0."""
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
    unused = len(body["wte.weight"]) - N_CLASSES
    heads = {"score.weight": score, "lm_head.weight": np.pad(score, [(0, unused), (0, 0)])}
    tensors = {**{f"transformer.{name}": weight for name, weight in body.items()}, **heads}
    return {name: np.ascontiguousarray(weight) for name, weight in tensors.items()}


def export_model(model: object, path: object) -> Path:
    """Write a folder that transformers' Auto classes load, tokenizer included.

    `AutoModelForSequenceClassification` gives the False and True logits of each string.
    `AutoModelForCausalLM` gives them at every position, as its first two logits.

    Args:
        model: Any transformer that `Population.from_models` accepts.
        path: A new or empty folder. If writing fails, it is left empty.
    """
    alphabet = task_of(require_transformer(model, "An export")).alphabet
    if not isinstance(path, str | os.PathLike):
        raise WorkbenchError(f"Expected the path of a folder, not {path!r}.")
    config, weights = describe(model)
    folder = Path(path).expanduser().resolve()
    try:
        if folder.exists() and any(folder.iterdir()):
            raise WorkbenchError(f"{folder} is not empty: export to a new folder, or delete it.")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".export-") as scratch:
            draft = Path(scratch)
            _gpt2_config(config, alphabet).save_pretrained(draft)
            # TransformerLens 4 tries a tokenizer on the letter "a", so this one must not raise.
            options = tokenizer_options(alphabet, unknown=True)
            PreTrainedTokenizerFast(**options).save_pretrained(draft)
            tensors = save(_gpt2_weights(config, weights), {"format": "pt"})
            (draft / "model.safetensors").write_bytes(tensors)
            for file in list(draft.iterdir()):
                file.rename(folder / file.name)
    except OSError as error:
        raise WorkbenchError(f"Cannot export to {folder}: {error.strerror or error}.") from None
    return folder
