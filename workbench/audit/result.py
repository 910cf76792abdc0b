"""What an audit found, and what a few answers make of it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from workbench.audit.answers import as_answers
from workbench.audit.candidates import Editor, is_text
from workbench.audit.cues import cue_table
from workbench.audit.disputes import SURE, Behaviour, Probabilities, intended, most_telling, opposed
from workbench.audit.page import write_page
from workbench.data.dataset import SPLITS, Dataset, Split
from workbench.data.stored_task import has_code
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError, expect
from workbench.population.population import Population

if TYPE_CHECKING:
    from workbench.explorers.attention import AttentionExplorer

MODEL_LABELLED = "model-labelled"
Answers = Mapping[str, object] | Split | str | os.PathLike[str]
_LISTED, _ASKED_FROM, _NEAR_COPY = 1_000, 200, 0.6
_FEWEST_OPPOSED, _LEAST_EXCESS = 20, 0.02
_LABELLERS, _MOST_EDITS = 3, 60_000


@dataclass(frozen=True, eq=False)
class Repaired(Dataset):
    """A data set whose training strings end with those in `added`: `string`, `label`, and `origin`,
    which is `answer` or `model-labelled`."""

    added: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)

    @property
    def table(self) -> pd.DataFrame:
        """Every row, as `read_dataset` reads it, with its `origin`."""
        rows = [
            (name, s, self.classes[n])
            for name in SPLITS
            for s, n in zip(self[name], self[name].targets, strict=True)
        ]
        table = pd.DataFrame(rows, columns=["split", "text", "label"]).assign(origin="data set")
        table.loc[len(self.train) - len(self.added) + self.added.index, "origin"] = list(
            self.added["origin"]
        )
        return table


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What `wb.audit` found. Only classifiers that have learned the task take part.

    Attributes:
        population: The runs and their challengers, told apart by `role`. None for functions.
        left_out: The runs, challengers and functions that did not learn or keep the task, each
            with its `run_id`, `role` and `id_accuracy`.
    """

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
        """What every classifier says. Searched strings are looked up."""
        if not all(string in self.sources for string in strings):
            return self.classify(list(self.entrants["run_id"]), strings)
        place = {string: n for n, string in enumerate(self.sources)}
        return self.behaviour.said[:, [place[string] for string in strings]]

    @cached_property
    def opposed(self) -> pd.DataFrame:
        """On how many searched strings, and on how many ID strings, the two classifiers that are
        furthest apart stand by different answers: `n_opposed` of `n_strings`, a `share`."""
        ends = list(self.behaviour.ends)
        on_id = self.classify(list(self.entrants["run_id"].iloc[ends]), self.data.id.strings)
        marks = {"searched": opposed(*self.behaviour.said[ends]), "id": opposed(*on_id)}
        rows = {name: (m.sum(), len(m), m.mean()) for name, m in marks.items()}
        return pd.DataFrame.from_dict(rows, "index", columns=["n_opposed", "n_strings", "share"])

    @property
    def found(self) -> bool:
        """Whether those two differ on at least 20 searched strings, and on a share of them that is
        twice that of the ID strings, and 2 points more. Less is what their errors alone give."""
        searched, on_id = self.opposed["share"]
        enough = self.opposed["n_opposed"].iloc[0] >= _FEWEST_OPPOSED
        return bool(enough and searched >= max(2 * on_id, on_id + _LEAST_EXCESS))

    @property
    def summary(self) -> str:
        """What was searched and what was found, in a few sentences."""
        roles, pooled = (
            self.entrants["role"].value_counts(sort=False),
            list(self.sources.values()).count(None),
        )
        counts = ", ".join(f"{n:,} {role}{'s' * (n != 1)}" for role, n in roles.items())
        (opposite, total, _), (on_id, n_id, _) = self.opposed.itertuples(index=False)
        verdict = (
            f"Found {self.models['group'].max()} groups that pass the same test, and differ."
            if self.found
            else "Nothing found. That does not show that these classifiers are safe: they may "
            "differ, or all be wrong alike, on strings of a kind that was not searched."
        )
        left_out = f" ({len(self.left_out):,} more had too low an ID accuracy)"
        return (
            f"{verdict} Compared: {counts}{left_out * bool(len(self.left_out))}. Searched: "
            f"{total - pooled:,} edits of ID strings ({self.editor.kinds})"
            f"{f' and {pooled:,} strings of the pool' * bool(pooled)}. The two classifiers that "
            f"are furthest apart stand by different answers on {opposite:,} of those {total:,}, "
            f"and on {on_id:,} of {n_id:,} ID strings."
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

        The dispute is the largest gap between two groups in the mean probability of a class. A
        source has one edit here, and a text that shares most of its words with an earlier one none.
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

        `tie` is the cue's accuracy on ID strings. `group_N` is that group's reliance on it: the
        share of `n_strings` disputed strings on which the group answers as the cue does. `strength`
        grows with the tie, with the gap between the groups, and with `n_strings`.
        """
        strings = list(self.disputed["string"]) if self.found else []
        answers = self.behaviour.by_group(self.said(strings)).argmax(-1)
        return cue_table(self.data, self.alphabet, strings, answers)

    def questions(self, count: int = 10) -> list[str]:
        """The strings most worth a label. They are the pool's where it has enough disputed ones,
        since real text is easier to judge."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise WorkbenchError(f"Ask for a whole number of questions, not {count!r}.")
        real = self.disputed[self.disputed["source"].isna()]
        table = real if len(real) >= count else self.disputed
        table = table if len(table) >= count else self.strings[:count]
        strings = list(table["string"][: max(_ASKED_FROM, count)])
        return [strings[n] for n in most_telling(self.behaviour.effects(self.said(strings)), count)]

    def evidence(self, strings: list[str]) -> dict[str, np.ndarray]:
        """All that a ranking needs to know of some questions. The page ranks from the same."""
        said, there = self.said(strings), self.said(list(self.disputed["string"]))
        each = np.einsum("msc,sca->ma", there, self.behaviour.effects(there)) / there.shape[1]
        start = np.einsum("msc,sc->m", there, there.mean(0)) / there.shape[1]
        questions = {"effects": self.behaviour.effects(said), "mean": said.mean(0)}
        return {**questions, "answers": said.argmax(-1), "start": start, "slopes": each}

    def rank(self, answers: Answers) -> pd.DataFrame:
        """`models`, best first, with how many of the `n_answers` each gets `right`, and a `score`.

        The answers place the intended rule on the axes of behaviour. The score is a classifier's
        expected agreement with that rule on all the disputed strings, so it also orders those that
        get the same answers right.

        Args:
            answers: A dict from string to label, or a file such as a filled-in `questions.csv`.
                None, an empty cell and "cannot say" are no answer.
        """
        given = as_answers(answers, self.alphabet, self.data.classes)
        known = self.evidence(given.strings)
        surprise = np.eye(len(given.classes))[given.targets] - known["mean"]
        score = known["start"] + known["slopes"] @ intended(known["effects"], surprise)
        right = (known["answers"] == given.targets).sum(1)
        table = self.models.assign(right=right, n_answers=len(given), score=score)
        return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)

    def repair(self, answers: Answers, *, seed: int = 0) -> Repaired:
        """A data set to train on: the old one, the answers, and model-labelled counterexamples.

        Those are edits of training strings on which the best classifiers by `rank` are sure, and
        the worst is not with them. `.added` lists what is new.
        """
        if not self.found:
            raise WorkbenchError("The audit found nothing, so there are no counterexamples to add.")
        given, data = as_answers(answers, self.alphabet, self.data.classes), self.data
        ranked = self.rank(given)
        alike = ranked["group"] == ranked["group"].iloc[0]
        close = ranked["right"] >= ranked["right"].iloc[0]
        best = list(ranked["run_id"][alike & close][:_LABELLERS])
        known, rng = {*data.train, *data.id}, np.random.default_rng([seed, 2])
        count = min(_MOST_EDITS, len(data.train) * (1 if is_text(self.alphabet) else 5))
        edits = list(self.editor.edits(data.train.strings, count, known | set(given), rng))
        said = self.classify([*best, ranked["run_id"].iloc[-1]], edits)
        theirs = said[:-1].mean(0)
        counter = (theirs.max(1) >= SURE) & (theirs.argmax(1) != said[-1].argmax(1))
        found = Split.of_targets(edits, theirs.argmax(1), data.classes).take(counter)
        parts = data.train, given.take([string not in known for string in given]), found
        targets = np.concatenate([part.targets for part in parts])
        train = Split.of_targets([s for part in parts for s in part], targets, data.classes)
        added = pd.DataFrame({"string": train.strings, "label": train.labels})[len(data.train) :]
        added["origin"] = ["answer"] * len(parts[1]) + [MODEL_LABELLED] * len(found)
        task = data.task if data.task and has_code(data.task) else None
        return Repaired(train, data.id, data.ood, added.reset_index(drop=True), task=task)

    @property
    def typical(self) -> list[str]:
        """For each group, the id of the classifier nearest to its middle."""
        axes = self.models.filter(like="axis_")
        offsets = (axes - axes.groupby(self.models["group"]).transform("mean")).pow(2).sum(axis=1)
        return list(self.models["run_id"][offsets.groupby(self.models["group"]).idxmin()])

    def explore(self, string: str | int = 0) -> "AttentionExplorer":
        """A string, or a row of `strings`, in the attention explorer with a model of each group."""
        from workbench.explorers.attention import AttentionExplorer

        if self.population is None:
            raise WorkbenchError("Functions have no attention to show.")
        if not isinstance(string, str) and string not in self.strings.index:
            raise WorkbenchError(
                f"Give a string, or a row below {len(self.strings)}, not {string!r}."
            )
        shown = string if isinstance(string, str) else self.strings["string"][string]
        return AttentionExplorer(self.population, self.typical[0], self.typical[1:], shown)

    def write(self, path: Any = "audit.html", questions: int = 20) -> Path:
        """One offline page, on which the reader answers the questions and downloads the answers."""
        expect(path, str | os.PathLike, "the path of the page")
        return write_page(self, Path(path).expanduser(), questions)
