"""Excel and OpenDocument workbooks."""

import io

from workbench.data.formats.sheet import Row, Sheet, cell_of
from workbench.data.text_file import FilePath, read_bytes
from workbench.errors import WorkbenchError
from workbench.spreadsheets import unguarded

_MAX_ROWS_OF_NOTES = 10
"""A sheet with more rows than this, in several columns, is a table in its own right."""


def _rows_by_sheet(path: FilePath) -> dict[str, list[Row]]:
    """The filled rows of each visible sheet that has any."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    content = io.BytesIO(read_bytes(path))
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        values_by_sheet = {}
        for metadata in workbook.sheets_metadata:
            if metadata.visible == SheetVisibleEnum.Visible:
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                values_by_sheet[metadata.name] = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise WorkbenchError(f"Cannot read {path} as a workbook: {error}.") from None

    rows_by_sheet = {}
    for name, value_rows in values_by_sheet.items():
        # One of our CSV files keeps its guards against formulas when it is saved as a workbook.
        cell_rows = [[unguarded(cell_of(value)) for value in values] for values in value_rows]
        rows = [Row(line, cells) for line, cells in enumerate(cell_rows, 1)]
        filled_rows = [row for row in rows if row.n_filled]
        if filled_rows:
            rows_by_sheet[name] = filled_rows
    return rows_by_sheet


def _is_notes(rows: list[Row], table_rows: list[Row]) -> bool:
    """Whether a sheet's `rows` are only remarks, beside the largest sheet's `table_rows`.

    They are if they are few, or have one column where the table has several. A sheet that starts
    with the same row as the table is never remarks.
    """
    if rows[0].cells == table_rows[0].cells:
        return False
    is_narrow = len(rows[0].cells) == 1 < len(table_rows[0].cells)
    return is_narrow or len(rows) <= _MAX_ROWS_OF_NOTES


def read_workbook(path: FilePath) -> Sheet:
    """The visible sheet with the most filled cells. A second sheet with a table is refused."""
    rows_by_sheet = _rows_by_sheet(path)
    if not rows_by_sheet:
        raise WorkbenchError(f"{path} is empty.")
    n_cells = {name: sum(row.n_filled for row in rows) for name, rows in rows_by_sheet.items()}
    largest = max(n_cells, key=n_cells.__getitem__)
    table_rows = rows_by_sheet[largest]
    for name, rows in rows_by_sheet.items():
        if name != largest and not _is_notes(rows, table_rows):
            raise WorkbenchError(
                f"{path} has tables on several sheets, such as {largest!r} and {name!r}. Save "
                "the one that you mean as a file of its own."
            )
    sheet = Sheet(path, table_rows)
    if len(rows_by_sheet) > 1:
        sheet.source += f", sheet {largest!r}"
        sheet.short_name += f", sheet {largest!r}"
    return sheet
