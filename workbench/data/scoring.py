"""Summaries of a model's outputs. A *margin* is the True logit minus the False logit."""

import numpy as np
from jaxtyping import Float

from workbench.data.dataset import EVAL_SPLITS, Dataset, Split
from workbench.data.rules import first_symbol, rule_of

Margins = Float[np.ndarray, "_"]
Summary = dict[str, float]
SUMMARY_COLUMNS = ("accuracy", "loss", "first_symbol_agreement")


def accuracy(margins: Margins, split: Split) -> float:
    """The share judged rightly. A margin of exactly 0 counts as False, as argmax would have it."""
    return float(np.mean((margins > 0) == split.labels))


def summarise(margins: Margins, split: Split) -> Summary:
    """One point of a curve."""
    signed = np.where(split.labels, margins, -margins).astype(np.float64)
    heuristic = np.array([first_symbol(string) for string in split.strings])
    return {
        "accuracy": accuracy(margins, split),
        "loss": float(np.logaddexp(0, -signed).mean()),
        "first_symbol_agreement": float(np.mean((margins > 0) == heuristic)),
    }


def behaviour(margins: dict[str, Margins], data: Dataset) -> dict[str, float | str]:
    """A model's headline numbers and its rule, from its margins on the ID and OOD strings."""
    on_id, on_ood = (summarise(margins[name], data[name]) for name in EVAL_SPLITS)
    agreement = on_ood["first_symbol_agreement"]
    return {
        "id_accuracy": on_id["accuracy"],
        "ood_accuracy": on_ood["accuracy"],
        "rule": rule_of(on_id["accuracy"], on_ood["accuracy"], agreement),
        "first_symbol_agreement": agreement,
    }
