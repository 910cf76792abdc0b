"""A report's figures, each with the call that draws it and the numbers behind it."""

import html
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.report.estimates import Estimate, as_table
from workbench.viz.layout import wrap

_CONVENTIONS = {getattr(analysis, name): name for name in ("ID_TYPED", "OOD_TYPED", "WORKSHOP")}


class Named(NamedTuple):
    """An argument, and the code that gives it. With no code, it only saves work, and is unsaid."""

    code: str
    value: Any

    def query(self, expression: str) -> "Named":
        return Named(f"{self.code}.query({expression!r})", self.value.query(expression))


def _named(value: Any) -> Named:
    if isinstance(value, analysis.Convention):
        return Named(f"wb.analysis.{_CONVENTIONS[value]}", value)
    return value if isinstance(value, Named) else Named(repr(value), value)


def plain(text: str) -> str:
    """What plotly shows for its markup."""
    return html.unescape(wrap(text, 10_000))


@dataclass
class Plate:
    call: str
    figure: go.Figure
    estimates: list[Estimate] = field(default_factory=list)
    rows: pd.DataFrame | None = None
    """What is drawn, where the figure has no statistic to give."""

    @property
    def table(self) -> pd.DataFrame:
        return as_table(self.estimates) if self.rows is None else self.rows

    @property
    def why_empty(self) -> str:
        """Empty if the figure has data."""
        return "" if self.figure.data else plain(self.figure.layout.annotations[-1].text)

    def of(self, numbers: list[Estimate] | pd.DataFrame) -> "Plate":
        if isinstance(numbers, pd.DataFrame):
            return Plate(self.call, self.figure, rows=numbers)
        return Plate(self.call, self.figure, numbers)


def draw(function: Callable[..., go.Figure], *arguments: Any, **options: Any) -> Plate:
    """Call a figure's function, and write that call down."""
    given, keyed = list(map(_named, arguments)), {k: _named(v) for k, v in options.items()}
    words = [a.code for a in given] + [f"{k}={a.code}" for k, a in keyed.items() if a.code]
    home = "figures" if "papers" in function.__module__ else "wb.viz"
    figure = function(*(a.value for a in given), **{k: a.value for k, a in keyed.items()})
    return Plate(f"{home}.{function.__name__}({', '.join(words)})", figure)
