"""Attention as strips: a row for each head, and a column for each token of one example."""

from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from jaxtyping import Bool, Float
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from workbench.data.examples import FIELD_MARK, fields_of
from workbench.data.pieces import Pieces
from workbench.data.task import Profile, Task
from workbench.data.tokens import Alphabet
from workbench.viz.theme import ATTENTION_SCALE, GREY, NO_UPLOAD, TEMPLATE, colour, escape, label

_FLAT_SPREAD = 0.001
"""A head with less spread than this is called flat: the order of its weights means little."""
_FLAT_SHADE = 0.15
"""The darkest shade in the stretched strip of a flat head."""
_NOTABLE_FRAME_SHARE = 0.5
"""A strip of symbols leaves out BOS and EOS, so its label says if they get this much weight."""
_TINY = 1e-30
"""Keeps a strip of zeros from dividing by zero."""
_MAX_LARGE_SYMBOLS = 24
"""More single characters than this do not fit side by side in large type."""

# Heights, in pixels.
_PROFILE_HEIGHT = 90
_STRIP_HEIGHT = 30
_LINE_HEIGHT = 14
_MIN_PLOT_HEIGHT = 80
_MARGINS_HEIGHT = 136


class Tokens(NamedTuple):
    """The tokens of one example, as figures write them."""

    names: list[str]
    is_frame: Bool[np.ndarray, "pos"]
    """True for the tokens that the tokenizer adds: before the text, after it, and inside a pair."""
    symbol_span: slice
    """The positions of what `Alphabet.split` gives, which is all but the opening and closing."""


def tokens_of(alphabet: Alphabet, example: Any) -> Tokens:
    """The example's tokens, with those that frame it."""
    opening, closing = alphabet.frame_labels
    symbols = alphabet.split(example)
    names = [*opening, *symbols, *closing]
    symbol_span = slice(len(opening), len(opening) + len(symbols))
    is_frame = np.ones(len(names), bool)
    is_frame[symbol_span] = False
    is_pair = len(fields_of(example)) == 2
    if is_pair:
        word_places, _ = alphabet.places(example)
        # The separator is part of no word, which a negative place means. The same mark inside one
        # of the texts does have a word.
        is_frame[symbol_span] = (word_places < 0) & (np.array(symbols, object) == FIELD_MARK)
        if alphabet.readout != "last":  # An encoder's separator has a name that its users know.
            ids = alphabet.encode([example])[0]
            for position in np.flatnonzero(is_frame[symbol_span]) + symbol_span.start:
                names[position] = alphabet.symbols[ids[position]]
    return Tokens(names, is_frame, symbol_span)


def reads_text(task: Task) -> bool:
    return isinstance(task.alphabet, Pieces)


def readout_name(alphabet: Alphabet) -> str:
    """What to call the place where a model answers."""
    opening, closing = alphabet.frame_labels
    if alphabet.readout == "mean":
        return "the average token"
    if alphabet.readout == "first":
        return opening[0] if opening else "the first token"
    return closing[-1] if closing else "the last token"


def token_axis(names: list[str], first: int = 0) -> dict[str, Any]:
    """Axis settings that write these tokens at `first`, `first + 1` and so on."""
    places = list(range(first, first + len(names)))
    return {"tickvals": places, "ticktext": list(map(escape, names)), "showgrid": False}


def _add_profile(figure: go.Figure, task: Task, profile: Profile, string: str) -> None:
    """Draw the profile in the figure's first row. Symbols are counted from 1."""
    values = np.array(list(profile.values(string)))
    places = np.arange(1, len(values) + 1)

    def add_markers(is_chosen: np.ndarray, name: str, paint: str) -> None:
        markers = go.Scatter(
            x=places[is_chosen].tolist(),
            y=values[is_chosen].tolist(),
            mode="markers",
            marker={"color": paint, "size": 9},
            name=name,
            zorder=1,
            hovertemplate="%{y}<extra></extra>",
        )
        figure.add_trace(markers, row=1, col=1)

    negative_name = label(profile.negative, task)
    is_negative = values < 0
    add_markers(is_negative, negative_name, colour(profile.negative, task))
    add_markers(~is_negative, f"no {negative_name}", GREY)
    figure.add_scatter(
        x=places.tolist(),
        y=values.tolist(),
        mode="lines",
        line={"color": GREY, "width": 1},
        hoverinfo="skip",
        showlegend=False,
    )
    name = escape(profile.name)
    lowest = min([0, *values.tolist()])
    highest = max([0, *values.tolist()])
    figure.update_yaxes(
        title=name[:1].upper() + name[1:],
        zeroline=True,
        zerolinecolor=GREY,
        tickvals=sorted({lowest, 0, highest}),
        tickformat=".3~r",
        row=1,
    )
    figure.update_xaxes(visible=False, row=1)


class _Extremes(NamedTuple):
    """Each strip's lowest and highest weight on the example's own tokens."""

    low: Float[np.ndarray, "strip 1"]
    high: Float[np.ndarray, "strip 1"]

    @property
    def spread(self) -> Float[np.ndarray, "strip 1"]:
        """Highest minus lowest, as a share of the highest."""
        return 1 - self.low / self.high


def _extremes(weights: Float[np.ndarray, "strip pos"], tokens: Tokens) -> _Extremes:
    own = weights[:, ~tokens.is_frame]
    # With `initial`, an example that has no tokens of its own is no error, and `high` is never 0.
    low = own.min(1, keepdims=True, initial=1)
    high = own.max(1, keepdims=True, initial=_TINY)
    return _Extremes(low, high)


