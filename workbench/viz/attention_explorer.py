"""The attention explorer: type a string, see each head's attention, switch a head off."""

from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from workbench.analysis.heads import ID_TYPED, OOD_TYPED, head_presence, type_names
from workbench.data.tokens import fault_in
from workbench.errors import WorkbenchError
from workbench.interpret.ablation import checked_heads
from workbench.interpret.modes import MODES
from workbench.population.population import Population
from workbench.tasks.brackets.rules import RULES, depths
from workbench.viz.attention import EXAMPLE
from workbench.viz.panel import ModelPanel
from workbench.viz.theme import colour


def _script() -> str:
    """The installed circuitsvis bundle, then our code. It is sent once, and needs no network."""
    spec = find_spec("circuitsvis")
    assert spec is not None and spec.origin is not None
    bundle = (Path(spec.origin).parent / "dist/cdn/iife.js").read_text(encoding="utf-8")
    static = files("workbench.viz") / "static"
    ours = (static / name for name in ("dom.js", "patterns.js", "strips.js", "explorer.js"))
    parts = [
        bundle.split("//# sourceMappingURL")[0],
        *(f.read_text(encoding="utf-8") for f in ours),
    ]
    return "\n".join(parts)


def _catalogue(pop: Population) -> list[dict[str, Any]]:
    """What the browser needs to filter the runs."""
    columns = [
        "run_id",
        "n_layers",
        "n_heads",
        "weight_decay",
        "rule",
        "id_accuracy",
        "ood_accuracy",
    ]
    runs = {r["run_id"]: {**r, "types": []} for r in pop.runs[columns].to_dict("records")}
    for convention in ID_TYPED, OOD_TYPED:
        table = head_presence(pop, convention)
        for name in type_names(pop):
            for run_id in table["run_id"][table[name]]:
                runs[run_id]["types"].append(f"{convention.split.upper()} {name.replace('_', '-')}")
    return [{**run, "colour": colour(run["rule"])} for run in runs.values()]


class AttentionExplorer(anywidget.AnyWidget):
    """Explore one model, or two side by side, in JupyterLab.

    Everything on screen can be driven from Python too: set `string` or `mode`, or call `show`,
    `toggle` and `step`.

    Args:
        pop: The population to choose from.
        run_id: The model shown first; by default the one with the most hierarchical head.
        compare: A second model.
        string: The string shown first.
    """

    _esm = _script()
    _css = (files("workbench.viz") / "static" / "explorer.css").read_text(encoding="utf-8")

    string = traitlets.Unicode().tag(sync=True)
    mode = traitlets.Enum(MODES, "uniform").tag(sync=True)
    stretch = traitlets.Bool(True).tag(sync=True)
    """Shade each strip from its lowest weight to its highest, and not from zero."""
    catalogue = traitlets.List[Any]().tag(sync=True)
    panels = traitlets.List[Any]().tag(sync=True)
    """For each model on show, its `run_id` and its `ablated` heads."""
    view = traitlets.Dict().tag(sync=True)
    """What is drawn for the string; empty while there is a `message`."""
    accuracies = traitlets.List[Any]().tag(sync=True)
    message = traitlets.Unicode().tag(sync=True)
    example = traitlets.Unicode().tag(sync=True)

    def __init__(
        self,
        pop: Population,
        run_id: str | None = None,
        compare: str | None = None,
        string: str = EXAMPLE,
    ) -> None:
        pop.require_attention("The attention explorer")
        if not len(pop):
            raise WorkbenchError("There is no run to explore: the population is empty.")
        if run_id is None:
            heads = pop.final_heads.query("split == 'id'")
            run_id = heads["run_id"][heads["hierarchical"].fillna(0).idxmax()]
        self._pop, self._place = pop, ("", -1)
        self._models = [ModelPanel(pop, name) for name in (run_id, compare) if name is not None]
        panels = [{"run_id": model.run["run_id"], "ablated": []} for model in self._models]
        super().__init__(string=string, catalogue=_catalogue(pop), panels=panels)
        self.observe(self._on_string, "string")
        self.observe(self._redraw_all, ["panels", "mode"])
        self.on_msg(self._receive)
        self._redraw_all()

    def show(self, run_id: str | None, panel: int = 0) -> None:
        """Put a run, intact, in panel 0 or 1. None closes the second panel."""
        if panel not in (0, 1) or (run_id is None and panel == 0):
            raise WorkbenchError("Panel 0 takes a run id, and panel 1 a run id or None.")
        new = [] if run_id is None else [ModelPanel(self._pop, run_id)]
        self._models[panel : panel + 1], panels = new, list(self.panels)
        panels[panel : panel + 1] = [{"run_id": run_id, "ablated": []} for _ in new]
        self.panels = panels

    def toggle(self, layer: int, head: int, panel: int = 0) -> None:
        """Ablate a head, or restore it."""
        if panel not in range(len(self.panels)):
            raise WorkbenchError(f"There is no panel {panel}.")
        chosen = checked_heads(self._models[panel].model, [(layer, head)])
        panels = [dict(entry) for entry in self.panels]
        panels[panel]["ablated"] = sorted(set(panels[panel]["ablated"]) ^ set(chosen))
        self.panels = panels

    def step(self, kind: str, by: int = 1) -> None:
        """Move through the `id` or `ood` strings, or those `misjudged` by the first model."""
        if kind not in ("id", "ood", "misjudged"):
            raise WorkbenchError(f"Cannot step through {kind!r}: choose id, ood or misjudged.")
        strings = self._models[0].misjudged if kind == "misjudged" else self._pop.data[kind].strings
        if not strings:
            self.example = "the first model misjudges none"
            return
        start = self._place[1] if self._place[0] == kind else -1 if by > 0 else 0
        self._place = kind, (start + by) % len(strings)
        self.string = strings[self._place[1]]
        name = kind if kind == "misjudged" else kind.upper()
        self.example = f"{name} {self._place[1] + 1} of {len(strings)}"

    def _receive(self, widget: object, content: dict[str, Any], buffers: object) -> None:
        actions = {"show": self.show, "toggle": self.toggle, "step": self.step}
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
        string = "".join(self.string.split())
        try:
            if fault := fault_in(string):
                raise WorkbenchError(f"The string {fault}.")
            shown = zip(self._models, self.panels, strict=True)
            views = [model.view(string, panel["ablated"], self.mode) for model, panel in shown]
        except Exception as error:
            return self._fail(error)
        rules = [
            {"name": n, "says": rule(string), "colour": colour(n)} for n, rule in RULES.items()
        ]
        with self.hold_sync():
            self.message = ""
            self.view = {
                "string": string,
                "depths": depths(string),
                "rules": rules,
                "models": views,
            }

    def _redraw_all(self, change: object = None) -> None:
        """The strips first, since the accuracies take a moment."""
        self.accuracies = []
        self._redraw()
        try:
            shown = zip(self._models, self.panels, strict=True)
            self.accuracies = [
                model.accuracies(panel["ablated"], self.mode) for model, panel in shown
            ]
        except Exception as error:
            self._fail(error)
