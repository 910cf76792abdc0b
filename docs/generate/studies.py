"""The tables of the slow studies, from the CSV files that the scripts in benchmarks/ leave here."""

from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from generate.markdown import interval, spread, table
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import workbench as wb

HERE = Path(__file__).parent
SETTINGS = ["learning_rate", "weight_decay"]


def _mean(values: pd.Series, form: str = ".3f") -> str:
    """The mean over runs, with Student's 95% interval. That fits, since no two share a seed."""
    mean = np.mean(values)
    half_width = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return interval(mean, mean - half_width, mean + half_width, form)


def _cebab() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tuned runs of the study of food and service, and its baselines."""
    rows = pd.read_csv(HERE / "cebab.csv")
    return rows.dropna(subset=SETTINGS), rows[rows["learning_rate"].isna()]


def _per_head(runs: pd.DataFrame, name: str) -> np.ndarray:
    """The columns `name_0`, `name_1` and so on, which hold a value for each tuned head."""
    return runs.filter(regex=rf"^{name}_\d+$").to_numpy()


def _cebab_reading() -> str:
    """For each setting and baseline, the share of conflicts that it judges by the food."""
    runs, baselines = _cebab()
    rows = []
    for (rate, decay), setting in runs.groupby(SETTINGS):
        name = f"Rate {rate:g}, decay {decay:g}"
        by_food = setting.ood_accuracy
        extremes = f"{by_food.min():.2f} to {by_food.max():.2f}"
        rows.append([name, len(setting), _mean(setting.id_accuracy), _mean(by_food), extremes])
    for baseline in baselines.itertuples():
        name = baseline.run_id.capitalize()
        rows.append([name, "", f"{baseline.id_accuracy:.3f}", f"{baseline.ood_accuracy:.3f}", ""])
    headers = ["", "Runs", "ID accuracy", "By the food", "Its range"]
    return table(pd.DataFrame(rows, columns=headers))


def _cebab_forecasts() -> str:
    """The errors of three forecasts of that share. Each run is forecast from all the others."""
    runs, _ = _cebab()
    truth = runs.ood_accuracy
    by_setting = runs.groupby(SETTINGS).ood_accuracy
    settings_mean = (by_setting.transform("sum") - truth) / (by_setting.transform("size") - 1)
    shares = np.hstack([_per_head(runs, "food"), _per_head(runs, "service")])
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 4, 11)))
    forecasts = {
        "The other runs' mean": (truth.sum() - truth) / (len(truth) - 1),
        "The setting's mean": settings_mean,
        "Attention shares": cross_val_predict(ridge, shares, truth, cv=LeaveOneOut()),
    }
    settings_errors = (settings_mean - truth).abs()
    rows = []
    for name, forecast in forecasts.items():
        errors = (forecast - truth).abs()
        excess = "" if forecast is settings_mean else _mean(errors - settings_errors, "+.4f")
        rows.append([name, _mean(errors, ".4f"), excess])
    headers = ["Forecast", "Mean absolute error", "Minus the setting's"]
    return table(pd.DataFrame(rows, columns=headers))


def _cebab_ablations() -> str:
    """The effect of ablating each run's head that looks most at service words, or at food words."""
    runs, _ = _cebab()
    id_changes = _per_head(runs, "id_ablated") - runs[["id_accuracy"]].to_numpy()
    ood_changes = _per_head(runs, "ood_ablated") - runs[["ood_accuracy"]].to_numpy()
    rows = []
    for words in "service", "food":
        shares = _per_head(runs, words)
        is_top_head = shares == shares.max(1, keepdims=True)
        id_change = np.mean(id_changes, 1, where=is_top_head)
        ood_change = np.mean(ood_changes, 1, where=is_top_head)
        other_heads_change = np.mean(ood_changes, 1, where=~is_top_head)
        rows.append(
            {
                "Head": f"Most on {words} words",
                "Its share": f"{shares.max(1).mean():.2f}",
                "ID change": _mean(id_change, "+.3f"),
                "Change by the food": _mean(ood_change, "+.3f"),
                "Minus the other heads'": _mean(ood_change - other_heads_change, "+.3f"),
            }
        )
    return table(pd.DataFrame(rows))


