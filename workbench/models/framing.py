"""How a pretrained model's tokenizer frames a text or a pair, as `Pieces`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.data.batch import Readout
from workbench.data.dataset import Split, sampled
from workbench.data.pieces import Pieces
from workbench.errors import WorkbenchError
from workbench.models.families import ENCODERS
from workbench.models.pretrained import (
    MULTILINGUAL_ENCODER,
    Base,
    folder_of,
    folder_under_adapters,
    has_tokenizer,
    read_tokenizer,
    settings_in,
)

_MAX_UNKNOWN_SHARE = 0.2
"""English text has well under 1% of pieces that a model does not know. Text in a script that it was
not trained on has half or more."""
_N_TEXTS_CHECKED = 500


class _Frame(NamedTuple):
    """The tokens that a tokenizer adds before, between and after the texts."""

    opening: list[int]
    between: list[int]
    closing: list[int]


def _frame_around(tokenizer: Any, *texts: str) -> _Frame:
    """What the tokenizer adds to one text, or to a pair."""
    encoding = tokenizer.backend_tokenizer.encode(*texts)
    frame = _Frame([], [], [])
    current_part = frame.opening
    tokens = zip(encoding.ids, encoding.sequence_ids, encoding.attention_mask, strict=True)
    for token, text_index, is_real in tokens:
        if text_index is not None:  # A text's own token: any mark from here on follows that text.
            is_last_text = text_index == len(texts) - 1
            current_part = frame.closing if is_last_text else frame.between
        elif is_real:  # The tokenizer may have been saved with padding switched on.
            current_part.append(token)
    return frame


def _context_length(settings: dict[str, Any], tokenizer: Any) -> int:
    """The most tokens that both the model and its tokenizer allow."""
    positions = settings.get("n_positions") or settings["max_position_embeddings"]
    family = ENCODERS.get(settings["model_type"])
    if family and family.counts_from_padding:
        positions -= settings["pad_token_id"] + 1
    return int(min(positions, tokenizer.model_max_length))


def readout_of(settings: dict[str, Any]) -> Readout:
    """Where a classifier whose config has these settings answers."""
    if settings["model_type"] not in ENCODERS:
        return "last"
    return "mean" if settings.get("classifier_pooling") == "mean" else "first"


def _pad_token(tokenizer: Any, settings: dict[str, Any]) -> int:
    """The config's padding token, or else the tokenizer's, or else the tokenizer's end mark."""
    for token in settings.get("pad_token_id"), tokenizer.pad_token_id, tokenizer.eos_token_id:
        if token is not None:
            return int(token)
    raise WorkbenchError("The tokenizer needs a pad_token.")


def as_transformers_reads(tokenizer: Any, settings: dict[str, Any]) -> Pieces:
    """The tokens that transformers gives to a classifier whose config has these settings."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        kind = type(tokenizer).__name__
        raise WorkbenchError(f"Expected a tokenizer, as AutoTokenizer gives, not {kind}.")
    pad = _pad_token(tokenizer, settings)
    single = _frame_around(tokenizer, "a")
    pair = _frame_around(tokenizer, "a", "b")
    max_length = _context_length(settings, tokenizer) - len(single.opening) - len(single.closing)
    readout = readout_of(settings)
    is_decoder = readout == "last"
    # A tokenizer that marks segments gives type 1 to the tokens of a pair's second text.
    has_segments = not is_decoder and 1 in tokenizer("a", "b").get("token_type_ids", ())

    # A decoder answers at the last token that is not the padding which its config names.
    skips_padding = is_decoder and settings.get("pad_token_id") is not None
    closing = list(single.closing)
    while skips_padding and closing and closing[-1] == pad:
        closing.pop()
    return Pieces(
        max_length=max_length,
        tokenizer=tokenizer.backend_tokenizer.to_str(),
        opening=tuple(single.opening),
        closing=tuple(closing),
        pad=pad,
        hub_vocab=settings["vocab_size"],
        verbatim=True,
        between=tuple(pair.between),
        has_segments=has_segments,
        readout=readout,
        cuts_start=tokenizer.truncation_side == "left",
        skips_padding=skips_padding,
        reads_pairs=pair.opening == single.opening and pair.closing == single.closing,
    )


def base_tokenizer(base: Base) -> Any:
    folder = folder_of(base)
    if not has_tokenizer(folder):  # Adapters may have been saved without one.
        folder = folder_under_adapters(folder)
    return read_tokenizer(folder)


def base_alphabet(base: Base) -> Pieces:
    """The tokens that a run which tunes this base reads.

    An encoder or a classifier keeps its own frame. Any other decoder gets its start mark (or else
    its end mark), the text, and its end mark, at which it answers.
    """
    tokenizer = base_tokenizer(base)
    settings = settings_in(folder_of(base))
    if base.is_encoder or base.classes:
        return as_transformers_reads(tokenizer, settings)
    end = tokenizer.eos_token_id
    if end is None:
        raise WorkbenchError(f"The tokenizer of {base.name!r} has no end mark to read answers at.")
    start = end if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    return Pieces(
        max_length=base.n_ctx - 2,  # The two marks take a position each.
        tokenizer=tokenizer.backend_tokenizer.to_str(),
        opening=(start,),
        closing=(end,),
        pad=end,
        hub_vocab=settings["vocab_size"],
    )


def require_known_script(base: Base, pieces: Pieces, train: Split) -> None:
    """Refuse a model that would read much of the text as one unknown token."""
    unknown_token = base_tokenizer(base).unk_token_id  # If it is None, no token equals it.
    batch = pieces.batch(sampled(train, _N_TEXTS_CHECKED))
    frame: Sequence[int] = [*pieces.opening, *pieces.closing]
    own_tokens = batch.ids[batch.mask & ~np.isin(batch.ids, frame)]
    share = np.mean(own_tokens == unknown_token) if len(own_tokens) else 0
    if share > _MAX_UNKNOWN_SHARE:
        raise WorkbenchError(
            f"{base.name!r} does not know {share:.0%} of the pieces of these texts. As "
            f"`pretrained=`, give a model of their language, such as {MULTILINGUAL_ENCODER}."
        )
