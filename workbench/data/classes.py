"""Labels as people write them, and the classes that they name."""

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real

import numpy as np
from jaxtyping import Int

from workbench.errors import WorkbenchError

Classes = tuple[str, ...]
TRUTH: Classes = ("False", "True")
MAX_CLASSES = 100
_TRUTH_OF = {
    **dict.fromkeys("1 true t yes y positive pos wahr ja vrai oui verdadero".split(), True),  # noqa: SIM905
    **dict.fromkeys("0 -1 false f no n negative neg falsch nein faux non falso".split(), False),  # noqa: SIM905
}
_WHOLE = re.compile(r"\+?(-?\d+)(?:[.,]0+)?(?:e\+?0+)?")


def _spelled(index: int, value: object) -> str:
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


def _truths(names: Iterable[str]) -> dict[str, bool] | None:
    """What each name means, if all are ways to write yes and no. 0 beside -1 is a third class."""
    keys = {name.casefold() for name in names}
    known = keys <= _TRUTH_OF.keys() and not keys >= {"0", "-1"}
    return {key: _TRUTH_OF[key] for key in keys} if known else None


def as_classes(labels: object, count: int) -> tuple[Int[np.ndarray, "_"], Classes]:
    """The one check that an argument is a label for each of `count` strings.

    Returns each label's class, counted from 0, and the classes as first spelled, whatever the
    letter case. Ways to write no and yes come in that order, and other classes are sorted.
    """
    if isinstance(labels, np.ndarray) and labels.dtype == bool and labels.shape == (count,):
        return labels.astype(int), TRUTH
    if isinstance(labels, str | Mapping | set | frozenset) or not isinstance(labels, Iterable):
        raise WorkbenchError(f"labels must be a list, in the strings' order, not {labels!r:.60}.")
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(values) != count:
        raise WorkbenchError(f"Got {count} strings but {len(values)} labels.")
    names = [_spelled(index, value) for index, value in enumerate(values)]
    spelling = {name.casefold(): name for name in reversed(names)}
    if (truths := _truths(spelling)) is not None:
        written = {
            truths[n.casefold()]: n
            for n, v in zip(names[::-1], values[::-1], strict=True)
            if isinstance(v, str)
        }
        classes = (written[False], written[True]) if len(written) == 2 else TRUTH
        if len(written) == 1 and len(spelling) == 1:  # "1" alone may be one class of five.
            return np.zeros(count, int), tuple(spelling.values())
        return np.array([truths[name.casefold()] for name in names], int), classes
    if len(spelling) > MAX_CLASSES:
        raise WorkbenchError(
            f"The labels name {len(spelling):,} classes, such as {names[0][:60]!r}; the limit is "
            f"{MAX_CLASSES}."
        )
    keys = sorted(
        spelling, key=lambda key: (int(key), "") if _WHOLE.fullmatch(key) else (np.inf, key)
    )
    place = {key: n for n, key in enumerate(keys)}
    return np.array([place[name.casefold()] for name in names], int), tuple(
        map(spelling.__getitem__, keys)
    )


def class_index(name: object, classes: Sequence[str]) -> int:
    """Which of `classes` a label names.

    Of two classes that are ways to write no and yes, any other such way names one too. Of two that
    are not, True names the second.
    """
    key = _spelled(0, name).casefold()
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


def chosen_class(of: object, classes: Sequence[str]) -> int:
    """The class that a margin or a probability is of. With two, by default the True one."""
    if of is None and len(classes) > 2:
        raise WorkbenchError(
            f"There are {len(classes)} classes, so say which with of=, as in of={classes[-1]!r}."
        )
    return class_index(True if of is None else of, classes)
