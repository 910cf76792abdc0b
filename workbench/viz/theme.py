"""One look, and one colour per rule and head type, from Okabe and Ito's and Tol's safe palettes."""

import html
import os
import zlib
from pathlib import Path

import plotly.graph_objects as go

from workbench.errors import WorkbenchError
from workbench.population.files import write_atomically

INK, GREY, FAINT = "#222222", "#999999", "#E8E8E8"
_NAMED = {
    "equal-count": ("EQUAL-COUNT", "#0072B2"),
    "first-symbol": ("FIRST-SYMBOL", "#009E73"),
    "intermediate": ("intermediate", GREY),
    "nested": ("NESTED", "#E69F00"),
    "unconverged": ("unconverged", "#000000"),
    "hierarchical": ("hierarchical", "#CC79A7"),
    "violation": ("violation", "#D55E00"),
    "twin_matching": ("twin-matching", "#56B4E9"),
    "non_violation": ("non-violation", "#332288"),
    "open": ("open", "#117733"),
    "close": ("close", "#999933"),
    "both": ("both", "#882255"),
    "neither": ("neither", "#A0A0A0"),
    "none": ("none", "#A0A0A0"),
}
_SPARE = ("#AA4499", "#44AA99", "#661100", "#6699CC")
LEVELS = ("#DDAA33", "#BB5566", "#004488", "#000000", "#66CCEE", "#228833")
"""For the levels of a setting, such as depth or decay."""
ACCURACY_SCALE = [[0, _NAMED["equal-count"][1]], [0.5, "#C4C4C4"], [1, _NAMED["nested"][1]]]
ATTENTION_SCALE = [[0, "#FFFFFF"], [1, "#332288"]]
SHARE_RANGE = (-0.04, 1.04)
COLUMN_TITLES = {
    "n_layers": "Layers",
    "n_heads": "Heads per layer",
    "weight_decay": "Weight decay",
    "init_seed": "Init seed",
    "shuffle_seed": "Shuffle seed",
    "ood_accuracy": "OOD accuracy",
    "rule": "Rule",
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
        "title": {"x": 0.01, "xanchor": "left", "font": {"size": 16}},
        "legend": {"title": {"font": {"size": 13}}},
        "margin": {"l": 64, "r": 20, "t": 72, "b": 56},
        "hovermode": "closest",
        "height": 420,
    }
)


def label(name: object) -> str:
    """How a rule, a head type or a number is written. Plotly reads HTML, so users' is escaped."""
    if isinstance(name, float):
        return f"{name:g}"
    return _NAMED[name][0] if name in _NAMED else html.escape(str(name), quote=False)


def colour(name: str) -> str:
    """A rule's or head type's colour. A user's type gets one that depends on its name alone."""
    return _NAMED[name][1] if name in _NAMED else _SPARE[zlib.crc32(name.encode()) % len(_SPARE)]


def save(
    figure: go.Figure, path: str | os.PathLike[str], width: int = 900, scale: float = 2
) -> None:
    """Write a `.png`, `.svg` or `.pdf` (through Chrome or Chromium), or an offline `.html`."""
    path = Path(path).expanduser()
    kind = path.suffix.lower().removeprefix(".")
    if kind == "html":
        return write_atomically(path, figure.to_html(include_plotlyjs=True).encode())
    if kind not in ("png", "svg", "pdf"):
        raise WorkbenchError(f"Cannot save {path}: use .png, .svg, .pdf or .html.")

    import kaleido
    from kaleido.errors import ChromeNotFoundError

    size = {"width": figure.layout.width or width, "height": figure.layout.height or 420}
    options = {"format": kind, "scale": scale if kind == "png" else 1, **size}
    try:
        # Without MathJax, which no figure needs and which would be fetched from the network.
        image = kaleido.calc_fig_sync(figure.to_dict(), opts=options, kopts={"mathjax": False})
    except ChromeNotFoundError:
        raise WorkbenchError(
            f"Saving a .{kind} needs Chrome or Chromium. Install one, or set BROWSER_PATH to it."
        ) from None
    write_atomically(path, image)
