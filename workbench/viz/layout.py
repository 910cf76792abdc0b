"""Suiting a figure to a width. Plotly places panels, ticks and legends, but wraps no text."""

import math
import re
import textwrap

import plotly.graph_objects as go

USUAL_WIDTH, NARROW = 900, 640
PANEL = "panel"
"""The name of an annotation that heads a panel."""
_LETTER, _LINE = 7, 17
"""The pixels that a character of ordinary type takes, across and down."""
_CHARACTER = r"(?:&#?\w+;|[^\s<>&])"


def wrap(text: str | None, characters: float) -> str:
    """The text in lines of about this length, in place of any that an earlier call made."""
    most = max(int(characters), 8)
    text = (text or "").replace(" <br>", " ").replace("\u200b<br>", "")
    if re.search(r"<\w+ ", text):  # A break could fall inside the tag.
        return text
    text = re.sub(rf"({_CHARACTER}{{{most}}})(?={_CHARACTER})", "\\1\u200b<br>", text)
    parts = (
        textwrap.wrap(part, most, break_long_words=False, break_on_hyphens=False)
        for part in text.split("<br>")
    )
    return "<br>".join(" <br>".join(lines) for lines in parts)


def _height(*texts: str) -> int:
    return _LINE * max((text.count("<br>") + 1 for text in texts if text), default=0)


def _panels(layout: go.Layout, room: float, tall: float) -> tuple[float, int]:
    """Put the panels in as few rows as fit. Gives their height, and that of their headings."""
    numbers = range(1, layout.meta["panels"] + 1)
    xs, ys = ([layout[f"{letter}axis{n}"] for n in numbers] for letter in "xy")
    shared = all(y.matches for y in ys[1:])
    gap = 20 if shared else 80
    least = max(130, *(72 * len(x.categoryarray or ()) for x in xs))
    rows = math.ceil(len(xs) / max((room + gap) // (least + gap), 1))
    columns = math.ceil(len(xs) / rows)
    wide, tall = (room + gap) / columns - gap, min(tall, 200) if rows > 1 else tall
    headings = [note for note in layout.annotations if note.name == PANEL]
    for heading in headings:
        heading.text = wrap(heading.text, wide / _LETTER + 1)
    for n, (x, y) in enumerate(zip(xs, ys, strict=True)):
        x.title.text = wrap(x.title.text, wide / _LETTER + 3)
        if shared and n:
            y.showticklabels = n % columns == 0 and ys[0].showticklabels is not False
            y.title.text = "" if n % columns else ys[0].title.text
        y.title.text = wrap(y.title.text, tall / _LETTER + 5)
    above = _height(*(heading.text for heading in headings))
    ticks = (str(tick) for x in xs for tick in x.categoryarray or x.ticktext or ["0"])
    between = 45 + above + _height(*ticks) + _height(*(x.title.text for x in xs))
    gaps = {"xgap": gap / (wide + gap), "ygap": between / (tall + between)}
    layout.grid = {"rows": rows, "columns": columns, "pattern": "independent", **gaps}
    return rows * (tall + between) - above - 20, above


def for_width(figure: go.Figure, width: float = USUAL_WIDTH) -> go.Figure:
    """Wrap the figure's text and its row of panels to this many pixels. Its height follows."""
    layout = figure.layout
    meta, height = layout.meta if isinstance(layout.meta, dict) else {}, layout.height or 420
    # A height that this function chose is undone first, and one that the user set is kept.
    tall = meta["plot"] if meta.get("height") == height else max(height - 130, 50)
    names = [trace.name for trace in figure.data if trace.name and trace.showlegend is not False]
    names = [] if layout.showlegend is False else names
    bar = any(layout.coloraxis.colorscale or ())
    below = width < NARROW or bar or layout.legend.orientation == "h"
    entry = 45 + _LETTER * max(map(len, names), default=0)
    labels = (len(line) for tick in layout.yaxis.categoryarray or () for line in tick.split("<br>"))
    left = 80 + _LETTER * max(labels, default=0)
    room = max(width - left - 130 * bar - entry * (bool(names) and not below), 100)
    body, above = _panels(layout, room, tall) if "panels" in meta else (tall + 60, 0)
    if names and below:
        at_foot = {"orientation": "h", "xref": "container", "x": 0.01, "xanchor": "left"}
        at_foot |= {"yref": "container", "y": 0, "yanchor": "bottom", "maxheight": 1000}
        layout.legend.update(at_foot, title_side="top")
        rows = math.ceil(len(names) / max(width // entry, 1))
        body += 10 + 20 * rows + _height(layout.legend.title.text)
    for note in layout.annotations:
        if note.name != PANEL:
            note.text = wrap(note.text, room / _LETTER)
    title, size = layout.title, 14 if width < NARROW else 16
    title.text = wrap(title.text, 1.9 * width / size)
    title.subtitle.text = wrap(title.subtitle.text, width / 6.2)
    top = 24 + 1.25 * _height(title.text) + _height(title.subtitle.text) + above
    layout.margin.t, layout.height = round(top), round(top + body)
    title.font.size, title.y = size, 1 - (size + 6) / layout.height
    layout.meta = meta | {"plot": tall, "height": layout.height}
    return figure
