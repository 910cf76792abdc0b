"""Claims about what ablation does."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats

from workbench.analysis.ablation import ablation_effects, effect_correlations
from workbench.analysis.stats import (
    Columns,
    mann_whitney,
    mean,
    pearson,
    share_gap,
    shifted,
    wilcoxon,
)
from workbench.papers.claims.base import (
    ALPHA,
    ENOUGH,
    SIGNED_RANK_LEAST,
    Check,
    Evidence,
    NotTestable,
    Study,
    by_depth,
    claim,
    count,
    need,
    p_text,
    significant,
)


def _aside_from_broken(runs: pd.DataFrame, describe: Callable[[pd.DataFrame], str]) -> str:
    """A figure without the models that ablation breaks. It is shown, and never judged."""
    rest = runs[~runs["lost_task"]]
    if not ENOUGH <= len(rest) < len(runs):
        return ""
    broken = f"{len(runs) - len(rest)} whose ID accuracy falls so far that they lose the task"
    return f" ({describe(rest)} without the {broken})"


def _whole(runs: pd.DataFrame) -> pd.DataFrame:
    """The models that keep the task. A broken one's OOD accuracy says nothing of a rule."""
    return runs[~runs["lost_task"]]


def _cost(runs: pd.DataFrame) -> str:
    lost = runs["lost_task"].sum()
    return (
        f"ID change {mean(runs['id_change']):+.3f}"
        + f", {lost} lost the task and left out" * bool(lost)
    )


def _moves(everyone: pd.DataFrame, which: str, sign: int) -> Check:
    """Whether ablation moves OOD accuracy this way, in the models that keep the task."""
    changes = _whole(everyone)["ood_change"].to_numpy()
    moved = np.count_nonzero(changes)
    if len(changes) / 2 < np.sum(sign * changes > 0) == moved < SIGNED_RANK_LEAST:
        raise NotTestable(
            f"only {moved} of the {len(changes)} {which} change at all, too few to reach p < 0.05"
        )
    found = (
        f"in {len(changes)} {which} ({_cost(everyone)}), OOD accuracy changes by "
        f"{mean(changes):+.3f} on average, and {'rises' if sign > 0 else 'falls'} in "
        f"{np.sum(sign * changes > 0)}"
    )
    return significant(found, shifted(changes) == sign, wilcoxon(changes))


def _direction(study: Study, subtype: str, sign: int) -> Evidence:
    everyone = study.ood_typed[study.ood_typed["subtype"] == subtype]
    what = f"models whose only OOD subtype is {subtype.replace('_', '-')}"
    runs = need(_whole(everyone), what, SIGNED_RANK_LEAST)
    changes = runs["ood_change"].to_numpy()
    p = wilcoxon(changes)
    moving = by_depth(runs, sign * runs["ood_change"] > 0)
    text = f"mean change {mean(changes):+.3f} ({_cost(everyone)}); that way in {moving}"
    if len(workshop := _whole(study.workshop).query("subtype == @subtype")["ood_change"]):
        text += f"; workshop convention: {mean(workshop):+.3f}, {count(sign * workshop > 0)}"
    return Evidence(
        [_moves(everyone, "such models", sign)],
        text,
        runs,
        "mean change in OOD accuracy",
        lambda t: mean(t.ood_change),
        "Wilcoxon signed-rank",
        p,
    )


@claim(
    19, "Ablation lowers OOD accuracy with OOD violation heads", "below the diagonal", "5, 19, W3"
)
def ablation_hurts_violation(study: Study) -> Evidence:
    """In models with an OOD violation head and no OOD twin-matching head, uniform ablation of all
    heads lowers mean OOD accuracy (p < 0.05)."""
    return _direction(study, "violation", -1)


@claim(20, "Ablation raises it with OOD twin-matching heads", "above the diagonal", "5, 19, W3")
def ablation_helps_twins(study: Study) -> Evidence:
    """In models with an OOD twin-matching head and no OOD violation head, uniform ablation of all
    heads raises mean OOD accuracy (p < 0.05)."""
    return _direction(study, "twin_matching", 1)


