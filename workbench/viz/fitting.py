"""Laying a figure out for a width, so that no text is cut off or printed over other text.

Plotly neither wraps text nor moves panels. Here long text gets line breaks, a row of panels
becomes a grid, and in a narrow figure the legend and the colour bar go below the plot.
"""

import math
from typing import Any

import plotly.graph_objects as go

from workbench.viz.lettering import LINE, SIZE, lines_in, widest, width_of, wrap

PANEL = "panel"
"""The name of an annotation that heads a panel."""
USUAL_WIDTH, _NARROW, _LEAST_PANEL = 900, 640, 100
_TOP, _BOTTOM, _SLANT = 72, 56, 40
Part = dict[str, Any]


def _title(part: Part) -> str:
    return str(part.get("title", {}).get("text") or "")


def _wrap_title(part: Part, width: float, size: float = SIZE) -> int:
    if text := _title(part):
        part["title"]["text"] = wrap(text, width, size)
    return lines_in(_title(part))


def _ticks(axis: Part) -> list[object]:
    shown = axis.get("visible", True) and axis.get("showticklabels", True)
    return list(axis.get("ticktext") or axis.get("categoryarray") or ()) if shown else []


def _tick_size(axis: Part) -> float:
    return float(axis.get("tickfont", {}).get("size", SIZE))


def _level_room(axis: Part) -> float:
    """The width that an x axis needs to write its labels level."""
    widths = [width_of(text, _tick_size(axis)) for text in _ticks(axis)]
    pairs = map(sum, zip(widths, widths[1:] or widths, strict=False))
    return len(widths) * (max(pairs, default=0) / 2 + 3)


def _left_room(axis: Part) -> float:
    numbers = 34 * axis.get("showticklabels", True)
    return (
        14 + (widest(_ticks(axis), _tick_size(axis)) or numbers) + LINE * 1.5 * bool(_title(axis))
    )


def _fit_x(axis: Part, width: float) -> float:
    """Slant the labels if they would touch, and give the height that the axis then takes."""
    ticks, size = _ticks(axis), _tick_size(axis)
    height = 1.3 * size * max(lines_in(*ticks), 1)
    if ticks:
        steep = width / len(ticks) * math.sin(math.radians(_SLANT)) < height
        axis["tickangle"] = 0 if _level_room(axis) <= width else -90 if steep else -_SLANT
        angle = math.radians(-axis["tickangle"])
        height = height * math.cos(angle) + widest(ticks, size) * math.sin(angle)
    return 18 + height + LINE * _wrap_title(axis, width + 10)


