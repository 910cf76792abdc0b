"""One look, and one colour per rule and head type, from Okabe and Ito's and Tol's safe palettes."""

import colorsys
import html
import itertools
from collections.abc import Iterable, Iterator

import pandas as pd
import plotly.graph_objects as go

from workbench.data.task import INTERMEDIATE, UNCONVERGED, Task
from workbench.tasks.lookup import find_task

INK = "#222222"
QUIET = "#666666"
GREY = "#999999"
FAINT = "#E8E8E8"
UNKNOWN = "unknown"
"""How a missing value is written."""
_FIRST_RULE = "#E69F00"
_SECOND_RULE = "#0072B2"
_GROUP_COLOURS = {
    INTERMEDIATE: GREY,
    UNCONVERGED: "#000000",
    "both": "#882255",
    "several": "#882255",
    "neither": "#A0A0A0",
    "none": "#A0A0A0",
}
"""For the groups of runs and heads that every task has."""
_SPARE = ("#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933", "#44AA99", "#661100")
LEVELS = ("#DDAA33", "#BB5566", "#004488", "#000000", "#66CCEE", "#228833")
"""For the levels of a setting, such as depth or decay."""
ACCURACY_SCALE = [[0, _SECOND_RULE], [0.5, "#C4C4C4"], [1, _FIRST_RULE]]
ATTENTION_SCALE = [[0, "#FFFFFF"], [1, "#332288"]]
SHARE_RANGE = (-0.04, 1.04)
"""For an axis from 0 to 1, with room for the points at its ends."""
COLUMN_TITLES = {
    "n_layers": "Layers",
    "n_heads": "Heads per layer",
    "weight_decay": "Weight decay",
    "learning_rate": "Learning rate",
    "d_model": "Width",
    "batch_size": "Batch size",
    "optimizer": "Optimiser",
    "schedule": "Schedule",
    "disambiguate": "Share of disambiguating examples",
    "init_seed": "Init seed",
    "shuffle_seed": "Shuffle seed",
    "id_accuracy": "ID accuracy",
    "ood_accuracy": "OOD accuracy",
    "rule": "Rule",
    "source": "Source",
    "run_origin": "Origin",
    "data_set": "Data set",
    "examples": "Examples",
    "tune_layers": "Layers tuned",
}

_AXIS = {
    "gridcolor": FAINT,
    "linecolor": GREY,
    "showline": True,
    "zeroline": False,
    "automargin": True,
    "ticks": "outside",
    "tickcolor": GREY,
    "title": {"standoff": 8, "font": {"size": 13}},
}
TEMPLATE = go.layout.Template(
    layout={
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 13, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "colorway": LEVELS,
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "title": {
            "x": 0.01,
            "xanchor": "left",
            "yanchor": "bottom",
            "font": {"size": 16},
            "subtitle": {"font": {"size": 12, "color": QUIET}},
        },
        "legend": {"title": {"font": {"size": 13}}, "tracegroupgap": 0},
        "coloraxis": {"colorbar": {"title": {"font": {"size": 13}}, "outlinewidth": 0}},
        "margin": {"l": 64, "r": 20, "t": 72, "b": 56},
        "hovermode": "closest",
        "height": 420,
    }
)
# Plotly's "Share chart" button uploads a figure's data. Both pages and figures turn it off.
HTML_CONFIG = {"displaylogo": False, "showSendToCloud": False}
NO_UPLOAD = ["sendChartToCloud"]


def escape(text: str) -> str:
    """The text in a form that plotly shows as it is.

    Plotly would otherwise read HTML, LaTeX between dollar signs, and templates such as `%{y}`.
    """
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def written(name: object, task: Task | None = None) -> str:
    """A rule, a head type or a value as plain text.

    A string gets its label in the task's `styles`, if it has one. The default task is brackets.
    """
    if isinstance(name, str):
        style = find_task(task).styles.get(name)
        return style.label if style else name
    if pd.isna(name):
        return UNKNOWN
    return f"{name:g}" if isinstance(name, float) else str(name)


def label(name: object, task: Task | None = None) -> str:
    """A rule, a head type or a value as `written` gives it, escaped for plotly."""
    return escape(written(name, task))


def column_title(column: str, lower: bool = False) -> str:
    """A column of `runs` in words, for plotly.

    With `lower`, a known column's title starts in lower case, unless it starts with an acronym.
    """
    if column not in COLUMN_TITLES:
        return escape(column)
    title = COLUMN_TITLES[column]
    starts_with_acronym = title[1].isupper()
    return title.lower() if lower and not starts_with_acronym else title


def endless(first: Iterable[str]) -> Iterator[str]:
    """These colours, and then others without end."""
    yield from first
    for number in itertools.count():
        hue = (0.8 + 0.381966 * number) % 1  # The golden angle keeps recent hues far apart.
        lightness = (0.55, 0.3, 0.7)[number % 3]
        channels = colorsys.hls_to_rgb(hue, lightness, 0.65)
        yield "#" + "".join(f"{round(255 * channel):02X}" for channel in channels)


def colours(names: Iterable[str], task: Task | None = None) -> dict[str, str]:
    """A colour for each name. The task's rules and head types always get the same colours, and
    other names, in order, get colours that nothing else has."""
    task = find_task(task)
    names = list(names)
    styled = {name: style.colour for name, style in task.styles.items()}
    rule_defaults = {task.first_rule: _FIRST_RULE, task.second_rule: _SECOND_RULE}
    by_name = {name: paint for name, paint in _GROUP_COLOURS.items() if name not in task.rules}
    by_name |= rule_defaults | styled
    taken = {paint.upper() for paint in by_name.values()}

    # A rule gives up its default colour if the task has chosen that colour for something else.
    chosen_by_task = {paint.upper() for paint in styled.values()}
    for rule, paint in rule_defaults.items():
        if rule not in styled and paint in chosen_by_task:
            del by_name[rule]

    spare = (paint for paint in endless(_SPARE) if paint not in taken)
    # The task's own names go first, so that their colours do not depend on `names`.
    for name in (*task.rule_names, *task.type_names, *names):
        if not by_name.get(name):
            by_name[name] = next(spare)
    return {name: by_name[name] for name in names}


def colour(name: str, task: Task | None = None) -> str:
    """The colour of one of a task's rules or head types. For other names, use `colours`."""
    return colours([name], task)[name]