def _stretched(
    weights: Float[np.ndarray, "strip pos"], tokens: Tokens
) -> Float[np.ndarray, "strip pos"]:
    """Shades from 0 at a strip's lowest weight to 1 at its highest. The frame is left blank.

    A flat strip reaches only `_FLAT_SHADE`.
    """
    extremes = _extremes(weights, tokens)
    own_weights = np.where(tokens.is_frame, np.nan, weights)
    shades = (own_weights - extremes.low) / np.maximum(extremes.high - extremes.low, _TINY)
    return np.asarray(shades * np.where(extremes.spread < _FLAT_SPREAD, _FLAT_SHADE, 1))


def _strip_labels(
    names: list[str],
    weights: Float[np.ndarray, "strip pos"],
    tokens: Tokens,
    is_text: bool,
    stretch: bool,
) -> list[str]:
    """Each strip's name, followed by what its shades do not show.

    That is the spread, unless the shades are true weights; and the frame's share of the weight,
    always for text, and for symbols only if the share is large.
    """
    frame_names = [tokens.names[position].strip() for position in np.flatnonzero(tokens.is_frame)]
    frame = escape(" ".join(dict.fromkeys(frame_names)))
    frame_shares = weights[:, tokens.is_frame].sum(1)
    spreads = _extremes(weights, tokens).spread.ravel()
    labels = []
    for name, spread, frame_share in zip(names, spreads, frame_shares, strict=True):
        parts = [name]
        if stretch or not is_text:
            parts.append("flat" if spread < _FLAT_SPREAD else f"spread {spread:.1%}")
        if frame and (is_text or frame_share >= _NOTABLE_FRAME_SHARE):
            parts.append(f"{frame_share:.0%} on {frame}")
        labels.append(", ".join(parts))
    return labels


def _colour_axis(is_text: bool, stretch: bool) -> dict[str, Any]:
    """True weights on a bar from 0 to 1 for unstretched text; otherwise shades within each row."""
    scale: Any = ATTENTION_SCALE
    bar: dict[str, Any] = {"title": {"text": "Weight", "side": "right"}, "thickness": 12}
    if is_text and not stretch:
        # Darkness grows as the square root of the weight, so that a tenth can be seen.
        darknesses = np.linspace(0, 1, 11).tolist()
        paints = sample_colorscale(ATTENTION_SCALE, darknesses)
        scale = [[darkness**2, paint] for darkness, paint in zip(darknesses, paints, strict=True)]
    else:
        bar["tickvals"] = [0, 1]
        bar["ticktext"] = ["row's lowest" if stretch else "0", "row's highest"]
    return {"colorscale": scale, "cmin": 0, "cmax": 1, "colorbar": bar}


def strips_figure(
    title: str,
    task: Task,
    example: Any,
    names: list[str],
    weights: Float[np.ndarray, "strip pos"],
    stretch: bool,
) -> go.Figure:
    """A strip for each row of `weights`, under the task's profile if it has one.

    A row has a weight for every token, the frame included. For text the frame has columns, since
    many heads rest on it. For a task of symbols, only the symbols have columns.

    With `stretch`, each strip is shaded from its lowest weight to its highest, and the frame is
    blank. Without, text is shaded by true weight, and symbols from 0 to the strip's highest weight.
    """
    tokens = tokens_of(task.alphabet, example)
    is_text = reads_text(task)
    if stretch:
        shades = _stretched(weights, tokens)
    elif is_text:
        shades = weights
    else:
        shades = weights / _extremes(weights, tokens).high

    n_extra_lines = names[0].count("<br>")  # All the names have as many lines.
    strip_height = _STRIP_HEIGHT + _LINE_HEIGHT * n_extra_lines
    heights = [strip_height * len(names)]
    if task.profile:
        heights.insert(0, _PROFILE_HEIGHT)
    strips_row = len(heights)
    figure = make_subplots(
        rows=len(heights),
        cols=1,
        shared_xaxes=True,
        row_heights=heights,
        vertical_spacing=8 / sum(heights),
    )
    if task.profile:
        _add_profile(figure, task, task.profile, example)

    drawn_span = slice(0, len(tokens.names)) if is_text else tokens.symbol_span
    column_names = tokens.names[drawn_span]
    first_x = 1 + drawn_span.start - tokens.symbol_span.start  # The first symbol is at 1.
    labels = _strip_labels(names, weights, tokens, is_text, stretch)
    cells = go.Heatmap(
        z=shades[:, drawn_span],
        customdata=weights[:, drawn_span],
        x=list(range(first_x, first_x + len(column_names))),
        y=labels,
        coloraxis="coloraxis",
        xgap=1,
        ygap=3,
        hovertemplate="%{y}<br>weight %{customdata:.4f}<extra></extra>",
    )
    figure.add_trace(cells, row=strips_row, col=1)

    alphabet = task.alphabet
    is_crowded = alphabet.words or len(column_names) > _MAX_LARGE_SYMBOLS
    figure.update_xaxes(range=[first_x - 0.5, first_x + len(column_names) - 0.5])
    figure.update_xaxes(
        **token_axis(column_names, first_x),
        title=escape(f"Key: the {alphabet.unit} that {readout_name(alphabet)} attends to"),
        tickfont_size=13 if is_crowded else 17,
        row=strips_row,
    )
    figure.update_yaxes(
        type="category", categoryarray=labels, autorange="reversed", showgrid=False, row=strips_row
    )
    figure.layout.modebar.remove = NO_UPLOAD
    return figure.update_layout(
        template=TEMPLATE,
        title=title,
        height=_MARGINS_HEIGHT + max(sum(heights), _MIN_PLOT_HEIGHT),
        coloraxis=_colour_axis(is_text, stretch),
    )
