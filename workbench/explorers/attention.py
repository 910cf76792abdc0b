"""The attention explorer: type a string, see each head's attention, switch a head off."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import anywidget
import pandas as pd
import plotly.graph_objects as go
import traitlets

from workbench.data.examples import Example
from workbench.errors import WorkbenchError
from workbench.explorers import scripts
from workbench.explorers.catalogue import Plain, as_example, checked_example, reading, setup_of
from workbench.explorers.lineup import LAST_CHECKPOINT, lineup_of, opening_panels
from workbench.explorers.panel import Panel
from workbench.explorers.pictures import ShownModel, attention_picture
from workbench.interpret.ablation import Head, all_heads, checked_heads
from workbench.interpret.modes import MODES
from workbench.viz.strips import reads_text


class _Bookmark(NamedTuple):
    """How far the user has stepped through one kind of examples."""

    kind: str
    strings: list[Example]
    place: int


def _message_of(error: Exception) -> str:
    return str(error) if isinstance(error, WorkbenchError) else repr(error)


def _with_item(items: list[Any], place: int, item: Any) -> list[Any]:
    """A new list with `item` at `place`, which may be one past the end.

    A widget would not notice a change inside the old list.
    """
    return [*items[:place], item, *items[place + 1 :]]


class AttentionExplorer(anywidget.AnyWidget):
    """Explore one model, or several side by side, in JupyterLab.

    Everything on screen can be driven from Python too: set `string`, `mode`, `layer` or `head`, or
    call `show`, `seek`, `toggle`, `step`, `weigh_words` and `rank_heads`.

    Args:
        pop: The population to choose from. Or a model, which has no accuracies or examples: a hub
            name, a folder, a transformers model or pipeline, or a model with hook points.
        run_id: The run shown first; by default the one with the best head of the task's main type.
        compare: Another run, or a list of them; or, beside a model, other models.
        string: The string or pair of texts shown first; by default the task's example.
        head: A `(layer, head)` to open on. Its strip is highlighted, and its full pattern is drawn.
        titles: A heading for each model on show. Each is a text, or a text and a colour, such as
            `("Group 1", "#0072b2")`. A heading goes when its model is replaced.
    """

    _esm = scripts.widget(*scripts.ATTENTION, "attention_widget.js", library=scripts.circuitsvis())
    _css = scripts.static("explorer.css")

    # What the user chooses.
    string = traitlets.Any("").tag(sync=True)
    """A string, or a pair of texts as a tuple."""
    mode = traitlets.Enum(MODES, "uniform").tag(sync=True)
    stretch = traitlets.Bool(True).tag(sync=True)
    """Whether each strip is shaded from its lowest weight to its highest. Off at first for text."""
    layer = traitlets.Int(-1).tag(sync=True)
    """The layer whose full patterns are shown, where -1 is the last. A model with many heads shows
    only this layer's strips."""
    head = traitlets.Any(None, allow_none=True).tag(sync=True)
    """The highlighted `(layer, head)`, or None. Setting it goes to its layer."""
    panels = traitlets.List[Any]().tag(sync=True)
    """For each model on show: its `run_id` and its `ablated` heads; also its `title` if it has one,
    and `examples_seen` if it is not at its last checkpoint."""

    # What the browser draws.
    setup = traitlets.Dict().tag(sync=True)
    catalogue = traitlets.List[Any]().tag(sync=True)
    facts = traitlets.List[Any]().tag(sync=True)
    """As `panels`, with each model's checkpoints, head types, intact accuracies and rule."""
    view = traitlets.Dict().tag(sync=True)
    """What is drawn for the string. It is empty while there is a `message`."""
    accuracies = traitlets.List[Any]().tag(sync=True)
    """For each model as it is shown: `id`, `ood`, and under ablation `lost_task`."""
    words = traitlets.List[Any]().tag(sync=True)
    """For each model, the result of `weigh_words` since the last change, or else None."""
    rankings = traitlets.List[Any]().tag(sync=True)
    """For each model, the result of `rank_heads`, or None. It stays while heads are toggled."""
    message = traitlets.Unicode().tag(sync=True)
    example = traitlets.Unicode().tag(sync=True)

    def __init__(
        self,
        pop: object,
        run_id: str | None = None,
        compare: object = None,
        string: Example | None = None,
        *,
        head: Head | None = None,
        titles: Sequence[str | tuple[str, str]] | None = None,
    ) -> None:
        lineup = lineup_of(pop, run_id, compare)
        # All are loaded, so that an unknown run is refused here and not drawn as an error.
        first, *_ = [lineup.load(name, LAST_CHECKPOINT) for name in lineup.opening_names]
        self._load = lineup.load
        self._task = first.task
        self._bookmark: _Bookmark | None = None
        super().__init__(
            string=as_example(self._task, lineup.opening_string if string is None else string),
            stretch=not reads_text(self._task),
            setup=setup_of(self._task, lineup.filters, lineup.splits),
            catalogue=lineup.runs,
            panels=opening_panels(lineup.opening_names, titles),
        )
        self.observe(self._on_head, "head")
        self.head = head
        self.observe(self._on_string, "string")
        self.observe(self._redraw, "layer")
        self.observe(self._redraw_all, ["panels", "mode"])
        self.on_msg(self._receive)
        self._redraw_all()

    @traitlets.validate("string")
    def _checked_string(self, proposal: Any) -> Example:
        return as_example(self._task, proposal["value"])

    @traitlets.validate("head")
    def _checked_head(self, proposal: Any) -> Head | None:
        if proposal["value"] is None:
            return None
        try:
            layer, number = map(operator.index, proposal["value"])
        except (TypeError, ValueError):
            raise WorkbenchError(
                f"`head` must be a (layer, head) pair, such as (1, 0), not {proposal['value']!r}."
            ) from None
        head = (layer, number)
        self._require_head_on_show(head)
        return head

    def _require_head_on_show(self, head: Head) -> None:
        """Refuse a head that no model on show has. The error gives the first model's sizes."""
        models = [panel.model for panel, _ in self._shown()]
        if not any(head in all_heads(model) for model in models):
            checked_heads(models[0], [head])

    def _require_loadable(self, run_id: str, examples_seen: int | None) -> None:
        """Refuse an unknown run or checkpoint, by loading it."""
        self._load(run_id, examples_seen)

    def _panel(self, place: int) -> Panel:
        if place not in range(len(self.panels)):
            raise WorkbenchError(f"There is no panel {place}.")
        entry = self.panels[place]
        return self._load(entry["run_id"], entry.get("examples_seen"))

    def _shown(self) -> list[tuple[Panel, list[Head]]]:
        """Each model on show, with its ablated heads."""
        return [(self._panel(place), entry["ablated"]) for place, entry in enumerate(self.panels)]

    def show(self, run_id: str | None, panel: int = 0) -> None:
        """Show a run, at its last checkpoint and with no head ablated, in place of a panel's.

        A `panel` just past the last adds a panel. A `run_id` of None closes any panel but 0.
        """
        n_panels = len(self.panels)
        closes = run_id is None and panel != 0
        if panel not in range(n_panels + 1) or not (closes or isinstance(run_id, str)):
            raise WorkbenchError(
                f"Panel 0 takes a run id, and panels 1 to {n_panels} take a run id or None."
            )
        if run_id is None:
            self.panels = [*self.panels[:panel], *self.panels[panel + 1 :]]
            return
        self._require_loadable(run_id, LAST_CHECKPOINT)
        self.panels = _with_item(self.panels, panel, {"run_id": run_id, "ablated": []})

    def seek(self, examples_seen: int | None, panel: int = 0) -> None:
        """Show a panel's run at a checkpoint, with the same heads ablated. None is the last."""
        checkpoints = self._panel(panel).facts["checkpoints"]
        entry = dict(self.panels[panel])
        entry.pop("examples_seen", None)
        is_last = examples_seen in checkpoints[-1:]  # A model alone has no checkpoints.
        if examples_seen is not None and not is_last:
            self._require_loadable(entry["run_id"], examples_seen)
            entry["examples_seen"] = int(examples_seen)
        self.panels = _with_item(self.panels, panel, entry)

    def toggle(self, layer: int, head: int, panel: int = 0) -> None:
        """Ablate a head, or restore it."""
        toggled = checked_heads(self._panel(panel).model, [(layer, head)])
        entry = self.panels[panel]
        ablated = sorted(set(entry["ablated"]) ^ set(toggled))
        self.panels = _with_item(self.panels, panel, entry | {"ablated": ablated})

    def step(self, kind: str, by: int = 1) -> None:
        """Move through the `id` or `ood` strings, or those `misjudged` by the first model."""
        examples = self._panel(0).examples
        if kind not in examples:
            kinds = ", ".join(examples) or "none, since a model alone has no test strings"
            raise WorkbenchError(f"Cannot step through {kind!r}. The kinds here are {kinds}.")
        strings = examples[kind]
        if self._bookmark and self._bookmark.kind == kind:
            start = self._bookmark.place
        else:
            start = -1 if by > 0 else 0  # One step on is the first string, and one back the last.
        place = (start + by) % max(len(strings), 1)
        self._bookmark = _Bookmark(kind, strings, place)
        if not strings:
            self.example = "the first model misjudges none"
            return
        kind_name = kind if kind == "misjudged" else kind.upper()
        with self.hold_sync():
            self.string = strings[place]
            self.example = f"{kind_name} {place + 1} of {len(strings)}"

    def weigh_words(self, panel: int = 0) -> pd.DataFrame:
        """Show which words of the text drive a model's answer, with its ablated heads off.

        It returns the table of `wb.attribute(model, [string], by="word")`.
        """
        shown = self._panel(panel)
        table = shown.word_effects(self.string, self.panels[panel]["ablated"], self.mode)
        rows = table.drop(columns="string").to_dict("records")
        self.words = _with_item(self.words, panel, {"rows": rows})
        return table

    def rank_heads(self, panel: int = 0) -> pd.DataFrame:
        """Switch each head off in turn, and show which the answer to this string rests on most.

        Heads that are ablated already stay so, and are not ranked. It returns a row for each other
        `layer` and `head`, with the largest `effect` first. That is how much the log odds of the
        model's answer, `label`, fall when the head is ablated in the current `mode`. `probability`
        and `without` are that answer's probability with the head and without it.
        """
        shown = self._panel(panel)
        ablated = self.panels[panel]["ablated"]

        def show_ranking(ranking: Plain | None) -> None:
            self.rankings = _with_item(self.rankings, panel, ranking)

        try:
            table = shown.head_effects(
                self.string, ablated, self.mode, lambda share: show_ranking({"progress": share})
            )
        except BaseException:  # Also when the user interrupts the kernel.
            show_ranking(None)
            raise
        rows = table.to_dict("records")
        show_ranking({"rows": rows, "ablated": ablated, "subject": self._subject(panel)})
        return table

    def figure(self) -> go.Figure:
        """The strips and the numbers as they stand, as a plotly figure. `viz.save` calls it."""
        if not self.view:
            raise WorkbenchError(f"The explorer shows nothing to draw. {self.message}")
        parts = zip(self.facts, self.view["models"], self.accuracies, strict=True)
        models = [ShownModel(facts, view, accuracies) for facts, view, accuracies in parts]
        return attention_picture(self._panel(0).task, self.view, models, self.mode, self.stretch)

    def _receive(self, widget: object, content: Plain, buffers: object) -> None:
        """Do what a control in the browser asks for."""
        actions: dict[str, Callable[..., object]] = {
            "ping": lambda: self.send({}),
            "show": self.show,
            "seek": self.seek,
            "toggle": self.toggle,
            "step": self.step,
            "weigh_words": self._offer_words,
            "rank_heads": self.rank_heads,
        }
        try:
            actions[content["action"]](*content.get("arguments", ()))
        except Exception as error:  # An error in a callback would otherwise show nowhere.
            self._fail(error)

    def _offer_words(self, panel: int) -> None:
        """`weigh_words` for the browser, which may ask without the user's click.

        So a refusal is shown in place of the words, and the strips stay up.
        """
        if panel >= len(self.panels):  # The panel was closed while the request was on its way.
            return
        try:
            self.weigh_words(panel)
        except WorkbenchError as error:
            self.words = _with_item(self.words, panel, {"error": str(error)})

    def _fail(self, error: Exception) -> None:
        """Show the error's message in place of the view."""
        with self.hold_sync():
            self.view = {}
            self.message = _message_of(error)

    def _on_head(self, change: object) -> None:
        if self.head is not None:
            self.layer, _ = self.head

    def _on_string(self, change: object) -> None:
        with self.hold_sync():
            self.example = ""
            self.words = [None] * len(self.panels)
            self.rankings = [None] * len(self.panels)
            self._redraw()

    def _redraw(self, change: object = None) -> None:
        """Set `view` for the current string, or else `message` to why it cannot be drawn."""
        try:
            first = self._panel(0)
            example = checked_example(first.task, self.string)
            views = [
                panel.view(example, ablated, self.mode, self.layer)
                for panel, ablated in self._shown()
            ]
            label = first.labels.get(example)
            self.view = reading(first.task, example) | {"label": label, "models": views}
            self.message = ""
        except Exception as error:
            self._fail(error)

    def _subject(self, panel: int) -> Plain:
        """The run, checkpoint and mode of a panel. A change in any makes its ranking outdated."""
        entry = self.panels[panel]
        examples_seen = entry.get("examples_seen")
        return {"run_id": entry["run_id"], "examples_seen": examples_seen, "mode": self.mode}

    def _drop_what_is_outdated(self) -> None:
        """Clear what a change of the models or of their ablation has made untrue."""
        bookmark = self._bookmark
        if bookmark and self._panel(0).examples.get(bookmark.kind) is not bookmark.strings:
            self._bookmark = None  # The bookmark is in another model's examples.
            self.example = ""
        self.accuracies = []
        self.words = [None] * len(self.panels)
        rankings = [None] * len(self.panels)
        for place, ranking in enumerate(self.rankings[: len(self.panels)]):
            if ranking and ranking.get("subject") == self._subject(place):
                rankings[place] = ranking
        self.rankings = rankings

    def _redraw_all(self, change: object = None) -> None:
        """Set `facts` and `view`, and only then `accuracies`, which are slow to measure."""
        try:
            shown = self._shown()
            with self.hold_sync():
                self._drop_what_is_outdated()
                self.facts = [
                    panel.facts | entry
                    for (panel, _), entry in zip(shown, self.panels, strict=True)
                ]
                self._redraw()
            self.accuracies = [panel.accuracies(ablated, self.mode) for panel, ablated in shown]
        except Exception as error:
            self._fail(error)
