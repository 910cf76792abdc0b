"""The tables of notebook 8 at full size, for docs/results.md.

    python docs/generate/results_notebook.py

It takes some minutes of one core, and writes the JSON file of the same name.
"""

import json
import os
import re
from pathlib import Path
from unittest import mock

NOTEBOOK = next((Path(__file__).resolve().parents[2] / "notebooks").glob("8-*.ipynb"))
SIZES = "MODELS, PAIRS, STRINGS = 100, 15, 500"


def main(out: Path) -> None:
    cells = json.loads(NOTEBOOK.read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    code = re.sub(r"(?m)^MODELS, PAIRS, STRINGS = .*", SIZES, code)
    os.chdir(NOTEBOOK.parent)
    with mock.patch("plotly.io.show"):
        exec(re.sub(r"(?m)^study\(pop\)", r"ours = \g<0>", code), found := {})
    tables = {
        "paper": found["ours"].reset_index(names="change"),
        "fresh": found["check"].reset_index(names="change"),
        "blends": found["pairs"][["same_init", "decay", "halfway"]].round(3),
        "transplants": found["outcome"].reset_index(),
    }
    out.write_text(json.dumps({name: t.to_dict("list") for name, t in tables.items()}) + "\n")


if __name__ == "__main__":
    main(Path(__file__).resolve().with_suffix(".json"))
