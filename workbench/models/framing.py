"""How a pretrained model's tokenizer frames a text or a pair, as `Pieces`."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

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
    read_json,
    read_tokenizer,
)

_MAX_UNKNOWN_SHARE = 0.2
"""English text has well under 1% of pieces that a model does not know. Text in a script that it was
not trained on has half or more."""
_N_TEXTS_CHECKED = 500


def _added_tokens(tokenizer: Any, *texts: str) -> list[list[int]]:
    """What the tokenizer puts before these texts, between them, and after them."""
    framed = tokenizer.backend_tokenizer.encode(*texts)
    added: list[list[int]] = [[] for _ in range(len(texts) + 1)]
    place = 0
    tokens = zip(framed.ids, framed.sequence_ids, framed.attention_mask, strict=True)
    for text, run in groupby(tokens, key=lambda token: token[1]):
        if text is None:
            added[place] = [token for token, _, is_real in run if is_real]
        else:
            place = text + 1
    return added


def _context_length(settings: dict[str, Any], tokenizer: Any) -> int:
    positions = settings.get("n_positions") or settings["max_position_embeddings"]
    family = ENCODERS.get(settings["model_type"])
    if family and family.counts_from_padding:
        positions -= settings["pad_token_id"] + 1
    return int(min(positions, tokenizer.model_max_length))


def readout_of(settings: dict[str, Any]) -> Readout:
    if settings["model_type"] not in ENCODERS:
        return "last"
    return "mean" if settings.get("classifier_pooling") == "mean" else "first"


def as_transformers_reads(tokenizer: Any, settings: dict[str, Any]) -> Pieces:
    """The tokens that transformers gives to a classifier whose config has these settings."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        kind = type(tokenizer).__name__
        raise WorkbenchError(f"Expected a tokenizer, as AutoTokenizer gives, not {kind}.")
    pads = settings.get("pad_token_id"), tokenizer.pad_token_id, tokenizer.eos_token_id
    pad = next((token for token in pads if token is not None), None)
    if pad is None:
        raise WorkbenchError("The tokenizer needs a pad_token.")
    opening, closing = _added_tokens(tokenizer, "a")
    pair_opening, between, pair_closing = _added_tokens(tokenizer, "a", "b")
    reads_pairs = (pair_opening, pair_closing) == (opening, closing)
    max_length = _context_length(settings, tokenizer) - len(opening) - len(closing)

    # A decoder answers at the last token that is not the padding which its config names.
    readout = readout_of(settings)
    skips_padding = readout == "last" and settings.get("pad_token_id") is not None
    while skips_padding and closing[-1:] == [pad]:
        closing.pop()
    return Pieces(
        max_length,
        tokenizer.backend_tokenizer.to_str(),
        opening=tuple(opening),
        closing=tuple(closing),
        pad=pad,
        hub_vocab=settings["vocab_size"],
        verbatim=True,
        between=tuple(between),
        reads_pairs=reads_pairs,
        has_segments=readout != "last" and 1 in tokenizer("a", "b").get("token_type_ids", ()),
        readout=readout,
        cuts_start=tokenizer.truncation_side == "left",
        skips_padding=skips_padding,
    )


def base_tokenizer(base: Base) -> Any:
    folder = folder_of(base)
    return read_tokenizer(folder if has_tokenizer(folder) else folder_under_adapters(folder))


def base_alphabet(base: Base) -> Pieces:
    """The tokens that a run reads.

    An encoder or a classifier keeps its own frame. Any other decoder gets its start mark (or else
    its end mark), the text, and its end mark, at which it answers.
    """
    tokenizer = base_tokenizer(base)
    settings = read_json(folder_under_adapters(folder_of(base)) / "config.json")
    if base.is_encoder or base.classes:
        return as_transformers_reads(tokenizer, settings)
    end = tokenizer.eos_token_id
    if end is None:
        raise WorkbenchError(f"The tokenizer of {base.name!r} has no end mark to read answers at.")
    start = end if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    definition = tokenizer.backend_tokenizer.to_str()
    return Pieces(base.n_ctx - 2, definition, (start,), (end,), end, settings["vocab_size"])


def require_known_script(base: Base, pieces: Pieces, train: Split) -> None:
    """Refuse a model that would read much of the text as one unknown token."""
    unknown = base_tokenizer(base).unk_token_id
    batch = pieces.batch(sampled(train, _N_TEXTS_CHECKED))
    frame: Sequence[int] = [*pieces.opening, *pieces.closing]
    own_tokens = batch.ids[batch.mask & ~np.isin(batch.ids, frame)]
    share = np.mean(own_tokens == unknown) if len(own_tokens) else 0
    if share > _MAX_UNKNOWN_SHARE:
        raise WorkbenchError(
            f"{base.name!r} does not know {share:.0%} of the pieces of these texts. As "
            f"`pretrained=`, give a model of their language, such as {MULTILINGUAL_ENCODER}."
        )
