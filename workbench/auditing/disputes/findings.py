"""What comparing classifiers found: their groups, the strings that part them, and the questions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from workbench.auditing.disputes.behaviour import Behaviour, most_telling, opposed
from workbench.auditing.disputes.candidates import Searched
from workbench.auditing.disputes.editors import TextEditor
from workbench.classifiers.panel import Panel, Probabilities
from workbench.console import counted
from workbench.data.dataset import Split, sampled
from workbench.data.examples import each_field

_MAX_ID_STRINGS = 2_000
_MAX_LISTED = 1_000
_NEAR_COPY = 0.6
"""Two texts that share this much of their words would be one question asked twice."""
_MIN_OPPOSED = 20
_MIN_EXCESS = 0.02
"""Less disagreement than this, over that on the ID strings, is what errors alone give."""
OPPOSED_COLUMNS = ["n_opposed", "n_strings", "share", "n_different"]


class Evidence(NamedTuple):
    """All that a ranking needs to know of some questions. The page ranks from the same."""

    effects: Float[np.ndarray, "question classes axis"]
    """How each axis of behaviour moves the probabilities."""
    mean: Float[np.ndarray, "question classes"]
    """The classifiers' mean probabilities."""
    answers: Int[np.ndarray, "model question"]
    alignment: Float[np.ndarray, "model axis"]
    """How far each classifier departs from the mean along each axis, on all the listed strings."""


def _is_beyond_errors(counts: pd.DataFrame) -> bool:
    """Whether two classifiers are opposed far more on the searched strings than on the ID strings.

    `counts` is a table like `Disputes.opposed`.
    """
    searched_share = counts.loc["searched", "share"]
    id_share = counts.loc["id", "share"]
    are_enough = counts.loc["searched", "n_opposed"] >= _MIN_OPPOSED
    return bool(are_enough and searched_share >= max(2 * id_share, id_share + _MIN_EXCESS))


def _without_near_copies(table: pd.DataFrame, editor: TextEditor) -> pd.DataFrame:
    """The table without each row that shares `_NEAR_COPY` of its words with an earlier kept row."""
    kept: dict[int, set[str]] = {}
    for row, text in table["string"].items():
        words = set(editor.units(each_field(str.casefold, text)))
        if all(len(words & other) < _NEAR_COPY * len(words | other) for other in kept.values()):
            kept[row] = words
    return table.loc[list(kept)]


