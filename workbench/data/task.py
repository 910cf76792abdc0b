"""A task: strings, and rules that agree on the training data but not beyond it."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
from jaxtyping import Bool

from workbench.data.classes import TRUTH
from workbench.data.config import DataConfig, Kind
from workbench.data.head_types import HeadType, as_head_types
from workbench.data.tokens import Alphabet, as_ordered_strings, as_strings
from workbench.errors import RulesNeeded, WorkbenchError
from workbench.settings import suggest

Rule = Callable[[str], object]
Draw = Callable[[Kind, int, DataConfig, np.random.Generator], Sequence[str]]
_INTEGER_TYPES = int, np.integer, np.bool_
INTERMEDIATE = "intermediate"
"""The outcome of a run that has learned the task, but follows none of its rules."""
UNCONVERGED = "unconverged"
"""The outcome of a run that has not learned the task."""
AS_LABELLED = "as-labelled"
"""Where a task has no rules, the outcome of a run that answers the OOD strings as labelled."""


@dataclass(frozen=True)
class Style:
    """How figures write and paint a rule or a head type."""

    label: str
    colour: str


@dataclass(frozen=True)
class Profile:
    """A number per symbol, which the attention views draw above a string. Symbols where it is
    negative are marked, and called `negative`."""

    name: str
    values: Callable[[str], Sequence[float]]
    negative: str = "negative"


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """Two rules and a sampler.

    >>> task = Task(
    ...     name="vowels",
    ...     symbols=list("aeiobcd"),
    ...     max_length=12,
    ...     rules={
    ...         "mostly_vowels": lambda s: sum(c in "aeio" for c in s) > len(s) / 2,
    ...         "starts_with_one": lambda s: s[0] in "aeio",
    ...     },
    ...     sample=lambda rng: "".join(rng.choice(list("aeiobcd"), rng.integers(6, 13))),
    ... )

    Args:
        name: What folders and reports call the task.
        symbols: Single characters; or words, and then strings have spaces between them.
        max_length: The most symbols in a string.
        rules: Functions from a string to True or False, by name. Training and ID strings are those
            on which the first two agree, and OOD strings those on which they disagree. The first
            labels the OOD strings. Any later rule only names a behaviour that models may show.
            A data set that has only its labels has no rules.
        sample: Given a NumPy generator, any well-formed string.
        head_types: Attention patterns to look for.
        draw: In place of `sample`, for strings that are too rare to find by chance. Given a kind
            (`positive`, `negative` or `ood`), a count, a `DataConfig` and a generator, it gives
            that many distinct strings of the kind.
        words: Whether strings have spaces between symbols. By default, if any symbol is longer
            than one character.
        unit: What to call a symbol.
        description: A sentence for the report.
        example: The string that attention views open with. By default the first OOD string.
        profile: A number per symbol, for the attention views.
        styles: Labels and colours of rules and head types. Tables list rules in this order.
        featured: The names of the head types that figures show unless told otherwise. The first
            stands for the task where only one is shown, and ablation figures contrast the last two.
            By default the first two.
        settings: Settings of `sweep` that suit this task better than the defaults.
        classes: The classes' names. Rules tell two apart, so only a data set can have more.
        pieces: For free text, the tokenizer, which then sets `symbols` and `max_length`. A sweep
            fits one, or takes the pretrained model's.
        fields: If each example is a pair of texts, what to call the two.
    """

    name: str
    symbols: Sequence[str]
    max_length: int
    rules: Mapping[str, Rule] = field(default_factory=dict)
    sample: Callable[[np.random.Generator], str] | None = None
    head_types: Sequence[HeadType] = ()
    _: KW_ONLY
    draw: Draw | None = None
    words: bool | None = None
    unit: str | None = None
    description: str = ""
    example: str | None = None
    profile: Profile | None = None
    styles: Mapping[str, Style] = field(default_factory=dict)
    featured: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    classes: Sequence[str] = TRUTH
    pieces: Alphabet | None = None
    fields: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise WorkbenchError(f"A task needs a name, not {self.name!r}.")
        if isinstance(self.symbols, set | frozenset):
            raise WorkbenchError("The order of `symbols` fixes the tokens: give a list, not a set.")
        self._require_valid_rules()

        # The class is frozen, so the arguments are put into their standard forms through `vars`.
        if self.pieces:
            vars(self).update(symbols=self.pieces.symbols, max_length=self.pieces.max_length)
        symbols = list(self.symbols) if isinstance(self.symbols, str) else self.symbols
        vars(self).update(
            symbols=tuple(as_strings(symbols)),
            head_types=as_head_types(self.head_types or ()),
            rules=dict(self.rules),
            fields=tuple(as_ordered_strings(self.fields, "fields")),
            classes=tuple(as_ordered_strings(self.classes, "classes")),
        )
        if len(set(self.classes)) < 2 or (len(self.classes) > 2 and self.has_rules):
            raise WorkbenchError(f"Rules tell two classes apart, not {self.classes}.")
        if not all(sampler is None or callable(sampler) for sampler in (self.sample, self.draw)):
            raise WorkbenchError("`sample` must be a function of a NumPy generator.")
        unknown = set(self.featured).difference(self.type_names)
        if unknown:
            raise WorkbenchError(f"`featured` names {min(unknown)!r}, which is no head type.")
        self._require_valid_alphabet()

    def _require_valid_alphabet(self) -> None:
        """Refuse faulty symbols or `max_length`, and an example that a model cannot read."""
        alphabet = self.alphabet  # An `Alphabet` checks its symbols and its length as it is made.
        if self.example:
            alphabet.require_readable([self.example])

    def _require_valid_rules(self) -> None:
        """There must be two or more rules, with usable names; or no rules and no sampler."""
        draws_strings = self.sample or self.draw
        if self.rules == {} and not draws_strings:
            return
        if not isinstance(self.rules, Mapping) or len(self.rules) < 2:
            raise WorkbenchError("`rules` must be a dict of two or more functions, by name.")
        taken = {INTERMEDIATE, UNCONVERGED, "string", ""}
        for name, rule in self.rules.items():
            if not isinstance(name, str) or column_name(name) in taken:
                raise WorkbenchError(f"{name!r} cannot name a rule: it is taken, or is not text.")
            if not callable(rule):
                raise WorkbenchError(f"Rule {name!r} must be a function of a string.")
            taken.add(column_name(name))

    def __repr__(self) -> str:
        sizes = f"{len(self.symbols):,} {self.alphabet.unit}s, up to {self.max_length} a string"
        return f"Task({self.name!r}: {sizes}; rules {', '.join(self.rules) or 'none'})"

    def __deepcopy__(self, memo: object) -> Self:
        """A task never changes, and a user's functions may not allow copying."""
        return self

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some arguments changed."""
        return dataclasses.replace(self, **changes)

    def long_enough_for(self, config: DataConfig) -> Self:
        """This task, with `max_length` raised to the longest string that `config` asks for."""
        longest = max(self.max_length, config.max_length or 0, *(config.ood_lengths or ()))
        return self.replace(max_length=longest) if longest > self.max_length else self

    @cached_property
    def alphabet(self) -> Alphabet:
        if self.pieces:
            return self.pieces
        words = self.words
        if words is None:
            words = any(len(symbol) > 1 for symbol in self.symbols)
        unit = self.unit or ("word" if words else "symbol")
        return Alphabet(tuple(self.symbols), self.max_length, words, unit)

    @property
    def first_rule(self) -> str:
        """The rule that labels the OOD strings: following it gives OOD accuracy 1."""
        return self.rule_names[0]

    @property
    def has_rules(self) -> bool:
        """False for a data set that has only its labels."""
        return bool(self.rules)

    @property
    def rule_names(self) -> list[str]:
        """The rules' names. Without rules, two names stand for OOD accuracy 1 and 0."""
        other_end = "opposite" if len(self.classes) == 2 else "otherwise"
        return list(self.rules) or [AS_LABELLED, other_end]

    @property
    def second_rule(self) -> str:
        """The rule that fits the training data as well, and gives OOD accuracy 0."""
        return self.rule_names[1]

    @property
    def later_rules(self) -> list[str]:
        return list(self.rules)[2:]

    @property
    def listed_rules(self) -> list[str]:
        """The rules in the order of tables: as `styles` lists them, and then the rest."""
        styled = [name for name in self.styles if name in self.rules]
        unstyled = [name for name in self.rules if name not in self.styles]
        return styled + unstyled

    @property
    def outcomes(self) -> list[str]:
        """The values of `Population.runs.rule`: from low OOD accuracy to high, then unconverged."""
        return [self.second_rule, *self.later_rules, INTERMEDIATE, self.first_rule, UNCONVERGED]

    @property
    def type_names(self) -> list[str]:
        return [head_type.name for head_type in self.head_types]

    @property
    def featured_types(self) -> list[str]:
        return list(self.featured) or self.type_names[:2]

    @property
    def contrasted_types(self) -> list[str]:
        """The last two featured head types, which ablation figures set side by side."""
        return self.featured_types[-2:]

    def says(self, rule: str, string: str) -> bool:
        """One rule's label for one string."""
        if not self.rules:
            raise RulesNeeded(
                f"{self.name!r} is a data set with labels and no rules, so nothing can label "
                f"{string[:60]!r}. Give the labels with the strings."
            )
        if rule not in self.rules:
            raise WorkbenchError(
                f"Task {self.name!r} has no rule {rule!r}, only {', '.join(self.rules)}."
                + suggest(str(rule), self.rules)
            )
        try:
            answer = self.rules[rule](string)
        except WorkbenchError:
            raise
        except Exception as error:
            raise WorkbenchError(f"Rule {rule!r} raised {error!r} on {string!r}.") from error
        if answer is True or answer is False:
            return answer
        if not isinstance(answer, _INTEGER_TYPES) or answer not in (0, 1):
            raise WorkbenchError(
                f"Rule {rule!r} must give True or False, but for {string!r} it gave {answer!r}. "
                "Labels are two classes."
            )
        return bool(answer)

    def labels(self, rule: str, strings: Iterable[str]) -> Bool[np.ndarray, "_"]:
        """One rule's label for each string."""
        return np.fromiter(map(self.says, repeat(rule), strings), bool)


def column_name(rule: str) -> str:
    """How a rule's name appears in the name of a column."""
    return rule.replace("-", "_")


def agreement_column(rule: str) -> str:
    return f"{column_name(rule)}_agreement"
