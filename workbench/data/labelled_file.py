"""A user's table of labelled strings, as a data set or a test set."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from workbench.data.classes import are_yes_and_no, class_index
from workbench.data.dataset import SPLITS, Dataset, Split
from workbench.data.formats.lookup import TableLike
from workbench.data.formats.sheet import NUMBER, Row
from workbench.data.holdout import held_out
from workbench.data.labelled_columns import (
    MAX_ROWS,
    find_columns,
    refuse_misplaced_header,
    with_preferences,
)
from workbench.data.strings_file import example_in, spaces_are_symbols
from workbench.data.table import Table, plain
from workbench.data.text_columns import (
    TEXT_ROLES,
    Column,
    Preferences,
    TextColumns,
    note_on_other_texts,
    text_roles,
)
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError

_SPELLINGS = {
    "train": "train training",
    "id": "id iid indistribution idtest testid idval val valid validation dev",
    "ood": "ood outofdistribution oodtest testood gen generalisation generalization",
    "test": "test testing",
}
_SPLIT_OF = {word: split for split, words in _SPELLINGS.items() for word in words.split()}
_MISSING = re.compile(r"nan|n/?a|<na>|null|-?inf(inity)?|#[\w/]+[?!]|#n/a", re.IGNORECASE)
_MISSING_MARKS = "-", "?"
_LABEL_SEPARATOR = re.compile(r"\s*[,;|]\s*|(?<=\d) (?=\d)")
_LIST = re.compile(r"\[.*(,|\d\s+\d|['\"]\s+['\"]).*\]", re.DOTALL)
"""As Python writes a list, `[8, 20]`, or as NumPy writes an array: `[8 20]`, `['a' 'b']`."""
_NO_GOLD_LABEL = "-"
"""What SNLI and its successors put in the column `gold_label` where annotators did not agree."""


def _has_several_labels(cell: str, labels: Collection[str]) -> bool:
    """Whether a cell such as `1,2` lists labels. `labels` are its column's distinct cells."""
    if _LIST.fullmatch(cell):
        return True
    parts = _LABEL_SEPARATOR.split(cell)
    if len(parts) == 1:
        return False
    if all(part.isdecimal() for part in parts):
        # `1,5` is taken for a decimal, unless `1` or `5` is a label too.
        return len(parts) > 2 or any(part in labels for part in parts)
    return all(part in labels for part in parts)


def _looks_missing(cell: str, classes: Collection[str]) -> bool:
    """Whether a label looks like a missing value, such as `N/A`.

    A `?` or a `-` counts as a real class if there are only two classes, or if another class also
    has no letter or digit.
    """
    if cell not in _MISSING_MARKS:
        return _MISSING.fullmatch(cell) is not None
    n_marks = sum(not any(map(str.isalnum, name)) for name in classes)
    return len(classes) > 2 and n_marks == 1


