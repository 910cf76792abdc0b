"""A report's figures, each with the call that draws it and the numbers behind it."""

import html
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.report.estimates import Estimate, as_table
from workbench.viz.layout import wrap

_CONVENTION_NAMES = {
    analysis.ID_TYPED: "ID_TYPED",
    analysis.OOD_TYPED: "OOD_TYPED",
    analysis.WORKSHOP: "WORKSHOP",
}
_ONE_LINE = 10_000
"""A width, in characters, at which no text is wrapped."""


class ValueWithCode(NamedTuple):
    """A value for a figure's function, and the code that stands for it in the printed call."""

    code: str
    value: Any

    def query(self, expression: str) -> "ValueWithCode":
        """Some of the runs, where the value is a population."""
        return ValueWithCode(f"{self.code}.query({expression!r})", self.value.query(expression))


def precomputed(table: pd.DataFrame | None) -> ValueWithCode:
    """A keyword argument that only saves the figure some work, and so is left out of the call."""
    return ValueWithCode(code="", value=table)  # `draw` prints no keyword whose code is empty.


def _as_argument(value: Any) -> ValueWithCode:
    """The value with its code. A convention must be one of the three that have names."""
    if isinstance(value, ValueWithCode):
        return value
    if isinstance(value, analysis.Convention):
        return ValueWithCode(f"wb.analysis.{_CONVENTION_NAMES[value]}", value)
    return ValueWithCode(repr(value), value)


def plain(text: str) -> str:
    """Text that was prepared for plotly, without the escapes and the line breaks of `wrap`."""
    unwrapped = wrap(text, _ONE_LINE)  # Wrapping again undoes earlier line breaks.
    return html.unescape(unwrapped)


@dataclass
class Plate:
    """A figure as the page shows it: with its call, and with a table under it."""

    call: str
    figure: go.Figure
    estimates: list[Estimate] = field(default_factory=list)
    rows: pd.DataFrame | None = None
    """The rows that are drawn, for a figure with no statistic. If None, `estimates` are shown."""

    @property
    def table(self) -> pd.DataFrame:
        return as_table(self.estimates) if self.rows is None else self.rows

    @property
    def why_empty(self) -> str:
        """The reason that a figure with no data shows, or an empty string if it has data."""
        if self.figure.data:
            return ""
        reason = self.figure.layout.annotations[-1]  # `note_if_empty` adds it last.
        return plain(reason.text)

    def with_estimates(self, estimates: list[Estimate]) -> "Plate":
        return Plate(self.call, self.figure, estimates)

    def with_rows(self, rows: pd.DataFrame) -> "Plate":
        return Plate(self.call, self.figure, rows=rows)


Plates = Iterator[tuple[str, Plate]]
"""Figures, each with the key by which the templates place it and give it a caption."""


def draw(function: Callable[..., go.Figure], *arguments: Any, **options: Any) -> Plate:
    """Call a figure's function, and write that call down."""
    positional = [_as_argument(value) for value in arguments]
    keywords = {name: _as_argument(value) for name, value in options.items()}
    figure = function(
        *(argument.value for argument in positional),
        **{name: argument.value for name, argument in keywords.items()},
    )
    codes = [argument.code for argument in positional]
    codes += [f"{name}={argument.code}" for name, argument in keywords.items() if argument.code]
    module = "figures" if "papers" in function.__module__ else "wb.viz"
    return Plate(f"{module}.{function.__name__}({', '.join(codes)})", figure)
