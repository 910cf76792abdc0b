"""How much room plotly's text takes, and breaking it into lines."""

import html
import re
from collections.abc import Iterable

SIZE, LINE = 13, 17
"""Of ordinary type, and of a line of it, in pixels."""
_SOFT = " <br>"
"""A break that `wrap` made, and may unmake."""
_WORD = re.compile(r"(?:<[^>]*>|[^\s<])+")
_EMS = dict.fromkeys("fijlrt.,:;!'()[]-/ I", 0.31) | dict.fromkeys("mwMW%@", 0.88)


def width_of(text: object, size: float = SIZE) -> float:
    """Of the longest line, a little more than Helvetica needs."""
    lines = (html.unescape(re.sub("<[^>]*>", "", line)) for line in str(text).split("<br>"))
    ems = (sum(_EMS.get(c, 0.72 if c.isupper() else 0.57) for c in line) for line in lines)
    return size * max(ems)


def widest(texts: Iterable[object], size: float = SIZE) -> float:
    return max((width_of(text, size) for text in texts), default=0)


def lines_in(*texts: object) -> int:
    """In the tallest of these texts."""
    return max((str(text).count("<br>") + 1 for text in texts if text), default=0)


def wrap(text: str, width: float, size: float = SIZE) -> str:
    """The text with breaks between words, in place of any that an earlier call made."""
    paragraphs = []
    for paragraph in text.replace(_SOFT, " ").split("<br>"):
        lines: list[str] = []
        for word in _WORD.findall(paragraph):
            if lines and width_of(f"{lines[-1]} {word}", size) <= width:
                lines[-1] += f" {word}"
            else:
                lines.append(word)
        paragraphs.append(_SOFT.join(lines))
    return "<br>".join(paragraphs)
