"""What an exhibit is, and the phrases that captions share. Captions are plain text."""

import html
from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd
import plotly.graph_objects as go

from workbench.analysis.stats import SEEDS
from workbench.population.population import Population
from workbench.viz.theme import COLUMN_TITLES, column_title, written


@dataclass
class Exhibit:
    key: str
    """Names its link and its table's file."""
    figure: go.Figure
    how: str
    """How to read the figure."""
    shows: str
    """What this population's figure shows, with numbers from `table`."""
    table: pd.DataFrame
    source: str = ""
    """A published figure that it redraws."""

    @property
    def title(self) -> str:
        return _plain(self.figure.layout.title.text)

    @property
    def why_empty(self) -> str:
        """Empty if the figure has data."""
        return "" if self.figure.data else _plain(self.figure.layout.annotations[-1].text)


@dataclass
class Section:
    key: str
    title: str
    introduction: str
    answer: str
    """What the section finds, in one sentence; empty if there is nothing to say."""
    exhibits: list[Exhibit] = field(default_factory=list)


def _plain(text: str) -> str:
    return html.unescape(text.replace(" <br>", " "))


def column_name(column: str) -> str:
    """Inside a sentence."""
    return "depth" if column == "n_layers" else _plain(column_title(column, lower=True))


def listed(lead: str, parts: Iterable[str], joint: str = "; ") -> str:
    """A sentence, or nothing if there are no parts. The last of several commas becomes "and"."""
    *some, last = list(parts) or [""]
    text = joint.join(some) + (" and " if joint == ", " else joint) * bool(some) + last
    return f"{lead}{text}." if text else ""


def counted(number: int, verb: str) -> str:
    """Such as `1 follows` and `3 follow`."""
    singular = {"are": "is", "have": "has"}.get(verb, f"{verb}s")
    return f"{number} {singular if number == 1 else verb}"


def with_interval(row: pd.Series, column: str, form: str = ".2f") -> str:
    """Such as `0.22 [-0.09, 0.54]`. An interval without width says nothing, and is left out."""
    if pd.isna(row[column]):
        return "undefined"
    ends = f" [{row['ci_low']:{form}}, {row['ci_high']:{form}}]"
    return f"{row[column]:{form}}" + ends * bool(row["ci_low"] < row["ci_high"])


def in_words(pop: Population, table: pd.DataFrame) -> pd.DataFrame:
    """The table with rules, head types and settings called what the figures call them."""
    named = [name for name in ("rule", "settled_rule", "head_type", "group") if name in table]
    table = table.assign(**{n: [written(v, pop.task) for v in table[n]] for n in named})
    if "factor" in table:
        table["factor"] = [COLUMN_TITLES.get(name, name) for name in table["factor"]]
    return table


def per_run(pop: Population, table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """These columns, after those that say which run a row is about."""
    which = [name for name in pop.factors if name in table and name not in SEEDS]
    return in_words(pop, table[list(dict.fromkeys(["run_id", *which, *columns]))])
