"""The three rules that label a bracket string, and which of them a model follows."""

from collections.abc import Callable
from itertools import accumulate

from workbench.errors import WorkbenchError

RULE_NAMES = ("equal-count", "first-symbol", "intermediate", "nested", "unconverged")
CONVERGED = 0.99
"""The ID accuracy below which a model has no rule."""
FIRST_SYMBOL_AGREEMENT = 0.95
EQUAL_COUNT_AT_MOST = 0.2
NESTED_AT_LEAST = 0.8

_STEP = {"(": 1, ")": -1}


def depths(string: str) -> list[int]:
    """Opens minus closes, up to and including each position."""
    try:
        return list(accumulate(_STEP[symbol] for symbol in string))
    except KeyError as error:
        raise WorkbenchError(f"{string!r} holds {error}, which is not a bracket.") from None


def violations(string: str) -> list[bool]:
    """Whether each position has negative depth."""
    return [depth < 0 for depth in depths(string)]


def equal_count(string: str) -> bool:
    """EQUAL-COUNT: as many opens as closes."""
    return not string or depths(string)[-1] == 0


def nested(string: str) -> bool:
    """NESTED: equal counts and no violation."""
    return equal_count(string) and not any(violations(string))


def first_symbol(string: str) -> bool:
    """FIRST-SYMBOL: the string starts with an open bracket."""
    return string.startswith("(")


RULES: dict[str, Callable[[str], bool]] = {
    "equal-count": equal_count,
    "nested": nested,
    "first-symbol": first_symbol,
}


def rule_of(id_accuracy: float, ood_accuracy: float, first_symbol_agreement: float) -> str:
    """Name a model's rule.

    OOD accuracy is the share of OOD strings called False. FIRST-SYMBOL is recognised by the
    judgments themselves, because other behaviour can land on the same accuracy.
    """
    if not id_accuracy >= CONVERGED:
        return "unconverged"
    if first_symbol_agreement >= FIRST_SYMBOL_AGREEMENT:
        return "first-symbol"
    if ood_accuracy <= EQUAL_COUNT_AT_MOST:
        return "equal-count"
    if ood_accuracy >= NESTED_AT_LEAST:
        return "nested"
    return "intermediate"
