"""Which heads of a run are ablated together, for the rows of `ablations`."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.data.dataset import EVAL_SPLITS
from workbench.data.head_types import TYPE_THRESHOLD
from workbench.population.subject import Head
from workbench.store.records import Row


class PlannedAblation(NamedTuple):
    labels: Row
    """The columns that describe it in `ablations`: its mode, its scope, and so on."""
    heads: list[Head]


def control_heads(run_id: str, heads: list[Head], typed: list[Head]) -> list[Head] | None:
    """As many other heads as there are typed ones, or None if there are too few.

    Heads are ranked by a hash of the run's id and the head, so the choice is random across runs but
    fixed for each run.
    """

    def rank(candidate: Head) -> bytes:
        layer, head = candidate
        return hashlib.sha256(f"{run_id} {layer}.{head}".encode()).digest()

    others = sorted((head for head in heads if head not in typed), key=rank)
    if len(others) < len(typed):
        return None
    return sorted(others[: len(typed)])


def typed_ablations(
    run_id: str,
    heads: list[Head],
    scores: Sequence[Row],
    type_names: Sequence[str],
    modes: Sequence[str],
    threshold: float = TYPE_THRESHOLD,
) -> Iterator[PlannedAblation]:
    """For each split and head type, the heads that have that type, and then their controls.

    `scores` are the run's final rows of the table `heads`. The controls are chosen among the
    argument `heads`. A type that no head has gets no ablation. A type gets no control if fewer
    heads lack it than have it.
    """
    for split in EVAL_SPLITS:
        split_scores = [row for row in scores if row["split"] == split]
        for type_name in type_names:
            typed_rows = [row for row in split_scores if row[type_name] >= threshold]
            typed = [(int(row["layer"]), int(row["head"])) for row in typed_rows]
            controls = control_heads(run_id, heads, typed)
            for scope, chosen in ("typed", typed), ("control", controls):
                if not chosen:
                    continue
                for mode in modes:
                    labels = {"mode": mode, "scope": scope, "split": split, "head_type": type_name}
                    yield PlannedAblation(labels, chosen)


def usual_ablations(
    run_id: str,
    heads: list[Head],
    scores: Sequence[Row],
    type_names: Sequence[str],
    modes: Sequence[str],
) -> Iterator[PlannedAblation]:
    """The ablations that are stored with a run.

    In each mode, all of `heads` are ablated at once. If `uniform` is among the modes, each layer
    and each head is also ablated alone in that mode. The `typed_ablations` come last.
    """
    for mode in modes:
        yield PlannedAblation({"mode": mode, "scope": "all"}, heads)
    if "uniform" in modes:
        for layer in sorted({layer for layer, _ in heads}):
            in_layer = [(own_layer, head) for own_layer, head in heads if own_layer == layer]
            yield PlannedAblation({"mode": "uniform", "scope": "layer", "layer": layer}, in_layer)
        for layer, head in heads:
            labels = {"mode": "uniform", "scope": "head", "layer": layer, "head": head}
            yield PlannedAblation(labels, [(layer, head)])
    # A tuned model's frozen heads are scored too, but they are not among `heads`.
    trained_scores = [row for row in scores if (row["layer"], row["head"]) in heads]
    yield from typed_ablations(run_id, heads, trained_scores, type_names, modes)
