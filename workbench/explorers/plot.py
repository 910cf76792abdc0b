"""A plotly widget that a reload cannot empty, and that follows its box and the theme."""

from typing import Any

import anywidget
import plotly.graph_objects as go
import traitlets
from plotly.callbacks import InputDeviceState, Points
from plotly.io.json import to_json_plotly

from workbench.explorers import scripts
from workbench.viz.fitting import fit

_WIDTHS = (700, 500, 376, 270)


def layouts(figure: go.Figure) -> dict[str, Any]:
    """The template, and a layout for each of a few widths, among which the browser chooses."""
    layout = figure.layout.to_plotly_json()
    template = layout.pop("template", {})
    names = [{"name": trace.name, "showlegend": trace.showlegend} for trace in figure.data]
    sketch = go.Figure(names, layout | {"template": {}})
    fitted = [(width, fit(sketch, width).layout.to_plotly_json()) for width in _WIDTHS]
    return {"template": template, "layouts": fitted}


class Plot(go.FigureWidget):
    """Plotly's own widget sends each change as a message, and a view that opens later has missed
    them. This one keeps the whole figure as its state. It draws once a `Frame` is shown."""

    _esm = scripts.widget("plot.js", "plot_widget.js")
    _whole = traitlets.Unicode("null").tag(sync=True)
    _held = True

    def __init__(self) -> None:
        super().__init__()
        self._fitted: tuple[object, dict[str, Any]] = None, {}
        self.on_msg(self._receive)

    def replace(self, figure: go.Figure) -> None:
        """Redraw in place: a new widget for each update would never be freed."""
        self._held = True
        self.data: Any = []
        self.layout = figure.layout
        self.add_traces(list(figure.data))
        self._held = False
        self._publish()

    def _publish(self, *change: object, **more: object) -> None:
        if self._held:
            return
        key = to_json_plotly([self.layout, [trace.name for trace in self.data]])
        if key != self._fitted[0]:
            self._fitted = key, layouts(self)
        self._whole = to_json_plotly({"data": list(self.data), **self._fitted[1]})

    _send_addTraces_msg = _send_deleteTraces_msg = _send_moveTraces_msg = _publish
    _send_restyle_msg = _send_relayout_msg = _send_update_msg = _send_animate_msg = _publish

    def _receive(self, widget: object, content: dict[str, Any], buffers: object) -> None:
        number, at = content["trace"], content["point"]
        if number < len(self.data) and at < len((trace := self.data[number]).x or ()):
            points = Points([at], [trace.x[at]], [trace.y[at]], trace.name, number)
            event = content["event"].removeprefix("plotly_")
            getattr(trace, f"_dispatch_on_{event}")(points, InputDeviceState())


class Frame(anywidget.AnyWidget):
    """Brings plotly.js, once for all the plots, and says when the kernel is gone."""

    _esm = scripts.widget("frame_widget.js", library=scripts.plotly())

    def __init__(self) -> None:
        super().__init__()
        self.on_msg(lambda *message: self.send({}))
