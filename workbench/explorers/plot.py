"""A plotly widget that a reload cannot empty, and that follows its box and the theme."""

from typing import Any

import anywidget
import plotly.graph_objects as go
import traitlets
from plotly.io.json import to_json_plotly

from workbench.explorers import scripts


class Plot(go.FigureWidget):
    """Plotly's own view gets each change as a message, and one that opens later has missed them.
    Ours draws the whole figure, which is the widget's state. It draws once a `Frame` is shown."""

    _esm = scripts.widget("plot.js", "plot_widget.js")
    drawn = traitlets.Unicode("null").tag(sync=True)
    _held = False

    def __init__(self) -> None:
        super().__init__()
        self.observe(self._publish)

    def replace(self, figure: go.Figure) -> None:
        """Redraw in place: a new widget for each update would never be freed."""
        with self.hold_sync():
            self._held = True
            self.data: Any = []
            self.layout = figure.layout
            self.add_traces(list(figure.data))
            self._held = False
            self._publish()

    def _publish(self, change: Any = None) -> None:
        if not self._held and (change is None or change.name != "drawn"):
            self.drawn = to_json_plotly({"data": list(self.data), "layout": self.layout})


class Frame(anywidget.AnyWidget):
    """Brings plotly.js, once for all the plots, and says when the kernel is gone."""

    _esm = scripts.widget("frame_widget.js", library=scripts.plotly())

    def __init__(self) -> None:
        super().__init__()
        self.on_msg(lambda *message: self.send({}))
