"""The one table reader: a file's rows and cells, under any separator."""

import csv
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.readers.text_files import lines_of, read_text

SEPARATORS = (",", ";", "\t", "|")
NO_SEPARATOR = "\x01"
SAMPLE_ROWS = 2_000
"""The rows in which a header, and a file's layout, are looked for."""
Row = tuple[int, list[str]]
"""A line number and the cells."""

_MAX_LINE = 100_000
_DECLARATION = re.compile(r'"?sep=([^"\n])"?[,;\t]*$', re.MULTILINE | re.IGNORECASE)
_REMARK = re.compile(r"\s\([^()]*\)$")


def plain(name: str) -> str:
    """A name without its letter case, punctuation or closing remark: `Label (0/1)` is `label`."""
    return re.sub(r"[\W_]", "", _REMARK.sub("", name).casefold())


def filled(cells: list[str]) -> int:
    """How many cells there are, up to the last that is not empty."""
    return next((len(cells) - n for n, cell in enumerate(reversed(cells)) if cell), 0)


class Table:
    """A text, CSV or TSV file. Each reader finds its separator by what it expects in the rows."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise WorkbenchError(f"Expected a file's path, not {type(path).__name__}.")
        self.path = Path(os.path.expanduser(path))
        if os.path.exists(self.path) and self.path.is_fifo():
            raise WorkbenchError(f"{self.path} is a pipe. Save its text to a file first.")
        self.text = read_text(self.path)
        declared = _DECLARATION.match(self.text)
        self.declared = declared[1] if declared else None
        """The separator that a first line such as `sep=;` gives."""

    def error(self, line: int, cause: object) -> WorkbenchError:
        return WorkbenchError(f"{self.path}, line {line}: {cause}")

    @contextmanager
    def at(self, line: int) -> Iterator[None]:
        """Put the file and the line before any refusal."""
        try:
            yield
        except WorkbenchError as error:
            raise self.error(line, error) from None

    def lines(self) -> Iterator[str]:
        for number, line in enumerate(lines_of(self.text), 1):
            if len(line) > _MAX_LINE:
                raise self.error(number, f"over {_MAX_LINE:,} characters.")
            yield "\n" if line.isspace() or (number == 1 and self.declared) else line

    def rows(
        self,
        separator: str,
        is_data: Callable[[list[str]], bool] = lambda _: False,
        *,
        spaces: bool = False,
        quotes: bool = True,
    ) -> Iterator[Row]:
        """The rows that are not blank.

        Args:
            separator: One character.
            is_data: Whether a line's cells are a record. A stray quote can join several in one row.
            spaces: Keep the spaces around each cell.
            quotes: Whether `"` encloses cells, as in CSV.
        """
        held: list[str] = []

        def fed() -> Iterator[str]:
            for line in self.lines():
                held.append(line if spaces else line.rstrip(" \n") + "\n")
                yield held[-1]

        def is_record(line: str) -> bool:
            return is_data([cell.strip('" \t\n') for cell in line.split(separator)])

        reader = csv.reader(
            fed(),
            delimiter=separator,
            skipinitialspace=not spaces,
            strict=True,
            quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        )
        number = 1
        try:
            for raw in reader:
                if len(held) > 1 and sum(map(is_record, held)) > 1:
                    last = reader.line_num
                    raise csv.Error(f"a quote opened here takes in the rows up to line {last}")
                cells = [cell.strip() for cell in raw]
                if any(cells) or raw == [""]:  # A lone "" is how CSV writes an empty string.
                    yield number, raw if spaces else cells
                number = reader.line_num + 1
                held.clear()
        except csv.Error as error:
            cause = str(error)
            if "expected after" in cause:
                cause = "text follows a closing quote"
            elif "end of data" in cause or "field limit" in cause:
                cause = "a quote opened here is never closed"
            raise self.error(number, f"broken quoting ({cause}).") from None

    def sample(self, separator: str) -> list[Row]:
        """The first rows, to try a separator. Each line stands alone, and bad quoting passes."""
        numbered = ((n, line) for n, line in enumerate(self.lines(), 1) if line != "\n")
        rows = []
        for number, line in islice(numbered, SAMPLE_ROWS):
            with suppress(csv.Error):
                raw = next(
                    csv.reader([line.strip(" \n")], delimiter=separator, skipinitialspace=True)
                )
                if any(cells := [cell.strip() for cell in raw]):
                    rows.append((number, cells))
        return rows
