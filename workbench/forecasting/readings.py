"""What is read from each model of a population: once, and then kept in its `derived/` folder."""

from collections.abc import Callable, Mapping
from typing import Any

from workbench.population.mapping import each_member
from workbench.population.population import Population
from workbench.store import cache as derived

Reading = Any
"""What was read from one model. Only the estimator that goes with its reader looks inside."""


def content_keys(pop: Population, *inputs: object) -> dict[str, str]:
    """For each run id, a hash of these JSON values, the run's weights and its number of heads."""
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
    """`read(model)` for each run, in order.

    Args:
        pop: The runs to read.
        read: Takes a reading from a model.
        kind: The subfolder of `derived/` that such readings are kept in.
        keys: Each run's cache key. Without keys, nothing is looked up or kept.
        cache: Whether to keep new readings. Those already kept are used either way.
        workers: Processes for the models that have not been read yet.
        progress: Whether to show a progress bar while models are read.
    """
    stores = {run_id: member.source.store for run_id, member in pop.members.items()}
    by_run: dict[str, Reading] = {}
    if keys:  # `load` gives None for a reading that is not kept.
        by_run = {run: derived.load(store, kind, keys[run]) for run, store in stores.items()}
    unread = {run_id: pop.member(run_id) for run_id in stores if not by_run.get(run_id)}

    def keep(run_id: str, reading: Reading) -> Reading:
        if keys and cache:
            derived.save(stores[run_id], kind, keys[run_id], reading)
        return reading

    if keys and cache:
        for source in {member.source for member in unread.values()}:
            derived.warn_if_read_only(source.store)
    if unread:
        label = f"Forecast {kind}"
        by_run |= each_member(
            unread, lambda member: read(member.model()), label, workers, progress, then=keep
        )
    return [by_run[run_id] for run_id in pop.runs["run_id"]]
