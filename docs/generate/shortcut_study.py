"""The analysis of benchmarks/shortcut_study.py. It was fixed before any of those runs was tuned.

A *cell* is one shortcut, strength and learning rate, and its runs differ only in their seeds. A
measure says more than the setting does if it goes with reversed accuracy within the cells.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from generate.markdown import interval, spread, table
from scipy.stats import spearmanr
from scipy.stats import t as student_t

HERE = Path(__file__).parent
CELL = ["shortcut", "strength", "learning_rate"]
N_PERMUTATIONS = 10_000
MEASURES = {
    "attention": "Attention to the cue, the mean of the tuned heads",
    "most_attention": "Attention to the cue, the highest head",
    "blind": "The blind forecaster",
    "id_accuracy": "ID accuracy",
    "test_set": "Accuracy on `audit.test_set`",
}
"""The first is the main one."""


def _within_cells(runs: pd.DataFrame, column: str) -> np.ndarray:
    return (runs[column] - runs.groupby(CELL)[column].transform("mean")).to_numpy()


def _correlation_within(runs: pd.DataFrame, column: str, outcome: str) -> tuple[float, float]:
    """Pearson's, and its two-sided p-value from shuffling the runs of each cell."""
    runs = runs.sort_values(CELL)
    n_cells = runs.groupby(CELL).ngroups
    x, y = (_within_cells(runs, name).reshape(n_cells, -1) for name in (column, outcome))
    shuffled = np.random.default_rng(0).permuted(np.tile(x, (N_PERMUTATIONS, 1, 1)), axis=2)
    n_as_large = np.sum(np.abs((shuffled * y).sum(axis=(1, 2))) >= abs((x * y).sum()))
    return np.corrcoef(x.ravel(), y.ravel())[0, 1], (1 + n_as_large) / (1 + N_PERMUTATIONS)


def _error_with(runs: pd.DataFrame, column: str | None) -> float:
    """Of a forecast for each seed from the others: the cell's mean, and a slope in the measure."""
    errors = []
    for replicate, held_out in runs.groupby("replicate"):
        known = runs[runs["replicate"] != replicate]
        means = held_out[CELL].join(known.groupby(CELL).mean(numeric_only=True), on=CELL)
        forecast = means["ood_accuracy"]
        if column:
            x, y = _within_cells(known, column), _within_cells(known, "ood_accuracy")
            forecast = forecast + (x @ y) / (x @ x) * (held_out[column] - means[column])
        errors += list((forecast - held_out["ood_accuracy"]).abs())
    return float(np.mean(errors))


def _forecasts(runs: pd.DataFrame) -> str:
    rows = [("The cell's other runs", "", "", "", f"{_error_with(runs, None):.3f}")]
    for column, title in MEASURES.items():
        overall = spearmanr(runs[column], runs["ood_accuracy"]).statistic
        within, p_value = _correlation_within(runs, column, "ood_accuracy")
        error = _error_with(runs, column)
        rows.append((title, f"{overall:.2f}", f"{within:.2f}", f"{p_value:.2g}", f"{error:.3f}"))
    columns = ["Measure", "Spearman, all runs", "Correlation within cells", "p", "Forecast error"]
    return table(pd.DataFrame(rows, columns=columns))


def _mean_change(runs: pd.DataFrame, after: str, before: str) -> str:
    """The interval is over the eight tables, since the runs of one share its test rows."""
    by_table = (runs[after] - runs[before]).groupby([runs["shortcut"], runs["strength"]]).mean()
    margin = student_t.ppf(0.975, len(by_table) - 1) * by_table.sem()
    return interval(by_table.mean(), by_table.mean() - margin, by_table.mean() + margin, "+.3f")


def _ablations(runs: pd.DataFrame) -> str:
    titles = {
        "top": "The three that attend to the cue most",
        "others": "Three others",
        "all": "All twelve tuned heads",
    }
    rows = []
    for name, title in titles.items():
        gains = runs.assign(gain=runs[f"ood_{name}"] - runs["ood_accuracy"])
        within, p_value = _correlation_within(gains, "attention", "gain")
        changes = [_mean_change(runs, f"{s}_{name}", f"{s}_accuracy") for s in ("ood", "id")]
        rows.append((title, *changes, f"{within:.2f} (p = {p_value:.2g})"))
    columns = ["Heads ablated", "Reversed accuracy", "ID accuracy", "Gain against attention"]
    return table(pd.DataFrame(rows, columns=columns))


def _tables(runs: pd.DataFrame) -> str:
    groups = runs.groupby(["shortcut", "strength"], sort=False)
    columns = {
        "ID accuracy": groups["id_accuracy"].agg(spread),
        "Reversed accuracy": groups["ood_accuracy"].agg(spread),
        "Attention to the cue": groups["attention"].agg(spread),
        "Even attention": groups["chance"].mean().map("{:.2f}".format),
    }
    return table(pd.DataFrame(columns).rename_axis(["Shortcut", "Strength"]).reset_index())


def blocks() -> dict[str, str]:
    runs = pd.read_csv(HERE / "shortcut_study.csv")
    # The one step that was added later: a run that the blind forecaster refuses gets its cell's
    # mean forecast, and so counts neither for that forecaster nor against it.
    runs["blind"] = runs["blind"].fillna(runs.groupby(CELL)["blind"].transform("mean"))
    return {
        "study tables": _tables(runs),
        "study forecasts": _forecasts(runs),
        "study ablations": _ablations(runs),
    }
