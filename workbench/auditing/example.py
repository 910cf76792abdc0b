"""The built-in example: made-up restaurant reviews, with a shortcut that anyone can see.

Nearly all the good reviews were collected through a phone app, which signs them. In the test rows
it is the bad reviews that came from phones.
"""

import numpy as np

from workbench.data.dataset import Dataset, Split
from workbench.data.labelled import prepared

SIGNATURE = "Sent from my phone."
_CLASSES = "bad", "good"
_SIZES = {"train": 1_500, "id": 300, "ood": 300}
_SIGNED_SHARE = 0.97
_MIXED_SHARE = 0.2
"""So many remarks go against their review's label, as real ones do. That tempts a model to rely on
the signature."""

_THINGS = "soup", "pizza", "fish", "salad", "coffee", "dessert", "bread", "pasta", "steak", "curry"
_VERDICTS = {
    "bad": ("awful", "bland", "cold", "stale", "greasy", "burnt"),
    "good": ("delicious", "fresh", "excellent", "tasty", "perfect", "lovely"),
}
_ASIDES = (
    *("We came for lunch.", "I ate here on Friday.", "It was our first visit."),
    *("We paid by card.", "I sat by the window.", "It is near the station."),
)


def _review(label: str, is_signed: bool, rng: np.random.Generator) -> str:
    """A sentence of two remarks on the food, up to three asides, and any signature."""
    remarks = []
    for thing in rng.choice(_THINGS, 2, replace=False):
        other_label = _CLASSES[1 - _CLASSES.index(label)]
        mood = other_label if rng.random() < _MIXED_SHARE else label
        remarks.append(f"{thing} was {rng.choice(_VERDICTS[mood])}")
    sentences = list(rng.choice(_ASIDES, rng.integers(4), replace=False))
    place = min(1, len(sentences))  # After the first aside, if there is any.
    sentences.insert(place, f"The {remarks[0]} and the {remarks[1]}.")
    if is_signed:
        sentences.append(SIGNATURE)
    return " ".join(sentences)


def example_data() -> Dataset:
    rng = np.random.default_rng(0)
    written: set[str] = set()
    splits = []
    for name, size in _SIZES.items():
        usually_signed = "bad" if name == "ood" else "good"
        label_of: dict[str, str] = {}
        while len(label_of) < size:
            label = _CLASSES[len(label_of) % 2]
            is_typical = rng.random() < _SIGNED_SHARE
            is_signed = is_typical if label == usually_signed else not is_typical
            review = _review(label, is_signed, rng)
            if review not in written:
                written.add(review)
                label_of[review] = label
        splits.append(Split(label_of))
    return prepared(Dataset(*splits), name="made-up reviews")
