"""The attention explorer: type a string, see each head's attention, switch a head off."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import anywidget
import pandas as pd
import plotly.graph_objects as go
import traitlets
from torch import nn

from workbench.errors import WorkbenchError
from workbench.explorers import catalogue, scripts
from workbench.explorers.catalogue import Plain
from workbench.explorers.default_runs import first_run, tested_splits
from workbench.explorers.panel import Panel, RunPanel
from workbench.explorers.pictures import attention_picture
from workbench.interpret.ablation import checked_heads
from workbench.interpret.modes import MODES
from workbench.models.usable import require_same_task
from workbench.population.population import Population
from workbench.viz.attention import example_string


def _look_up(panels: dict[str, Panel], name: str, examples_seen: int | None) -> Panel:
    if name not in panels or examples_seen is not None:
        raise WorkbenchError(f"This explorer has only {' and '.join(map(repr, panels))}, as given.")
    return panels[name]


class AttentionExplorer(anywidget.AnyWidget):
    """Explore one model, or several side by side, in JupyterLab.

    Everything on screen can be driven from Python too: set `string`, `mode` or `layer`, or call
    `show`, `seek`, `toggle` and `step`.

    Args:
        pop: The population to choose from. Or a model, which has no accuracies or examples.
        run_id: The run shown first; by default the one with the best head of the task's main type.
        compare: Another run, or a list of them; or, beside a model, other models.
        string: The string shown first; by default the task's example.
    """

    _esm = scripts.widget(*scripts.ATTENTION, "attention_widget.js", library=scripts.circuitsvis())
    _css = scripts.static("explorer.css")

    string = traitlets.Unicode().tag(sync=True)
    mode = traitlets.Enum(MODES, "uniform").tag(sync=True)
    stretch = traitlets.Bool(True).tag(sync=True)
    """Shade each strip from its lowest weight to its highest, and not from zero."""
    layer = traitlets.Int(-1).tag(sync=True)
    """Whose full patterns are shown; and of a model with many heads, whose strips."""
    setup = traitlets.Dict().tag(sync=True)
    catalogue = traitlets.List[Any]().tag(sync=True)
    panels = traitlets.List[Any]().tag(sync=True)
    """For each model on show: its `run_id`, its `ablated` heads, and `examples_seen` if it is not
    the final one."""
    facts = traitlets.List[Any]().tag(sync=True)
    """The same, with each model's checkpoints, head types, intact accuracies and rule."""
    view = traitlets.Dict().tag(sync=True)
    """What is drawn for the string; empty while there is a `message`."""
    accuracies = traitlets.List[Any]().tag(sync=True)
    """For each model as it is shown: `id`, `ood`, and under ablation `lost_task`."""
    message = traitlets.Unicode().tag(sync=True)
    example = traitlets.Unicode().tag(sync=True)

    def __init__(
        self,
        pop: Population | nn.Module,
        run_id: str | None = None,
        compare: str | nn.Module | Sequence[str | nn.Module] | None = None,
        string: str | None = None,
    ) -> None:
        self._load: Callable[[Any, int | None], Panel]
        several = pd.api.types.is_list_like(compare) and not isinstance(compare, nn.Module)
        others: list[Any] = [*compare] if several else [compare] * (compare is not None)  # type: ignore[misc]
        if isinstance(pop, Population):
            splits = tested_splits(pop, "The attention explorer")
            names = [first_run(pop) if run_id is None else run_id, *others]
            if not all(isinstance(name, str) for name in names):
                raise WorkbenchError("Beside a population, `run_id` and `compare` are run ids.")
            self._load = lru_cache(len(names) + 2)(partial(RunPanel, pop))
            opening = example_string(pop.select(names[0]))
            runs, filters = catalogue.runs_and_filters(pop, splits)
        else:
            models = [pop, *[run_id] * (run_id is not None), *others]
            names = ["model", "second model", *(f"model {n + 1}" for n in range(2, len(models)))]
            given = {name: Panel(model, name) for name, model in zip(names, models, strict=False)}
            for panel in given.values():
                require_same_task(given["model"].task, panel.task, "Comparing two models")
            self._load, names, splits, filters = partial(_look_up, given), list(given), (), []
            opening = catalogue.some_string(given["model"].task)
            runs = [{"run_id": name} for name in names]
        tasks = [self._load(name, None).task for name in names]
        self._place: tuple[str, list[str], int] | None = None
        super().__init__(
            string=opening if string is None else string,
            setup=catalogue.setup(tasks[0], filters, splits),
            catalogue=runs,
            panels=[{"run_id": name, "ablated": []} for name in names],
        )
        self.observe(self._on_string, "string")
        self.observe(self._redraw, "layer")
        self.observe(self._redraw_all, ["panels", "mode"])
        self.on_msg(self._receive)
        self._redraw_all()

    def _model(self, panel: int) -> Panel:
        if panel not in range(len(self.panels)):
            raise WorkbenchError(f"There is no panel {panel}.")
        return self._load(self.panels[panel]["run_id"], self.panels[panel].get("examples_seen"))

    def _shown(self) -> list[tuple[Panel, list[Any]]]:
        return [(self._model(n), panel["ablated"]) for n, panel in enumerate(self.panels)]

    def _put(self, panel: int, *entries: Plain) -> None:
        self.panels = [*self.panels[:panel], *entries, *self.panels[panel + 1 :]]

    def show(self, run_id: str | None, panel: int = 0) -> None:
        """Put a run, final and intact, in a panel or in the next new one. None closes a panel."""
        if panel not in range(len(self.panels) + 1) or not isinstance(
            run_id, str if panel == 0 else str | None
        ):
            raise WorkbenchError(
                f"Panel 0 takes a run id, and 1 to {len(self.panels)} one or None."
            )
        if run_id is None:
            return self._put(panel)
        self._load(run_id, None)
        self._put(panel, {"run_id": run_id, "ablated": []})

    def seek(self, examples_seen: int | None, panel: int = 0) -> None:
        """Show a panel's run at a checkpoint, with the same heads ablated. None is the last."""
        facts = self._model(panel).facts
        entry = {"run_id": facts["run_id"], "ablated": self.panels[panel]["ablated"]}
        if examples_seen not in (None, *facts["checkpoints"][-1:]):
            self._load(entry["run_id"], examples_seen)
            entry["examples_seen"] = int(examples_seen or 0)
        self._put(panel, entry)

    def toggle(self, layer: int, head: int, panel: int = 0) -> None:
        """Ablate a head, or restore it."""
        chosen = checked_heads(self._model(panel).model, [(layer, head)])
        entry = self.panels[panel]
        self._put(panel, entry | {"ablated": sorted(set(entry["ablated"]) ^ set(chosen))})

    def step(self, kind: str, by: int = 1) -> None:
        """Move through the `id` or `ood` strings, or those `misjudged` by the first model."""
        if (strings := (examples := self._model(0).examples).get(kind)) is None:
            kinds = ", ".join(examples) or "none, since a model alone has no test strings"
            raise WorkbenchError(f"Cannot step through {kind!r}. The kinds here are {kinds}.")
        start = self._place[2] if self._place and self._place[0] == kind else -1 if by > 0 else 0
        self._place = kind, strings, (at := (start + by) % max(len(strings), 1))
        with self.hold_sync():
            self.string = strings[at] if strings else self.string
            place = f"{kind if kind == 'misjudged' else kind.upper()} {at + 1} of {len(strings)}"
            self.example = place if strings else "the first model misjudges none"

    def figure(self) -> go.Figure:
        """The strips and the numbers as they stand, as a plotly figure. `viz.save` calls it."""
        if not self.view:
            raise WorkbenchError(f"The explorer shows nothing to draw. {self.message}")
        shown = zip(self.facts, self.view["models"], self.accuracies, strict=True)
        return attention_picture(
            self._model(0).task, self.view, list(shown), self.mode, self.stretch
        )

    def _receive(self, widget: object, content: Plain, buffers: object) -> None:
        if content["action"] == "ping":
            return self.send({})
        actions = {"show": self.show, "seek": self.seek, "toggle": self.toggle, "step": self.step}
        try:
            actions[content["action"]](*content["arguments"])  # type: ignore[operator]
        except Exception as error:  # An error in a callback would otherwise show nowhere.
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        with self.hold_sync():
            self.view = {}
            self.message = str(error) if isinstance(error, WorkbenchError) else repr(error)

    def _on_string(self, change: object) -> None:
        with self.hold_sync():
            self.example = ""
            self._redraw()

    def _redraw(self, change: object = None) -> None:
        try:
            first, shown = self._model(0), self._shown()
            views = [model.view(self.string, off, self.mode, self.layer) for model, off in shown]
            reading = catalogue.reading(first.task, string := first.task.alphabet.tidy(self.string))
            self.view = reading | {"label": first.labels.get(string), "models": views}
            self.message = ""
        except Exception as error:
            self._fail(error)

    def _redraw_all(self, change: object = None) -> None:
        """The strips first, since the accuracies take a moment."""
        try:
            shown = self._shown()
            with self.hold_sync():
                if self._place and shown[0][0].examples.get(self._place[0]) is not self._place[1]:
                    self._place, self.example = None, ""  # They were another model's examples.
                self.facts = [model.facts | {"ablated": heads} for model, heads in shown]
                self.accuracies = []
                self._redraw()
            self.accuracies = [model.accuracies(heads, self.mode) for model, heads in shown]
        except Exception as error:
            self._fail(error)
