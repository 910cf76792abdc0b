"""Which columns of a labelled table hold the texts, the labels, the splits and the groups."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product

from workbench.data.classes import is_class
from workbench.data.config import MAX_STRINGS
from workbench.data.formats.sheet import NUMBER, Row
from workbench.data.table import Names, Table, plain
from workbench.data.text_columns import (
    PAIR_NAMES,
    TEXT_NAMES,
    Preferences,
    are_numbers,
    is_prose,
    preference_applies,
    text_roles,
)

Places = dict[str, int]
"""Each role's column, counted from 0."""

MAX_ROWS = 3 * MAX_STRINGS
"""A table may hold three splits."""
_USUAL_NAMES: Names = {
    "text": TEXT_NAMES,
    "text_pair": PAIR_NAMES,
    "label": ["label", "labels", "class", "target", "y"],
    "split": ["split", "splits", "set", "subset", "partition"],
}
_OPTION_OF_ROLE = {"text": "text", "text_pair": "text", "label": "label", "group": "group"}
"""The argument with which a user chooses each role's column. No argument chooses the split's."""
_NEVER_LABELS = "weight", "weights", "sampleweight"
"""Their values recur as labels do."""
_MIN_ROWS_PER_CLASS = 4
"""With so many rows to a class on average, a class that only the first row has is suspect."""


def with_preferences(
    table: Table, chosen: Mapping[str, str], preferences: Preferences
) -> dict[str, str]:
    """The columns that the user chose, and for the other roles the preferred ones that apply."""
    texts = {} if "text" in chosen else text_roles(preferences.text)
    label = {}
    if "label" not in chosen and preferences.label is not None:
        label = {"label": str(preferences.label)}
    by_number = are_numbers((texts | label).values())
    columns = dict(chosen)
    mixes_names_and_numbers = bool(chosen) and are_numbers(chosen.values()) != by_number
    if mixes_names_and_numbers:
        return columns
    # Numbers are about a table's whole layout, so they apply together or not at all.
    preferred_groups = [texts | label] if by_number else [texts, label]
    for preferred in preferred_groups:
        if preference_applies(table, preferred.values()):
            columns |= preferred
    return columns


def find_columns(table: Table, chosen: Mapping[str, str], classes: Sequence[str] = ()) -> Places:
    """Settle the table's header, and find its columns. `chosen` has the user's choices, by role.

    A text or label column that no choice or usual name settles is found by its values. `classes`
    are the classes to expect, if any are known.
    """
    by_number = are_numbers(chosen.values())
    places = _by_number(table, chosen) if by_number else _by_name(table, chosen)
    if "text" not in places or "label" not in places:
        places |= _by_values(table, places, classes, may_have_header=not by_number)
    if places["label"] in (places["text"], places.get("text_pair")):
        raise table.unsettled("the text and the label are one column", options=["text", "label"])
    return places


def _by_number(table: Table, chosen: Mapping[str, str]) -> Places:
    """Take the table to have no header, and find the columns that were chosen by number.

    A format such as Parquet still has names, so a column that is named as the split is added.
    """
    table.assume_no_header()
    places = {role: table.place_numbered(number) for role, number in chosen.items()}
    split_place = table.place("split", _USUAL_NAMES["split"])
    if split_place is not None and split_place not in places.values():
        places["split"] = split_place
    return places


def _by_name(table: Table, chosen: Mapping[str, str]) -> Places:
    """Find the header, and the columns that have a chosen name or a usual one.

    A chosen name that no column has is refused. Any other role without a column is left out.
    """
    taken = set(map(plain, chosen.values()))
    names = {
        role: [name for name in usual if plain(name) not in taken]
        for role, usual in _USUAL_NAMES.items()
    }
    if "text" in chosen:
        del names["text_pair"]  # One name means one text.
    names |= {role: [name] for role, name in chosen.items()}
    table.find_header(names)

    places = {}
    for role in names:
        options = [_OPTION_OF_ROLE[role]] if role in _OPTION_OF_ROLE else []
        place = table.place(role, names[role], options=options)
        if place is not None:
            places[role] = place
        elif role in chosen:
            table.assume_header()
            cause = f"there is no column {chosen[role]!r}"
            if chosen[role].isdecimal():
                cause += ". Numbers mean that there is no header, so they do not mix with names"
            raise table.unsettled(cause, options=options)
    return places


