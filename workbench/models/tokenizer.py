"""A task's alphabet as a Hugging Face tokenizer, for `model.to_tokens` and for exports."""

from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from workbench.data.pieces import WHITE_SPACE, Pieces
from workbench.data.tokens import SPECIAL_TOKENS, Alphabet


def _symbol_tokenizer(alphabet: Alphabet, unknown: bool) -> Tokenizer:
    """A tokenizer with a token for each symbol, and with `unknown`, one for all foreign symbols."""
    names = [*SPECIAL_TOKENS, "UNK"]
    while not set(names).isdisjoint(alphabet.symbols):  # A task may have a word such as "PAD".
        names = [f"<{name}>" for name in names]
    bos, pad, eos, unk = names
    vocabulary = [bos, pad, eos, *alphabet.symbols]
    if unknown:
        vocabulary.append(unk)
    token_of = {name: token for token, name in enumerate(vocabulary)}
    backend = Tokenizer(models.WordLevel(token_of, unk_token=unk))
    if alphabet.words:
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    else:  # Each character is a token, white space included.
        backend.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
        backend.decoder = decoders.Fuse()
    return backend


def tokenizer_options(alphabet: Alphabet, unknown: bool = False) -> dict[str, Any]:
    """Arguments for a tokenizer that gives `Alphabet.encode`'s tokens.

    The tokenizer raises on a foreign symbol. With `unknown`, such a symbol gets a token beyond the
    model's vocabulary, so that the model raises instead. To `Pieces` nothing is foreign.
    """
    if isinstance(alphabet, Pieces):
        backend = Tokenizer.from_str(alphabet.tokenizer)
        backend.no_padding()
        backend.no_truncation()
    else:
        backend = _symbol_tokenizer(alphabet, unknown)
    frame = {
        "opening": alphabet.opening,
        "closing": alphabet.closing,
        "between": getattr(alphabet, "between", ()),
    }
    names = {part: list(map(backend.id_to_token, ids)) for part, ids in frame.items()}
    backend.post_processor = processors.TemplateProcessing(
        single="opening $A closing",
        pair="opening $A between $B closing",
        special_tokens=[
            {"id": part, "ids": list(ids), "tokens": names[part]} for part, ids in frame.items()
        ],
    )
    is_verbatim = alphabet.reads_white_space
    if alphabet.from_hub and not is_verbatim:  # Do as `Pieces.tidy` does.
        steps = [normalizers.Replace(Regex(WHITE_SPACE), " "), normalizers.Strip()]
        if backend.normalizer:
            steps.append(backend.normalizer)
        backend.normalizer = normalizers.Sequence(steps)
    pad = backend.id_to_token(alphabet.pad)
    return {
        "tokenizer_object": backend,
        "bos_token": names["opening"][0] if alphabet.opening else None,
        "pad_token": pad,
        "eos_token": names["closing"][-1] if alphabet.closing else pad,
        "split_special_tokens": not is_verbatim,  # So "BOS" in a text is not read as the mark.
        "truncation_side": "left" if getattr(alphabet, "cuts_start", False) else "right",
        "model_max_length": alphabet.n_ctx,
        "model_input_names": ["input_ids", "attention_mask"],
    }


class TaskTokenizer(PreTrainedTokenizerFast):
    """Refuses a foreign symbol by name, and a string of symbols that TransformerLens would cut."""

    alphabet: Alphabet

    def __call__(self, text: Any = None, *arguments: Any, **options: Any) -> Any:
        """Check and tidy `text`, and then tokenize it.

        A task of symbols refuses a foreign symbol or too long a string. Free text may have any
        length.
        """
        if isinstance(text, str):
            (checked,) = self.alphabet.checked([text])
        else:
            checked = self.alphabet.checked(text)
        return super().__call__(checked, *arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is built anew from the alphabet, and keeps only the padding side."""
        return tokenizer_of, (self.alphabet,), {"padding_side": self.padding_side}


def tokenizer_of(alphabet: Alphabet) -> TaskTokenizer:
    tokenizer = TaskTokenizer(**tokenizer_options(alphabet))
    tokenizer.alphabet = alphabet
    if not alphabet.opening:
        tokenizer.bos_token = ""  # Or TransformerLens would put its own BOS before each string.
    # So that `HookedTransformer(cfg, tokenizer)` does not look for a tokenizer on the hub.
    tokenizer.init_kwargs.update(name_or_path="", add_bos_token=True)
    return tokenizer
