"""The generated parts of docs/forecasting.md, from stored scores alone."""

import json
from pathlib import Path

import pandas as pd
from generate.markdown import interval
from generate.markdown import table as markdown

import workbench as wb
from workbench.forecast import schemes
from workbench.forecasters import cached_scores

HERE = Path(__file__).parent
CHECKPOINTS = HERE.parents[1] / "checkpoints"
NAMES = {"ours: blind": "**blind**", "ours: both": "**hand-built**"}
NAMES |= {f"ours: {family}": f"hand-built, {family} only" for family in ("internals", "outputs")}
COLUMNS = {
    "AUROC": (schemes.NEW, "auroc"),
    "Within settings": (schemes.NEW_WITHIN, "auroc"),
    "Within unseen settings": (schemes.NEW_UNSEEN, "auroc"),
    "Error": (schemes.NEW, "mae"),
    "Spearman": (schemes.NEW, "spearman"),
    "Strings right": (schemes.NEW, "strings_right"),
}
AUTHORS = ["hyperparameters", "largest hierarchical score", "attention statistics"]


def cell(row: pd.Series, measure: str) -> str:
    form = {"mae": ".3f", "strings_right": ".1%"}.get(measure, ".2f")
    value, low, high = (row[measure + end] for end in ("", "_low", "_high"))
    return interval(value, low if low < high else None, high, form)


def overall(scores: wb.ForecastScores) -> pd.DataFrame:
    return scores.table[scores.table["models"] == "all"].set_index(["scheme", "predictor"])


def side_by_side(scores: wb.ForecastScores) -> pd.DataFrame:
    rows = overall(scores)
    names = rows.index.unique("predictor")
    cells = {
        title: [cell(rows.loc[scheme, name], measure) for name in names]
        for title, (scheme, measure) in COLUMNS.items()
    }
    return pd.DataFrame({"Predictor": [NAMES.get(n, n) for n in names], **cells}, names)


def in_full(scores: wb.ForecastScores) -> str:
    table, covered = side_by_side(scores), overall(scores)["coverage"]
    shares = [
        f"the {NAMES[name].strip('*')} one held {covered[schemes.NEW, name]:.0%} of the models, "
        f"and {covered[schemes.NEW_UNSEEN, name]:.0%} in unseen settings"
        for name in list(NAMES)[:2]
        if name in table.index
    ]
    return f"{markdown(table)}\n\nOf the 80% intervals, {'; '.join(shares)}."


def headline(scores: wb.ForecastScores) -> str:
    rows = overall(scores).loc[schemes.NEW]
    best = rows["mae"][~rows.index.isin(NAMES)].idxmin()
    blind, baseline = (cell(rows.loc[name], "mae") for name in ("ours: blind", best))
    return (
        f"On {rows['n_models'].max()} bracket models with new seeds, a forecaster that knows "
        f"nothing of the task misses OOD accuracy by {blind} on average. The best baseline, "
        f"{best}, misses by {baseline}."
    )


def clean_test(known: wb.Population, new: wb.Population) -> wb.ForecastScores:
    assert not (known.missing or new.missing), "A part of a population is no clean test."
    scores = cached_scores(known, new)
    assert scores, "Run the commands under 'The clean tests' in docs/forecasting.md."
    return scores


def shipped(*names: str) -> list[wb.Population]:
    return [wb.load_population(CHECKPOINTS / name) for name in names]


def against_the_authors(paper: wb.Population) -> str:
    scores = cached_scores(paper)
    assert scores, "Run python -m workbench.forecast checkpoints/paper."
    rows = overall(scores)
    names = AUTHORS + [name for name in rows.index.unique("predictor") if name in NAMES]
    table = {"Predictor": [NAMES.get(name, name) for name in names]}
    theirs = {schemes.RANDOM: (0.881, 0.882, 0.881), schemes.UNSEEN_SETTING: (0.474, 0.737, 0.731)}
    for scheme, published in theirs.items():
        table[scheme.capitalize()] = [cell(rows.loc[scheme, n], "auroc") for n in names]
        table[f"Theirs, {scheme}"] = [*map(str, published), *[""] * (len(names) - 3)]
    for scheme in schemes.UNSEEN_SEED, schemes.UNSEEN_SETTING:
        table[f"Error, {scheme}"] = [f"{rows['mae'][scheme, n]:.3f}" for n in names]
    return markdown(pd.DataFrame(table))


def edits(table: pd.DataFrame) -> str:
    inside = table["measured"].between(table["low"], table["high"])
    error = (table["ood_accuracy"] - table["measured"]).abs()
    table = table.assign(inside=inside, widest=table["high"] - table["low"] == 1, error=error)
    rows = [
        {
            "Models": f"{len(part)} {kind}",
            "Forecaster": NAMES[f"ours: {evidence}"].strip("*"),
            "Error": f"{part['error'].mean():.2f}",
            "Inside the interval": part["inside"].sum(),
            "Given 0 to 1, and NaN from `predict`": part["widest"].sum(),
        }
        for kind in ["plain", *table["kind"][table["kind"] != "plain"].sort_values().unique()]
        for evidence, part in table[table["kind"] == kind].groupby("evidence", sort=False)
    ]
    return markdown(pd.DataFrame(rows))


def blocks() -> dict[str, str]:
    paper, fresh, agreement = shipped("paper", "fresh", "agreement")
    brackets = clean_test(paper, fresh)
    halves = (agreement.query(f"replicate {side} 6") for side in ("<", ">="))
    return {
        "forecast summary": headline(brackets),
        "forecast fresh": in_full(brackets),
        "forecast agreement": in_full(clean_test(*halves)),
        "forecast authors": against_the_authors(paper),
        "forecast edits": edits(
            pd.DataFrame(json.loads((HERE / "edited_models.json").read_text()))
        ),
    }


def draw() -> None:
    """The page's picture."""
    figure = wb.viz.forecast_scatter(clean_test(*shipped("paper", "fresh")))
    wb.viz.save(figure, HERE.parent / "images" / "forecast.png", width=680)
