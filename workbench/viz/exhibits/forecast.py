"""Exhibits about forecasting OOD accuracy from ID data."""

import pandas as pd

from workbench import viz
from workbench.forecast import schemes
from workbench.forecast.scoring import ForecastScores
from workbench.population.population import Population
from workbench.viz.exhibits.base import Exhibit, Section, listed, per_run, with_interval
from workbench.viz.theme import SHARE_RANGE

_SCHEMES = {
    schemes.RANDOM: "random parts of the population",
    schemes.UNSEEN_SETTING: "a setting left out of the fit",
    schemes.UNSEEN_SEED: "init seeds left out of the fit",
    schemes.HELD_OUT: "init seeds that had no part in the design",
    schemes.HELD_OUT_WITHIN: "those seeds, in a setting left out of the fit",
    schemes.NEW: "all the runs with fresh seeds",
    schemes.NEW_WITHIN: "those runs, compared only within a setting",
    schemes.NEW_UNSEEN: "those runs, within a setting left out of the fit",
}
_MEASURES = {
    "auroc": (
        "AUROC",
        "AUROC is the chance that a model with OOD accuracy of 0.5 or more is ranked above one "
        "with "
        "less: 0.5 is guessing, and 1 is perfect.",
    ),
    "mae": ("mean error", "The error is in OOD accuracy, so lower is better."),
}
_OURS = {
    "ours: outputs": "reads hand-built features of the model's answers",
    "ours: internals": "reads hand-built features of its activations",
    "ours: both": "reads hand-built features of answers and activations",
    "ours: blind": "reads activations and gradients, and knows nothing of the task",
}


def _legend(*scored: ForecastScores | None) -> str:
    shown = {name for scores in scored if scores for name in scores.table["predictor"]}
    parts = (f'"{name}" {reads}' for name, reads in _OURS.items() if name in shown)
    return listed("Below, ", parts, "; ")


def _rows(
    scores: ForecastScores, held_out: bool, by_depth: bool = False
) -> tuple[str, pd.DataFrame]:
    """AUROC where there is one, or else the error; with its interval as `ci_low` and `ci_high`."""
    table = scores.table[scores.table["held_out"] == held_out]
    overall = table[table["models"] == "all"]
    measure = "auroc" if overall["auroc"].notna().any() else "mae"
    table = table.sort_values("models", key=lambda m: m.replace("all", ""), kind="stable")
    table = (table if by_depth else overall).rename(columns={"models": "group"})
    table = table.rename(columns={f"{measure}_low": "ci_low", f"{measure}_high": "ci_high"})
    columns = ["group", "scheme", "predictor", "n_models", measure, "ci_low", "ci_high"]
    columns += ["mae", "coverage"]
    return measure, table[list(dict.fromkeys(columns))].dropna(subset=measure)


def _contest(scores: ForecastScores, measure: str, rows: pd.DataFrame) -> str:
    """Our forecaster against the best baseline, under one scheme."""
    ours = rows[rows["predictor"] == scores.predictor]
    others = rows[~rows["predictor"].str.startswith("ours")]
    best = others.sort_values(measure, ascending=measure == "mae")[:1]
    parts = [with_interval(row, measure) for _, row in ours.iterrows()] or ["undefined"]
    parts += [f"{with_interval(r, measure)} for {r['predictor']}" for _, r in best.iterrows()]
    return " against ".join(parts)


def _scores(scores: ForecastScores, key: str, held_out: bool, aside: str = "") -> Exhibit:
    measure, table = _rows(scores, held_out)
    meaning, panels = _MEASURES[measure][1], dict(list(table.groupby("scheme", sort=False)))
    how = f"{aside} Blue points are our forecasters, and grey ones the baselines. {meaning} "
    how += f'Each panel is a test. Next, "{scores.predictor}" stands against the best baseline.'
    shows = " ".join(
        f"On {_SCHEMES.get(scheme, scheme)}: {_contest(scores, measure, rows)}."
        for scheme, rows in panels.items()
    )
    figure = viz.forecast_scores(scores, measure, held_out=held_out)
    if measure == "auroc":
        figure.update_xaxes(range=SHARE_RANGE)
    return Exhibit(key, figure, how, shows, _rows(scores, held_out, by_depth=True)[1])


def _scatter(pop: Population, scores: ForecastScores, key: str) -> Exhibit:
    table, how = (
        scores.forecasts,
        "Each point is a model. On the dashed line its forecast is exact.",
    )
    errors = (table["forecast"] - table["ood_accuracy"]).abs().groupby(table["n_layers"])
    parts = (f"{values.mean():.3f} at depth {depth}" for depth, values in errors)
    shown = per_run(pop, table, "rule", "ood_accuracy", "forecast", "low", "high")
    shows = listed("The mean error is ", parts, ", ")
    return Exhibit(key, viz.forecast_scatter(scores), how, shows, shown)


def _answer(scores: ForecastScores, scheme: str, where: str) -> str:
    measure, table = _rows(scores, scheme in schemes.CLEAN)
    if not len(rows := table[table["scheme"] == scheme]):
        return ""
    harder = schemes.NEW_WITHIN if scheme == schemes.NEW else schemes.HELD_OUT_WITHIN
    within = table[table["scheme"] == harder]
    which = "a setting" if scheme == schemes.NEW else "an unseen setting"
    more = f", and within {which} {_contest(scores, measure, within)}" if len(within) else ""
    scale = " (0.5 is guessing)" * (measure == "auroc")
    return (
        f"From ID data alone, our forecast of OOD accuracy for {where} has "
        f"{_MEASURES[measure][0]} {_contest(scores, measure, rows)}{more}{scale}."
    )


def section(
    pop: Population, scores: ForecastScores | None, clean: ForecastScores | None, lacking: str
) -> Section:
    """`clean` scores another population, and `lacking` says why any scores are absent."""
    exhibits, answer = [], ""
    if clean:
        aside = "This is the clean test: every predictor was fitted once, without the fresh runs."
        exhibits += [_scores(clean, "forecast-fresh", True, aside)]
        exhibits += [_scatter(pop, clean, "forecast-fresh-models")]
        answer = _answer(clean, schemes.NEW, f"{len(clean.forecasts)} runs with fresh seeds")
    if scores:
        designed = bool(scores.table["held_out"].any())
        aside = "These scores include the init seeds that our features were designed on." * designed
        if related := pop.runs["init_seed"].isna().any():
            aside += " Some seeds are unknown. If these models are related, the scores flatter."
        exhibits += [_scores(scores, "forecast", False, aside)]
        if designed:
            aside = "This is the clean test" if clean is None else "This is a smaller clean test"
            exhibits += [_scores(scores, "forecast-held-out", True, f"{aside}, within these runs.")]
        exhibits += [_scatter(pop, scores, "forecast-models")]
        scheme = schemes.HELD_OUT if designed else schemes.UNSEEN_SEED
        if not (answer or related):
            answer = _answer(scores, scheme, "models whose init seeds it has not met")
    introduction = (
        "A forecaster learns from models whose OOD accuracy is known. It then looks at another "
        "model, without running it on any OOD string, and guesses that model's OOD accuracy. The "
        "baselines guess from less, such as the settings alone. "
        f"{_legend(clean, scores)} {lacking}"
    )
    return Section("forecast", "Forecast", introduction, answer, exhibits)
