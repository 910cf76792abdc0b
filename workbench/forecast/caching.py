"""Reading every model of a population once, and keeping the result in its `derived/` folder."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import StoreError
from workbench.population.each_model import map_models
from workbench.population.population import Population
from workbench.store import cache
from workbench.store.files import read_sealed_tensors, write_atomically, write_sealed_tensors
from workbench.store.folder import WEIGHTS, Store


@dataclass(frozen=True)
class Shelf:
    """A folder under `derived/`, and how its files are read and written."""

    name: str
    load: Callable[[Store, str, str], Any]
    save: Callable[[Store, str, str, Any], None]


def _load_arrays(store: Store, kind: str, key: str) -> dict[str, np.ndarray] | None:
    with suppress(StoreError):
        arrays, note = read_sealed_tensors(store.derived / kind / f"{key}.safetensors")
        return arrays if note.get("key") == key else None
    return None


def _save_arrays(store: Store, kind: str, key: str, arrays: Mapping[str, np.ndarray]) -> None:
    with suppress(StoreError):
        if not (ignore := store.derived / kind / ".gitignore").exists():
            write_atomically(ignore, b"*\n")  # They are larger than the weights.
        write_sealed_tensors(store.derived / kind / f"{key}.safetensors", arrays, {"key": key})


JSON = Shelf("features", cache.load, cache.save)
ARRAYS = Shelf("activations", _load_arrays, _save_arrays)


def content_keys(pop: Population, *inputs: object) -> dict[str, str]:
    """By run: a hash of these JSON values, the weights and the head count."""
    stored = {run_id: pop.stored(run_id) for run_id in pop.runs["run_id"]}
    return {
        run_id: cache.key_of(*inputs, run.info["files"][WEIGHTS], run.spec.model.n_heads)
        for run_id, run in stored.items()
    }


def per_model(
    pop: Population,
    read: Callable[[Any], Any],
    shelf: Shelf,
    keys: Mapping[str, str] | None,
    *,
    cache: bool = True,
    workers: int | None = None,
    progress: bool = True,
) -> list[Any]:
    """`read(model)` for each run. With keys, each is looked for in its own run's folder first, and
    if `cache` is kept there."""
    stores = {run_id: pop.member(run_id).source.store for run_id in pop.runs["run_id"]}
    found = {
        run: keys and shelf.load(store, shelf.name, keys[run]) for run, store in stores.items()
    }
    keys = keys if cache else None

    def compute(run_id: str, model: Any) -> Any:
        value = read(model)
        if keys:
            shelf.save(stores[run_id], shelf.name, keys[run_id], value)
        return value

    if absent := [run_id for run_id, value in found.items() if not value]:
        for store in {stores[run].root: stores[run] for run in absent if keys}.values():
            cache.warn_if_read_only(store)
        label = f"Forecast {shelf.name}"
        found |= map_models(
            pop.select(absent), compute, label=label, workers=workers, progress=progress
        )
    return list(found.values())
