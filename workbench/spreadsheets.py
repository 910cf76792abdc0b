"""Tables as CSV in which text stays text."""

import pandas as pd


def _as_text(value: object) -> object:
    starts_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if starts_formula else value


def to_csv(table: pd.DataFrame, header: bool = True, float_format: str | None = None) -> str:
    """CSV in which no text can run as a spreadsheet formula. Numbers are untouched."""
    text = table.select_dtypes(exclude=["number", "bool"])
    safe = table.copy(deep=False)
    for name in text:
        safe[name] = text[name].map(_as_text)
    options = {"header": header, "float_format": float_format, "lineterminator": "\n"}
    return str(safe.rename(columns=_as_text).to_csv(index=False, **options))
