"""One look, and one colour per rule and head type, from Okabe and Ito's and Tol's safe palettes."""

import colorsys
import html
import itertools
from collections.abc import Iterable, Iterator

import pandas as pd
import plotly.graph_objects as go

from workbench.data.task import INTERMEDIATE, UNCONVERGED, Task
from workbench.tasks.lookup import find_task

INK, QUIET, GREY, FAINT = "#222222", "#666666", "#999999", "#E8E8E8"
UNKNOWN = "unknown"
"""How a missing value is written."""
_FIRST_RULE, _SECOND_RULE = "#E69F00", "#0072B2"
_OURS = {INTERMEDIATE: GREY, UNCONVERGED: "#000000", "both": "#882255", "several": "#882255"}
_OURS |= dict.fromkeys(["neither", "none"], "#A0A0A0")
_SPARE = ("#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933", "#44AA99", "#661100")
LEVELS = ("#DDAA33", "#BB5566", "#004488", "#000000", "#66CCEE", "#228833")
"""For the levels of a setting, such as depth or decay."""
ACCURACY_SCALE = [[0, _SECOND_RULE], [0.5, "#C4C4C4"], [1, _FIRST_RULE]]
ATTENTION_SCALE = [[0, "#FFFFFF"], [1, "#332288"]]
SHARE_RANGE = (-0.04, 1.04)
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

_AXIS = {"gridcolor": FAINT, "linecolor": GREY, "showline": True, "zeroline": False}
_AXIS |= {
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
HTML_CONFIG, NO_UPLOAD = {"displaylogo": False, "showSendToCloud": False}, ["sendChartToCloud"]
"""Plotly's "Share chart" button uploads a figure's data. Both pages and figures turn it off."""


def escape(text: str) -> str:
    """Plotly reads HTML, LaTeX between dollar signs, and templates such as `%{y}`."""
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def written(name: object, task: Task | None = None) -> str:
    """A rule, a head type or a value as plain text. The task is by default the default one."""
    if isinstance(name, str):
        style = find_task(task).styles.get(name)
        return style.label if style else name
    return UNKNOWN if pd.isna(name) else f"{name:g}" if isinstance(name, float) else str(name)


def label(name: object, task: Task | None = None) -> str:
    """`written`, for plotly."""
    return escape(written(name, task))


def column_title(column: str, lower: bool = False) -> str:
    """What plotly calls a column of `runs`; with `lower`, inside a sentence."""
    if title := COLUMN_TITLES.get(column):
        return title.lower() if lower and not title[1].isupper() else title
    return escape(column)


def endless(first: Iterable[str]) -> Iterator[str]:
    """These colours, and then others. The golden angle keeps each far from the last few."""
    yield from first
    for n in itertools.count():
        parts = colorsys.hls_to_rgb((0.8 + 0.381966 * n) % 1, (0.55, 0.3, 0.7)[n % 3], 0.65)
        yield "#" + "".join(f"{round(255 * part):02X}" for part in parts)


def colours(names: Iterable[str], task: Task | None = None) -> dict[str, str]:
    """A colour for each name. The task's rules and head types always get the same ones, and other
    names, in order, get colours that nothing else has."""
    task, names = find_task(task), list(names)
    known = {task.first_rule: _FIRST_RULE, task.second_rule: _SECOND_RULE}
    known |= {name: style.colour for name, style in task.styles.items()}
    known = {name: c for name, c in _OURS.items() if name not in task.rules} | known
    taken = {paint.upper() for paint in known.values()}
    for name, paint in (task.first_rule, _FIRST_RULE), (task.second_rule, _SECOND_RULE):
        if name not in task.styles and paint in (s.colour.upper() for s in task.styles.values()):
            del known[name]
    spare = (paint for paint in endless(_SPARE) if paint not in taken)
    for name in (*task.rule_names, *task.type_names, *names):
        known[name] = known.get(name) or next(spare)
    return {name: known[name] for name in names}


def colour(name: str, task: Task | None = None) -> str:
    """The colour of one of a task's rules or head types. For other names, use `colours`."""
    return colours([name], task)[name]
