"""The head types of the two papers."""

from workbench.data.head_types import HeadType
from workbench.tasks.brackets.rules import violations


def _non_violations(string: str) -> list[bool]:
    return [not mark for mark in violations(string)]


def _like_the_last(string: str) -> list[bool]:
    """The violations if the last position is one, and otherwise the other positions."""
    marks = violations(string)
    return [mark == marks[-1] for mark in marks]


def _opens(string: str) -> list[bool]:
    return [symbol == "(" for symbol in string]


def _closes(string: str) -> list[bool]:
    return [symbol == ")" for symbol in string]


HEAD_TYPES = (
    HeadType("violation", violations),
    HeadType("non_violation", _non_violations),
    HeadType("hierarchical", violations, either_way=True),
    HeadType("twin_matching", _like_the_last),
    HeadType("open", _opens),
    HeadType("close", _closes),
)
