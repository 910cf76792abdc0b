"""A benchmark's table of results, which grows a case at a time so that a stopped run continues."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

Row = dict[str, object]
GENERATED = Path(__file__).parents[1] / "docs/generate"


def parser_for(description: str, results: str) -> argparse.ArgumentParser:
    """For a script that reads the public tables from one folder, and keeps its models in
    another."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tables", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--results", type=Path, default=GENERATED / results)
    return parser


def has_case(path: Path, case: Row) -> bool:
    if not path.exists():
        return False
    table = pd.read_csv(path).reindex(columns=list(case))
    return bool((table == pd.Series(case)).all(axis=1).any())


def add_case(path: Path, case: Row, rows: Iterable[Row]) -> None:
    new = pd.DataFrame(case | row for row in rows)
    print(new.to_string(), flush=True)
    table = pd.concat([pd.read_csv(path), new]) if path.exists() else new
    table.to_csv(path, index=False, float_format="%.4g")
