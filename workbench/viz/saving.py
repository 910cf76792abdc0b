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
_POINTS_PER_INCH = 72
_PIXELS_PER_INCH = 96
"""What SVG and PDF files take a pixel to be."""
_PRINT_DPI = 150
"""The resolution of a PNG at a column's width and at scale 1."""


class Drawable(Protocol):
    """Something that can draw itself as a figure, such as an explorer."""

    def figure(self) -> go.Figure: ...


def path_of(value: object, name: str) -> Path:
    """The value as a path, with `~` expanded. `name` is the argument's name, for the error."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise WorkbenchError(f"`{name}` must be a path, not {value!r:.60}.")
    return Path(value).expanduser()


def _pixel_width(figure: go.Figure, width: float | str) -> int:
    """The width to lay the figure out in, from a number of pixels or the name of a column width.

    A width that the figure has of its own overrides a number of pixels, but not a column's name.
    """
    if isinstance(width, str) and width in INCHES:
        # At this width, the theme's type comes out at `POINTS` once it is scaled to the column.
        font_size: float = TEMPLATE.layout.font.size
        return round(INCHES[width] * _POINTS_PER_INCH * font_size / POINTS)
    if not isinstance(width, Real) or not 200 <= width <= 10_000:
        raise WorkbenchError(
            f"`width` must be 200 to 10000 pixels, {' or '.join(map(repr, INCHES))}; not {width!r}."
        )
    pixels: float = figure.layout.width or width
    return round(pixels)


def laid_out(figure: go.Figure | Drawable, width: float | str = 900) -> go.Figure:
    """A copy of the figure as `save` draws it."""
    if not isinstance(figure, go.Figure | go.FigureWidget):
        draw = getattr(figure, "figure", None)
        if not callable(draw):
            raise WorkbenchError(f"Expected a figure or an explorer, not {type(figure).__name__}.")
        figure = draw()
    pixels = _pixel_width(figure, width)
    return for_width(go.Figure(figure), pixels).update_layout(width=pixels)


def _image_scale(kind: str, width: float | str, pixels: int, scale: float) -> float:
    """The factor from the figure's pixels to those of a file of this `kind`, such as `png`.

    `pixels` is the width that the figure was laid out in. Only a PNG is enlarged by `scale`.
    """
    if not isinstance(width, str):
        return scale if kind == "png" else 1
    dots_per_inch = scale * _PRINT_DPI if kind == "png" else _PIXELS_PER_INCH
    return INCHES[width] * dots_per_inch / pixels


def _image(figure: go.Figure, kind: str, scale: float) -> bytes:
    """A figure that has been laid out, as Chrome draws it."""
    import kaleido
    from kaleido.errors import ChromeNotFoundError

    layout = figure.layout
    options = {"format": kind, "scale": scale, "width": layout.width, "height": layout.height}
    try:
        # No figure needs MathJax, which would be fetched from the network.
        image = kaleido.calc_fig_sync(figure.to_dict(), opts=options, kopts={"mathjax": False})
    except ChromeNotFoundError:
        raise WorkbenchError(
            f"Saving a .{kind} needs Chrome or Chromium. Install one, or set BROWSER_PATH to it."
        ) from None
    return bytes(image)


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
            A figure's own `layout.width` overrides a number of pixels.
        scale: A PNG's pixels per pixel of `width`. At a column's width, 2 gives 300 per inch.
    """
    path = path_of(path, name="path")
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("png", "svg", "pdf", "html"):
        raise WorkbenchError(f"Cannot save {path}: use .png, .svg, .pdf or .html.")
    if not isinstance(scale, Real) or not 0 < scale <= 20:
        raise WorkbenchError(f"`scale` must be a number above 0, and at most 20; not {scale!r}.")
    drawn = laid_out(figure, width)
    if kind == "html":
        content = drawn.to_html(config=HTML_CONFIG, include_plotlyjs=True).encode()
    else:
        content = _image(drawn, kind, _image_scale(kind, width, drawn.layout.width, scale))
    write_atomically(path, content)
