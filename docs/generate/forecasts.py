"""The generated parts of docs/forecasting.md, from stored scores alone."""

import json
from pathlib import Path

import pandas as pd

import workbench as wb
from workbench.forecast import schemes
from workbench.forecast.scoring import cached_scores, cached_test_scores

HERE = Path(__file__).parent
CHECKPOINTS = HERE.parents[1] / "checkpoints"
RUNS = 144
"""In each of `fresh` and `agreement`. A part of one is no clean test."""
NAMES = {"ours: blind": "**blind**", "ours: both": "**hand-built**"}
NAMES |= {f"ours: {family}": f"hand-built, {family} only" for family in ("internals", "outputs")}
COLUMNS = {
    "AUROC": (schemes.NEW, "auroc"),
    "Error": (schemes.NEW, "mae"),
    "Spearman within settings": (schemes.NEW, "spearman"),
    "AUROC within unseen settings": (schemes.NEW_UNSEEN, "auroc"),
    "Strings right": (schemes.NEW, "strings_right"),
}


def markdown(table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def cell(row: pd.Series, measure: str, interval: bool) -> str:
    form = {"mae": "{:.3f}", "strings_right": "{:.1%}"}.get(measure, "{:.2f}").format
    value, *ends = (row[measure + end] for end in ("", "_low", "_high"))
    if pd.isna(value):
        return ""
    shown = interval and pd.notna(ends[0])
    return form(value) + (f" [{form(ends[0])}, {form(ends[1])}]" if shown else "")


def side_by_side(table: pd.DataFrame, only: tuple[str, ...] = ()) -> str:
    """Every predictor with intervals; or `only` a few, without."""
    rows = table[table["models"] == "all"].set_index(["scheme", "predictor"])
    names = only or rows.index.unique("predictor")
    cells = {
        title: [cell(rows.loc[scheme, name], measure, not only) for name in names]
        for title, (scheme, measure) in COLUMNS.items()
    }
    text = markdown(pd.DataFrame({"Predictor": [NAMES.get(n, n) for n in names], **cells}))
    covered = rows["coverage"]
    shares = [
        f"the {NAMES[name].strip('*')} one held {covered[schemes.NEW, name]:.0%} of the models, "
        f"and {covered[schemes.NEW_UNSEEN, name]:.0%} in unseen settings"
        for name in list(NAMES)[:2]
        if name in names
    ]
    return text if only else f"{text}\n\nOf the 80% intervals, {'; '.join(shares)}."


def complete(name: str) -> wb.Population | None:
    found = len(list(CHECKPOINTS.glob(f"{name}/runs/*/run.json")))
    return wb.load_population(CHECKPOINTS / name) if found == RUNS else None


def clean_test(known: wb.Population | None, new: wb.Population | None) -> str:
    scores = known and new and cached_test_scores(known, new)
    return side_by_side(scores.table) if scores else "**This test is still to be scored.**"


def against_the_authors(paper: wb.Population) -> str:
    scores = cached_scores(paper)
    assert scores, "Run python -m workbench.forecast checkpoints/paper."
    rows = scores.table[scores.table["models"] == "all"].set_index(["scheme", "predictor"])
    names = list(rows.index.unique("predictor"))
    table = {"Predictor": [NAMES.get(name, name) for name in names]}
    theirs = {schemes.RANDOM: (0.881, 0.882, 0.881), schemes.UNSEEN_SETTING: (0.474, 0.737, 0.731)}
    for scheme, published in theirs.items():
        table[scheme.capitalize()] = [cell(rows.loc[scheme, n], "auroc", True) for n in names]
        table[f"Theirs, {scheme}"] = [*map(str, published), *[""] * (len(names) - 3)]
    for scheme in schemes.UNSEEN_SEED, schemes.UNSEEN_SETTING:
        table[f"Error, {scheme}"] = [cell(rows.loc[scheme, n], "mae", False) for n in names]
    return markdown(pd.DataFrame(table))


def edits(table: pd.DataFrame) -> str:
    inside = table["measured"].between(table["low"], table["high"])
    error = (table["ood_accuracy"] - table["measured"]).abs()
    table = table.assign(inside=inside, either=inside | table["warned"], error=error)
    rows = [
        {
            "Models": f"{len(part)} {kind}",
            "Forecaster": NAMES[f"ours: {evidence}"].strip("*"),
            "Error": f"{part['error'].mean():.2f}",
            "Inside the interval": part["inside"].sum(),
            "Warned of": part["warned"].sum(),
            "Either": part["either"].sum(),
        }
        for kind in ["plain", *table["kind"][table["kind"] != "plain"].sort_values().unique()]
        for evidence, part in table[table["kind"] == kind].groupby("evidence", sort=False)
    ]
    return markdown(pd.DataFrame(rows))


def study() -> dict[str, pd.DataFrame]:
    stored = json.loads((HERE / "forecast_study.json").read_text())
    return {name: pd.DataFrame(columns) for name, columns in stored.items()}


def blocks() -> dict[str, str]:
    paper, agreement = wb.load_population(CHECKPOINTS / "paper"), complete("agreement")
    halves = [agreement and agreement.query(f"replicate {side} 6") for side in ("<", ">=")]
    tables, few = study(), ("setting's mean", "attention statistics", "ours: blind", "ours: both")
    return {
        "forecast summary": side_by_side(tables["table"], few),
        "forecast fresh": clean_test(paper, complete("fresh")),
        "forecast agreement": clean_test(*halves),
        "forecast paper": side_by_side(tables["table"]),
        "forecast authors": against_the_authors(paper),
        "forecast edits": edits(tables["edits"]),
    }


def draw() -> None:
    """The page's picture."""
    tables = study()
    scores = wb.ForecastScores(tables["table"], tables["forecasts"], "blind", wb.tasks.brackets)
    wb.viz.save(wb.viz.forecast_scatter(scores), HERE.parent / "images" / "forecast.png", width=680)
