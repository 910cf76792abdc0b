"""What an audit found: the groups, the strings that part them, the cues, and the questions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from workbench.audit.candidates import Editor, is_text
from workbench.audit.cues import cue_table
from workbench.audit.disputes import Behaviour, Probabilities, most_telling, opposed
from workbench.console import counted
from workbench.data.dataset import Dataset
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError
from workbench.population.population import Population

_LISTED, _NEAR_COPY = 1_000, 0.6
_FEWEST_OPPOSED, _LEAST_EXCESS = 20, 0.02
_COUNTS = ["n_opposed", "n_strings", "share"]


def _beyond_errors(counts: pd.DataFrame) -> bool:
    searched, on_id = counts["share"]
    enough = counts["n_opposed"].iloc[0] >= _FEWEST_OPPOSED
    return bool(enough and searched >= max(2 * on_id, on_id + _LEAST_EXCESS))


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    data: Dataset
    alphabet: Alphabet
    editor: Editor
    sources: Mapping[str, str | None]
    """Each searched string, and the ID string that it is an edit of; None for the pool's."""
    entrants: pd.DataFrame
    classify: Callable[[list[str], list[str]], Probabilities]
    """What the classifiers with these ids say of these strings."""
    behaviour: Behaviour
    left_out: pd.DataFrame
    population: Population | None = None

    def __repr__(self) -> str:
        return self.summary

    def said(self, strings: list[str]) -> Probabilities:
        """Each classifier's probabilities for any strings, by classifier, string and class."""
        if not all(string in self.sources for string in strings):
            return self.classify(list(self.entrants["run_id"]), strings)
        place = {string: n for n, string in enumerate(self.sources)}
        return self.behaviour.said[:, [place[string] for string in strings]]

    @cached_property
    def opposed(self) -> pd.DataFrame:
        """On how many searched strings, and on how many ID strings, two classifiers stand by
        different answers: `n_opposed` of `n_strings`, a `share`.

        They are the two that are furthest apart. If both err too much for that to tell, they are
        one of those and the most accurate.
        """
        three = [*self.behaviour.ends, int(self.entrants["id_accuracy"].argmax())]
        names = list(self.entrants["run_id"].iloc[three])
        distinct = list(dict.fromkeys(names))
        on_id = self.classify(distinct, self.data.id.strings)[list(map(distinct.index, names))]
        said, tables = {"searched": self.behaviour.said[three], "id": on_id}, []
        for pair in [0, 1], [0, 2], [1, 2]:
            marks = {name: opposed(*rows[pair]) for name, rows in said.items()}
            counts = {name: (m.sum(), len(m), m.mean()) for name, m in marks.items()}
            tables.append(pd.DataFrame.from_dict(counts, "index", columns=_COUNTS))
        return max(tables, key=_beyond_errors)

    @property
    def found(self) -> bool:
        """Whether those two differ on at least 20 searched strings, and on a share of them that is
        twice that of the ID strings, and 2 points more. Less is what their errors alone give."""
        return _beyond_errors(self.opposed)

    @property
    def summary(self) -> str:
        """What was searched and what was found, in a few sentences."""
        roles, pooled = (
            self.entrants["role"].value_counts(sort=False),
            list(self.sources.values()).count(None),
        )
        counts = ", ".join(counted(n, str(role)) for role, n in roles.items())
        (opposite, total, share), (on_id, n_id, id_share) = self.opposed.itertuples(index=False)
        verdict = (
            f"Found {self.models['group'].max()} groups that pass the same test, and differ."
            if self.found
            else "Nothing found. That does not show that these classifiers are safe: they may "
            "differ, or all be wrong alike, on strings of a kind that was not searched."
        )
        too_few = (
            f" A finding needs {_FEWEST_OPPOSED} such strings, and a share that is twice that of "
            f"the ID strings, and {100 * _LEAST_EXCESS:g} points more. Less is taken for error."
        )
        left_out = f" ({len(self.left_out):,} more had too low an ID accuracy)"
        return (
            f"{verdict} Compared: {counts}{left_out * bool(len(self.left_out))}. Searched: "
            f"{total - pooled:,} edits of ID strings ({self.editor.kinds})"
            f"{f' and {pooled:,} strings of the pool' * bool(pooled)}. Two classifiers, picked "
            f"to differ if any do, stand by different answers on {opposite:,} of those {total:,} "
            f"({share:.1%}), and on {on_id:,} of {n_id:,} ID strings ({id_share:.1%})."
            f"{too_few * (not self.found)}"
        )

    @cached_property
    def models(self) -> pd.DataFrame:
        """A row per classifier: `run_id`, `role`, `id_accuracy`, its place on each axis of
        behaviour, and its `group`. If nothing is found, all are in group 1."""
        axes = {f"axis_{n + 1}": place for n, place in enumerate(self.behaviour.places.T[:3])}
        return self.entrants.assign(**axes, group=1 + self.behaviour.groups * self.found)

    @cached_property
    def strings(self) -> pd.DataFrame:
        """Up to 1,000 searched strings, most disputed first: `string`, the ID string that is its
        `source`, its `dispute`, and each group's answer.

        The dispute is four times the variance of the classifiers' probabilities, in the class where
        that is highest, so 1 is an even split of sure answers. A source has one edit here, and a
        text that shares most of its words with an earlier one none.
        """
        table = pd.DataFrame({"string": list(self.sources), "source": list(self.sources.values())})
        table["dispute"], names = self.behaviour.dispute, np.array(self.data.classes, object)
        for group, said in enumerate(
            self.behaviour.by_group(self.behaviour.said) if self.found else ()
        ):
            table[f"group_{group + 1}"] = names[said.argmax(1)]
        table = table.sort_values("dispute", ascending=False, kind="stable")
        table = table[~table["source"].fillna(table["string"]).duplicated()][:_LISTED]
        kept: dict[int, set[str]] = {}
        for row, string in table["string"].items() if is_text(self.alphabet) else ():
            words = set(string.casefold().split())
            if all(len(words & other) < _NEAR_COPY * len(words | other) for other in kept.values()):
                kept[row] = words
        return (table.loc[list(kept)] if kept else table).reset_index(drop=True)

    @cached_property
    def disputed(self) -> pd.DataFrame:
        """The rows of `strings` that have at least half of the highest dispute."""
        return self.strings[self.strings["dispute"] >= self.strings["dispute"].max() / 2]

    @cached_property
    def cues(self) -> pd.DataFrame:
        """A row per cue that beats the majority class, strongest first; none if nothing is found.

        A cue says nothing of a string that lacks what it reads. `tie` is its accuracy on the `n_id`
        ID strings that it speaks of. `group_N` is that group's reliance on it: the share of
        `n_strings` disputed strings on which its members answer as the cue does.
        `strength` is the tie's lead over chance, times the gap between the groups, times the root
        of the share of the disputed strings that the cue speaks of.
        """
        strings = list(self.disputed["string"]) if self.found else []
        answers = np.eye(len(self.data.classes))[self.said(strings).argmax(-1)]
        return cue_table(self.data, self.alphabet, strings, self.behaviour.by_group(answers))

    def questions(self, count: int = 10) -> list[str]:
        """The strings most worth a label. They are the pool's where it has enough disputed ones,
        since real text is easier to judge."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise WorkbenchError(f"Ask for a whole number of questions, not {count!r}.")
        # Not only the disputed ones: a group's best classifier differs from the rest on others.
        pooled = self.disputed["source"].isna().sum() >= count
        strings = list(self.strings["string"][self.strings["source"].isna() | (not pooled)])
        return [strings[n] for n in most_telling(self.behaviour.effects(self.said(strings)), count)]

    def evidence(self, strings: list[str]) -> dict[str, np.ndarray]:
        # All that a ranking needs to know of some questions. The page ranks from the same.
        said, there = self.said(strings), self.said(list(self.strings["string"]))
        each = np.einsum("msc,sca->ma", there - there.mean(0), self.behaviour.effects(there))
        questions = {"effects": self.behaviour.effects(said), "mean": said.mean(0)}
        return {**questions, "answers": said.argmax(-1), "slopes": each / there.shape[1]}
