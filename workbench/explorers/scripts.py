"""The JavaScript of the explorers. It comes from installed packages, and needs no network."""

import json
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path

from plotly.offline import get_plotlyjs

ATTENTION = ("strips.js", "patterns.js", "causes.js", "panel.js", "boxes.js", "explorer.js")
"""What draws the attention explorer, in a notebook or in the exported page."""
_IN_PLACE_OF_THE_KERNEL = ("transformer.js", "pieces.js", "page_model.js", "local_model.js")
PAGE = ("dom.js", "libraries.js", "plot.js", *ATTENTION, *_IN_PLACE_OF_THE_KERNEL, "page.js")
"""All of our own script in the exported page."""


def static(*names: str) -> str:
    """Our files of these names, joined."""
    folder = files("workbench.explorers") / "static"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def circuitsvis() -> str:
    """A script that defines `CircuitsVis`."""
    bundle = distribution("circuitsvis").locate_file("circuitsvis/dist/cdn/iife.js")
    source = Path(str(bundle)).read_text(encoding="utf-8")
    without_source_map, _, _ = source.partition("//# sourceMappingURL")
    return without_source_map + "\n"


def plotly() -> str:
    """A script that defines `Plotly`."""
    module = f"(module) => {{\n{get_plotlyjs()}\nreturn module.exports; }}"
    return f"const Plotly = ({module})({{ exports: {{}} }});\n"


def widget(*names: str, library: str = "") -> str:
    """A widget's module. Its library is only text until a view needs it, so that it loads fast."""
    own_source = static("dom.js", "libraries.js", "kernel.js", *names)
    return f"const WB_SOURCE = {json.dumps(library)};\n{own_source}"
