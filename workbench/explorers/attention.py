"""The attention explorer: type a string, see each head's attention, switch a head off."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import anywidget
import plotly.graph_objects as go
import traitlets
from torch import nn

from workbench.errors import WorkbenchError
from workbench.explorers import catalogue, scripts
from workbench.explorers.catalogue import Plain
from workbench.explorers.default_runs import first_run
from workbench.explorers.panel import ModelPanel, RunPanel
from workbench.explorers.pictures import attention_picture
from workbench.interpret.ablation import checked_heads
from workbench.interpret.modes import MODES
from workbench.models.usable import require_same_task
from workbench.population.population import Population
from workbench.viz.attention import example_string


def _given(models: list[object]) -> dict[str, ModelPanel]:
    names = ("model", "second model")
    panels = {name: ModelPanel(model, name) for name, model in zip(names, models, strict=False)}
    for panel in panels.values():
        require_same_task(panels["model"].task, panel.task, "Comparing two models")
    return panels


def _look_up(panels: dict[str, ModelPanel], name: str, examples_seen: int | None) -> ModelPanel:
    if name not in panels or examples_seen is not None:
        raise WorkbenchError(f"This explorer has only {' and '.join(map(repr, panels))}, as given.")
    return panels[name]


class AttentionExplorer(anywidget.AnyWidget):
    """Explore one model, or two side by side, in JupyterLab.

    Everything on screen can be driven from Python too: set `string` or `mode`, or call `show`,
    `seek`, `toggle` and `step`.

    Args:
        pop: The population to choose from. Or a model, which has no accuracies or examples.
        run_id: The run shown first; by default the one with the best head of the task's main type.
        compare: A second run; or, beside a model, a second model.
        string: The string shown first; by default the task's example.
    """

    _esm = scripts.widget(*scripts.ATTENTION, "attention_widget.js", library=scripts.circuitsvis())
    _css = scripts.static("explorer.css")

    string = traitlets.Unicode().tag(sync=True)
    mode = traitlets.Enum(MODES, "uniform").tag(sync=True)
    stretch = traitlets.Bool(True).tag(sync=True)
    """Shade each strip from its lowest weight to its highest, and not from zero."""
    setup = traitlets.Dict().tag(sync=True)
    catalogue = traitlets.List[Any]().tag(sync=True)
    panels = traitlets.List[Any]().tag(sync=True)
    """For each model on show: its `run_id`, its `ablated` heads, and `examples_seen` if it is not
    the final one."""
    facts = traitlets.List[Any]().tag(sync=True)
    """The same, with each model's checkpoints, and its intact accuracies and rule."""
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
        compare: str | nn.Module | None = None,
        string: str | None = None,
    ) -> None:
        self._load: Callable[[Any, int | None], ModelPanel]
        names: list[Any]
        if isinstance(pop, Population):
            pop.require_attention("The attention explorer")
            if not len(pop):
                raise WorkbenchError("There is no run to explore: the population is empty.")
            run_id = first_run(pop) if run_id is None else run_id
            names = [name for name in (run_id, compare) if name is not None]
            if not all(isinstance(name, str) for name in names):
                raise WorkbenchError("Beside a population, `run_id` and `compare` are run ids.")
            self._task, self._load = pop.task, lru_cache(4)(partial(RunPanel, pop))
            opening, (runs, filters) = (
                example_string(pop.select(run_id)),
                catalogue.runs_and_filters(pop),
            )
        else:
            given = _given(
                [model for model in (pop, run_id, compare) if model is not None] or [pop]
            )
            self._task, self._load = given["model"].task, partial(_look_up, given)
            opening, names, filters = catalogue.some_string(self._task), list(given), []
            runs = [{"run_id": name, "ood_accuracy": None, "facets": []} for name in given]
        for name in names:
            self._load(name, None)
        self._place: tuple[str, list[str], int] | None = None
        super().__init__(
            string=opening if string is None else string,
            setup=catalogue.setup(self._task, filters, isinstance(pop, Population)),
            catalogue=runs,
            panels=[{"run_id": name, "ablated": []} for name in names],
        )
        self.observe(self._on_string, "string")
        self.observe(self._redraw_all, ["panels", "mode"])
        self.on_msg(self._receive)
        self._redraw_all()

    def _model(self, panel: int) -> ModelPanel:
        if panel not in range(len(self.panels)):
            raise WorkbenchError(f"There is no panel {panel}.")
        return self._load(self.panels[panel]["run_id"], self.panels[panel].get("examples_seen"))

    def _shown(self) -> list[tuple[ModelPanel, list[Any]]]:
        return [(self._model(n), panel["ablated"]) for n, panel in enumerate(self.panels)]

    def _put(self, panel: int, *entries: Plain) -> None:
        self.panels = [*self.panels[:panel], *entries, *self.panels[panel + 1 :]]

    def show(self, run_id: str | None, panel: int = 0) -> None:
        """Put a run, final and intact, in panel 0 or 1. None closes the second panel."""
        if panel not in (0, 1) or not (isinstance(run_id, str) or (run_id, panel) == (None, 1)):
            raise WorkbenchError("Panel 0 takes a run id, and panel 1 a run id or None.")
        if run_id is None:
            return self._put(panel)
        self._load(run_id, None)
        self._put(panel, {"run_id": run_id, "ablated": []})

    def seek(self, examples_seen: int | None, panel: int = 0) -> None:
        """Show a panel's run at a checkpoint, with the same heads ablated. None is the last."""
        facts = self._model(panel).facts
        entry = {"run_id": facts["run_id"], "ablated": self.panels[panel]["ablated"]}
        if examples_seen not in (None, *facts["checkpoints"][-1:]):
            entry["examples_seen"] = self._load(entry["run_id"], examples_seen).facts[
                "examples_seen"
            ]
        self._put(panel, entry)

    def toggle(self, layer: int, head: int, panel: int = 0) -> None:
        """Ablate a head, or restore it."""
        chosen = checked_heads(self._model(panel).model, [(layer, head)])
        entry = self.panels[panel]
        self._put(panel, entry | {"ablated": sorted(set(entry["ablated"]) ^ set(chosen))})

    def step(self, kind: str, by: int = 1) -> None:
        """Move through the `id` or `ood` strings, or those `misjudged` by the first model."""
        if kind not in ("id", "ood", "misjudged"):
            raise WorkbenchError(f"Cannot step through {kind!r}: choose id, ood or misjudged.")
        strings = self._model(0).examples(kind)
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
        return attention_picture(self._task, self.view, list(shown), self.mode, self.stretch)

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

    def _redraw(self) -> None:
        string = self._task.alphabet.tidy(self.string)
        try:
            for model, _ in self._shown():
                if fault := model.task.alphabet.fault_in(string):
                    raise WorkbenchError(f"The string {fault}.")
            views = [model.view(string, heads, self.mode) for model, heads in self._shown()]
            self.view = catalogue.reading(self._model(0).task, string) | {"models": views}
            self.message = ""
        except Exception as error:
            self._fail(error)

    def _redraw_all(self, change: object = None) -> None:
        """The strips first, since the accuracies take a moment."""
        try:
            shown = self._shown()
            with self.hold_sync():
                if self._place and shown[0][0].examples(self._place[0]) is not self._place[1]:
                    self._place, self.example = None, ""  # They were another model's examples.
                self.facts = [model.facts | {"ablated": heads} for model, heads in shown]
                self.accuracies = []
                self._redraw()
            self.accuracies = [model.accuracies(heads, self.mode) for model, heads in shown]
        except Exception as error:
            self._fail(error)
