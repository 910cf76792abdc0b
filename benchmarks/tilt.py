"""Notebook 5 on larger samples: python benchmarks/tilt.py

Its tables go to docs/generate/tilt.csv, from which `make docs` writes the results.
"""

import os
from pathlib import Path
from typing import Any
from unittest.mock import patch

import nbformat
import pandas as pd

ROOT = Path(__file__).parents[1]
LIMITS = {"MODELS": 100, "PAIRS": 15, "STRINGS": 500}


def main() -> None:
    os.environ["WORKBENCH_POPULATION"] = str(ROOT / "checkpoints/paper")
    names: dict[str, Any] = dict(LIMITS)
    limits = f"{', '.join(LIMITS)} = "
    with patch("plotly.io.show"):
        for cell in nbformat.read(ROOT / "notebooks/5-why-ablation-helps.ipynb", 4).cells:
            if cell.cell_type == "code":
                lines = [line for line in cell.source.splitlines() if not line.startswith(limits)]
                exec("\n".join(lines), names)
    tables = {
        "paper": names["ours"],
        "fresh": names["check"],
        "blends": names["blends"].held.agg(pairs="size", held="sum"),
        "transplants": names["outcome"],
    }
    rows = pd.concat(table.reset_index().assign(table=name) for name, table in tables.items())
    rows.to_csv(ROOT / "docs/generate/tilt.csv", index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
