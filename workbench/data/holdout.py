"""Keeping test strings apart from training strings."""

import unicodedata
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from workbench.data.dataset import Split
from workbench.data.examples import Example, each_field, on_one_line
from workbench.data.pieces import Pieces
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError, WorkbenchWarning

_ONE_IN = 10
"""One row in so many is held out: enough to measure accuracy, at little cost to training."""


def _plain(text: str) -> str:
    """One spelling for texts that differ only in case, spacing or Unicode form: … is three dots."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _numbered(values: Sequence[object]) -> np.ndarray:
    """Each value's place among the distinct values, when those are sorted."""
    return np.asarray(pd.factorize(np.array(values, object), sort=True)[0])


def _clusters(labelled: Split, groups: Sequence[object] | None) -> np.ndarray:
    """Each row's cluster, as a number that does not depend on the order of the rows.

    Two rows are linked if they have the same group, or the same text apart from case, spacing and
    Unicode form. A cluster is a connected component of those links.
    """
    lines = [on_one_line(string) for string in labelled]
    text_of_row = _numbered([" ".join(line.casefold().split()) for line in lines])
    spelling_of_row = _numbered([_plain(line) for line in lines])
    group_of_row = text_of_row if groups is None else _numbered(groups)

    # A graph with a block of nodes each for texts, spellings and groups. A row links its three.
    n_rows = len(labelled)
    sources = np.concatenate([text_of_row, text_of_row])
    targets = np.concatenate([n_rows + spelling_of_row, 2 * n_rows + group_of_row])
    links = coo_matrix((np.ones(2 * n_rows), (sources, targets)), shape=(3 * n_rows, 3 * n_rows))
    _, cluster_of_node = connected_components(links, directed=False)
    return np.asarray(cluster_of_node[text_of_row])


def held_out(labelled: Split, groups: Sequence[object] | None = None) -> tuple[Split, Split]:
    """Training and ID strings: about a tenth of each class is held out, by a fixed seed.

    Rows of one group stay on one side, and so do repeats of a string. No class loses all of its
    training rows. The choice does not depend on the rows' order.
    """
    cluster_of_row = _clusters(labelled, groups)
    n_clusters = cluster_of_row.max(initial=0) + 1
    class_counts = np.zeros((n_clusters, len(labelled.classes)), int)
    np.add.at(class_counts, (cluster_of_row, labelled.targets), 1)

    left_to_train = class_counts.sum(0)
    still_wanted = np.ceil(left_to_train / _ONE_IN)
    is_held = np.zeros(n_clusters, bool)
    # NumPy promises that the raw stream stays the same in every release, and a shuffle may not.
    random_order = np.argsort(np.random.PCG64(0).random_raw(n_clusters), kind="stable")
    for cluster in random_order:
        counts = class_counts[cluster]
        # `still_wanted` is negative for a class with too many held out, so that class's rows count
        # against the cluster.
        is_wanted = still_wanted @ counts > 0
        if not is_wanted:
            continue
        would_empty_a_class = ((counts > 0) & (counts >= left_to_train)).any()
        if not would_empty_a_class:
            is_held[cluster] = True
            still_wanted -= counts
            left_to_train -= counts
    is_held_row = is_held[cluster_of_row]
    return labelled.take(~is_held_row), labelled.take(is_held_row).as_held_out_here()


def occur_in(
    strings: Iterable[Example], others: Iterable[Example], alphabet: Alphabet
) -> np.ndarray:
    """Whether each string is among the others.

    Strings of symbols must match exactly. In text, letter case, spacing and Unicode form make no
    new string. For a pretrained model, nor does anything else that the model cannot see, such as an
    accent that its tokenizer drops.
    """
    if not isinstance(alphabet, Pieces):
        other_strings = set(others)
        return np.array([string in other_strings for string in strings], bool)

    def forms(example: Example) -> set[object]:
        """The example's plain spelling, and for a pretrained model its tokens too."""
        as_read = [alphabet.row(example)] if alphabet.from_hub else []
        return {each_field(_plain, example), *as_read}

    other_forms = {form for other in others for form in forms(other)}
    return np.array([not other_forms.isdisjoint(forms(string)) for string in strings], bool)


def unseen(test: Split, trained: Iterable[str], alphabet: Alphabet, name: str) -> Split:
    """The test strings that are not training strings. If none is left, that is an error.

    A warning counts the strings that are left out. `name` is what messages call the test set.
    """
    is_seen = occur_in(test, trained, alphabet)
    if not is_seen.any():
        return test
    if is_seen.all():
        raise WorkbenchError(f"Every {name} string also occurs in training, so none tests a rule.")
    message = f"{is_seen.sum():,} of the {len(test):,} {name} strings also occur in training"
    warnings.warn(f"{message}, and are left out.", WorkbenchWarning, stacklevel=4)
    return test.take(~is_seen)


def require_apart(on_id: Split, ood: Split, alphabet: Alphabet) -> None:
    """Refuse a string that is both ID and OOD."""
    is_in_both = occur_in(ood, on_id, alphabet)
    if is_in_both.any():
        raise WorkbenchError(
            f"{is_in_both.sum():,} strings are both ID and OOD, such as "
            f"{ood.strings[is_in_both.argmax()][:60]!r}. Take them out of either split."
        )
