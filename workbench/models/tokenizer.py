"""A task's alphabet as a Hugging Face tokenizer, for `model.to_tokens` and for exports."""

from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from workbench.data.tokens import BOS, EOS, SPECIAL_TOKENS, Alphabet


def tokenizer_options(alphabet: Alphabet, unknown: bool = False) -> dict[str, Any]:
    """Arguments for a tokenizer that gives `Alphabet.encode`'s tokens.

    It raises on a foreign symbol; or, with `unknown`, gives it a token beyond the model's
    vocabulary, so that the model raises instead.
    """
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
    backend.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A {eos}", special_tokens=[(bos, BOS), (eos, EOS)]
    )
    return {
        "tokenizer_object": backend,
        "bos_token": bos,
        "pad_token": pad,
        "eos_token": eos,
        "split_special_tokens": True,  # The letters B, O and S are three symbols.
        "model_max_length": alphabet.n_ctx,
        "model_input_names": ["input_ids", "attention_mask"],
    }


class TaskTokenizer(PreTrainedTokenizerFast):
    """Refuses a foreign symbol by name, and a long string where TransformerLens would cut it."""

    alphabet: Alphabet

    @property
    def symbols(self) -> tuple[str, ...]:
        return self.alphabet.symbols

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
    # So that `HookedTransformer(cfg, tokenizer)` does not look for another on the Hub.
    tokenizer.init_kwargs.update(name_or_path="", add_bos_token=True)
    return tokenizer