def _speed() -> str:
    groups = pd.read_csv(HERE / "pretrained.csv").groupby(["base", "contender"], sort=False)
    columns = {
        "Runs timed": groups.size(),
        "CPU seconds a run": groups["cpu_seconds"].mean().round().astype(int),
        "ID accuracy": groups["id_accuracy"].agg(lambda values: spread(values, ".3f")),
        "MB stored a run": groups["stored_mb"].mean().round(2),
        "Peak memory, GB": groups["peak_gb"].max().round(1),
    }
    return table(pd.DataFrame(columns).rename_axis(["Base", "Contender"]).reset_index())


def _real_tables() -> str:
    rows = []
    for name, models in pd.read_csv(HERE / "real_tables.csv").groupby("table", sort=False):
        accuracies = models.set_index("model")["id_accuracy"]
        rows.append(
            {
                "Table": name,
                "ID rows": f"{models['n_rows'].max():,.0f}",
                "Four tuned runs": spread(accuracies["run"], ".3f"),
                "Bag of words": f"{accuracies['bag of words']:.3f}",
                "Majority class": f"{accuracies['majority class']:.3f}",
            }
        )
    return table(pd.DataFrame(rows))


def _audits(part: str, compared: dict[str, str], audit_only: dict[str, str]) -> str:
    """A row for each case and rule in one part of audit.csv.

    Both dicts go from a column to its title. Those in `compared` are also given for the two
    baselines, which choose their questions at random or by doubt.
    """
    results = pd.read_csv(HERE / "audit.csv")
    results = results[results["part"] == part].dropna(subset="rule")
    rows = []
    for (case, rule), group in results.groupby(["case", "rule"], sort=False):
        by_method = dict(list(group.groupby("method")))
        row = {"Case": case, "Answers by": rule.replace("_", " ")}
        for column, title in compared.items():
            row[title] = spread(by_method["audit"][column])
            at_random = by_method["random"][column].mean()
            by_doubt = by_method["doubt"][column].mean()
            row[f"{title}: random; doubt"] = f"{at_random:.2f}; {by_doubt:.2f}"
        for column, title in audit_only.items():
            row[title] = spread(by_method["audit"][column])
        rows.append(row)
    return table(pd.DataFrame(rows))


def _audit_times() -> str:
    results = pd.read_csv(HERE / "audit.csv").query("method == 'audit'")
    groups = results.drop_duplicates(["case", "seed"]).groupby("case", sort=False)
    columns = {
        "Found something": groups["found"].agg(lambda found: f"{int(found.sum())} of {len(found)}"),
        "Challengers left out": groups["left_out"].sum().astype(int),
        "Most CPU seconds": groups["cpu_seconds"].max().round().astype(int),
    }
    return table(pd.DataFrame(columns).rename_axis("Case").reset_index())


def _tilt() -> dict[str, str]:
    """The tables of changed tilts, of blends and of transplants."""
    rows = pd.read_csv(HERE / "tilt.csv")
    # A row counts its models in `tried` or in `pairs`, and the other is blank.
    rows["Lose the task"] = [
        f"{row.broken:.0f} of {max(row.tried, row.pairs):.0f}"
        for row in rows.fillna(0).itertuples()
    ]
    rows["ID change"] = rows["id_change"].map("{:+.3f}".format)
    rows["OOD change in the rest"] = [
        interval(row.ood_change, row.low, row.high, "+.3f") for row in rows.itertuples()
    ]
    effects = ["Lose the task", "ID change", "OOD change in the rest"]
    by_table = dict(list(rows.groupby("table")))

    changes = by_table["paper"].set_index("change")[effects]
    changes["The same in `fresh`"] = by_table["fresh"].set_index("change")["OOD change in the rest"]

    blends = by_table["blends"]
    blend_columns = {
        "Pairs": blends["group"],
        "Keep the task halfway": [
            f"{row.held:.0f} of {row.pairs:.0f}" for row in blends.itertuples()
        ],
    }

    transplants = by_table["transplants"]
    transplant_columns = {
        "Transplanted": transplants["intervention"],
        "Donor": transplants["donor"].str.upper(),
        "Init": transplants["same_init"].map({True: "same", False: "other"}),
        "Carry the rule": transplants["carried"].astype(int),
    }
    return {
        "tilt changes": table(changes.rename_axis("Change").reset_index()),
        "tilt blends": table(pd.DataFrame(blend_columns)),
        "tilt transplants": table(pd.DataFrame(transplant_columns).join(transplants[effects])),
    }


