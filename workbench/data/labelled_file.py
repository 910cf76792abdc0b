"""A user's table of labelled strings, as a data set or a test set."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from workbench.data.config import MAX_STRINGS
from workbench.data.dataset import SPLITS, Dataset, Split
from workbench.data.examples import as_examples
from workbench.data.holdout import held_out
from workbench.data.strings_file import TEXT_NAMES, string_in
from workbench.data.table import NUMBER, Table, plain
from workbench.data.text_file import FilePath
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError

_NAMES = {
    "text": TEXT_NAMES,
    "text_pair": ["text_pair"],
    "label": ["label", "labels", "class", "target", "y"],
    "split": ["split", "splits", "set", "subset", "partition"],
}
_SPELLINGS = {
    "train": "train training",
    "id": "id iid indistribution idtest testid idval val valid validation dev",
    "ood": "ood outofdistribution oodtest testood gen generalisation generalization",
}
_SPLIT_OF = {word: split for split, words in _SPELLINGS.items() for word in words.split()}
_MISSING = re.compile(r"nan|n/?a|<na>|null|-?inf(inity)?|[-?]|#[\w/]+[?!]|#n/a", re.IGNORECASE)


def _by_values(table: Table, places: dict[str, int | None]) -> dict[str, int]:
    """The one pair of columns in which the label's values recur, and the text's do not."""
    table.take_any_header()
    others = {places["split"], places.get("group")}
    spare = [n for n, name in enumerate(table.header) if name and n not in others]
    rows = table.rows(spare[-1] + 1) if len(spare) > 1 else []
    values = {n: Counter(cells[n].casefold() for _, cells in rows) for n in spare if rows}
    worded = [n for n in values if not all(map(NUMBER.fullmatch, values[n]))]
    pairs = [
        (text, label)
        for text, label in product(worded, values)
        if places["text"] in (None, text) and places["label"] in (None, label)
        if len(values[text]) >= max(2 * len(values[label]), len(rows) / 2)
        and len(values[label]) > 1
    ]
    absent = [column for column in ("text", "label") if places[column] is None]
    cause = f"no column is named as the {' or the '.join(absent)}"
    if len(pairs) != 1:
        raise table.unsettled(cause, *absent)
    ((text, label),) = pairs
    line, first = rows[0]
    if values[label][first[label].casefold()] == 1:  # It may be the header, under a title.
        odd = f"line {line} may be a header or a slip: no other row has its {first[label][:60]!r}"
        raise table.unsettled(f"{cause}, and {odd}", *absent)
    if (name := table.header[label]).casefold() in values[label] or NUMBER.fullmatch(name):
        table.line, table.header = table.line - 1, [""] * len(table.header)  # It is data.
    return {"text": text, "label": label}


TextColumns = str | Sequence[str]
"""The column of the texts, or the two columns of a pair."""


def _text_columns(text: TextColumns | None) -> dict[str, str | None]:
    names = list(text) if isinstance(text, list | tuple) else [text]
    if len(names) not in (1, 2) or len(set(names)) < len(names):
        raise WorkbenchError(f"`text=` names one column, or the two of a pair, and not {text!r}.")
    return dict(zip(["text", "text_pair"], names, strict=False))


class _Labelled:
    """A file's checked rows: `split` has them all, and `cells` each column's values."""

    def __init__(
        self,
        path: FilePath,
        alphabet: Alphabet | None,
        encoding: str | None,
        text: TextColumns | None,
        **given: str | None,
    ) -> None:
        given |= _text_columns(text)
        chosen = {column: [str(name)] for column, name in given.items() if name is not None}
        taken = {plain(name) for (name,) in chosen.values()}
        usual = {k: [name for name in names if name not in taken] for k, names in _NAMES.items()}
        self.table = table = Table(path, usual | chosen, encoding)
        found = {k: table.place(k, *[k] * (k in given)) for k in table.names}
        if absent := [column for column in chosen if found[column] is None]:
            table.take_any_header()
            raise table.unsettled(f"there is no column {given[absent[0]]!r}", *absent)
        if found["text"] is None or found["label"] is None:
            found |= _by_values(table, found)
        self.places = at = {column: n for column, n in found.items() if n is not None}
        if at["text"] == at["label"]:
            raise table.unsettled("the text and the label are one column", "text", "label")
        needed = max(*at.values(), min(at["text"] + 1, len(table.header) - 1)) + 1
        rows = table.rows(needed, 3 * MAX_STRINGS, bool(alphabet and " " in alphabet.symbols))
        if not rows:
            raise table.error(table.line, "there are no rows under this header.")
        text_places = [at[column] for column in ("text", "text_pair") if column in at]
        with_text = [row for row in rows if all(row[1][place].strip() for place in text_places)]
        self.n_without_text = len(rows) - len(with_text)
        if not with_text:
            raise table.error(rows[0][0], "the text is empty, in this row and in all the others.")
        rows = with_text
        self.lines = [line for line, _ in rows]
        self.cells = {k: [cells[n].strip() for _, cells in rows] for k, n in at.items()}
        for column, values in self.cells.items():
            if "" in values:
                raise table.error(self.lines[values.index("")], f"the {column} is empty.")
        labels = Counter(self.cells["label"])
        table.refuse_data_above(lambda cells: cells[at["label"]] in labels)
        written = self.cells["text"]
        strings: list[Any] = [string_in(table, n, cells[at["text"]], alphabet) for n, cells in rows]
        field_names = []
        if "text_pair" in at:
            written = as_examples(zip(written, self.cells["text_pair"], strict=True))
            seconds = [string_in(table, n, cells[at["text_pair"]], alphabet) for n, cells in rows]
            strings = list(zip(strings, seconds, strict=True))
            field_names = [table.header[place] for place in text_places]
        try:
            tidy = dict(zip(written, strings, strict=True))
            self.split = Split(written, self.cells["label"]).tidied(tidy.__getitem__)
            self.split = self.split.with_fields(field_names)
        except WorkbenchError as error:
            raise table.unsettled(str(error).rstrip("."), "label") from None
        self._check_classes()

    def _check_classes(self) -> None:
        """Any spelling makes a class, so a missing value, a slip or a totals row would make one."""
        names, targets = self.split.classes, self.split.targets
        keys = [unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names]
        numbers = sum(bool(NUMBER.fullmatch(name)) for name in names)
        for n, count in sorted(enumerate(np.bincount(targets)), key=lambda item: item[1]):
            cell = self.cells["label"][row := int(np.argmax(targets == n))]
            odd = 1 < numbers == len(names) - 1 and not NUMBER.fullmatch(cell)
            odd |= plain(self.cells["text"][row]) in ("total", "sum")
            if twins := [name for m, name in enumerate(names) if m != n and keys[m] == keys[n]]:
                raise self.error("label", cell, f"Elsewhere it is {twins[0]!r}: use one spelling.")
            if _MISSING.fullmatch(cell) or (count == 1 and odd):
                raise self.error("label", cell, "It looks missing, mistyped or a total.")

    def error(self, column: str, value: str, advice: str) -> WorkbenchError:
        line = self.lines[self.cells[column].index(value)]
        return self.table.error(line, f"the {column} is {value[:60]!r}. {advice}")

    def splits(self) -> np.ndarray:
        """Each row's split. Without that column, all are for training."""
        cells = self.cells.get("split", ["train"] * len(self.lines))
        known = {cell: _SPLIT_OF.get(plain(cell).rstrip(".")) for cell in dict.fromkeys(cells)}
        for cell in (cell for cell, split in known.items() if split is None):
            advice = "id (held-out strings like the training ones) or ood (those of a new kind)"
            raise self.error("split", cell, f"It must be train, {advice}.")
        return np.array([known[cell] for cell in cells])

    def report(self, taken: str, split: Split) -> None:
        counts = np.bincount(split.targets, minlength=len(split.classes))
        classes = ", ".join(f"{c!r} {n:,}" for c, n in zip(split.classes, counts, strict=True))
        columns = ", ".join(f"{k} in column {self.table.name(n)}" for k, n in self.places.items())
        left_out = f"; left out {self.n_without_text:,} with no text" if self.n_without_text else ""
        self.table.report(f"{taken}: {columns}; classes {classes}{left_out}")


