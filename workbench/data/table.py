"""A user's table: its header, found by the columns' names, and the rows under it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from workbench.data.config import MAX_STRINGS
from workbench.data.text_file import FilePath, read_text
from workbench.errors import WorkbenchError

SEPARATORS, WHOLE_LINES = "\t;|,", "\0"
NUMBER = re.compile(r"[-+]?(\d{1,40}[.,]?\d{0,40}|[.,]\d{1,40})(e[-+]?\d{1,2})?", re.I | re.A)
Row = tuple[int, list[str]]
"""A line's number, and its cells."""
Names = Mapping[str, Sequence[str]]
"""What each column may be called. A column with the first name goes before any other."""


def plain(name: str) -> str:
    """A name without letter case, spacing or a legend: `Label (0/1)` is `label`."""
    return re.sub(r"[\s_:#-]|\b\.\b|\([^()]*[/=][^()]*\)", "", name.casefold())


def _named(cells: list[str], names: Sequence[str]) -> list[int]:
    keys, known = list(map(plain, cells)), list(map(plain, names))
    own = [n for n, key in enumerate(keys) if key == known[0]]
    return own or [n for n, key in enumerate(keys) if key in known or key.split("(")[0] in known]


class Table:
    """A text, CSV or TSV file. Its header is the row at the top that has most of `names`.

    If no row has any, `header` is empty and `line` is 0, until the caller sets them.
    """

    def __init__(self, path: FilePath, names: Names, encoding: str | None = None) -> None:
        self.text, self.encoding = read_text(path, encoding)
        if not self.text.strip():
            raise WorkbenchError(f"{path} is empty.")
        self.path, self.names, self.quotes = Path(path), names, True
        if declared := re.match(r'"?sep=([^"\n])"?[,;\t]*$', self.text, re.I | re.M):
            self.text = self.text[declared.end() :]
        self.tops = {s: self._top(s) for s in (declared[1] if declared else SEPARATORS)}
        self.separator, self.line, self.header = WHOLE_LINES, 0, list[str]()
        best: tuple[int, ...] = (1,)
        for separator, rows in self.tops.items():
            for line, cells in rows:
                count = sum(bool(_named(cells, known)) for known in names.values())
                # A title may be one of the names, and so may a cell among the data's numbers.
                rank = count, not any(map(NUMBER.fullmatch, cells)), sum(map(bool, cells)) > 1
                if (*rank, -line) > best:
                    self.line, self.header, best = line, cells, (*rank, -line)
                    self.separator = separator if len(cells) > 1 else WHOLE_LINES

    def _lines(self) -> Iterator[str]:
        return (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", self.text))

    def _top(self, separator: str) -> list[Row]:
        """The first rows. Each line stands alone, so that a title's quotes do no harm."""
        rows = []
        for number, line in enumerate(islice(self._lines(), 100), 1):
            with suppress(csv.Error):
                raw = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
                rows.append((number, [cell.strip() for cell in raw]))
        return [row for row in rows if any(row[1])]

    def shaped(self, separators: str = SEPARATORS) -> tuple[int, list[Row]]:
        """Take the separator that gives most top rows one width. That width, and those rows."""
        best, found = 0.5, (1, self._top(WHOLE_LINES))
        for separator, rows in self.tops.items():
            for width, count in Counter(len(cells) for _, cells in rows[::-1]).most_common(1):
                if separator in separators and width > 1 and count / len(rows) > best:
                    self.separator, best = separator, count / len(rows)
                    found = width, [row for row in rows if len(row[1]) == width]
        return found

    def take_any_header(self) -> None:
        """If no name is known, the header is the first row of several cells."""
        rows = [(self.line, self.header)] if self.line else self.shaped()[1] or [(0, [])]
        self.line, self.header = max(rows, key=lambda row: sum(map(bool, row[1])) > 1)

    def error(self, line: int, cause: object) -> WorkbenchError:
        return WorkbenchError(f"{self.path}{f', line {line}' * bool(line)}: {cause}")

    def unsettled(self, cause: str, *options: str) -> WorkbenchError:
        """A refusal that shows the header, and the options that choose its columns."""
        shown = f" The header has {', '.join(repr(name[:40]) for name in self.header[:30])}."
        flags, words = (" and ".join(map(form.format, options)) for form in ("--{}", "{}="))
        advice = f" Choose with {flags} (in Python, {words})." * bool(options)
        return self.error(self.line, f"{cause}.{shown * bool(self.header)}{advice}")

    def place(self, column: str, *options: str) -> int | None:
        """Where the header has a column. `Label (predicted)` is a rival, but never the choice."""
        places, known = _named(self.header, self.names[column]), map(plain, self.names[column])
        if len(places) > 1:
            rivals = " and ".join(f"{n + 1} ({self.header[n]!r})" for n in places)
            raise self.unsettled(f"columns {rivals} could be the {column}", *options)
        return places[0] if places and plain(self.header[places[0]]) in known else None

    def refuse_data_above(self, is_data: Callable[[list[str]], bool]) -> None:
        """Rows above the header are titles: remarks, a few set apart, or nothing like data."""
        above, width = [r for r in self._top(self.separator) if r[0] < self.line], len(self.header)
        apart = 0 < len(above) < 5 and above[-1][0] + 1 < self.line
        for line, cells in [] if apart else above:
            full = len(cells) >= width and sum(map(bool, cells)) >= min(width, 2)
            if full and not cells[0].startswith("#") and is_data(cells):
                cause = f"this could be data, but line {self.line} is like a header"
                raise self.error(line, f"{cause}. Start the file with the header.")

    def rows(self, needed: int, limit: int = MAX_STRINGS, spaces: bool = False) -> list[Row]:
        """The rows under the header, each of `needed` cells or more. `spaces` keeps outer ones."""
        too_many = self.error(0, f"there are over {limit:,} rows, the limit. Split it.")
        filled = islice(re.finditer(r"[^\s,;|].*", self.text), limit + self.line, None)
        if self.text.count("\n") > limit and '"' not in self.text and any(filled):
            raise too_many  # Counting lines is far quicker than reading them.
        lines = islice(self._lines(), self.line, None)
        reader = csv.reader(
            lines if spaces else (line.rstrip(" \n") + "\n" for line in lines),
            delimiter=self.separator,
            skipinitialspace=not spaces,
            strict=True,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
        )
        rows, line, width = list[Row](), self.line + 1, len(self.header)
        try:
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                lone_empty = raw == [""] and width == 1 and '""' in self.text  # As CSV writes it.
                if (any(cells) or lone_empty) and (cells != self.header or width == 1):
                    self._check(line, cells, needed)
                    rows.append((line, raw if spaces else cells))
                if len(rows) > limit:
                    raise too_many
                line = self.line + reader.line_num + 1
        except csv.Error as error:
            advice = 'Write a cell that starts with a quote as """Yes"", she said"'
            raise self.error(line, f"broken quoting, or a huge cell ({error}). {advice}.") from None
        return rows

    def _check(self, line: int, cells: list[str], needed: int) -> None:
        width = len(self.header)
        if len(cells) < needed or any(cells[width:]):
            few = "too few cells", "a line break in text without quotes"
            many = "too many cells", "a decimal comma, or a separator in text without quotes"
            fault, cause = few if len(cells) < needed else many
            raise self.error(line, f"{fault}: {len(cells)}, not {width}. Look for {cause}.")
        if width > 1 and "\n" in (joined := self.separator.join(cells)):
            bare = re.escape(self.separator) + "(?! )"  # In prose, a space follows.
            whole = all(len(re.findall(bare, part)) >= width - 1 for part in joined.split("\n"))
            if whole and re.search(rf"{bare}\S*\n|\n\S*{bare}", joined):
                raise self.error(line, "broken quoting: a quote opened here takes in other rows.")

    def name(self, place: int) -> str:
        """A column's name in quotes, or else its number."""
        return repr(self.header[place] or place + 1)

    def report(self, taken: str) -> None:
        """Print the one line that says what was read."""
        encoding = "" if self.text.isascii() else f" ({self.encoding})"
        print(f"From {self.path.name}{encoding}, read {taken}.")
