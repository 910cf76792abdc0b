"""A test set in which some cues go against the label, made from the ID rows."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool

from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.cue import Hosts, Labelled
from workbench.auditing.cues.ties import Tie
from workbench.data.dataset import Dataset, Split, sampled, shuffled
from workbench.data.examples import Example
from workbench.errors import WorkbenchError

REAL = "real"
EDITED = "edited"
_SIZE = 400
"""An accuracy on so many rows has a standard error of at most 0.025."""
_MAX_ID_ROWS = 20_000
_MAX_REAL_SHARE = 0.5
"""Of each class's ID rows. The real rows leave the ID set, which must keep enough."""


class ReversedSet(Split):
    """Held-out texts in which some cues go against the label, as `Audit.test_set` gives them."""

    is_from_id = True
    source_of: dict[Example, Example]
    """For each text that is an edit, the ID row that it was made from."""

    @property
    def is_edited(self) -> Bool[np.ndarray, "string"]:
        return np.array([string in self.source_of for string in self], bool)

    @property
    def table(self) -> pd.DataFrame:
        """A row per text, with its `label`, its `origin` (real or edited), and an edit's
        `source`."""
        return pd.DataFrame(
            {
                "text": self.strings,
                "label": [self.classes[target] for target in self.targets],
                "origin": np.where(self.is_edited, EDITED, REAL),
                "source": [self.source_of.get(string) for string in self],
            }
        )


def _presence(ties: Sequence[Tie], corpus: Corpus) -> Bool[np.ndarray, "text cue"]:
    return np.stack([tie.cue.has(corpus) for tie in ties], axis=1)


def _points_to_label(ties: Sequence[Tie], targets: np.ndarray) -> Bool[np.ndarray, "text cue"]:
    return np.stack([np.isin(targets, tie.favoured) for tie in ties], axis=1)


def go_against(ties: Sequence[Tie], rows: Split, table: Labelled) -> Bool[np.ndarray, "text"]:
    """Whether the cues mislead in each row. The row has no cue that points to its label, and also:

    - the row has a cue that points elsewhere; or
    - a cue that points to its label is in most training texts of that class, so that lacking the
      cue misleads too; or
    - every cue points to its label, so that lacking them all is the most that can be asked.
    """
    has_cue = _presence(ties, Corpus(rows))
    points_to_label = _points_to_label(ties, rows.targets)
    rates = pd.DataFrame(_presence(ties, table.corpus)).groupby(table.targets).mean()
    is_usual = rates.reindex(rows.targets, fill_value=0).to_numpy() > 0.5
    has_helpful_cue = (has_cue & points_to_label).any(1)
    has_rival_cue = (has_cue & ~points_to_label).any(1)
    class_usually_has_cue = (is_usual & points_to_label).any(1)
    no_cue_is_rival = points_to_label.all(1)
    return np.asarray(~has_helpful_cue & (has_rival_cue | class_usually_has_cue | no_cue_is_rival))


def _edited_against(
    ties: Sequence[Tie], rows: Split, table: Labelled, rng: np.random.Generator
) -> Split:
    """Each row without the cues that point to its label, and with a cue that points elsewhere.

    An edit may fail, or no cue may point elsewhere, so check the result with `go_against`.
    """
    texts = list(rows)
    points_to_label = _points_to_label(ties, rows.targets)
    # For each row, a random cue among those that point elsewhere: -1 loses to any draw. If there is
    # no such cue, the choice is 0, and `must_switch` ignores it.
    chosen_rival = np.where(points_to_label, -1, rng.random(points_to_label.shape)).argmax(axis=1)
    targets = np.concatenate([rows.targets, table.targets])
    for place, tie in enumerate(ties):
        # The training texts come along, to lend their occurrences of the cue.
        corpus = Corpus([*texts, *table.corpus.texts])
        hosts = Hosts(corpus, targets, table.classes, n_preferred=len(rows))
        has_cue = tie.cue.has(hosts.corpus)[: len(rows)]
        must_put_in = ~has_cue & (chosen_rival == place)
        must_switch = np.where(points_to_label[:, place], has_cue, must_put_in)
        rows_to_switch = np.flatnonzero(must_switch).tolist()
        switched = tie.cue.switched(hosts, rows_to_switch, rng)
        for row, text in zip(rows_to_switch, switched, strict=True):
            texts[row] = text
    return Split.of_targets(texts, rows.targets, rows.classes)


def reversed_set(ties: Sequence[Tie], data: Dataset, table: Labelled, seed: int) -> ReversedSet:
    """ID rows in which the cues mislead, filled up with edits of other ID rows.

    Each class has the same share as in the ID rows, as far as there are texts for it. Cues that
    favour no class are ignored.
    """
    ties = [tie for tie in ties if tie.favoured]
    if not ties:
        raise WorkbenchError("These cues point to no class, so they cannot go against a label.")
    rows = shuffled(sampled(data.id, _MAX_ID_ROWS), seed)
    is_against = go_against(ties, rows, table)
    edits = _edited_against(ties, rows, table, np.random.default_rng([seed, 4]))
    existing = {*data.train, *data.id, *data.ood}
    is_usable_edit = go_against(ties, edits, table) & [text not in existing for text in edits]

    target_of: dict[Example, int] = {}
    source_of: dict[Example, Example] = {}
    for target in np.unique(rows.targets).tolist():
        in_class = rows.targets == target
        quota = math.ceil(min(_SIZE, len(rows)) * in_class.mean())
        n_real = min(quota, int(_MAX_REAL_SHARE * in_class.sum()))
        real_rows = np.flatnonzero(in_class & is_against)[:n_real]
        edited_rows = np.flatnonzero(in_class & is_usable_edit & ~is_against)
        target_of |= dict.fromkeys(rows.take(real_rows), target)
        for row in edited_rows[: quota - len(real_rows)]:
            target_of[edits.strings[row]] = target
            source_of[edits.strings[row]] = rows.strings[row]
    if not target_of:
        raise WorkbenchError(
            "In no ID row do these cues go against the label, and no edit can make them."
        )
    split = Split.of_targets(target_of, list(target_of.values()), data.classes)
    # `of_targets` makes only a plain `Split`, so its attributes are copied into the subclass.
    result = ReversedSet([], [])
    vars(result).update(vars(split))
    result.source_of = source_of
    return result
