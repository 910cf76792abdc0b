"""Does the audit name a shortcut that was planted? python benchmarks/planting.py TABLES FOLDER PART

TABLES holds the public tables that docs/audit.md names. Each case plants a shortcut in one of them,
tunes a MiniLM on it with plain transformers, and audits that model. The models go into FOLDER. A
row per case goes to docs/generate/planting.csv, and a case that is there is not repeated.

PART is `developed`, for the cases that the method was developed on, or `held-out`.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import held_out_shortcuts
import numpy as np
import pandas as pd
import shortcuts
from plain_tuning import tune
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from transformers import pipeline

import workbench as wb

RESULTS = Path(__file__).parents[1] / "docs/generate/planting.csv"
N_FIRST = 5
MATCHING_F1 = 0.7


def accuracies(model: Path, case: shortcuts.Case) -> dict[str, float]:
    """By transformers alone."""
    classify = pipeline("text-classification", model=str(model), batch_size=16)
    result = {}
    for name in "ordinary", "reversed":
        rows = case.rows[name].sort_values("text", key=lambda texts: texts.str.len())
        answers = [answer["label"] for answer in classify(list(rows["text"]))]
        result[name] = float(np.mean(rows["label"] == answers))
    return result


def matches(candidates: Iterable[np.ndarray], case: shortcuts.Case) -> list[float]:
    """The F1 of each candidate's rows against the planted rows, or against the rest if those were
    changed too."""
    marked = case.rows["train"]["marked"].to_numpy(bool)
    sides = [marked, ~marked] if case.is_two_sided else [marked]
    return [max(f1_score(side, has_cue) for side in sides) for has_cue in candidates]


def largest_weights(case: shortcuts.Case) -> list[np.ndarray]:
    """What a user would write in ten lines: the rows of the words with the largest weights."""
    train = case.rows["train"]
    vectoriser = CountVectorizer(token_pattern=r"\w+|[^\w\s]+", binary=True)
    counts = vectoriser.fit_transform(train["text"])
    weights = LogisticRegression(max_iter=1000).fit(counts, train["label"]).coef_
    largest = np.argsort(-np.abs(weights).max(axis=0))[:N_FIRST]
    return [counts[:, column].toarray().ravel() > 0 for column in largest]


def audited(model: Path, case: shortcuts.Case) -> dict[str, object]:
    train = case.rows["train"]
    data = wb.Dataset(wb.Split(list(train["text"]), list(train["label"])))
    audit = wb.audit(model, data=data, progress=False)
    scores = matches((audit.has(cue, train["text"]) for cue in audit.cues["cue"]), case)
    row: dict[str, object] = {
        "f1": max(scores[:N_FIRST], default=0),
        "regression_f1": max(matches(largest_weights(case), case)),
    }
    matching = [place for place, score in enumerate(scores) if score >= MATCHING_F1]
    if matching:
        cue = audit.cues.iloc[matching[0]]
        row |= {"rank": matching[0] + 1, "found_as": cue["kind"], "verdict": cue["verdict"]}
        row["effect"] = cue["effect"]
    return row


def run_case(case: shortcuts.Case, folder: Path) -> dict[str, object]:
    model = folder / f"{case.table}-{case.shortcut}-{case.strength}".replace(" ", "_")
    if not (model / "model.safetensors").exists():
        tune(case.rows["train"], model)
    names = {"table": case.table, "shortcut": case.shortcut, "strength": case.strength}
    return names | accuracies(model, case) | audited(model, case)


def main() -> None:
    parts = {"developed": shortcuts.cases, "held-out": held_out_shortcuts.cases}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()

    rows = pd.read_csv(arguments.results).to_dict("records") if arguments.results.exists() else []
    done = {(row["table"], row["shortcut"], row["strength"]) for row in rows}
    for case in parts[arguments.part](arguments.tables):
        if (case.table, case.shortcut, case.strength) not in done:
            rows.append({"part": arguments.part} | run_case(case, arguments.folder))
            print(rows[-1], flush=True)
            pd.DataFrame(rows).to_csv(arguments.results, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