def _fit_keys(layout: Part, names: list[str], width: float) -> tuple[float, float]:
    """Place the legend and the colour bar. Gives the room that they take at the right and below."""
    legend, bar = layout.setdefault("legend", {}), layout.get("coloraxis", {}).get("colorbar")
    right, below = 0.0, 0.0
    if bar is not None and width >= _NARROW:
        right = 70 + (widest(bar.get("ticktext", ())) or 30)
    elif bar is not None:
        below = 58 + LINE * bool(_title(bar))
        bar |= {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"}
        bar |= {"xanchor": "center", "lenmode": "pixels", "len": 0.62 * width, "tickangle": 0}
        bar.setdefault("title", {})["side"] = "bottom"
        if ticks := bar.get("ticktext"):
            bar["ticktext"] = [wrap(text, 0.7 * width / len(ticks)) for text in ticks]
            below += LINE * (lines_in(*bar["ticktext"]) - 1)
    if not names:
        return right, below
    entry, heading = widest(names) + 46, _title(legend)
    if width >= _NARROW and bar is None and legend.get("orientation") != "h":
        return max(entry, width_of(heading)) + 16, below
    in_one_row = sum(width_of(name) + 46 for name in names) < width - 20
    rows = 1 if in_one_row else math.ceil(len(names) / max((width - 20) // entry, 1))
    legend |= {"orientation": "h", "xref": "container", "x": 0.01, "xanchor": "left"}
    legend |= {"yref": "container", "yanchor": "bottom", "y": below / layout["height"]}
    legend |= {"maxheight": 1000, "tracegroupgap": 0}
    legend.setdefault("title", {})["side"] = "top"
    return right, below + 12 + rows * (3 + LINE * lines_in(*names)) + LINE * lines_in(heading)


def _fit_panels(layout: Part, count: int, room: float, plot: float) -> tuple[float, float, float]:
    """Put the panels in as few rows as fit. Gives the height of the headings, plots and x axes."""
    numbers = ["", *range(2, count + 1)]
    xs, ys = ([layout[f"{letter}axis{n}"] for n in numbers] for letter in "xy")
    headings = [a for a in layout.get("annotations", ()) if a.get("name") == PANEL]
    shared = all("matches" in y for y in ys[1:])
    gap = 18 if shared else 10 + max(map(_left_room, ys[1:]))
    least = max(_LEAST_PANEL, *map(_level_room, xs))
    rows = math.ceil(count / max((room + gap) // (least + gap), 1))
    columns = math.ceil(count / rows)
    wide = (room - gap * (columns - 1)) / columns
    for heading in headings:
        heading["text"] = wrap(heading["text"], wide + 10)
    above = LINE * lines_in(*(heading["text"] for heading in headings))
    below = max(_fit_x(x, wide) for x in xs)
    listed = len(_ticks(ys[0])) * 1.3 * _tick_size(ys[0]) * lines_in(*_ticks(ys[0]))
    tall = max(min(plot, 1.1 * wide, 190) if rows > 1 else min(plot, max(wide, 260)), listed)
    step = tall + below + above + 10
    whole = (rows - 1) * step + tall
    for n, (x, y) in enumerate(zip(xs, ys, strict=True)):
        row, column = divmod(n, columns)
        left, top = column * (wide + gap) / room, 1 - row * step / whole
        x["domain"] = [left, min(left + wide / room, 1)]
        y["domain"] = [max(top - tall / whole, 0), top]
        if shared and n:
            y["showticklabels"] = column == 0 and ys[0].get("showticklabels", True)
            y["title"] = {"text": "" if column else _title(ys[0])}
        _wrap_title(y, tall + 30)
        if len(headings) == count:
            headings[n] |= {"x": sum(x["domain"]) / 2, "y": top}
    return above, whole, below


def fit(figure: go.Figure, width: float = USUAL_WIDTH) -> go.Figure:
    """Change the figure's layout to suit this width in pixels. Its height follows."""
    layout = figure.layout.to_plotly_json()
    layout.pop("template", None)
    meta = layout["meta"] if isinstance(layout.get("meta"), dict) else {}
    height = layout.setdefault("height", 420)
    # A height that this function chose is undone first, and one that the user set is kept.
    plot = meta["plot"] if meta.get("height") == height else max(height - _TOP - _BOTTOM, 50)
    shown = [t.name for t in figure.data if getattr(t, "showlegend", None) is not False and t.name]
    names = shown if layout.get("showlegend", len(shown) > 1) else []
    right, keys = _fit_keys(layout, names, width)
    y_axes = [axis for name, axis in layout.items() if name.startswith("yaxis")]
    left = max(map(_left_room, y_axes[:1] if "panels" in meta else y_axes), default=50)
    room = max(width - max(left, 50) - max(right, 20) - 12, 60)
    if (bar := layout.get("coloraxis", {}).get("colorbar", {})).get("orientation") == "h":
        bar["x"] = (width / 2 - left) / room  # The middle of the figure, not of the plot.
    if "panels" in meta:
        headings, plots, axes = _fit_panels(layout, meta["panels"], room, plot)
    else:
        x_axes = [axis for name, axis in layout.items() if name.startswith("xaxis")]
        shares = (axis.get("domain", (0, 1)) for axis in x_axes)
        found = [_fit_x(x, room * (b - a)) for x, (a, b) in zip(x_axes, shares, strict=True)]
        headings, plots, axes = LINE * bool(layout.get("annotations")), plot, max(found, default=0)
    for note in layout.get("annotations", ()):
        if note.get("name") != PANEL and note.get("text"):
            note["text"] = wrap(note["text"], room)
    title, size = layout.setdefault("title", {}), 16 if width >= _NARROW else 14
    top = 14 + 1.3 * size * _wrap_title(layout, width - 20, size)
    if note := title.get("subtitle", {}).get("text"):
        title["subtitle"]["text"] = wrap(note, width - 20, 12)
        top += 8 + 15.6 * lines_in(title["subtitle"]["text"])
    top += headings + 8
    total = round(top + plots + axes + keys + 6)
    title |= {"font": {**title.get("font", {}), "size": size}, "yref": "container"}
    title |= {"y": 1 - (size + 6) / total, "yanchor": "bottom"}
    if layout["legend"].get("yref") == "container":
        layout["legend"]["y"] *= height / total
    layout["margin"] = {**layout.get("margin", {}), "t": round(top), "b": round(axes + 6)}
    layout |= {"height": total, "meta": meta | {"plot": plot, "height": total}}
    return figure.update_layout(layout, overwrite=True)
