"""The generated parts of docs/forecasting.md, from stored scores alone."""

import json
from pathlib import Path

import pandas as pd
from generate.markdown import interval
from generate.markdown import table as markdown

import workbench as wb
from workbench.forecast.calls import cached_scores
from workbench.forecasting import schemes

HERE = Path(__file__).parent
CHECKPOINTS = HERE.parents[1] / "checkpoints"
BLIND = "ours: blind"
HAND_BUILT = "ours: both"
NAMES = {
    BLIND: "**blind**",
    HAND_BUILT: "**hand-built**",
    "ours: internals": "hand-built, internals only",
    "ours: outputs": "hand-built, outputs only",
}
"""What the tables call our forecasters. A baseline keeps its own name."""
COLUMNS = {
    "AUROC": (schemes.NEW, "auroc"),
    "Within settings": (schemes.NEW_WITHIN, "auroc"),
    "Within unseen settings": (schemes.NEW_UNSEEN, "auroc"),
    "Error": (schemes.NEW, "mae"),
    "Spearman": (schemes.NEW, "spearman"),
    "Strings right": (schemes.NEW, "strings_right"),
}
"""The scheme and the measure in each column of a clean test's table."""
AUTHORS_AUROC = {
    "hyperparameters": {schemes.RANDOM: 0.881, schemes.UNSEEN_SETTING: 0.474},
    "largest hierarchical score": {schemes.RANDOM: 0.882, schemes.UNSEEN_SETTING: 0.737},
    "attention statistics": {schemes.RANDOM: 0.881, schemes.UNSEEN_SETTING: 0.731},
}
"""What the papers' authors report for their predictors, on their own models."""


def cell(row: pd.Series, measure: str) -> str:
    """A score with its interval, unless that has no width."""
    form = {"mae": ".3f", "strings_right": ".1%"}.get(measure, ".2f")
    low = row[f"{measure}_low"]
    high = row[f"{measure}_high"]
    return interval(row[measure], low if low < high else None, high, form)


def overall(scores: wb.ForecastScores) -> pd.DataFrame:
    """The scores on models of all depths, by scheme and predictor."""
    return scores.table[scores.table["models"] == "all"].set_index(["scheme", "predictor"])


def clean_test_table(scores: wb.ForecastScores) -> str:
    """A row for each predictor, and then a sentence on how often our intervals held."""
    rows = overall(scores)
    predictors = rows.index.unique("predictor")
    columns = {"Predictor": [NAMES.get(predictor, predictor) for predictor in predictors]}
    for title, (scheme, measure) in COLUMNS.items():
        columns[title] = [cell(rows.loc[scheme, predictor], measure) for predictor in predictors]

    coverage = rows["coverage"]
    sentences = [
        f"The {NAMES[name].strip('*')} forecaster's 80% intervals held "
        f"{coverage[schemes.NEW, name]:.0%} of the models, and "
        f"{coverage[schemes.NEW_UNSEEN, name]:.0%} in unseen settings."
        for name in (BLIND, HAND_BUILT)
        if name in predictors
    ]
    return f"{markdown(pd.DataFrame(columns))}\n\n{' '.join(sentences)}"


def headline(scores: wb.ForecastScores) -> str:
    """The blind forecaster's error beside that of the best baseline, in words."""
    rows = overall(scores).loc[schemes.NEW]
    best_baseline = rows["mae"][~rows.index.isin(NAMES)].idxmin()
    blind_error = cell(rows.loc[BLIND], "mae")
    baseline_error = cell(rows.loc[best_baseline], "mae")
    return (
        f"On {rows['n_models'].max()} bracket models with new seeds, a forecaster that knows "
        f"nothing of the task misses OOD accuracy by {blind_error} on average. The best baseline, "
        f"{best_baseline}, misses by {baseline_error}."
    )


def clean_test(known: wb.Population, new: wb.Population) -> wb.ForecastScores:
    """The stored scores of forecasters that were fitted on `known` and scored on `new`."""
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
    our_forecasters = [name for name in rows.index.unique("predictor") if name in NAMES]
    predictors = [*AUTHORS_AUROC, *our_forecasters]
    columns = {"Predictor": [NAMES.get(name, name) for name in predictors]}
    for scheme in schemes.RANDOM, schemes.UNSEEN_SETTING:
        columns[scheme.capitalize()] = [
            cell(rows.loc[scheme, name], "auroc") for name in predictors
        ]
        columns[f"Theirs, {scheme}"] = [
            str(AUTHORS_AUROC[name][scheme]) if name in AUTHORS_AUROC else "" for name in predictors
        ]
    for scheme in schemes.UNSEEN_SEED, schemes.UNSEEN_SETTING:
        columns[f"Error, {scheme}"] = [f"{rows['mae'][scheme, name]:.3f}" for name in predictors]
    return markdown(pd.DataFrame(columns))


def edits() -> str:
    """A row for each kind of model and forecaster, from what edited_models.py stored."""
    models = pd.DataFrame(json.loads((HERE / "edited_models.json").read_text()))
    models["error"] = (models["ood_accuracy"] - models["measured"]).abs()
    models["inside"] = models["measured"].between(models["low"], models["high"])
    models["in_doubt"] = models["high"] - models["low"] == 1
    kinds_of_edit = sorted(set(models["kind"]) - {"plain"})
    rows = [
        {
            "Models": f"{len(group)} {kind}",
            "Forecaster": NAMES[f"ours: {evidence}"].strip("*"),
            "Error": f"{group['error'].mean():.2f}",
            "Inside the interval": group["inside"].sum(),
            "Given 0 to 1, and NaN from `predict`": group["in_doubt"].sum(),
        }
        for kind in ["plain", *kinds_of_edit]
        for evidence, group in models[models["kind"] == kind].groupby("evidence", sort=False)
    ]
    return markdown(pd.DataFrame(rows))


def blocks() -> dict[str, str]:
    """Each generated block of text, by the name in its marker."""
    paper, fresh, agreement = shipped("paper", "fresh", "agreement")
    on_brackets = clean_test(paper, fresh)
    on_agreement = clean_test(agreement.query("replicate < 6"), agreement.query("replicate >= 6"))
    return {
        "forecast summary": headline(on_brackets),
        "forecast fresh": clean_test_table(on_brackets),
        "forecast agreement": clean_test_table(on_agreement),
        "forecast authors": against_the_authors(paper),
        "forecast edits": edits(),
    }


def draw() -> None:
    """The page's picture."""
    figure = wb.viz.forecast_scatter(clean_test(*shipped("paper", "fresh")))
    wb.viz.save(figure, HERE.parent / "images" / "forecast.png", width=680)
