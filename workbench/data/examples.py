"""An example is what a classifier is given: one text, or a pair of texts."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    import pandas as pd

Example = str | tuple[str, str]
FIELD_MARK = " ‖ "
"""Stands between the texts of a pair, wherever the two must be shown or typed on one line."""
UNNAMED_FIELDS = "the first text", "the second text"


def fields_of(example: Example) -> tuple[str, ...]:
    """The example's texts: one, or the two of a pair."""
    return (example,) if isinstance(example, str) else example


def each_field(change: Callable[[str], str], example: Example) -> Any:
    """The example, with each of its texts changed."""
    return change(example) if isinstance(example, str) else tuple(map(change, example))


def with_field(pair: Example, field: int, text: str) -> tuple[str, str]:
    """The pair, with its first text (`field` 0) or its second (1) replaced."""
    return (text, pair[1]) if field == 0 else (pair[0], text)


def on_one_line(example: Example) -> str:
    return FIELD_MARK.join(fields_of(example))


def n_characters(example: Example) -> int:
    return sum(map(len, fields_of(example)))


def pair_from_line(line: str) -> tuple[str, str]:
    """The inverse of `on_one_line`. Without the mark, the second text is empty."""
    first, _, second = line.partition(FIELD_MARK)
    return first, second


def are_pairs(examples: Iterable[Example]) -> bool:
    """Whether the first example is a pair, since the kinds never mix. False if there is none."""
    return isinstance(next(iter(examples), ""), tuple)


def as_column(examples: Iterable[Example]) -> np.ndarray:
    """A flat array. NumPy and pandas would otherwise spread pairs over two columns."""
    return np.fromiter(examples, object)


def string_index(examples: Iterable[Example]) -> "pd.Index":
    """An index named `string`, for a table with a row for each example. A pair is one entry."""
    import pandas as pd  # The process that compiles the kernel would otherwise load pandas.

    return pd.Index(list(examples), name="string", tupleize_cols=False)


def _as_example(index: int, item: object) -> Example:
    if isinstance(item, str):
        return str(item)
    match item:
        case [str(first), str(second)]:
            return str(first), str(second)
    raise WorkbenchError(f"Item {index} is {item!r:.80}, which is not a string or a pair of them.")


def as_examples(examples: object) -> list[Any]:
    """The one check that an argument is several strings, or several pairs. A `Split` will do."""
    if isinstance(examples, str):
        raise WorkbenchError(f"Expected a list of strings, not one string: pass [{examples!r}].")
    if not isinstance(examples, Iterable) or getattr(examples, "ndim", 1) != 1:
        kind = type(examples).__name__
        raise WorkbenchError(f"Expected a list of strings or one column of a table, not {kind}.")
    result = [_as_example(index, item) for index, item in enumerate(examples)]
    if len(set(map(type, result))) > 1:
        raise WorkbenchError("Some of the examples are single texts and some are pairs.")
    return result