def read_labelled(
    path: FilePath,
    alphabet: Alphabet | None = None,
    *,
    text: TextColumns | None = None,
    label: str | None = None,
    group: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """A table's splits, with no task. If it has no ID rows, a tenth is held out."""
    file = _Labelled(path, alphabet, encoding, text=text, label=label, group=group)
    splits, groups = file.splits(), np.array(file.cells.get("group", []), object)
    train, held, ood = (file.split.take(splits == name) for name in SPLITS)
    if (untaught := ~np.isin(file.split.targets, train.targets)).any():
        cell = file.cells["label"][np.argmax(untaught)]
        raise file.error("label", cell, "No row whose split is train has it.")
    trained = groups[splits == "train"].tolist() if group else None
    if trained and (shared := set(trained).intersection(groups[splits != "train"])):
        raise file.error("group", min(shared), "It has rows both in training and in a test split.")
    how = "ID" if len(held) else "held-out ID"
    if not len(held):
        train, held = held_out(train, trained)
    file.report(
        f"{len(train):,} training, {len(held):,} {how} and {len(ood):,} OOD rows", file.split
    )
    return Dataset(train, held, ood)


def read_test_set(
    path: FilePath,
    alphabet: Alphabet | None = None,
    *,
    text: TextColumns | None = None,
    label: str | None = None,
    encoding: str | None = None,
) -> Split:
    """A table's rows; or only its OOD rows, if a column tells several splits apart."""
    file = _Labelled(path, alphabet, encoding, text=text, label=label)
    split = file.split
    if {plain(cell) for cell in set(file.cells.get("split", []))} - {"test"}:
        split = split.take(file.splits() == "ood")
    if not len(split):
        raise file.table.error(0, "no row's split is ood. To test on all rows, remove that column.")
    file.report(f"{len(split):,} of {len(file.split):,} rows", split)
    return split