def _titled(rows: pd.DataFrame, titles: dict[str, str]) -> str:
    """A table of just these columns, under their titles."""
    return table(rows[list(titles)].rename(columns=titles))


def _waiting() -> dict[str, str]:
    """The tables of how long common tasks take."""
    by_part = dict(list(pd.read_csv(HERE / "workflows.csv").groupby("part")))
    seconds = by_part["repeated"].groupby("task", sort=False)["seconds"]
    repeated = pd.DataFrame({"Times run": seconds.size(), "Seconds": seconds.agg(spread, ".1f")})
    tasks = by_part["tasks"].round({"seconds": 1, "peak_gb": 1}).fillna({"note": ""})
    estimates = by_part["estimates"].round().astype({"estimate": int, "seconds": int})
    return {
        "waiting repeated": table(repeated.rename_axis("Task").reset_index()),
        "waiting": _titled(
            tasks,
            {"task": "Task", "seconds": "Seconds", "peak_gb": "Largest process, GB", "note": ""},
        ),
        "waiting estimated": _titled(
            estimates, {"task": "Work", "estimate": "Estimated seconds", "seconds": "Seconds"}
        ),
    }


def blocks() -> dict[str, str]:
    """Each generated block of text, by the name in its marker."""
    compared = {"conflicts": "Conflicts", "chosen": "Chosen"}
    toy = {"best_run": "Best plain run", "repaired": "Repaired"}
    return {
        **_tilt(),
        **_waiting(),
        "cebab reading": _cebab_reading(),
        "cebab forecasts": _cebab_forecasts(),
        "cebab ablations": _cebab_ablations(),
        "real tables": _real_tables(),
        "pretrained benchmark": _speed(),
        "audit toys": _audits("toys", compared, toy),
        "audit held out": _audits("held-out", compared, toy),
        "audit functions": _audits("functions", {"spearman": "Spearman"}, {}),
        "audit reviews": _audits(
            "reviews",
            compared,
            {"id_accuracy": "Chosen: ID accuracy", "best_run": "Best plain run"},
        ),
        "audit times": _audit_times(),
    }


def draw() -> None:
    """The picture for the study of food and service."""
    runs, baselines = _cebab()
    figure = go.Figure(layout={"template": wb.viz.TEMPLATE, "height": 420})
    for (rate, decay), part in runs.groupby(SETTINGS):
        name = f"rate {rate:g}, decay {decay:g}"
        figure.add_scatter(x=part.ood_accuracy, y=part.id_accuracy, mode="markers", name=name)
    words = baselines.query("run_id == 'bag of words'")
    marker = {"color": "black", "symbol": "x", "size": 10}
    figure.add_scatter(
        x=words.ood_accuracy,
        y=words.id_accuracy,
        mode="markers",
        marker=marker,
        name="bag of words",
    )
    figure.update_layout(
        title=f"{len(runs)} tuned runs, where food and service conflict", yaxis_title="ID accuracy"
    )
    figure.update_xaxes(title="Share judged by the food (0 is always by the service)", range=[0, 1])
    wb.viz.save(figure, HERE.parent / "images" / "cebab.png", width=680)
