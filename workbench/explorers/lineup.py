"""From the arguments of `AttentionExplorer` to the models that it can show."""

import os
import re
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import pandas as pd
from torch import nn

from workbench.classifiers.lookup import as_classifier, name_of
from workbench.data.examples import Example
from workbench.errors import WorkbenchError
from workbench.explorers import catalogue
from workbench.explorers.catalogue import Plain
from workbench.explorers.default_runs import first_run, tested_splits
from workbench.explorers.panel import Panel, RunPanel
from workbench.models.usable import HookedModel, require_same_task
from workbench.population.population import Population
from workbench.store.folder import MANIFEST
from workbench.viz.attention import example_string
from workbench.viz.theme import GREY

LAST_CHECKPOINT: Final = None
"""As the checkpoint that `Lineup.load` is given, this asks for the final model."""
_N_SPARE_PANELS = 2
"""Runs that stay loaded beside those on show, so that going back to one is quick."""
_HEX_COLOUR = re.compile(r"#([0-9a-f]{3}){1,2}", re.IGNORECASE)


class Lineup(NamedTuple):
    opening_names: list[str]
    """The models that are on show at first."""
    opening_string: Example
    load: Callable[[str, int | None], Panel]
    """Gives a model's panel, from its name and the examples seen, or `LAST_CHECKPOINT`."""
    runs: list[Plain]
    """Every model that can be chosen."""
    filters: list[Plain]
    splits: tuple[str, ...]


def _of_population(pop: Population, run_id: object, others: list[Any]) -> Lineup:
    splits = tested_splits(pop, "The attention explorer")
    run_ids: list[Any] = [first_run(pop) if run_id is None else run_id, *others]
    if not all(isinstance(each, str) for each in run_ids):
        raise WorkbenchError("Beside a population, `run_id` and `compare` are run ids.")
    load = lru_cache(maxsize=len(run_ids) + _N_SPARE_PANELS)(partial(RunPanel, pop))
    opening_string = example_string(pop.select(run_ids[0]))
    runs, filters = catalogue.runs_and_filters(pop, splits)
    return Lineup(run_ids, opening_string, load, runs, filters, splits)


def _name_by_place(place: int) -> str:
    return {0: "model", 1: "second model"}.get(place, f"model {place + 1}")


def _hooked(model: object) -> HookedModel:
    if isinstance(model, str | os.PathLike) and (Path(model).expanduser() / MANIFEST).exists():
        raise WorkbenchError(f"{model} is a population's folder. Open it with wb.load_population.")
    return as_classifier(model).hooked()


def _of_models(models: list[Any]) -> Lineup:
    """The lineup of models without a population, which have no checkpoints, filters or splits."""
    panels: dict[str, Panel] = {}
    for place, model in enumerate(models):
        hooked = _hooked(model)
        was_hooked_already = hooked is model  # Such a model has no name or path to go by.
        name = _name_by_place(place) if was_hooked_already else name_of(model)
        if name in panels:
            name = f"{name} ({place + 1})"
        panels[name] = Panel(hooked, name)
    first, *others = panels.values()
    for other in others:
        require_same_task(first.task, other.task, "Comparing two models")

    def load(name: str, examples_seen: int | None) -> Panel:
        if name not in panels or examples_seen is not None:
            listed = " and ".join(map(repr, panels))
            raise WorkbenchError(f"This explorer has only {listed}, as given.")
        return panels[name]

    runs = [{"run_id": name} for name in panels]
    opening_string = catalogue.some_string(first.task)
    return Lineup(list(panels), opening_string, load, runs, filters=[], splits=())


def lineup_of(pop_or_model: object, run_id: object, compare: Any) -> Lineup:
    """What an explorer can show, from its arguments `pop`, `run_id` and `compare`."""
    if compare is None:
        others = []
    elif pd.api.types.is_list_like(compare) and not isinstance(compare, nn.Module):
        others = list(compare)
    else:
        others = [compare]
    if isinstance(pop_or_model, Population):
        return _of_population(pop_or_model, run_id, others)
    if run_id is not None:  # Beside a model, the second argument is a second model.
        others.insert(0, run_id)
    return _of_models([pop_or_model, *others])


def _checked_title(title: object) -> Plain:
    match title:
        case str(text):
            return {"text": text, "colour": GREY}
        case [str(text), str(colour)] if _HEX_COLOUR.fullmatch(colour):
            return {"text": text, "colour": colour}
    raise WorkbenchError(
        f'A title is a text, or a text and a colour such as ("Group 1", "#0072b2"); not {title!r}.'
    )


def opening_panels(names: list[str], titles: object) -> list[Plain]:
    """What `AttentionExplorer.panels` holds at first: these models, intact, with any titles."""
    panels: list[Plain] = [{"run_id": name, "ablated": []} for name in names]
    if titles is None:
        return panels
    if not isinstance(titles, list | tuple) or len(titles) != len(panels):
        raise WorkbenchError(
            f"`titles` must be a list with one title for each model on show, which is {len(panels)}"
            f"; not {titles!r:.60}."
        )
    for panel, title in zip(panels, titles, strict=True):
        panel["title"] = _checked_title(title)
    return panels