@dataclass(frozen=True, eq=False, repr=False)
class Disputes:
    """`Audit` has the public face of these, and their documentation."""

    on_id: Split
    searched: Searched
    entrants: pd.DataFrame
    """The `run_id`, `role` and `id_accuracy` of each member of the panel."""
    panel: Panel
    behaviour: Behaviour

    def probabilities(self, strings: Sequence[str]) -> Probabilities:
        """Looked up if all the strings were searched. Otherwise the classifiers are asked."""
        sources = self.searched.sources
        if not all(string in sources for string in strings):
            return self.panel.probabilities(strings)
        place_of = {string: place for place, string in enumerate(sources)}
        return self.behaviour.probabilities[:, [place_of[string] for string in strings]]

    @cached_property
    def opposed(self) -> pd.DataFrame:
        """How often two classifiers are opposed, in a row `searched` and a row `id`.

        They are the two ends of the first axis. But if those are not opposed beyond their errors,
        and one end and the most accurate classifier are, they are that pair.
        """
        low_end, high_end = self.behaviour.ends
        most_accurate = int(self.entrants["id_accuracy"].argmax())
        id_strings = sampled(self.on_id, _MAX_ID_STRINGS).strings
        on_id = {
            place: self.panel.select([self.panel.names[place]]).probabilities(id_strings)[0]
            for place in {low_end, high_end, most_accurate}
        }
        tables = []
        for pair in (low_end, high_end), (low_end, most_accurate), (high_end, most_accurate):
            counts = {}
            for name, by_place in ("searched", self.behaviour.probabilities), ("id", on_id):
                first, second = (by_place[place] for place in pair)
                are_opposed = opposed(first, second)
                n_different = np.sum(first.argmax(1) != second.argmax(1))
                counts[name] = are_opposed.sum(), len(first), are_opposed.mean(), n_different
            tables.append(pd.DataFrame.from_dict(counts, "index", columns=OPPOSED_COLUMNS))
        # The first table that is beyond errors, or the very first if none is.
        return max(tables, key=_is_beyond_errors)

    @property
    def found(self) -> bool:
        return _is_beyond_errors(self.opposed)

    @property
    def summary(self) -> str:
        roles = self.entrants["role"].value_counts(sort=False)
        compared = ", ".join(counted(count, str(role)) for role, count in roles.items())
        searched, on_id = self.opposed.itertuples()
        n_pooled = len(self.searched.sources) - len(self.searched.source_of_edits)
        pool = f" and {n_pooled:,} strings of the pool" if n_pooled else ""
        sentences = [
            f"The audit compared {compared} on {searched.n_strings - n_pooled:,} edits of ID "
            f"strings ({self.searched.editor.kinds}){pool}.",
            f"Two classifiers, picked to differ if any do, give different answers to "
            f"{searched.n_different:,} of those, and are both sure on {searched.n_opposed:,} "
            f"({searched.share:.1%}). Of the {on_id.n_strings:,} ID strings they differ on "
            f"{on_id.n_different:,}, and are both sure on {on_id.n_opposed:,} ({on_id.share:.1%}).",
        ]
        if self.found:
            n_groups = self.models["group"].max()
            return " ".join(
                [f"Found {n_groups} groups that pass the same test, and differ.", *sentences]
            )
        verdict = "The classifiers do not part ways by more than their errors explain."
        reason = (
            f"That would take {_MIN_OPPOSED} sure disagreements, and a share of them that is twice "
            f"that of the ID strings, and {100 * _MIN_EXCESS:g} points more. They may still differ "
            "on strings of a kind that was not searched."
        )
        return " ".join([verdict, *sentences, reason])

    @cached_property
    def models(self) -> pd.DataFrame:
        places_by_axis = self.behaviour.places.T[:3]
        axes = {f"axis_{number}": places for number, places in enumerate(places_by_axis, start=1)}
        groups = 1 + self.behaviour.groups if self.found else 1
        return self.entrants.assign(**axes, group=groups)

    @cached_property
    def strings(self) -> pd.DataFrame:
        sources = self.searched.sources
        table = pd.DataFrame({"string": list(sources), "source": list(sources.values())})
        table["dispute"] = self.behaviour.dispute
        if self.found:
            class_names = np.array(self.on_id.classes, object)
            by_group = self.behaviour.by_group(self.behaviour.probabilities)
            for number, probabilities in enumerate(by_group, start=1):
                table[f"group_{number}"] = class_names[probabilities.argmax(1)]
        table = table.sort_values("dispute", ascending=False, kind="stable")
        origins = table["source"].fillna(table["string"])  # A pool string has no source.
        table = table[~origins.duplicated()][:_MAX_LISTED]
        if isinstance(self.searched.editor, TextEditor):
            table = _without_near_copies(table, self.searched.editor)
        return table.reset_index(drop=True)

    @cached_property
    def disputed(self) -> pd.DataFrame:
        return self.strings[self.strings["dispute"] >= self.strings["dispute"].max() / 2]

    def votes(self) -> Float[np.ndarray, "group string classes"]:
        """The share of each group that gives each answer to each disputed string."""
        answers = self.probabilities(list(self.disputed["string"])).argmax(-1)
        return self.behaviour.by_group(np.eye(len(self.on_id.classes))[answers])

    def questions(self, count: int) -> list[str]:
        # Any listed string may be asked. A group's best classifier differs from the rest of its
        # group on strings that are not among the most disputed.
        table = self.strings
        n_disputed_in_pool = self.disputed["source"].isna().sum()  # A pool string has no source.
        if n_disputed_in_pool >= count:
            table = table[table["source"].isna()]
        strings = list(table["string"])
        effects = self.behaviour.effects(self.probabilities(strings))
        return [strings[place] for place in most_telling(effects, count)]

    def evidence(self, questions: list[str]) -> Evidence:
        on_questions = self.probabilities(questions)
        on_listed = self.probabilities(list(self.strings["string"]))
        departures = on_listed - on_listed.mean(0)
        alignment = np.einsum("msc,sca->ma", departures, self.behaviour.effects(on_listed))
        effects = self.behaviour.effects(on_questions)
        mean_alignment = alignment / len(self.strings)
        return Evidence(effects, on_questions.mean(0), on_questions.argmax(-1), mean_alignment)
