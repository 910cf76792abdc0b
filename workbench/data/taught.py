"""A training set in which some strings tell the rules apart."""

import numpy as np

from workbench.data.dataset import Split
from workbench.errors import WorkbenchError


def taught_count(share: float | None, n_train: int) -> int:
    """How many training strings are disambiguating at this share. None stands for 0.

    A share above 0 that rounds to no string is refused.
    """
    count = round((share or 0) * n_train)
    if share and not count:
        raise WorkbenchError(
            f"disambiguate = {share:g} is less than one of the {n_train:,} training strings. The "
            f"smallest share is {1 / n_train:g}."
        )
    return count


def with_taught(train: Split, taught: Split, share: float | None) -> Split:
    """`train` with that share of its strings replaced by the first strings of `taught`.

    The places are fixed, so a larger share replaces the same strings and more.
    """
    count = taught_count(share, len(train))
    if not count:
        return train
    # NumPy promises that the raw stream stays the same in every release, and a shuffle may not.
    random_order = np.argsort(np.random.PCG64(0).random_raw(len(train)), kind="stable")
    places = random_order[:count]
    strings = np.array(train.strings, object)
    strings[places] = taught.strings[:count]
    labels = train.labels.copy()
    labels[places] = taught.labels[:count]
    return Split(strings, labels).over(train.alphabet, train.classes)
