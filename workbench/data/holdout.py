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


def held_out(labelled: Split, groups: Sequence[object] | None = None) -> tuple[Split, Split]:
    """Training and ID strings: a seeded tenth of each class is held out.

    Rows of one group stay on one side, and so do repeats of a string. The choice does not depend
    on the rows' order.
    """
    plain = [" ".join(on_one_line(string).casefold().split()) for string in labelled]
    texts = pd.factorize(np.array(plain, object), sort=True)[0]
    named = texts if groups is None else pd.factorize(np.array(groups, object), sort=True)[0]
    size = len(labelled)
    links = coo_matrix((np.ones(size), (texts, size + named)), shape=(2 * size, 2 * size))
    units = connected_components(links, directed=False)[1][texts]
    counts = np.zeros((units.max(initial=0) + 1, len(labelled.classes)), int)
    np.add.at(counts, (units, labelled.targets), 1)
    left, wanted = counts.sum(0), np.ceil(counts.sum(0) / 10)
    held = np.zeros(len(counts), bool)
    for unit in np.argsort(np.random.PCG64(0).random_raw(len(counts)), kind="stable"):
        has = counts[unit] > 0
        if wanted @ counts[unit] > 0 and (left > counts[unit])[has].all():
            held[unit], wanted, left = True, wanted - counts[unit], left - counts[unit]
    return labelled.take(~held[units]), labelled.take(held[units]).as_held_out_here()


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def occur_in(
    strings: Iterable[Example], others: Iterable[Example], alphabet: Alphabet
) -> np.ndarray:
    """Whether each string is among the others.

    In text, letter case and spacing make no new string, and nor does anything else that the model
    cannot see, such as an accent that its tokenizer drops.
    """
    if not isinstance(alphabet, Pieces):
        known = set(others)
        return np.array([string in known for string in strings], bool)

    def forms(example: Example) -> set[object]:
        as_read = [alphabet.row(example)] if alphabet.from_hub else []
        return {each_field(_plain, example), *as_read}

    known_forms = {form for other in others for form in forms(other)}
    return np.array([not known_forms.isdisjoint(forms(string)) for string in strings], bool)


def unseen(test: Split, trained: Iterable[str], alphabet: Alphabet, name: str) -> Split:
    """The test strings that are not training strings. The others test memory, and are counted."""
    if not (seen := occur_in(test, trained, alphabet)).any():
        return test
    if seen.all():
        raise WorkbenchError(f"Every {name} string also occurs in training, so none tests a rule.")
    message = f"{seen.sum():,} of the {len(test):,} {name} strings also occur in training"
    warnings.warn(f"{message}, and are left out.", WorkbenchWarning, stacklevel=4)
    return test.take(~seen)


def require_apart(on_id: Split, ood: Split, alphabet: Alphabet) -> None:
    if (both := occur_in(ood, on_id, alphabet)).any():
        raise WorkbenchError(
            f"{both.sum():,} strings are both ID and OOD, such as "
            f"{ood.strings[both.argmax()][:60]!r}. Take them out of one of the two."
        )