def _spelling_key(name: str) -> str:
    """The same for names that differ only in case, Unicode form or final full stops."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


class _LabelledTable:
    """A table's checked rows.

    Attributes:
        places: The column of each role, such as `text` or `label`.
        rows: The rows that have a text and a label.
        split: The same rows, as strings and classes.
    """

    def __init__(
        self,
        table: Table,
        alphabet: Alphabet | None,
        chosen: Mapping[str, str],
        preferences: Preferences,
    ) -> None:
        chosen = with_preferences(table, chosen, preferences)
        self.table = table
        self.places = find_columns(table, chosen, preferences.classes)
        self._text_places = [self.places[role] for role in TEXT_ROLES if role in self.places]
        self._notes = ""

        self.rows = table.rows(MAX_ROWS, keeps_spaces=spaces_are_symbols(alphabet))
        if not self.rows:
            raise table.error(table.header.line, "there are no rows under this header.")
        table.require_whole(self.rows, self.places, text_places=self._text_places)
        # Rows without a text or a label are left out. An empty split or group is refused.
        self._leave_out("text", self._rows_with_text())
        self._leave_out("label", self._rows_with_label())
        self._refuse_empty_cells()
        refuse_misplaced_header(table, self.rows, self.places)

        self.split = self._as_split(alphabet)
        if "text" not in chosen:  # Other columns of texts are noted, or refused as ambiguous.
            n_classes = len(self.split.classes)
            self._notes += note_on_other_texts(
                table, self.rows, self.places, option="text", n_classes=n_classes
            )
        if self.places["label"] in table.sheet.class_names:
            self.split = self._in_declared_order(self.split)
        else:
            self._refuse_several_labels()
            self._refuse_stray_classes()

    def cells(self, role: str) -> list[str]:
        return [row.cell(self.places[role]) for row in self.rows]

    def error(self, role: str, value: str, advice: str) -> WorkbenchError:
        """A refusal that points to the first row whose cell for `role` is `value`."""
        line = self.rows[self.cells(role).index(value)].line
        return self.table.error(line, f"the {role} is {value[:60]!r}. {advice}")

    def _rows_with_text(self) -> list[Row]:
        return [row for row in self.rows if all(map(row.cell, self._text_places))]

    def _rows_with_label(self) -> list[Row]:
        place = self.places["label"]
        no_label = {""}
        if plain(self.table.header.names[place]) == "goldlabel":
            no_label.add(_NO_GOLD_LABEL)
        return [row for row in self.rows if row.cell(place) not in no_label]

    def _leave_out(self, role: str, kept_rows: list[Row]) -> None:
        """Keep only `kept_rows`, and note how many lacked this role. Refuse if none is left."""
        if not kept_rows:
            cause = f"the {role} is empty, in this row and in all the others."
            raise self.table.error(self.rows[0].line, cause)
        if len(kept_rows) < len(self.rows):
            self._notes += f"; left out {len(self.rows) - len(kept_rows):,} with no {role}"
        self.rows = kept_rows

    def _refuse_empty_cells(self) -> None:
        for role, place in self.places.items():
            for row in self.rows:
                if not row.cell(place):
                    raise self.table.error(row.line, f"the {role} is empty.")

    def _as_split(self, alphabet: Alphabet | None) -> Split:
        """The rows as a split. Its strings are tidy, and `untidied` gives them as written."""
        written: list[Any] = self.cells("text")
        field_names = []
        if "text_pair" in self.places:
            written = list(zip(written, self.cells("text_pair"), strict=True))
            field_names = [
                self.table.header.names[place] or f"column {place + 1}"
                for place in self._text_places
            ]
        examples = [example_in(self.table, row, self._text_places, alphabet) for row in self.rows]
        tidy_form = dict(zip(written, examples, strict=True))
        try:
            split = Split(written, self.cells("label"))
        except WorkbenchError as error:
            # Cells that list several labels are the likeliest cause of too many classes.
            self._refuse_several_labels()
            raise self.table.unsettled(str(error).rstrip("."), options=["label"]) from None
        return split.tidied(tidy_form.__getitem__).with_fields(field_names)

    def _in_declared_order(self, split: Split) -> Split:
        """The split, with its classes in the order that the table declares.

        A model that was trained on these rows numbers the classes in that order. Ways to write no
        and yes stay in the order no, yes, as they do everywhere. An undeclared label is refused.
        """
        if are_yes_and_no(split.classes):
            return split
        declared = self.table.sheet.class_names[self.places["label"]]
        labels = set(self.cells("label"))
        undeclared = labels.difference(declared)
        if undeclared:
            raise self.error("label", min(undeclared), "The column declares no such class.")
        targets = [class_index(name, split.classes) for name in declared if name in labels]
        distinct_targets = dict.fromkeys(targets)  # Two declared names may differ only in case.
        ordered_classes = tuple(split.classes[target] for target in distinct_targets)
        return split.over(alphabet=None, classes=ordered_classes)

    def _refuse_several_labels(self) -> None:
        labels = dict.fromkeys(self.cells("label"))
        for cell in labels:
            if _has_several_labels(cell, labels):
                advice = "That looks like several: give one label a row."
                if re.fullmatch(r"\d+,\d+", cell):
                    advice += " If it is a decimal, write it with a point."
                raise self.error("label", cell, advice)

    def _refuse_stray_classes(self) -> None:
        """Refuse a class that looks like a missing value, or like another class spelled otherwise.

        A class of one row is refused too if that row is a total, or if the class is the only word
        among numbers.
        """
        classes = self.split.classes
        keys = list(map(_spelling_key, classes))
        n_numbers = sum(bool(NUMBER.fullmatch(name)) for name in classes)
        all_but_one_are_numbers = n_numbers > 1 and n_numbers == len(classes) - 1
        counts = Counter(self.split.targets.tolist())
        for target in sorted(counts, key=counts.__getitem__):  # The rarer of two spellings first.
            first_row = self.rows[int(np.argmax(self.split.targets == target))]
            cell = first_row.cell(self.places["label"])
            for other, name in enumerate(classes):
                if other != target and keys[other] == keys[target]:
                    raise self.error("label", cell, f"Elsewhere it is {name!r}: use one spelling.")
            is_word_among_numbers = all_but_one_are_numbers and not NUMBER.fullmatch(cell)
            is_total = plain(first_row.cell(self.places["text"])) in ("total", "sum")
            is_stray = counts[target] == 1 and (is_word_among_numbers or is_total)
            if is_stray or _looks_missing(cell, classes):
                advice = "Empty the cell to leave its row out. If it is a class, rename it."
                raise self.error("label", cell, f"It looks missing, mistyped or a total. {advice}")

    def splits(self) -> np.ndarray:
        """Each row's split: train, id or ood. Without a column of splits, every row is train.

        A test row counts as ood, but a table with both test and ood rows is refused.
        """
        if "split" not in self.places:
            return np.full(len(self.rows), "train")
        cells = self.cells("split")
        split_of = {cell: _SPLIT_OF.get(plain(cell).rstrip(".")) for cell in dict.fromkeys(cells)}
        for cell, split in split_of.items():
            if split is None:
                advice = "id (held-out strings like the training ones), or test or ood"
                raise self.error("split", cell, f"It must be train, {advice}.")
            if split == "test" and "ood" in split_of.values():
                advice = "Call these id if they are like the training rows, and ood if not."
                raise self.error("split", cell, f"Other rows are the OOD test set. {advice}")
        return np.array(["ood" if split_of[cell] == "test" else split_of[cell] for cell in cells])

    def report(self, taken: str, split: Split) -> None:
        """Print the words `taken`, then the columns that were read, and `split`'s class sizes."""
        counts = np.bincount(split.targets, minlength=len(split.classes))
        classes = [f"{name!r} {n:,}" for name, n in zip(split.classes, counts, strict=True)]
        roles = [role for role in (*TEXT_ROLES, "label", "split", "group") if role in self.places]
        columns = [f"{role} in column {self.table.name(self.places[role])}" for role in roles]
        self.table.report(
            f"{taken}: {', '.join(columns)}; classes {', '.join(classes)}{self._notes}"
        )


