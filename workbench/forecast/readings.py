"""What is read from each model of a population: once, and then kept in its `derived/` folder."""

from collections.abc import Callable, Mapping
from typing import Any

from workbench.population.mapping import each_member
from workbench.population.population import Population
from workbench.store import cache as derived

Reading = Any
"""What was read from one model. Only the estimator that goes with its reader looks inside."""


def content_keys(pop: Population, *inputs: object) -> dict[str, str]:
    """By run: a hash of these JSON values, the weights and the head count."""
    return {
        run_id: derived.key_of(*inputs, member.checksum, member.run.spec.model.n_heads)
        for run_id, member in pop.members.items()
    }


def readings(
    pop: Population,
    read: Callable[[Any], Reading],
    kind: str,
    keys: Mapping[str, str] | None,
    *,
    cache: bool = True,
    workers: int | None = None,
    progress: bool = True,
) -> list[Reading]:
    """`read(model)` for each run. With keys, each is looked for in its own run's folder first, and
    if `cache` is kept there."""
    stores = {run_id: member.source.store for run_id, member in pop.members.items()}
    found = {run: keys and derived.load(store, kind, keys[run]) for run, store in stores.items()}

    def keep(run_id: str, value: Reading) -> Reading:
        if keys and cache:
            derived.save(stores[run_id], kind, keys[run_id], value)
        return value

    if absent := {run_id: pop.member(run_id) for run_id, value in found.items() if not value}:
        for source in {member.source for member in absent.values() if keys and cache}:
            derived.warn_if_read_only(source.store)
        label = f"Forecast {kind}"
        found |= each_member(absent, lambda m: read(m.model()), label, workers, progress, then=keep)
    return [found[run_id] for run_id in pop.runs["run_id"]]
