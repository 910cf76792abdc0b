"""Rewrite the docs' generated tables and pictures from the shipped populations: `make docs`.

A table replaces whatever stands between `<!-- name -->` and `<!-- end -->`. Pictures need Chromium.
With `--check` nothing is written, and the exit status is 1 if a table is stale.
"""

import re
import sys
from pathlib import Path

from generate import (
    forecasts,
    pictures,
    planting,
    reference,
    results,
    retraining,
    shortcut_study,
    studies,
)

ROOT = Path(__file__).parents[1]


def main() -> None:
    check = "--check" in sys.argv
    texts = {}
    for module in results, forecasts, reference, studies, planting, retraining, shortcut_study:
        texts |= module.blocks()
    for path in [ROOT / "README.md", ROOT / "checkpoints/README.md", *ROOT.glob("docs/*.md")]:
        new = re.sub(
            r"<!-- (?!not run)([\w ]+) -->\n.*?<!-- end -->",
            lambda match: f"<!-- {match[1]} -->\n\n{texts[match[1]]}\n\n<!-- end -->",
            old := path.read_text(encoding="utf-8"),
            flags=re.DOTALL,
        )
        if new != old and check:
            sys.exit(f"A generated table in {path} is stale. Run: make docs")
        if new != old:
            path.write_text(new, encoding="utf-8")
    if not check:
        pictures.draw()
        forecasts.draw()
        studies.draw()


if __name__ == "__main__":
    main()
