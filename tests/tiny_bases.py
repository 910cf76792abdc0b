"""Tiny random pretrained models, as folders with a tokenizer, so that tests need no network."""

import numpy as np
import torch
import transformers
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

import workbench as wb
from workbench.models.framing import base_alphabet

ARCHITECTURES = ("gpt2", "gpt_neox", "qwen2", "llama")
END, START, PAD = "<|endoftext|>", "<s>", "<pad>"
N_LAYERS, N_HEADS, D_MODEL, N_CTX = 3, 4, 32, 64
WORDS = ["the", "food", "service", "was", "good", "bad", "and", "very", "not", "Café"]
_OWN = {
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 48},
    "qwen2": {"intermediate_size": 48, "num_key_value_heads": 2},
    "llama": {"intermediate_size": 48, "num_key_value_heads": 2},
}


def texts(count, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, length)) for length in rng.integers(1, 15, count)]


def tiny_tokenizer(architecture):
    """As on the hub, only Llama's has a start mark, which it puts before each text."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    trainer = trainers.BpeTrainer(vocab_size=320, special_tokens=[END, START, PAD], **options)
    backend.train_from_iterator(texts(100), trainer)
    start = START if architecture == "llama" else None
    if start:
        backend.post_processor = processors.TemplateProcessing(f"{START} $A", None, [(START, 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=start, eos_token=END
    )


def tiny_model(architecture="gpt2", kind=transformers.AutoModelForCausalLM, seed=0, **settings):
    """Every weight is well off its init, so that attention, gains and biases matter."""
    sizes = {"num_hidden_layers": N_LAYERS, "num_attention_heads": N_HEADS, "hidden_size": D_MODEL}
    sizes |= {"max_position_embeddings": N_CTX, "vocab_size": 320}
    sizes |= {"bos_token_id": 0, "eos_token_id": 0, **_OWN.get(architecture, {}), **settings}
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(seed)
        model = kind.from_config(transformers.AutoConfig.for_model(architecture, **sizes))
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return model.eval()


def tiny_base(folder, architecture="gpt2", **options):
    """Saves `tiny_model` and its tokenizer, and returns what `pretrained=` takes."""
    tiny_model(architecture, **options).save_pretrained(folder)
    tiny_tokenizer(architecture).save_pretrained(folder)
    return str(folder)


def tiny_encoder(folder, architecture="bert", **options):
    """The folder of a tiny sequence classifier, with its tokenizer."""
    options = {"kind": transformers.AutoModelForSequenceClassification} | options
    return tiny_base(folder, architecture, intermediate_size=48, hidden_dim=48, **options)


def task_for(base, classes=("False", "True")):
    pieces = base_alphabet(base)
    return wb.Task("text", (), pieces.max_length, classes=classes, pieces=pieces)


ENCODERS = ("bert", "distilbert", "roberta", "xlm-roberta", "electra", "modernbert")
_ENCODER_SETTINGS = {
    "distilbert": {"hidden_dim": 48},
    "electra": {"embedding_size": 16},
    "modernbert": {"local_attention": 8, "cls_token_id": 2, "sep_token_id": 3},
}


def encoder_tokenizer(architecture):
    """With the frame that the family has on the hub. Only BERT's and ELECTRA's give segments."""
    letters = "abcdefghijklmnopqrstuvwxyz.,!"
    names = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", *WORDS[:-1], *letters]
    names += [f"##{letter}" for letter in letters]
    backend = Tokenizer(models.WordPiece({name: n for n, name in enumerate(names)}))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    between = "[SEP] [SEP]" if "roberta" in architecture else "[SEP]"
    backend.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", f"[CLS] $A {between} $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    segments = ["token_type_ids"] if architecture in ("bert", "electra") else []
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_input_names=["input_ids", *segments, "attention_mask"],
        **{f"{name}_token": f"[{name.upper()}]" for name in ("unk", "pad", "cls", "sep")},
    )


def framed_encoder(folder, architecture="bert", classes=("no", "yes"), **settings):
    """The folder of a tiny encoder with its family's frame. With no classes, it has no head."""
    kind = transformers.AutoModelForSequenceClassification if classes else transformers.AutoModel
    settings = _ENCODER_SETTINGS.get(architecture, {}) | settings
    if classes:
        settings["id2label"] = dict(enumerate(classes))
    model = tiny_model(architecture, kind, intermediate_size=48, pad_token_id=1, **settings)
    model.save_pretrained(folder)
    encoder_tokenizer(architecture).save_pretrained(folder)
    return str(folder)