def _value_counts(table: Table, rows: Sequence[Row], places: Places) -> dict[int, Counter[str]]:
    """For each column that could be the text or the label, how often each value occurs in it.

    Values are case-folded, and empty cells are not counted.
    """
    names = table.header.names
    taken = {place for role, place in places.items() if role not in ("text", "label")}
    counts = {}
    for place, name in enumerate(names):
        is_index = not name and any(names)  # An unnamed column among named ones.
        if place in taken or is_index or plain(name) in _NEVER_LABELS:
            continue
        counts[place] = Counter(row.cell(place).casefold() for row in rows if row.cell(place))
    return counts


def _by_values(
    table: Table, places: Places, classes: Sequence[str], may_have_header: bool
) -> Places:
    """The columns of the text and the label, where names have not settled both.

    They are the pair of columns in which the label's values are all among `classes`. Failing that,
    they are the pair in which the label has several distinct values, but at most half as many as
    the text. Unless there is exactly one such pair, the table is refused.

    If the supposed header then looks like a row of data, the table is changed to take it as data.
    """
    if may_have_header:
        table.assume_header()
    rows = table.rows(MAX_ROWS) if table.width > 1 else []
    counts = _value_counts(table, rows, places)
    n_distinct = {place: len(counts[place]) for place in counts}
    not_numeric = [place for place in counts if not all(map(NUMBER.fullmatch, counts[place]))]
    mostly_distinct = [place for place in not_numeric if 2 * n_distinct[place] >= len(rows)]
    text_places = [places["text"]] if "text" in places else mostly_distinct
    label_places = [places["label"]] if "label" in places else list(counts)
    pairs = [
        (text, label)
        for text, label in product(text_places, label_places)
        if text != label and text in counts and label in counts
    ]

    # In a small test set no label need recur, but the classes are known.
    with_known_classes = [
        (text, label)
        for text, label in pairs
        if counts[label] and all(is_class(value, classes) for value in counts[label])
    ]
    with_recurring_labels = [
        (text, label) for text, label in pairs if 1 < n_distinct[label] <= n_distinct[text] / 2
    ]
    candidates = with_known_classes or with_recurring_labels

    absent = [role for role in ("text", "label") if role not in places]
    cause = f"no column is named as the {' or the '.join(absent)}"
    if len(candidates) != 1:
        raise table.unsettled(cause, options=absent)
    text, label = candidates[0]
    if may_have_header and not table.has_fixed_header:
        # The real header may be the first of the rows, under a title that was taken for it.
        first_label = rows[0].cell(label)
        if not with_known_classes and counts[label][first_label.casefold()] == 1:
            doubt = f"{table.sheet.unit} {rows[0].line} may be a header or a slip"
            reason = f"no other row has its {first_label[:60]!r}"
            raise table.unsettled(f"{cause}, and {doubt}: {reason}", options=absent)
        name = table.header.names[label]
        recurs_below = name.casefold() in counts[label]
        if recurs_below or NUMBER.fullmatch(name) or is_class(name, classes):
            table.take_header_as_data()
    return {"text": text, "label": label}


def refuse_misplaced_header(table: Table, rows: Sequence[Row], places: Places) -> None:
    """Refuse a header that was taken for data, and data that was taken for a header or a title."""
    if table.has_fixed_header:
        return
    label_counts = Counter(row.cell(places["label"]) for row in rows)
    table.refuse_data_above(lambda row: row.cell(places["label"]) in label_counts)

    if any(table.header.names):
        text_name = table.header.names[places["text"]]
        label_name = table.header.names[places["label"]]
        if label_name in label_counts and is_prose(text_name):
            cause = "this looks like data, and not like a header"
            raise table.unsettled(cause, options=["text", "label"])
        return

    # The table was taken to have no header. A first row with a label of its own may be a header.
    first_row = rows[0]
    first_label = first_row.cell(places["label"])
    if label_counts[first_label] > 1 or NUMBER.fullmatch(first_label) or first_label.isdecimal():
        return
    has_text_name = plain(first_row.cell(places["text"])) in TEXT_NAMES
    has_label_name = plain(first_label) in _USUAL_NAMES["label"]
    classes_are_large = len(rows) >= _MIN_ROWS_PER_CLASS * len(label_counts)
    if has_text_name or has_label_name or classes_are_large:
        raise table.error(
            first_row.line,
            f"this looks like a header or a title: no other row has the label "
            f"{first_label[:60]!r}. Numbers mean that there is no header, so choose the columns by "
            "name. If this row is data, move it further down.",
        )
