"""CSV, TSV and other text in which a separator divides each line into cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from workbench.data.formats.sheet import (
    N_TOP_LINES,
    NO_SEPARATOR,
    SEPARATORS,
    Header,
    Row,
    Shape,
    Sheet,
)
from workbench.data.text_file import FilePath, normalized
from workbench.errors import WorkbenchError
from workbench.spreadsheets import unguarded

_DECLARED_SEPARATOR = re.compile(r'"?sep=([^"\n])"?[,;\t]*$', re.I | re.M)
"""A first line such as `sep=;`, which Excel obeys."""
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_FILLED_LINE = re.compile(r"[^\s,;|].*")
_DOUBLED_QUOTE_IN_CELL = re.compile(r'(?:^|\t)"[^"\t\n]*(?:""[^"\t\n]*)+"(?=\t|$)', re.M)
_SPACES_AFTER_QUOTE = re.compile(r'(?<=") +$', re.M)
_MAX_TOP_LINE = 100_000
"""Characters of a line that are looked at for a header. The csv module refuses a longer cell."""
_MIN_REGULAR_SHARE = 0.5
"""A separator must give more than this share of the top rows one width, or it is punctuation."""


class _BrokenQuoting(WorkbenchError):
    pass


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in _LINE.finditer(text))


def _digits_masked(cell: str) -> str:
    """The cell with 0 for each digit, so that the ids in a column all look the same."""
    return re.sub(r"\d", "0", cell.strip())


class DelimitedSheet(Sheet):
    unit = "line"

    def __init__(self, path: FilePath, text: str) -> None:
        super().__init__(path)
        self.is_plain_text = Path(path).suffix.lower() not in (".csv", ".tsv")
        self._text = normalized(text)
        self._separators = SEPARATORS
        declared = _DECLARED_SEPARATOR.match(self._text)
        if declared:
            self._text = self._text[declared.end() :]  # The line stays, so the numbers hold.
            self._separators = declared[1]

    @property
    def separators(self) -> str:
        return self._separators

    def top(self, separator: str) -> list[Row]:
        """The filled rows at the top. Each line is read alone, so a title's quote does no harm."""
        rows = []
        for number, line in enumerate(islice(_lines(self._text), N_TOP_LINES), 1):
            reader = csv.reader([line[:_MAX_TOP_LINE]], delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):
                rows.append(Row(number, [cell.strip() for cell in next(reader)]))
        return [row for row in rows if any(row.cells)]

    def shape(self, separators: str = SEPARATORS) -> Shape:
        """How the top rows divide, by the separator that gives the largest share of them one width.

        Only separators that both `separators` and the file allow are tried. The width must be over
        1, and over half of the rows must have it. If no separator does that, each line is one cell.
        """
        best_shape = Shape(NO_SEPARATOR, width=1, rows=self.top(NO_SEPARATOR))
        best_share = _MIN_REGULAR_SHARE
        for separator in self._separators:
            rows = self.top(separator)
            if separator not in separators or not rows:
                continue
            # A tie goes to the width that is counted first, so count upwards: titles are on top.
            widths = Counter(len(row.cells) for row in reversed(rows))
            width, count = widths.most_common(1)[0]
            if width > 1 and count / len(rows) > best_share:
                best_share = count / len(rows)
                regular_rows = [row for row in rows if len(row.cells) == width]
                best_shape = Shape(separator, width, regular_rows)
        return best_shape

    def body(self, header: Header, limit: int, keeps_spaces: bool, has_quoting: bool) -> list[Row]:
        """The rows under the header. `Sheet.body` explains the arguments.

        If the quoting is broken, it tries again without the spaces after closing quotes. Then, for
        TSV only, it tries with quotes as plain characters. A row with a filled cell beyond the
        header's width is refused.
        """
        self._refuse_too_many_lines(header, limit)
        try:
            try:
                rows = self._parse(self._text, header, limit, keeps_spaces, has_quoting)
            except _BrokenQuoting:  # The csv module allows no space after a line's closing quote.
                trimmed = _SPACES_AFTER_QUOTE.sub("", self._text)
                rows = self._parse(trimmed, header, limit, keeps_spaces, has_quoting)
            self._refuse_joined_rows(header, rows)
        except _BrokenQuoting:
            if not self._may_have_bare_quotes(header):
                raise
            rows = self._parse(self._text, header, limit, keeps_spaces, has_quoting=False)
            if any(len(row.cells) != header.width for row in rows):
                raise  # The error about the quoting, since this reading fails too.
        for row in rows:
            extra_cells = row.cells[header.width :]
            if extra_cells and any(map(str.strip, extra_cells)):
                cause = "a decimal comma, or a separator in text without quotes"
                raise self._wrong_width(header, row, fault="too many cells", cause=cause)
        return rows

    def _refuse_too_many_lines(self, header: Header, limit: int) -> None:
        """Refuse a long file early, if it has no quotes and so each filled line is a row."""
        if self._text.count("\n") <= limit or '"' in self._text:
            return
        lines_past_limit = islice(_FILLED_LINE.finditer(self._text), limit + header.line, None)
        if any(lines_past_limit):
            raise self.too_many_rows(limit)

    def _parse(
        self, text: str, header: Header, limit: int, keeps_spaces: bool, has_quoting: bool
    ) -> list[Row]:
        """The rows of `text` under the header, without blank lines and without formula guards."""
        reader = csv.reader(
            islice(_lines(text), header.line, None),
            delimiter=header.separator,
            skipinitialspace=not keeps_spaces,
            strict=True,
            quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE,
        )
        # In a table of one column, CSV writes an empty cell as "", to tell it from a blank line.
        has_empty_cells = header.width == 1 and '""' in self._text
        has_guards = has_quoting and "'" in self._text
        rows = []
        line = header.line + 1
        try:
            for cells in reader:
                stripped = [cell.strip() for cell in cells]
                if any(stripped) or (has_empty_cells and cells == [""]):
                    kept = cells if keeps_spaces else stripped
                    rows.append(Row(line, list(map(unguarded, kept)) if has_guards else kept))
                if len(rows) > limit:
                    raise self.too_many_rows(limit)
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            advice = 'Write a cell that starts with a quote as """Yes"", she said"'
            cause = f"broken quoting, or a huge cell ({error}). {advice}."
            raise _BrokenQuoting(*self.error(line, cause).args) from None
        return rows

    def _may_have_bare_quotes(self, header: Header) -> bool:
        """Whether this is TSV with no sign of CSV's quoting, so that a quote is only a quote."""
        if header.separator != "\t" or _DOUBLED_QUOTE_IN_CELL.search(self._text):
            return False
        n_lines_above = max(header.line - 1, 0)
        first_line = next(islice(_lines(self._text), n_lines_above, None))
        quotes_every_cell = all(cell.startswith('"') for cell in first_line.split("\t"))
        return not quotes_every_cell

    def _refuse_joined_rows(self, header: Header, rows: Sequence[Row]) -> None:
        """Refuse a row that seems to have swallowed others.

        Two stray quotes make valid CSV, in which one cell holds all the rows between them.
        """
        if header.width == 1 or '"' not in self._text:
            return
        # Each column's cells, with digits masked. They are gathered only if some row is suspect.
        forms_by_column: list[set[str]] = []
        for row in rows:
            inner_rows = self._rows_within(header, row)
            if not inner_rows:
                continue
            if not forms_by_column:
                for place in range(header.width):
                    forms_by_column.append({_digits_masked(other.cell(place)) for other in rows})
            joined_place = next(n for n, cell in enumerate(row.cells) if "\n" in cell)
            # If rows were joined, the cell holds the end of the first and the start of the last.
            swallowed = [(n, inner_rows[0][n]) for n in range(joined_place + 1, header.width)]
            swallowed += [(n, inner_rows[-1][n]) for n in range(joined_place)]
            # Prose can have a comma in each line too, but its parts look like no other column's
            # cells. Prose hardly has a tab in each line, so TSV needs no such evidence.
            fits_a_column = any(_digits_masked(cell) in forms_by_column[n] for n, cell in swallowed)
            if fits_a_column or header.separator == "\t":
                cause = "broken quoting: a quote opened here takes in other rows."
                raise _BrokenQuoting(*self.error(row.line, cause).args)

    def _rows_within(self, header: Header, row: Row) -> list[list[str]]:
        """The cells of each line of a row that spans several lines.

        The list is empty if the row has one line, or if any line has fewer cells than the header.
        """
        joined = header.separator.join(row.cells)
        if "\n" not in joined:
            return []
        bare_separator = re.escape(header.separator) + "(?! )"  # In prose, a space follows.
        inner_rows = [re.split(bare_separator, line) for line in joined.split("\n")]
        return inner_rows if all(len(cells) >= header.width for cells in inner_rows) else []

    def require_whole(self, header: Header, rows: Sequence[Row], n_needed: int) -> None:
        """Refuse a row with fewer than `n_needed` cells, or whose text has spilled to the right."""
        for row in rows:
            if len(row.cells) < n_needed:
                cause = "a line break in text without quotes"
                raise self._wrong_width(header, row, fault="too few cells", cause=cause)
        self._refuse_spill(header, rows, n_needed)

    def _refuse_spill(self, header: Header, rows: Sequence[Row], n_needed: int) -> None:
        """Refuse a cell in a last column that has no name and is mostly empty.

        A separator in text without quotes pushes the rest of the row into such columns. A real
        column with no name is filled in most rows.
        """
        for place in range(header.width - 1, 0, -1):
            if header.names[place]:
                return
            filled_rows = [row for row in rows if row.cell(place)]
            if 2 * len(filled_rows) > len(rows):
                return
            # Where no column has a name, look only where a spill would land: just after the columns
            # that are read. That is at `n_needed - 1` after a text, and otherwise at `n_needed`.
            is_suspect = any(header.names) or place in (n_needed - 1, n_needed)
            if filled_rows and is_suspect:
                row = filled_rows[0]
                raise self.error(
                    row.line,
                    f"it has a cell under no name, {row.cell(place)[:60]!r}. If that is the rest "
                    "of a text, put quotes around the whole text. If not, name its column.",
                )

    def _wrong_width(self, header: Header, row: Row, fault: str, cause: str) -> WorkbenchError:
        counts = f"{len(row.cells)}, not {header.width}"
        return self.error(row.line, f"{fault}: {counts}. Look for {cause}.")
