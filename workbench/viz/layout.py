"""Suiting a figure to a width. Plotly places panels, ticks and legends, but wraps no text.

All sizes here are in pixels. Text is not measured: its size is estimated from its length.
"""

import math
import re
import textwrap
from typing import Any, NamedTuple

import plotly.graph_objects as go

USUAL_WIDTH = 900
NARROW = 640
"""In a figure narrower than this, the legend goes below and the title is smaller."""
PANEL = "panel"
"""The name of an annotation that heads a panel."""

_LETTER_WIDTH = 7
_LINE_HEIGHT = 17
_MIN_LINE_LENGTH = 8
"""In characters. Shorter lines would break most words."""
_DEFAULT_HEIGHT = 420
_TITLES_HEIGHT = 130
"""What a figure's title and its x axis usually take of its height."""
_X_AXIS_HEIGHT = 60
_Y_AXIS_WIDTH = 80
_COLOUR_BAR_WIDTH = 130
_LEGEND_SYMBOL_WIDTH = 45
_LEGEND_ROW_HEIGHT = 20
_MIN_PLOT_WIDTH = 100
_MIN_PLOT_HEIGHT = 50
_MIN_PANEL_WIDTH = 130
_CATEGORY_WIDTH = 72
"""What each named place on an x axis needs, so that the names do not run together."""
_SHARED_AXIS_GAP = 20
"""The gap between panels that share a y axis, and so have no ticks between them."""
_STACKED_PANEL_HEIGHT = 200
"""The most that a panel takes where there are several rows of them."""
_PADDING_BETWEEN_ROWS = 45
"""The space between two rows of panels, besides what their ticks, titles and headings take."""
_PADDING_UNDER_LAST_ROW = 25
_LEGEND_PADDING = 10
_TITLE_PADDING = 24
_TITLE_LINE_SCALE = 1.25
"""A line of the title is this many times as tall as one of ordinary text."""
_NOTE_LETTER_WIDTH = 6.2
"""The note under the title is in smaller type."""

_CHARACTER = r"(?:&#?\w+;|[^\s<>&])"
"""One visible character of a word. It may be written as an HTML entity."""
# Our own line breaks differ from a plain <br>, so that they can be undone for another width.
_BREAK_AT_SPACE = " <br>"
_BREAK_IN_WORD = "\u200b<br>"


def wrap(text: str | None, characters: float) -> str:
    """The text in lines of about this many characters. An earlier call's breaks are undone first.

    None gives an empty string. Text that has an HTML tag with attributes is not broken.
    """
    length = max(int(characters), _MIN_LINE_LENGTH)
    text = (text or "").replace(_BREAK_AT_SPACE, " ").replace(_BREAK_IN_WORD, "")
    if re.search(r"<\w+ ", text):  # A break could fall inside this tag, among its attributes.
        return text
    start_of_long_word = rf"({_CHARACTER}{{{length}}})(?={_CHARACTER})"
    text = re.sub(start_of_long_word, rf"\1{_BREAK_IN_WORD}", text)
    paragraphs = []
    for paragraph in text.split("<br>"):
        lines = textwrap.wrap(paragraph, length, break_long_words=False, break_on_hyphens=False)
        paragraphs.append(_BREAK_AT_SPACE.join(lines))
    return "<br>".join(paragraphs)


def _text_height(*texts: str) -> int:
    """The height of the tallest of these texts."""
    return _LINE_HEIGHT * max((text.count("<br>") + 1 for text in texts if text), default=0)


class _Heights(NamedTuple):
    body: float
    """From the top of the first row of plots to the foot of the last row's x axis."""
    headings: int
    """Of the first row's headings, which stand above the body."""


def _label_shared_y_axis(y_axes: list[Any], n_columns: int) -> None:
    """Only the first panel of each row shows the ticks and the title of a shared y axis."""
    first = y_axes[0]
    for place, axis in enumerate(y_axes[1:], 1):
        starts_a_row = place % n_columns == 0
        axis.showticklabels = starts_a_row and first.showticklabels is not False
        axis.title.text = first.title.text if starts_a_row else ""


