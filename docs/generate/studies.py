"""The tables of the slow studies, from the CSV files that the scripts in benchmarks/ leave here."""

from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from generate.markdown import interval, table
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import workbench as wb

HERE = Path(__file__).parent
SETTINGS = ["learning_rate", "weight_decay"]


def _mean(values: pd.Series, form: str = ".3f") -> str:
    """With Student's 95% interval: no two runs share a seed."""
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return interval(np.mean(values), np.mean(values) - half, np.mean(values) + half, form)


def _cebab() -> tuple[pd.DataFrame, pd.DataFrame]:
    rows = pd.read_csv(HERE / "cebab.csv")
    return rows.dropna(subset=SETTINGS), rows[rows["learning_rate"].isna()]


def _per_head(runs: pd.DataFrame, name: str) -> np.ndarray:
    return runs.filter(regex=rf"^{name}_\d+$").to_numpy()


def _reading() -> str:
    runs, baselines = _cebab()
    rows = [
        (
            f"Rate {rate:g}, decay {decay:g}",
            len(part),
            _mean(part.id_accuracy),
            _mean(part.ood_accuracy),
            f"{part.ood_accuracy.min():.2f} to {part.ood_accuracy.max():.2f}",
        )
        for (rate, decay), part in runs.groupby(SETTINGS)
    ]
    rows += [
        (b.run_id.capitalize(), "", f"{b.id_accuracy:.3f}", f"{b.ood_accuracy:.3f}", "")
        for b in baselines.itertuples()
    ]
    return table(
        pd.DataFrame(rows, columns=["", "Runs", "ID accuracy", "By the food", "Its range"])
    )


def _forecasts() -> str:
    runs, _ = _cebab()
    truth, groups = runs.ood_accuracy, runs.groupby(SETTINGS).ood_accuracy
    shares = np.hstack([_per_head(runs, "food"), _per_head(runs, "service")])
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 4, 11)))
    guesses = {
        "The other runs' mean": (truth.sum() - truth) / (len(truth) - 1),
        "The setting's mean": (groups.transform("sum") - truth) / (groups.transform("size") - 1),
        "Attention shares": cross_val_predict(ridge, shares, truth, cv=LeaveOneOut()),
    }
    errors = {name: (guess - truth).abs() for name, guess in guesses.items()}
    plain = errors["The setting's mean"]
    rows = [
        (name, _mean(e, ".4f"), "" if e is plain else _mean(e - plain, "+.4f"))
        for name, e in errors.items()
    ]
    return table(
        pd.DataFrame(rows, columns=["Forecast", "Mean absolute error", "Minus the setting's"])
    )


def _ablations() -> str:
    runs, _ = _cebab()
    change = {
        s: _per_head(runs, f"{s}_ablated") - runs[[f"{s}_accuracy"]].to_numpy()
        for s in ("id", "ood")
    }
    rows = []
    for name in "service", "food":
        shares = _per_head(runs, name)
        top = shares == shares.max(1, keepdims=True)
        ours, others = (
            {s: np.mean(c, 1, where=mask) for s, c in change.items()} for mask in (top, ~top)
        )
        effects = ours["id"], ours["ood"], ours["ood"] - others["ood"]
        rows.append(
            (
                f"Most on {name} words",
                f"{shares.max(1).mean():.2f}",
                *(_mean(e, "+.3f") for e in effects),
            )
        )
    names = ["Head", "Its share", "ID change", "Change by the food", "Minus the other heads'"]
    return table(pd.DataFrame(rows, columns=names))


def _speed() -> str:
    groups = pd.read_csv(HERE / "pretrained.csv").groupby("contender", sort=False)
    columns = {
        "Runs timed": groups.size(),
        "CPU seconds a run": groups["cpu_seconds"].mean().round().astype(int),
        "ID accuracy": groups["id_accuracy"].agg(lambda values: _spread(values, ".3f")),
        "MB stored a run": groups["stored_mb"].mean().round(2),
        "Peak memory, GB": groups["peak_gb"].max().round(1),
    }
    return table(pd.DataFrame(columns).rename_axis("").reset_index())


def _spread(values: pd.Series, form: str = ".2f") -> str:
    if values.isna().all():
        return ""
    low, high = f"{values.min():{form}}", f"{values.max():{form}}"
    return f"{values.mean():{form}}" + f" ({low} to {high})" * (low != high)


