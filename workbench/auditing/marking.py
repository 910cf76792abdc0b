"""Texts in stretches, so that a page can mark what an edit changed."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from workbench.auditing.cues.corpus import token_spans
from workbench.data.examples import Example, on_one_line

_CONTEXT = 90
"""Characters of a long text that are shown on each side of a change."""
_MAX_SHOWN_WHOLE = 300


class Stretch(NamedTuple):
    text: str
    is_changed: bool


def _unit_spans(text: str, by_character: bool) -> list[tuple[int, int]]:
    return [(place, place + 1) for place in range(len(text))] if by_character else token_spans(text)


def marked(example: Example, other_example: Example, by_character: bool = False) -> list[Stretch]:
    """All of `example`, with the tokens or characters marked that `other_example` lacks there.

    What only `other_example` has leaves no mark. A pair is put on one line.
    """
    text = on_one_line(example)
    other = on_one_line(other_example)
    spans = _unit_spans(text, by_character)
    units = [text[start:stop] for start, stop in spans]
    other_units = [other[start:stop] for start, stop in _unit_spans(other, by_character)]
    matcher = SequenceMatcher(a=other_units, b=units, autojunk=False)
    stretches = []
    shown_to = 0
    for change, _, _, first_unit, stop_unit in matcher.get_opcodes():
        if change in ("replace", "insert"):
            start, _ = spans[first_unit]
            _, end = spans[stop_unit - 1]
            stretches += [Stretch(text[shown_to:start], False), Stretch(text[start:end], True)]
            shown_to = end
    stretches.append(Stretch(text[shown_to:], False))
    return [stretch for stretch in stretches if stretch.text]


def shortened(stretches: Sequence[Stretch]) -> list[Stretch]:
    """The stretches, with the long ones of a long text cut down, whether changed or not.

    A cut stretch keeps each end at which it meets a neighbour. A lone stretch keeps its opening.
    """
    if sum(len(stretch.text) for stretch in stretches) <= _MAX_SHOWN_WHOLE:
        return list(stretches)
    result = []
    for place, (text, is_changed) in enumerate(stretches):
        if len(text) > 2 * _CONTEXT:
            keeps_opening = place > 0 or len(stretches) == 1
            keeps_closing = place < len(stretches) - 1
            opening = text[:_CONTEXT] if keeps_opening else ""
            closing = text[-_CONTEXT:] if keeps_closing else ""
            text = f"{opening} […] {closing}"
        result.append(Stretch(text, is_changed))
    return result