@claim(21, "Single-head ablation agrees, more weakly", "the strongest head of each model", "17")
def single_head_agrees(study: Study) -> Evidence:
    """Ablating a model's strongest head lowers mean OOD accuracy where it is an OOD violation
    head and raises it where it is twin-matching, the two differ (p < 0.05), and in those models
    the mean absolute change is smaller than with all heads."""
    everyone = ablation_effects(study.pop, "strongest").query("violation or twin_matching")
    runs = _whole(everyone[everyone["run_id"].isin(_whole(study.ood_typed)["run_id"])])
    need(runs[runs["violation"]], "models whose strongest head is a violation head")
    need(runs[runs["twin_matching"]], "models whose strongest head is twin-matching")
    t = Columns.of(runs)
    everything = study.ood_typed.set_index("run_id").loc[runs["run_id"], "ood_change"]
    all_down, all_up = (mean(everything[has]) for has in (t.violation, t.twin_matching))
    down, up = mean(t.ood_change[t.violation]), mean(t.ood_change[t.twin_matching])
    single, whole = mean(np.abs(t.ood_change)), mean(everything.abs())
    p = mann_whitney(t.ood_change, t.violation)
    found = (
        f"the strongest head changes OOD accuracy by {down:+.3f} if it is a violation head, and by "
        f"{up:+.3f} if twin-matching, with {_cost(everyone)}"
    )
    sizes = f"its mean effect has size {single:.3f}, against {whole:.3f} for all heads"
    return Evidence(
        [significant(found, down < 0 < up, p), Check(single < whole, sizes, "a smaller one")],
        f"violation {down:+.3f} ({t.violation.sum()}), twin {up:+.3f} ({t.twin_matching.sum()}); "
        f"with all heads, {all_down:+.3f} and {all_up:+.3f}; "
        f"mean size {single:.3f} against {whole:.3f}; {_cost(everyone)}",
        runs,
        "mean change in OOD accuracy, twin-matching minus violation",
        lambda t: share_gap(t.ood_change, t.twin_matching),
        "Mann-Whitney U",
        p,
    )


@claim(
    22,
    "Ablation barely moves ID accuracy",
    "0.5% on average; at most 77 in 1,000 for typed heads",
    "18, 19",
)
def id_barely_moves(study: Study) -> Evidence:
    """Uniform ablation of all heads moves mean ID accuracy by at most 1 point. The largest drop
    is reported but not judged: a maximum says little about another sample."""
    runs = need(study.id_typed, "models", ENOUGH)
    typed = runs.loc[runs["hierarchical"] | study.ood_typed["hierarchical"], "id_change"]
    text = f"mean change {mean(runs['id_change']):+.2%}"
    text += _aside_from_broken(runs, lambda rest: f"{mean(rest['id_change']):+.2%}")
    if len(typed):
        text += f"; with hierarchical heads, median {typed.median():+.1%}, worst {typed.min():+.1%}"
    found = f"mean ID accuracy changes by {100 * mean(runs['id_change']):+.2f} points"
    found += f", and {count(runs['lost_task'])} models lose the task"
    return Evidence(
        [Check(abs(mean(runs["id_change"])) <= 0.01, found, "a change of at most 1 point")],
        text,
        runs,
        "mean change in ID accuracy",
        lambda t: mean(t.id_change),
        "mean",
    )


@claim(
    23,
    "ID and OOD ablation effects correlate weakly",
    "0.24, p < 0.01; last layer only: none significant by depth and decay",
    "text 4.3.3, W Table 2",
)
def effects_correlate_weakly(study: Study) -> Evidence:
    """Over all models, Pearson's r between the ID and OOD changes under uniform ablation of all
    heads is between 0 and 0.5, with p < 0.05."""
    runs = need(study.ood_typed, "models", 2 * ENOUGH)
    x, y = runs["id_change"].to_numpy(), runs["ood_change"].to_numpy()
    if np.isnan(r := pearson(x, y)):
        raise NotTestable("ablation changes ID or OOD accuracy by the same amount in every model")
    p = float(stats.pearsonr(x, y).pvalue)

    def describe(rest: pd.DataFrame) -> str:
        value = pearson(rest["id_change"].to_numpy(), rest["ood_change"].to_numpy())
        return "undefined" if np.isnan(value) else f"r = {value:.2f}"

    cells = effect_correlations(study.pop)["p_value"].dropna()
    return Evidence(
        [
            Check(0 < r < 0.5, f"Pearson's r is {r:.2f}", "one between 0 and 0.5"),
            Check(p < ALPHA, f"the correlation has {p_text(p)}", "p < 0.05"),
        ],
        f"r = {r:.2f}, {p_text(p)}{_aside_from_broken(runs, describe)}; "
        f"Spearman {stats.spearmanr(x, y).statistic:.2f}; "
        f"last layer only: {count(cells < ALPHA)} testable groups significant",
        runs,
        "Pearson's r",
        lambda t: pearson(t.id_change, t.ood_change),
        "Pearson",
        p,
    )