def _audits(part: str, measures: dict[str, str], own: dict[str, str]) -> str:
    """A row per case and rule. Each of `measures` is given for the audit and for both baselines."""
    rows, lines = pd.read_csv(HERE / "audit.csv").query("part == @part").dropna(subset="rule"), []
    for (case, rule), group in rows.groupby(["case", "rule"], sort=False):
        by = dict(list(group.groupby("method")))
        line = {"Case": case, "Answers by": rule.replace("_", " ")}
        for column, title in measures.items():
            line[title] = _spread(by["audit"][column])
            line[f"{title}: random; doubt"] = "; ".join(
                f"{by[m][column].mean():.2f}" for m in ("random", "doubt")
            )
        lines.append(line | {title: _spread(by["audit"][column]) for column, title in own.items()})
    return table(pd.DataFrame(lines))


def _audit_times() -> str:
    rows = (
        pd.read_csv(HERE / "audit.csv").query("method == 'audit'").drop_duplicates(["case", "seed"])
    )
    groups = rows.groupby("case", sort=False)
    columns = {
        "Found something": groups["found"].agg(lambda found: f"{int(found.sum())} of {len(found)}"),
        "Challengers left out": groups["left_out"].sum().astype(int),
        "Most CPU seconds": groups["cpu_seconds"].max().round().astype(int),
    }
    return table(pd.DataFrame(columns).rename_axis("Case").reset_index())


def _tilt() -> dict[str, str]:
    rows = pd.read_csv(HERE / "tilt.csv")
    rows["Lose the task"] = [
        f"{r.broken:.0f} of {max(r.tried, r.pairs):.0f}" for r in rows.fillna(0).itertuples()
    ]
    rows["ID change"] = rows["id_change"].map("{:+.3f}".format)
    rows["OOD change in the rest"] = [
        interval(r.ood_change, r.low, r.high, "+.3f") for r in rows.itertuples()
    ]
    by = dict(list(rows.groupby("table")))
    effects = ["Lose the task", "ID change", "OOD change in the rest"]
    changes = by["paper"].set_index("change")[effects]
    changes["The same in `fresh`"] = by["fresh"].set_index("change")[effects[-1]]
    blends, grafts = by["blends"], by["transplants"]
    held = [f"{r.held:.0f} of {r.pairs:.0f}" for r in blends.itertuples()]
    named = {
        "Transplanted": grafts["intervention"],
        "Donor": grafts["donor"].str.upper(),
        "Init": grafts["same_init"].map({True: "same", False: "other"}),
        "Carry the rule": grafts["carried"].astype(int),
    }
    return {
        "tilt changes": table(changes.rename_axis("Change").reset_index()),
        "tilt blends": table(
            pd.DataFrame({"Pairs": blends["group"], "Keep the task halfway": held})
        ),
        "tilt transplants": table(pd.DataFrame(named).join(grafts[effects])),
    }


def _waiting() -> dict[str, str]:
    by = dict(list(pd.read_csv(HERE / "workflows.csv").groupby("part")))
    compared = {
        title: by[part].groupby("task", sort=False)["seconds"].agg(_spread, ".1f")
        for part, title in {"before": "Seconds in 0.2", "after": "Seconds now"}.items()
    }
    tasks = by["tasks"].round({"seconds": 1, "peak_gb": 1}).fillna({"note": ""})
    titles = {"task": "Task", "seconds": "Seconds", "peak_gb": "Largest process, GB", "note": ""}
    said = by["estimates"].round().astype({"estimate": int, "seconds": int})
    named = {"task": "Work", "estimate": "Estimated seconds", "seconds": "Seconds"}
    return {
        "waiting compared": table(pd.DataFrame(compared).rename_axis("Task").reset_index()),
        "waiting": table(tasks[list(titles)].rename(columns=titles)),
        "waiting estimated": table(said[list(named)].rename(columns=named)),
    }


def blocks() -> dict[str, str]:
    both = {"conflicts": "Conflicts", "chosen": "Chosen"}
    toy = {"best_run": "Best plain run", "repaired": "Repaired"}
    return {
        **_tilt(),
        **_waiting(),
        "cebab reading": _reading(),
        "cebab forecasts": _forecasts(),
        "cebab ablations": _ablations(),
        "pretrained benchmark": _speed(),
        "audit toys": _audits("toys", both, toy),
        "audit held out": _audits("held-out", both, toy),
        "audit functions": _audits("functions", {"spearman": "Spearman"}, {}),
        "audit reviews": _audits(
            "reviews", both, {"id_accuracy": "Chosen: ID accuracy", "best_run": "Best plain run"}
        ),
        "audit times": _audit_times(),
    }


def draw() -> None:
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
