"""Figures as files, at the sizes that papers use."""

import os
from numbers import Real
from pathlib import Path
from typing import Protocol

import plotly.graph_objects as go

from workbench.errors import WorkbenchError
from workbench.store.files import write_atomically
from workbench.viz.layout import for_width
from workbench.viz.theme import HTML_CONFIG, TEMPLATE

INCHES = {"one-column": 3.25, "two-column": 6.75}
POINTS = 7.5
"""The size of ordinary type in a figure that is saved at a column's width."""
_PIXELS_PER_INCH, _PRINT_DPI = 96, 150


class Drawable(Protocol):
    """Such as an explorer."""

    def figure(self) -> go.Figure: ...


def path_of(value: object, name: str) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise WorkbenchError(f"`{name}` must be a path, not {value!r:.60}.")
    return Path(value).expanduser()


def _sizes(figure: go.Figure, width: float | str) -> tuple[int, float | None]:
    """The width to lay the figure out in, in pixels, and its width on paper if it has one."""
    if isinstance(width, str) and width in INCHES:
        return round(INCHES[width] * 72 * TEMPLATE.layout.font.size / POINTS), INCHES[width]
    if not isinstance(width, Real) or not 200 <= width <= 10_000:
        raise WorkbenchError(
            f"`width` must be 200 to 10000 pixels, {' or '.join(map(repr, INCHES))}; not {width!r}."
        )
    return round(figure.layout.width or width), None


def laid_out(figure: go.Figure | Drawable, width: float | str = 900) -> go.Figure:
    """A copy of the figure as `save` draws it."""
    if not isinstance(figure, go.Figure | go.FigureWidget):
        if not callable(draw := getattr(figure, "figure", None)):
            raise WorkbenchError(f"Expected a figure or an explorer, not {type(figure).__name__}.")
        figure = draw()
    pixels, _ = _sizes(figure, width)
    return for_width(go.Figure(figure), pixels).update_layout(width=pixels)


def save(
    figure: go.Figure | Drawable,
    path: str | os.PathLike[str],
    width: float | str = 900,
    scale: float = 2,
) -> None:
    """Write a `.png`, `.svg` or `.pdf` (through Chrome or Chromium), or an offline `.html`.

    Text wraps, panels form rows and the legend moves to suit the width. The figure is unchanged.

    Args:
        figure: A plotly figure, or an explorer, which is saved as it stands.
        path: Its suffix chooses the format. SVG and PDF are vector files.
        width: In pixels; or `one-column` (3.25 inches) or `two-column` (6.75), with 7.5 point type.
        scale: A PNG's pixels per pixel of `width`. At a column's width, 2 gives 300 per inch.
    """
    path = path_of(path, "path")
    if (kind := path.suffix.lower().removeprefix(".")) not in ("png", "svg", "pdf", "html"):
        raise WorkbenchError(f"Cannot save {path}: use .png, .svg, .pdf or .html.")
    if not isinstance(scale, Real) or not 0 < scale <= 20:
        raise WorkbenchError(f"`scale` must be a number above 0, and at most 20; not {scale!r}.")
    drawn = laid_out(figure, width)
    if kind == "html":
        return write_atomically(path, drawn.to_html(HTML_CONFIG, include_plotlyjs=True).encode())

    import kaleido
    from kaleido.errors import ChromeNotFoundError

    pixels, inches = _sizes(drawn, width)
    if inches:
        scale = inches * (scale * _PRINT_DPI if kind == "png" else _PIXELS_PER_INCH) / pixels
    elif kind != "png":
        scale = 1
    options = {"format": kind, "scale": scale, "width": pixels, "height": drawn.layout.height}
    try:
        # Without MathJax, which no figure needs and which would be fetched from the network.
        image = kaleido.calc_fig_sync(drawn.to_dict(), opts=options, kopts={"mathjax": False})
    except ChromeNotFoundError:
        raise WorkbenchError(
            f"Saving a .{kind} needs Chrome or Chromium. Install one, or set BROWSER_PATH to it."
        ) from None
    write_atomically(path, image)
