"""A plotly widget that a reload cannot empty, and that follows its box and the theme."""

from typing import Any

import anywidget
import plotly.graph_objects as go
import traitlets
from plotly.io.json import to_json_plotly

from workbench.explorers import scripts


class Plot(go.FigureWidget):
    """A figure widget that keeps the whole figure in its state, as `drawn`.

    Plotly's own widget sends each change as a message, so a view that opens later, as after a
    reload, has missed the changes. A `Plot` draws once a `Frame` on the page has brought plotly.js.
    """

    _esm = scripts.widget("plot.js", "plot_widget.js")
    drawn = traitlets.Unicode("null").tag(sync=True)
    _is_replacing = False

    def __init__(self) -> None:
        super().__init__()
        self.observe(self._publish)

    def replace(self, figure: go.Figure) -> None:
        """Redraw in place: a new widget for each update would never be freed."""
        with self.hold_sync():
            self._is_replacing = True
            self.data: Any = []
            self.layout = figure.layout
            self.add_traces(list(figure.data))
            self._is_replacing = False
            self._publish()

    def _publish(self, change: Any = None) -> None:
        """Write the whole figure to `drawn` when another trait changes, except during `replace`."""
        is_own_change = change is not None and change.name == "drawn"
        if not (self._is_replacing or is_own_change):
            self.drawn = to_json_plotly({"data": list(self.data), "layout": self.layout})


class Frame(anywidget.AnyWidget):
    """Brings plotly.js, once for all the plots, and says when the kernel is gone."""

    _esm = scripts.widget("frame_widget.js", library=scripts.plotly())

    def __init__(self) -> None:
        super().__init__()
        self.on_msg(lambda *message: self.send({}))  # Any answer shows that the kernel is alive.
