"""Labels as people write them, and the classes that they name."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real

import numpy as np
from jaxtyping import Int

from workbench.errors import WorkbenchError

Classes = tuple[str, ...]
TRUTH: Classes = ("False", "True")
MAX_CLASSES = 100
_WAYS_TO_WRITE = {
    True: "1 true t yes y positive pos wahr ja vrai oui verdadero",
    False: "0 -1 false f no n negative neg falsch nein faux non falso",
}
_TRUTH_OF = {word: truth for truth, words in _WAYS_TO_WRITE.items() for word in words.split()}
_WHOLE = re.compile(r"\+?(-?\d+)(?:[.,]0+)?(?:e\+?0+)?")
"""A whole number as a spreadsheet may spell it, such as 1.0 or 1E+00."""


def _class_name(index: int, value: object) -> str:
    """A label as text: single-spaced, and with a whole number such as 1.0 written as 1.

    Any other kind of value is refused, and the error calls it label number `index`.
    """
    if isinstance(value, str) and value.strip():
        whole = _WHOLE.fullmatch(value.strip().casefold())
        return str(int(whole[1])) if whole else " ".join(value.split())
    if isinstance(value, bool | np.bool_):
        return str(value)
    if isinstance(value, Real) and float(value).is_integer():
        return str(int(float(value)))
    raise WorkbenchError(
        f"Label {index} is {value!r}: a label is True or False, a whole number, or a class's name."
    )


def are_yes_and_no(names: Iterable[str]) -> bool:
    """Whether every name is a way to write yes or no.

    Either 0 or -1 can mean no. If both occur, they are taken for different classes, so it is False.
    """
    keys = {name.casefold() for name in names}
    return keys <= _TRUTH_OF.keys() and not keys >= {"0", "-1"}


def _commonest_first(names: Iterable[str]) -> list[str]:
    """Each spelling once, the commonest first, whatever the order of the labels.

    Ties go by character code, except that lower case comes before upper case.
    """
    counts = Counter(names)
    return sorted(counts, key=lambda name: (-counts[name], name.swapcase()))


def _as_yes_and_no(
    names: Sequence[str], values: Sequence[object]
) -> tuple[Int[np.ndarray, "_"], Classes]:
    """Targets and classes for labels that are all ways to write no and yes.

    `values` are the labels as given, and `names` their spellings. If both no and yes occur as text,
    each class keeps its commonest spelling. If every label is the same word, and some are text,
    that word is the only class. Otherwise the classes are False and True.
    """
    truths = [_TRUTH_OF[name.casefold()] for name in names]
    spelling_of: dict[bool, str] = {}
    text_names = [name for name, value in zip(names, values, strict=True) if isinstance(value, str)]
    for name in _commonest_first(text_names):
        spelling_of.setdefault(_TRUTH_OF[name.casefold()], name)
    if len(spelling_of) == 2:
        return np.array(truths, int), (spelling_of[False], spelling_of[True])
    if spelling_of and len({name.casefold() for name in names}) == 1:
        # "1" alone may be one class of five.
        return np.zeros(len(names), int), tuple(spelling_of.values())
    return np.array(truths, int), TRUTH


def _numbers_first(key: str) -> tuple[float, str]:
    """A sort key: whole numbers by their value, and then other names alphabetically."""
    return (int(key), "") if _WHOLE.fullmatch(key) else (np.inf, key)


def as_classes(labels: object, count: int) -> tuple[Int[np.ndarray, "_"], Classes]:
    """The one check that an argument is a label for each of `count` strings.

    Returns each label's class, counted from 0, and the classes. Letter case makes no new class,
    and each class has its commonest spelling. If all the labels are ways to write no and yes, the
    classes come in that order. Otherwise whole numbers come first, by value, and then the other
    names alphabetically.
    """
    if isinstance(labels, np.ndarray) and labels.dtype == bool and labels.shape == (count,):
        return labels.astype(int), TRUTH
    if isinstance(labels, str | Mapping | set | frozenset) or not isinstance(labels, Iterable):
        raise WorkbenchError(f"labels must be a list, in the strings' order, not {labels!r:.60}.")
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(values) != count:
        raise WorkbenchError(f"Got {count} strings but {len(values)} labels.")
    names = [_class_name(index, value) for index, value in enumerate(values)]
    # The commonest spelling comes last, so it overwrites the others.
    spelling_of = {name.casefold(): name for name in reversed(_commonest_first(names))}
    if are_yes_and_no(spelling_of):
        return _as_yes_and_no(names, values)
    if len(spelling_of) > MAX_CLASSES:
        raise WorkbenchError(
            f"The labels name {len(spelling_of):,} classes, such as {names[0][:60]!r}; the "
            f"limit is {MAX_CLASSES}."
        )
    keys = sorted(spelling_of, key=_numbers_first)
    target_of = {key: target for target, key in enumerate(keys)}
    targets = np.array([target_of[name.casefold()] for name in names], int)
    return targets, tuple(spelling_of[key] for key in keys)


def class_index(name: object, classes: Sequence[str]) -> int:
    """The index of the class that a label names, in any letter case. No such class is an error.

    With two classes, a label that is neither's name may still name one. If the classes mean no and
    yes, every way to write no or yes does. If not, False names the first and True the second.
    """
    key = _class_name(index=0, value=name).casefold()
    keys = [class_name.casefold() for class_name in classes]
    if key in keys:
        return keys.index(key)
    if len(classes) == 2 and key in _TRUTH_OF:
        meanings = [_TRUTH_OF.get(class_key) for class_key in keys]
        if set(meanings) == {False, True}:
            return meanings.index(_TRUTH_OF[key])
        if key in ("true", "false"):
            return int(key == "true")
    raise WorkbenchError(f"{name!r} is not one of the classes: {', '.join(map(repr, classes))}.")


def cannot_tell_true(names: Iterable[object], classes: Sequence[str]) -> bool:
    """Whether the names are False and True, and nothing says which of `classes` is the true one.

    `class_index` then takes the second class. That suits labels of our own, but those from
    elsewhere may as well mean the first, as they do where the classes are "abusive" and "ok".
    """
    keys = {str(name).casefold() for name in names}
    class_keys = {name.casefold() for name in classes}
    return keys <= {"false", "true"} and not keys <= class_keys and not are_yes_and_no(classes)


def is_class(name: object, classes: Sequence[str]) -> bool:
    """Whether a label names one of `classes`."""
    try:
        class_index(name, classes)
    except WorkbenchError:
        return False
    return True


def chosen_class(of: object, classes: Sequence[str]) -> int:
    """The index of the class that `of` names. With two classes, None names the True one."""
    if of is None and len(classes) > 2:
        raise WorkbenchError(
            f"There are {len(classes)} classes, so say which with of=, as in of={classes[-1]!r}."
        )
    return class_index(True if of is None else of, classes)