def _arrange_panels(layout: go.Layout, plot_width: float, plot_height: float) -> _Heights:
    """Put the panels in as few rows as fit, and wrap their headings and their axes' titles."""
    n_panels = layout.meta["panels"]  # `canvas` records it.
    x_axes = [layout[f"xaxis{number}"] for number in range(1, n_panels + 1)]
    y_axes = [layout[f"yaxis{number}"] for number in range(1, n_panels + 1)]
    shares_y = all(axis.matches for axis in y_axes[1:])
    column_gap = _SHARED_AXIS_GAP if shares_y else _Y_AXIS_WIDTH

    most_categories = max(len(axis.categoryarray or ()) for axis in x_axes)
    needed_width = max(_MIN_PANEL_WIDTH, _CATEGORY_WIDTH * most_categories)
    most_columns = max((plot_width + column_gap) // (needed_width + column_gap), 1)
    n_rows = math.ceil(n_panels / most_columns)
    n_columns = math.ceil(n_panels / n_rows)  # This makes the rows about equally full.
    panel_width = (plot_width + column_gap) / n_columns - column_gap
    panel_height = min(plot_height, _STACKED_PANEL_HEIGHT) if n_rows > 1 else plot_height

    # Each text may reach a few characters into the gaps beside its panel.
    headings = [note for note in layout.annotations if note.name == PANEL]
    for heading in headings:
        heading.text = wrap(heading.text, panel_width / _LETTER_WIDTH + 1)
    for axis in x_axes:
        axis.title.text = wrap(axis.title.text, panel_width / _LETTER_WIDTH + 3)
    if shares_y:
        _label_shared_y_axis(y_axes, n_columns)
    for axis in y_axes:
        axis.title.text = wrap(axis.title.text, panel_height / _LETTER_WIDTH + 5)

    ticks: list[str] = []
    for axis in x_axes:
        # An axis of numbers has one line of ticks, which "0" stands for.
        ticks += map(str, axis.categoryarray or axis.ticktext or ["0"])
    headings_height = _text_height(*(heading.text for heading in headings))
    x_titles_height = _text_height(*(axis.title.text for axis in x_axes))
    row_gap = _PADDING_BETWEEN_ROWS + headings_height + _text_height(*ticks) + x_titles_height
    layout.grid = {
        "rows": n_rows,
        "columns": n_columns,
        "pattern": "independent",
        "xgap": column_gap / (panel_width + column_gap),
        "ygap": row_gap / (panel_height + row_gap),
    }
    # No row follows the last, so its gap needs no room for headings, and less padding.
    spare_padding = _PADDING_BETWEEN_ROWS - _PADDING_UNDER_LAST_ROW
    body_height = n_rows * (panel_height + row_gap) - headings_height - spare_padding
    return _Heights(body_height, headings_height)


def _legend_entries(figure: go.Figure) -> list[str]:
    if figure.layout.showlegend is False:
        return []
    return [trace.name for trace in figure.data if trace.name and trace.showlegend is not False]


def _y_axis_width(layout: go.Layout) -> int:
    """The room left of the plots. It grows where the y axis has names for ticks."""
    lines = [line for tick in layout.yaxis.categoryarray or () for line in tick.split("<br>")]
    return _Y_AXIS_WIDTH + _LETTER_WIDTH * max(map(len, lines), default=0)


def _put_legend_below(layout: go.Layout, n_entries: int, entries_per_row: float) -> int:
    """Move the legend to the foot of the figure. Returns the legend's height there."""
    layout.legend.update(
        orientation="h",
        xref="container",
        x=0.01,
        xanchor="left",
        yref="container",
        y=0,
        yanchor="bottom",
        maxheight=1000,  # Plotly would otherwise make a long legend scroll.
        title_side="top",
    )
    n_rows = math.ceil(n_entries / max(entries_per_row, 1))
    return _LEGEND_PADDING + _LEGEND_ROW_HEIGHT * n_rows + _text_height(layout.legend.title.text)


def _fit_title_and_height(layout: go.Layout, width: float, heights: _Heights) -> None:
    """Wrap the title and the note under it, and make the figure tall enough for them."""
    title = layout.title
    font_size = 14 if width < NARROW else 16
    title.font.size = font_size
    # A letter is a little over half as wide as its font's size.
    title.text = wrap(title.text, 1.9 * width / font_size)
    title.subtitle.text = wrap(title.subtitle.text, width / _NOTE_LETTER_WIDTH)
    text_height = _TITLE_LINE_SCALE * _text_height(title.text) + _text_height(title.subtitle.text)
    top_margin = _TITLE_PADDING + text_height + heights.headings
    layout.margin.t = round(top_margin)
    layout.height = round(top_margin + heights.body)
    title_baseline = font_size + 6  # In pixels from the top.
    title.y = 1 - title_baseline / layout.height


def for_width(figure: go.Figure, width: float = USUAL_WIDTH) -> go.Figure:
    """Wrap the figure's text and its row of panels to this many pixels. The height follows.

    The figure is changed in place, though its own `width` is not set. It can be fitted again to
    another width.
    """
    layout = figure.layout
    meta = layout.meta if isinstance(layout.meta, dict) else {}
    height = layout.height or _DEFAULT_HEIGHT
    if meta.get("height") == height:  # An earlier call chose this height, and not the user.
        plot_height = meta["plot"]
    else:
        plot_height = max(height - _TITLES_HEIGHT, _MIN_PLOT_HEIGHT)

    entries = _legend_entries(figure)
    entry_width = _LEGEND_SYMBOL_WIDTH + _LETTER_WIDTH * max(map(len, entries), default=0)
    has_colour_bar = any(layout.coloraxis.colorscale or ())
    legend_goes_below = width < NARROW or has_colour_bar or layout.legend.orientation == "h"

    plot_width = width - _y_axis_width(layout)
    if has_colour_bar:
        plot_width -= _COLOUR_BAR_WIDTH
    if entries and not legend_goes_below:
        plot_width -= entry_width
    plot_width = max(plot_width, _MIN_PLOT_WIDTH)

    if "panels" in meta:
        heights = _arrange_panels(layout, plot_width, plot_height)
    else:  # The figure did not come from `canvas`.
        heights = _Heights(body=plot_height + _X_AXIS_HEIGHT, headings=0)
    if entries and legend_goes_below:
        legend_height = _put_legend_below(layout, len(entries), width // entry_width)
        heights = heights._replace(body=heights.body + legend_height)
    for note in layout.annotations:
        if note.name != PANEL:
            note.text = wrap(note.text, plot_width / _LETTER_WIDTH)
    _fit_title_and_height(layout, width, heights)
    # A later call starts from the same plot height, so that the figure does not grow each time.
    layout.meta = meta | {"plot": plot_height, "height": layout.height}
    return figure