@claim(
    24,
    "EQUAL-COUNT does not rest on bracket heads",
    "rarer among 1-layer, no-decay EQUAL-COUNT models; ablation negligible",
    "W text 5.2",
)
def counting_needs_no_bracket_heads(study: Study) -> Evidence:
    """Among one-layer models without decay, open or close heads (workshop convention) are rarer
    in those with OOD accuracy under 0.1; and over all models under 0.1, ablating the last layer
    changes ID and OOD accuracy by at most 0.02 in mean absolute value."""
    everyone = study.workshop.assign(counts=study.workshop["ood_accuracy"] < 0.1)
    runs = everyone.query("n_layers == 1 and weight_decay == 0")
    need(runs[runs["counts"]], "EQUAL-COUNT models with one layer and no decay")
    need(runs[~runs["counts"]], "other models with one layer and no decay")
    t, counters = Columns.of(runs), everyone[everyone["counts"]]
    changes = ["id_change", "ood_change"]
    moves, own = counters[changes].abs().mean(), runs.loc[runs["counts"], changes].abs().mean()
    rarer = (
        f"{count(t.bracket[t.counts])} EQUAL-COUNT models have a bracket head, against "
        f"{count(t.bracket[~t.counts])} others"
    )
    moved = (
        f"ablation moves such models by {moves['id_change']:.3f} ID and "
        f"{moves['ood_change']:.3f} OOD"
    )
    return Evidence(
        [
            Check(share_gap(t.bracket, t.counts) < 0, rarer, "a smaller share"),
            Check(moves.max() <= 0.02, moved, "at most 0.02"),
        ],
        f"{count(t.bracket[t.counts])} have one, against {count(t.bracket[~t.counts])} others; "
        f"ablation moves all {len(counters)} models under 0.1 by {moves['id_change']:.3f} ID "
        f"and {moves['ood_change']:.3f} OOD, and those with one layer and no decay by "
        f"{own['id_change']:.3f} and {own['ood_change']:.3f}",
        runs,
        "share with a bracket head, EQUAL-COUNT minus the others",
        lambda t: share_gap(t.bracket, t.counts),
        n_models=len({*runs["run_id"], *counters["run_id"]}),
    )


@claim(26, "Ablation lowers OOD accuracy with ID-typed heads", "both subtypes", "18")
def ablation_hurts_id_typed(study: Study) -> Evidence:
    """Uniform ablation of all heads lowers mean OOD accuracy in models with an ID violation head,
    and in models with an ID twin-matching head (each p < 0.05)."""
    everyone = study.id_typed.query("violation or twin_matching")
    runs = _whole(everyone)
    checks, p_values, parts = [], [], []
    for name in "violation", "twin_matching":
        group = need(
            runs[runs[name]], f"models with an ID {name.replace('_', '-')} head", SIGNED_RANK_LEAST
        )
        changes = group["ood_change"].to_numpy()
        which = f"models with a {name.replace('_', '-')} head"
        checks.append(_moves(everyone[everyone[name]], which, -1))
        p_values.append(wilcoxon(changes))
        parts.append(
            f"{name.split('_')[0]}: mean {mean(changes):+.3f}, median {np.median(changes):+.3f}, "
            f"{count(changes < 0)} fall, {p_text(p_values[-1])}, {_cost(everyone[everyone[name]])}"
        )
    parts.append(f"the {(runs['subtype'] == 'both').sum()} with both count in each")
    return Evidence(
        checks,
        "; ".join(parts),
        runs,
        "mean change in OOD accuracy, over both subtypes",
        lambda t: mean(t.ood_change),
        "Wilcoxon signed-rank, weaker subtype",
        max(p_values),
    )
