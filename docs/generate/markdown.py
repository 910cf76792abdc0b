"""How generated tables are written."""

import pandas as pd


def table(frame: pd.DataFrame) -> str:
    """The frame as a Markdown table, without its index."""
    rows = [frame.columns, ["---"] * frame.shape[1], *frame.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def interval(value: float, low: float | None, high: float, form: str = ".2f") -> str:
    """Such as `0.50 [0.40, 0.60]`. Without `low` it is the value alone, and without that, empty."""
    if pd.isna(value):
        return ""
    if pd.isna(low):
        return f"{value:{form}}"
    return f"{value:{form}} [{low:{form}}, {high:{form}}]"


def spread(values: pd.Series, form: str = ".2f") -> str:
    """The mean, and then the range in brackets if the values differ as they are written."""
    if values.isna().all():
        return ""
    mean = f"{values.mean():{form}}"
    low = f"{values.min():{form}}"
    high = f"{values.max():{form}}"
    return mean if low == high else f"{mean} ({low} to {high})"
