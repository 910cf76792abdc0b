"""What do the defaults reach on real tables? python benchmarks/real_tables.py TABLES FOLDER

TABLES holds the public tables that docs/audit.md names. On each, the script tunes the four runs
that the audit's command would, into FOLDER. A row per run and baseline goes
to docs/generate/real_tables.csv.
"""

from collections.abc import Iterator
from pathlib import Path

from results_file import Row, add_case, has_case, parser_for

import workbench as wb
from workbench.models.pretrained import SMALL_ENCODER

TABLES = {
    "reviews": ("reviews.csv", {}),
    "inference": ("nli-train.tsv", {"text": ["sentence1", "sentence2"], "label": "gold_label"}),
    "register": ("register-train.csv", {}),
    "banking": ("banking-train.csv", {"label": "category"}),
    "films": ("films-train.tsv", {"text": "Text", "label": "Sentiment"}),
}


def tuned(tables: Path, folder: Path, name: str) -> wb.Population:
    file, columns = TABLES[name]
    data = wb.read_dataset(tables / file, **columns)
    settings = {"pretrained": SMALL_ENCODER, "weight_decay": 0, "replicates": 4}
    return wb.sweep(out=folder / name / "population", dataset=data, **settings)


def rows_of(pop: wb.Population) -> Iterator[Row]:
    for accuracy in pop.runs["id_accuracy"]:
        yield {"model": "run", "id_accuracy": accuracy, "n_rows": len(pop.data.id)}
    for baseline in pop.baselines.itertuples():
        yield {"model": baseline.baseline, "id_accuracy": baseline.id_accuracy}


def main() -> None:
    arguments = parser_for(__doc__, "real_tables.csv").parse_args()
    for name in TABLES:
        if not has_case(arguments.results, {"table": name}):
            pop = tuned(arguments.tables, arguments.folder, name)
            add_case(arguments.results, {"table": name}, rows_of(pop))


if __name__ == "__main__":
    main()
