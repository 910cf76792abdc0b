"""The three rules that label a bracket string."""

from itertools import accumulate

from workbench.errors import WorkbenchError

_STEP = {"(": 1, ")": -1}


def _not_a_bracket(string: str, symbol: str) -> WorkbenchError:
    return WorkbenchError(f"{string!r} holds {symbol!r}, which is not a bracket.")


def depths(string: str) -> list[int]:
    """Opens minus closes, up to and including each position."""
    try:
        return list(accumulate(map(_STEP.__getitem__, string)))
    except KeyError as error:
        raise _not_a_bracket(string, symbol=error.args[0]) from None


def violations(string: str) -> list[bool]:
    """Whether each position has negative depth."""
    return [depth < 0 for depth in depths(string)]


def equal_count(string: str) -> bool:
    """EQUAL-COUNT: as many opens as closes."""
    after_leading_brackets = string.lstrip("()")
    if after_leading_brackets:
        raise _not_a_bracket(string, symbol=after_leading_brackets[0])
    return 2 * string.count("(") == len(string)


def nested(string: str) -> bool:
    """NESTED: equal counts and no violation."""
    # Depth moves in steps of one, so the first violation is at -1, and the search stops there.
    return equal_count(string) and -1 not in accumulate(map(_STEP.__getitem__, string))


def first_symbol(string: str) -> bool:
    """FIRST-SYMBOL: the string starts with an open bracket."""
    return string.startswith("(")
