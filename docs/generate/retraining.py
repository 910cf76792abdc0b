"""The tables of docs/retraining.md, from what benchmarks/retraining.py leaves here."""

from pathlib import Path

import pandas as pd
from generate.markdown import spread, table
from scipy.stats import spearmanr

HERE = Path(__file__).parent


def _by_model(rows: pd.DataFrame, measure: str) -> pd.DataFrame:
    """A row for each case, and a column for each of its models."""
    return rows.pivot(index=["kind", "seed"], columns="model", values=measure)


def _planted(rows: pd.DataFrame) -> str:
    lines = []
    for kind, cases in [*rows.groupby("kind", sort=False), ("**all**", rows)]:
        reversed_accuracy = _by_model(cases, "reversed").mean()
        ordinary_accuracy = _by_model(cases, "ordinary").mean()
        gap = reversed_accuracy["clean"] - reversed_accuracy["before"]
        line = {"Shortcut": kind}
        for model in "before", "clean", "retrained", "deleted":
            line[model.title()] = f"{ordinary_accuracy[model]:.3f} / {reversed_accuracy[model]:.3f}"
        closed = (reversed_accuracy - reversed_accuracy["before"]) / gap
        line["Gap closed: retrained; deleted"] = (
            f"{closed['retrained']:.0%}; {closed['deleted']:.0%}"
        )
        lines.append(line)
    return table(pd.DataFrame(lines))


def _chatty(rows: pd.DataFrame) -> str:
    titles = {0: "Film reviews", 1: "Restaurant reviews", 2: "Banking questions"}
    lines = []
    for seed, scores in rows.groupby("seed"):
        by_model = scores.set_index("model")
        line = {"Table": titles[seed]}
        for model in "before", "clean", "retrained":
            ordinary, misleading = by_model.loc[model, ["ordinary", "reversed"]]
            line[model.title()] = f"{ordinary:.3f} / {misleading:.3f}"
        gains = by_model["reversed"] - by_model["reversed"]["before"]
        line["Gap closed"] = f"{gains['retrained'] / gains['clean']:.0%}"
        lines.append(line)
    return table(pd.DataFrame(lines))


def _ranking(rows: pd.DataFrame) -> str:
    overall = spearmanr(rows["test_set"], rows["reversed"]).statistic
    within = [
        spearmanr(case["test_set"], case["reversed"]).statistic
        for _, case in rows.groupby(["kind", "seed"])
    ]
    return (
        f"Over these {len(rows)} scores, accuracy on `audit.test_set` ranks the true reversed "
        f"accuracy with a Spearman correlation of {overall:.2f}. Among the four models of one case "
        f"it is {spread(pd.Series(within))}."
    )


def _costs(rows: pd.DataFrame) -> str:
    accuracy = _by_model(rows, "ordinary")
    changes = (accuracy["retrained"] - accuracy["before"]).groupby("kind")
    titles = {"fair": "The fair cue that it uses most", "unused": "A cue that it does not use"}
    lines = [(titles[kind], spread(change, "+.3f")) for kind, change in changes]
    return table(pd.DataFrame(lines, columns=["Rejected", "Change in ordinary accuracy"]))


def _published(rows: pd.DataFrame) -> str:
    titles = {"style": "Register, three seeds", "inference": "Inference pairs", "films": "Films"}
    lines = []
    for (kind, model), scores in rows.groupby(["kind", "model"], sort=False):
        lines.append(
            {
                "Table": titles[kind],
                "Model": model,
                "Ordinary test": spread(scores["ordinary_f1"], ".3f"),
                "Reversed or revised test": spread(scores["reversed_f1"], ".3f"),
            }
        )
    return table(pd.DataFrame(lines))


def blocks() -> dict[str, str]:
    results = pd.read_csv(HERE / "retraining.csv")
    planted = results.query("part == 'planted'")
    return {
        "retraining planted": _planted(planted),
        "retraining ranks": _ranking(planted),
        "retraining chatty": _chatty(results.query("part == 'chatty'")),
        "retraining costs": _costs(results.query("part == 'costs'")),
        "retraining published": _published(results.query("part in ['register', 'revised']")),
    }
