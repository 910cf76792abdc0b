"""What a cell looks like to a task: a string, a mistyped one, a value or a name."""

import re
from dataclasses import dataclass
from functools import cached_property

from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError
from workbench.readers.tables import SEPARATORS

STRING_NAMES = frozenset(
    name + plural
    for name in ("string", "text", "sentence", "sequence", "seq", "input")
    for plural in ("", "s")
)
"""What people call a column of strings."""
VALUE = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?|true|false", re.IGNORECASE)
MISSING = re.compile(r"nan|n/?a|null|none|#[\w/]+[?!]|#n/a", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]{3}|[^\W\d_\x00-\xff]")


@dataclass(frozen=True)
class Cells:
    """Judges cells by an alphabet's symbols."""

    alphabet: Alphabet

    @cached_property
    def symbols(self) -> frozenset[str]:
        return frozenset(self.alphabet.symbols)

    @cached_property
    def characters(self) -> frozenset[str]:
        return frozenset("".join(self.symbols))

    @cached_property
    def like_names(self) -> bool:
        """Whether a title or a column's name can look like a string."""
        return any(map(str.isalpha, self.characters))

    @cached_property
    def distinct(self) -> bool:
        """Whether strings stand out from all else in a table, so that no header is needed."""
        return not any(c.isalnum() or c in SEPARATORS for c in self.characters)

    @property
    def noun(self) -> str:
        """What messages call the task's strings."""
        unit = self.alphabet.unit
        return f"strings of the task's {unit}s" if unit in ("word", "symbol") else f"{unit} strings"

    @property
    def has_spaces(self) -> bool:
        """Whether a space is a symbol."""
        return " " in self.symbols

    def _parts(self, cell: str) -> list[str]:
        return cell.split() if self.alphabet.words else list("".join(cell.split()))

    def is_string(self, cell: str) -> bool:
        """The task's symbols alone, with any spaces between them."""
        return bool(parts := self._parts(cell)) and self.symbols.issuperset(parts)

    def has_symbol(self, cell: str) -> bool:
        return not self.symbols.isdisjoint(self._parts(cell))

    def mostly_symbols(self, cell: str) -> bool:
        parts = self._parts(cell)
        return 2 * sum(map(self.symbols.__contains__, parts)) > len(parts)

    def is_attempt(self, cell: str) -> bool:
        """A string, or a mistyped one. A title that happens to hold a symbol is neither."""
        if self.mostly_symbols(cell):
            return True
        if self.like_names:
            return False
        parts = self._parts(cell)
        if self.distinct and len(set(parts)) > 1 and not any(map(str.isalnum, cell)):
            return True  # Other punctuation than the task's.
        known = [part in self.symbols for part in parts]
        # Two symbols, or one alone, open it. A remark in punctuation has one at each end.
        opens = known[:2] == [True, True] or (known[:1] == [True] and sum(known) == 1)
        return opens or (any(known) and not _WORD.search(cell))

    def string_in(self, cell: str) -> str:
        """The string that a cell stands for, or an error that says why there is none."""
        string, parts = self.alphabet.tidy(cell), cell.split()
        spaced = len(parts) > 1 and not self.alphabet.words and not self.has_spaces
        if spaced and len(string) > len(parts) and self.is_string(cell):
            raise WorkbenchError(
                f"{cell[:60]!r} could be one string or {len(parts)}. Put each on its own line, "
                f"with no spaces or with a space between all of its {self.alphabet.unit}s."
            )
        if fault := self.alphabet.fault_in(string):
            raise WorkbenchError(f"{string[:60]!r}{' (read without its spaces)' * spaced} {fault}.")
        return string
