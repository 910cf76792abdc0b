"""The words of a text, in any script.

Chinese, Japanese and Thai put no spaces between words. There each character counts as a word, so
a text reads the same whether or not someone has put spaces into it.
"""

import regex

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
"""A pattern for one character of a script without spaces."""
SPACED_LETTER = rf"[\w--{UNSPACED}]"

_UNSPACED = regex.compile(UNSPACED)
_WORD_OR_MARK = regex.compile(rf"{SPACED_LETTER}+|\S", regex.V1)
_WHOLE_WORD = regex.compile(
    rf"{SPACED_LETTER}+(?:['\u2019-]{SPACED_LETTER}+)*|(\p{{P}})\1*|(?!\s)\X", regex.V1
)
_CHUNK = regex.compile(rf"[\S--{UNSPACED}]+|\S", regex.V1)
# Such a script's characters, with its punctuation and the full-width forms.
_WIDE = rf"[{UNSPACED}\u3000-\u303f\uff00-\uffef]"
_NEEDLESS_SPACE = regex.compile(rf"(?<={_WIDE}) (?={_WIDE})", regex.V1)
# After punctuation, which needs no space if it is full-width, or before a conjunction.
_CLAUSE_END = regex.compile(
    r"(?<=[.!?;,])\s+|(?<=[\u3002\uff01\uff1f\uff1b\uff0c])|\s+(?=(?:but|and|while)\s)"
)


def has_unspaced_script(text: str) -> bool:
    return _UNSPACED.search(text) is not None


def is_unspaced(text: str) -> bool:
    """Whether the text has a script without spaces, and no space between two such characters."""
    return has_unspaced_script(text) and not _NEEDLESS_SPACE.search(text)


def full_stop_for(text: str) -> str:
    return "\u3002" if has_unspaced_script(text) else "."


def clauses_of(text: str) -> list[str]:
    """The text, split after the marks that end a clause, and before "but", "and" or "while"."""
    return [clause for clause in _CLAUSE_END.split(text) if clause]


def words_of(text: str) -> list[str]:
    """The text's words, in lower case. Each mark of punctuation is a word of its own."""
    return list(_WORD_OR_MARK.findall(text.lower()))


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each word, run of one mark, or emoji starts and stops. "Isn't" is one word."""
    return [match.span() for match in _WHOLE_WORD.finditer(text)]


def chunks_of(text: str) -> list[str]:
    """The words as they are written, each with the punctuation that touches it.

    In a script without spaces, each character is a chunk by itself.
    """
    return list(_CHUNK.findall(text)) if has_unspaced_script(text) else text.split()


def joined(*parts: str) -> str:
    """The parts as one text, with a space between them where their script has spaces.

    Spaces between the characters of a script without spaces are dropped within the parts too.
    """
    stripped = [part.strip() for part in parts]
    spaced = " ".join(part for part in stripped if part)
    return str(_NEEDLESS_SPACE.sub("", spaced))
