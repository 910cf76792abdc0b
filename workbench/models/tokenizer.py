"""A task's alphabet as a Hugging Face tokenizer, for `model.to_tokens` and for exports."""

from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from workbench.data.pieces import WHITE_SPACE, Pieces
from workbench.data.tokens import SPECIAL_TOKENS, Alphabet


def _symbol_tokenizer(alphabet: Alphabet, unknown: bool) -> Tokenizer:
    names = [*SPECIAL_TOKENS, "UNK"]
    while not set(names).isdisjoint(alphabet.symbols):
        names = [f"<{name}>" for name in names]
    bos, pad, eos, unk = names
    listed = [bos, pad, eos, *alphabet.symbols, *[unk] * unknown]
    backend = Tokenizer(models.WordLevel({name: n for n, name in enumerate(listed)}, unk))
    if alphabet.words:
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    else:
        backend.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
        backend.decoder = decoders.Fuse()
    return backend


def tokenizer_options(alphabet: Alphabet, unknown: bool = False) -> dict[str, Any]:
    """Arguments for a tokenizer that gives `Alphabet.encode`'s tokens.

    It raises on a foreign symbol; or, with `unknown`, gives it a token beyond the model's
    vocabulary, so that the model raises instead. To `Pieces` nothing is foreign.
    """
    if isinstance(alphabet, Pieces):
        backend = Tokenizer.from_str(alphabet.tokenizer)
        backend.no_padding()
        backend.no_truncation()
    else:
        backend = _symbol_tokenizer(alphabet, unknown)
    frame = {"opening": alphabet.opening, "closing": alphabet.closing}
    frame["between"] = getattr(alphabet, "between", ())
    names = {part: list(map(backend.id_to_token, ids)) for part, ids in frame.items()}
    backend.post_processor = processors.TemplateProcessing(
        single="opening $A closing",
        pair="opening $A between $B closing",
        special_tokens=[{"id": s, "ids": list(frame[s]), "tokens": names[s]} for s in frame],
    )
    is_verbatim = getattr(alphabet, "verbatim", False)
    if alphabet.from_hub and not is_verbatim:  # Do as `Pieces.tidy` does.
        steps = [normalizers.Replace(Regex(WHITE_SPACE), " "), normalizers.Strip()]
        backend.normalizer = normalizers.Sequence([*steps, *filter(None, [backend.normalizer])])
    pad = backend.id_to_token(alphabet.pad)
    return {
        "tokenizer_object": backend,
        "bos_token": next(iter(names["opening"]), None),
        "pad_token": pad,
        "eos_token": next(reversed(names["closing"]), pad),
        "split_special_tokens": not is_verbatim,  # The letters B, O and S are three symbols.
        "truncation_side": "left" if getattr(alphabet, "cuts_start", False) else "right",
        "model_max_length": alphabet.n_ctx,
        "model_input_names": ["input_ids", "attention_mask"],
    }


class TaskTokenizer(PreTrainedTokenizerFast):
    """Refuses a foreign symbol by name, and a string of symbols that TransformerLens would cut."""

    alphabet: Alphabet

    def __call__(self, text: Any = None, *arguments: Any, **options: Any) -> Any:
        strings = self.alphabet.checked([text] if isinstance(text, str) else text)
        return super().__call__(
            strings[0] if isinstance(text, str) else strings, *arguments, **options
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return tokenizer_of, (self.alphabet,), {"padding_side": self.padding_side}


def tokenizer_of(alphabet: Alphabet) -> TaskTokenizer:
    tokenizer = TaskTokenizer(**tokenizer_options(alphabet))
    tokenizer.alphabet = alphabet
    if not alphabet.opening:
        tokenizer.bos_token = ""  # Or TransformerLens would put one of its own before each string.
    # So that `HookedTransformer(cfg, tokenizer)` does not look for another on the Hub.
    tokenizer.init_kwargs.update(name_or_path="", add_bos_token=True)
    return tokenizer
