"""Does the audit keep quiet when it should, and is it quick?

    python benchmarks/audit_checks.py TABLES FOLDER PART

TABLES and FOLDER are those of planting.py. Each PART replaces its rows in
docs/generate/audit_checks.csv:

- `shuffled` audits real tables whose labels have been shuffled, where no cue should be listed.
- `unseen` audits a model on a table with a planted cue, though the model was tuned without it.
- `scale` times the command on a DistilBERT. It needs the machine to itself.
"""

import argparse
import re
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import shortcuts
from plain_tuning import tune
from planting import MATCHING_F1, matches
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import workbench as wb

RESULTS = Path(__file__).parents[1] / "docs/generate/audit_checks.csv"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
N_SHUFFLES = 20
Row = dict[str, object]


def data_of(rows: pd.DataFrame) -> wb.Dataset:
    return wb.Dataset(wb.Split(list(rows["text"]), list(rows["label"])))


def shuffled(tables: Path, folder: Path) -> Iterator[Row]:
    """Cues are listed before any model is asked, so a quick model will do."""
    names = list(shortcuts.TABLES)
    for seed in range(N_SHUFFLES):
        name = names[seed % len(names)]
        rows = shortcuts.TABLES[name](tables).drop_duplicates("text")
        rows["label"] = np.random.default_rng(seed).permutation(rows["label"])
        model = make_pipeline(CountVectorizer(), LogisticRegression(max_iter=1000))
        model.fit(rows["text"], rows["label"])
        audit = wb.audit(model, data=data_of(rows), progress=False)
        yield {"table": name, "seed": seed, "n_cues": len(audit.cues)}


def unseen(tables: Path, folder: Path) -> Iterator[Row]:
    nothing = shortcuts.Shortcut(lambda text, *_: text)
    for case in shortcuts.cases(tables):
        if case.strength != "strong" or case.shortcut == "style":  # A style has no effect.
            continue
        model = folder / f"{case.table}-clean"
        if not (model / "model.safetensors").exists():
            table = shortcuts.TABLES[case.table](tables)
            tune(shortcuts.planted_rows(table, nothing, "strong")["train"], model)
        train = case.rows["train"]
        audit = wb.audit(model, data=data_of(train), progress=False)
        scores = matches((audit.has(cue, train["text"]) for cue in audit.cues["cue"]), case)
        row: Row = {"table": case.table, "shortcut": case.shortcut}
        if max(scores) >= MATCHING_F1:
            row |= audit.cues.iloc[np.argmax(scores)][["effect", "verdict"]].to_dict()
        yield row


def short_rows(tables: Path, count: int) -> pd.DataFrame:
    """Each row joins the start of one sentence of a film review to the end of another."""
    films = pd.read_csv(tables / "films-train.tsv", sep="\t")
    sentences = films.assign(Text=films["Text"].str.split(r"(?<=[.!?])\s+|<br />")).explode("Text")
    rng = np.random.default_rng(0)
    rows = []
    for label, group in sentences.groupby("Sentiment"):
        word_lists = [words for words in group["Text"].str.split() if len(words) >= 8]
        for first, second in rng.integers(len(word_lists), size=(count // 2, 2)):
            rows.append((" ".join(word_lists[first][:7] + word_lists[second][-7:]), label))
    return pd.DataFrame(rows, columns=["text", "label"])


def scale(tables: Path, folder: Path) -> Iterator[Row]:
    for count in 10_000, 100_000:
        path = folder / f"short-{count}.csv"
        short_rows(tables, count).to_csv(path, index=False)
        command = [sys.executable, "-m", "workbench.audit", path, "--model", DISTILBERT]
        started = time.perf_counter()
        printed = subprocess.check_output([*command, "--out", folder / "scale"], text=True)
        yield {
            "n_rows": count,
            "seconds": time.perf_counter() - started,
            "n_texts": int(re.search(r"on ([\d,]+) texts in all", printed)[1].replace(",", "")),
            "estimate": re.search(r"Estimated time: (.*)\.", printed)[1],
            # The peak of all the commands so far, which is that of the largest table.
            "peak_gb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20,
        }


def main() -> None:
    parts = {"shuffled": shuffled, "unseen": unseen, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()

    rows = []
    for row in parts[arguments.part](arguments.tables, arguments.folder):
        print(row, flush=True)
        rows.append({"part": arguments.part} | row)
    table = pd.DataFrame(rows)
    if arguments.results.exists():
        others = pd.read_csv(arguments.results).query("part != @arguments.part")
        table = pd.concat([others, table])
    table.to_csv(arguments.results, index=False, float_format="%.6g")


if __name__ == "__main__":
    main()