def _chosen_columns(text: TextColumns | None, **others: Column | None) -> dict[str, str]:
    """By role, the name or number of each column that the user chose."""
    chosen = {role: str(column) for role, column in others.items() if column is not None}
    return text_roles(text) | chosen


def _training_groups(labelled: _LabelledTable, splits: np.ndarray) -> list[str] | None:
    """Each training row's group, or None if the table has no column of groups.

    A group that has rows both in training and in a test split is refused.
    """
    if "group" not in labelled.places:
        return None
    groups = np.array(labelled.cells("group"), object)
    training_groups = groups[splits == "train"].tolist()
    shared = set(training_groups).intersection(groups[splits != "train"])
    if shared:
        advice = "That group has rows both in training and in a test split."
        raise labelled.error("group", min(shared), advice)
    return list(training_groups)


def read_labelled(
    source: TableLike,
    alphabet: Alphabet | None = None,
    *,
    text: TextColumns | None = None,
    label: Column | None = None,
    group: Column | None = None,
    encoding: str | None = None,
) -> Dataset:
    """A table's splits, with no task. Without ID rows, about a tenth of training is held out."""
    chosen = _chosen_columns(text, label=label, group=group)
    labelled = _LabelledTable(Table(source, encoding), alphabet, chosen, Preferences())
    splits = labelled.splits()
    train, on_id, ood = (labelled.split.take(splits == name) for name in SPLITS)

    has_untrained_class = ~np.isin(labelled.split.targets, train.targets)
    if has_untrained_class.any():
        cell = labelled.cells("label")[np.argmax(has_untrained_class)]
        raise labelled.error("label", cell, "No row whose split is train has that label.")
    groups = _training_groups(labelled, splits)
    id_name = "ID"
    if not len(on_id):
        train, on_id = held_out(train, groups)
        id_name = "held-out ID"
    sizes = f"{len(train):,} training and {len(on_id):,} {id_name} rows"
    if len(ood):
        sizes = f"{len(train):,} training, {len(on_id):,} {id_name} and {len(ood):,} OOD rows"
    labelled.report(sizes, labelled.split)
    return Dataset(train, on_id, ood)


def read_test_set(
    source: TableLike,
    alphabet: Alphabet | None = None,
    *,
    text: TextColumns | None = None,
    label: Column | None = None,
    encoding: str | None = None,
    prefer: Preferences | None = None,
) -> Split:
    """A table's rows; or, if it has a column of splits, only the rows marked test or ood."""
    chosen = _chosen_columns(text, label=label)
    labelled = _LabelledTable(Table(source, encoding), alphabet, chosen, prefer or Preferences())
    split = labelled.split
    if "split" in labelled.places:
        split = split.take(labelled.splits() == "ood")
    if not len(split):
        cause = "no row's split is ood or test. To test on all rows, remove that column."
        raise labelled.table.error(line=None, cause=cause)
    labelled.report(f"{len(split):,} of {len(labelled.split):,} rows", split)
    return split
