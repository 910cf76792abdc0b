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
    mean_gap,
    pearson,
    shift_direction,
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
    hyphenated,
    need,
    p_text,
    short_name,
    significant,
)

_RISES = 1
_FALLS = -1
_MAX_ID_CHANGE = 0.01
"""Twice the published mean change in ID accuracy."""
_MAX_WEAK_CORRELATION = 0.5
"""About twice the published correlation."""
_COUNTING_ACCURACY = 0.1
"""Under this OOD accuracy, a model is a *counter*: it follows EQUAL-COUNT."""
_MAX_NEGLIGIBLE_CHANGE = 0.02


def _keeping_the_task(runs: pd.DataFrame) -> pd.DataFrame:
    """The models that ablation does not break. A broken model's OOD accuracy shows no rule.

    Unlike the column `kept_task`, this does not ask whether a run ever learned the task.
    """
    return runs[~runs["lost_task"]]


def _aside_without_broken(runs: pd.DataFrame, describe: Callable[[pd.DataFrame], str]) -> str:
    """A remark in brackets, which describes only the runs that ablation does not break.

    The remark is shown and never judged. It is empty if no run breaks, or if too few are left.
    """
    intact = _keeping_the_task(runs)
    n_broken = len(runs) - len(intact)
    if not n_broken or len(intact) < ENOUGH:
        return ""
    broken = f"{n_broken} whose ID accuracy falls so far that they lose the task"
    return f" ({describe(intact)} without the {broken})"


def _id_cost_text(runs: pd.DataFrame) -> str:
    """The mean ID change of all these models, broken or not, and how many lose the task, if any."""
    text = f"ID change {mean(runs['id_change']):+.3f}"
    n_lost = runs["lost_task"].sum()
    return f"{text}, {n_lost} lost the task and left out" if n_lost else text


def _check_direction(runs: pd.DataFrame, which: str, sign: int) -> Check:
    """Whether ablation moves OOD accuracy in the direction `sign`, in models that keep the task.

    `which` names these runs in the message. The check is Wilcoxon's test. `NotTestable` is raised
    if most models move that way and none the other, but too few move for a significant result.
    """
    changes = _keeping_the_task(runs)["ood_change"].to_numpy()
    n_changed = np.count_nonzero(changes)
    n_that_way = np.sum(sign * changes > 0)
    # Too few changes can never be significant. If all go the claimed way, the claim has not failed.
    bears_it_out = n_that_way == n_changed and n_that_way > len(changes) / 2
    if bears_it_out and n_changed < SIGNED_RANK_LEAST:
        raise NotTestable(
            f"only {n_changed} of the {len(changes)} {which} change at all, too few to reach "
            "p < 0.05"
        )
    verb = "rises" if sign == _RISES else "falls"
    finding = (
        f"in {len(changes)} {which} ({_id_cost_text(runs)}), OOD accuracy changes by "
        f"{mean(changes):+.3f} on average, and {verb} in {n_that_way}"
    )
    return significant(finding, right_way=shift_direction(changes) == sign, p=wilcoxon(changes))


def _effect_with_subtype(study: Study, subtype: str, sign: int) -> Evidence:
    """Whether ablating all heads moves OOD accuracy in the direction `sign`, in the models that
    have this subtype on OOD strings and not the other subtype."""
    effects = study.ood_typed_effects
    of_subtype = effects[effects["subtype"] == subtype]
    which = f"models whose only OOD subtype is {hyphenated(subtype)}"
    runs = need(_keeping_the_task(of_subtype), which, least=SIGNED_RANK_LEAST)
    changes = runs["ood_change"].to_numpy()

    that_way = by_depth(runs, sign * runs["ood_change"] > 0)
    measured = (
        f"mean change {mean(changes):+.3f} ({_id_cost_text(of_subtype)}); that way in {that_way}"
    )
    last_layer = _keeping_the_task(study.last_layer_effects)
    last_layer_changes = last_layer.loc[last_layer["subtype"] == subtype, "ood_change"]
    if len(last_layer_changes):
        that_way = count(sign * last_layer_changes > 0)
        measured += f"; workshop convention: {mean(last_layer_changes):+.3f}, {that_way}"
    return Evidence(
        checks=[_check_direction(of_subtype, "such models", sign)],
        measured=measured,
        table=runs,
        effect="mean change in OOD accuracy",
        statistic=lambda rows: mean(rows.ood_change),
        test="Wilcoxon signed-rank",
        p_value=wilcoxon(changes),
    )


@claim(
    19,
    text="Ablation lowers OOD accuracy with OOD violation heads",
    published="below the diagonal",
    figure="5, 19, W3",
)
def ablation_hurts_violation(study: Study) -> Evidence:
    """In models with an OOD violation head and no OOD twin-matching head, uniform ablation of all
    heads lowers mean OOD accuracy (p < 0.05)."""
    return _effect_with_subtype(study, "violation", _FALLS)


@claim(
    20,
    text="Ablation raises it with OOD twin-matching heads",
    published="above the diagonal",
    figure="5, 19, W3",
)
def ablation_helps_twins(study: Study) -> Evidence:
    """In models with an OOD twin-matching head and no OOD violation head, uniform ablation of all
    heads raises mean OOD accuracy (p < 0.05)."""
    return _effect_with_subtype(study, "twin_matching", _RISES)


@claim(
    21,
    text="Single-head ablation agrees, more weakly",
    published="the strongest head of each model",
    figure="17",
)
def single_head_agrees(study: Study) -> Evidence:
    """Ablating a model's strongest head lowers mean OOD accuracy where it is an OOD violation
    head and raises it where it is twin-matching, the two differ (p < 0.05), and in those models
    the mean absolute change is smaller than with all heads."""
    # By default the strongest head is typed on OOD strings.
    typed = ablation_effects(study.pop, scope="strongest").query("violation or twin_matching")
    all_heads_effects = study.ood_typed_effects
    survives_all_heads = typed["run_id"].isin(_keeping_the_task(all_heads_effects)["run_id"])
    runs = _keeping_the_task(typed[survives_all_heads])
    need(runs[runs["violation"]], "models whose strongest head is a violation head")
    need(runs[runs["twin_matching"]], "models whose strongest head is twin-matching")

    is_violation = runs["violation"].to_numpy()
    is_twin = runs["twin_matching"].to_numpy()
    one_head_changes = runs["ood_change"].to_numpy()
    all_heads_changes = all_heads_effects.set_index("run_id").loc[runs["run_id"], "ood_change"]
    violation_change = mean(one_head_changes[is_violation])
    twin_change = mean(one_head_changes[is_twin])
    one_head_size = mean(np.abs(one_head_changes))
    all_heads_size = mean(all_heads_changes.abs())
    p = mann_whitney(one_head_changes, is_violation)

    directions = (
        f"the strongest head changes OOD accuracy by {violation_change:+.3f} if it is a violation "
        f"head, and by {twin_change:+.3f} if twin-matching, with {_id_cost_text(typed)}"
    )
    sizes = (
        f"that head's mean effect has size {one_head_size:.3f}, against {all_heads_size:.3f} for "
        "all heads"
    )
    return Evidence(
        checks=[
            significant(directions, right_way=violation_change < 0 < twin_change, p=p),
            Check(one_head_size < all_heads_size, sizes, needs="a smaller size"),
        ],
        measured=(
            f"violation {violation_change:+.3f} ({is_violation.sum()}), "
            f"twin {twin_change:+.3f} ({is_twin.sum()}); with all heads, "
            f"{mean(all_heads_changes[is_violation]):+.3f} and "
            f"{mean(all_heads_changes[is_twin]):+.3f}; "
            f"mean size {one_head_size:.3f} against {all_heads_size:.3f}; {_id_cost_text(typed)}"
        ),
        table=runs,
        effect="mean change in OOD accuracy, twin-matching minus violation",
        statistic=lambda rows: mean_gap(rows.ood_change, rows.twin_matching),
        test="Mann-Whitney U",
        p_value=p,
    )


@claim(
    22,
    text="Ablation barely moves ID accuracy",
    published="0.5% on average; at most 77 in 1,000 for typed heads",
    figure="18, 19",
)
def id_barely_moves(study: Study) -> Evidence:
    """Uniform ablation of all heads moves mean ID accuracy by at most 1 point. The largest drop
    is reported but not judged: a maximum says little about another sample."""
    runs = need(study.id_typed_effects, "models", least=ENOUGH)
    mean_change = mean(runs["id_change"])
    finding = (
        f"mean ID accuracy changes by {100 * mean_change:+.2f} points, and "
        f"{count(runs['lost_task'])} models lose the task"
    )

    measured = f"mean change {mean_change:+.2%}"
    measured += _aside_without_broken(runs, lambda intact: f"{mean(intact['id_change']):+.2%}")
    # On ID or on OOD strings. The two tables have the same runs in the same order.
    is_hierarchical = runs["hierarchical"] | study.ood_typed_effects["hierarchical"]
    if is_hierarchical.any():
        changes = runs.loc[is_hierarchical, "id_change"]
        measured += (
            f"; with hierarchical heads, median {changes.median():+.1%}, worst {changes.min():+.1%}"
        )
    return Evidence(
        checks=[
            Check(abs(mean_change) <= _MAX_ID_CHANGE, finding, needs="a change of at most 1 point")
        ],
        measured=measured,
        table=runs,
        effect="mean change in ID accuracy",
        statistic=lambda rows: mean(rows.id_change),
        test="mean",
    )


def _correlation_text(runs: pd.DataFrame) -> str:
    r = pearson(runs["id_change"].to_numpy(), runs["ood_change"].to_numpy())
    return "undefined" if np.isnan(r) else f"r = {r:.2f}"


@claim(
    23,
    text="ID and OOD ablation effects correlate weakly",
    published="0.24, p < 0.01; last layer only: none significant by depth and decay",
    figure="text 4.3.3, W Table 2",
)
def effects_correlate_weakly(study: Study) -> Evidence:
    """Over all models, Pearson's r between the ID and OOD changes under uniform ablation of all
    heads is between 0 and 0.5, with p < 0.05."""
    runs = need(study.ood_typed_effects, "models", least=2 * ENOUGH)
    id_changes = runs["id_change"].to_numpy()
    ood_changes = runs["ood_change"].to_numpy()
    r = pearson(id_changes, ood_changes)
    if np.isnan(r):
        raise NotTestable("ablation changes ID or OOD accuracy by the same amount in every model")
    p = float(stats.pearsonr(id_changes, ood_changes).pvalue)
    spearman = stats.spearmanr(id_changes, ood_changes).statistic
    last_layer_p_values = effect_correlations(study.pop, scope="last_layer")["p_value"].dropna()
    return Evidence(
        checks=[
            Check(
                0 < r < _MAX_WEAK_CORRELATION,
                f"Pearson's r is {r:.2f}",
                needs="one between 0 and 0.5",
            ),
            Check(p < ALPHA, f"the correlation has {p_text(p)}", needs="p < 0.05"),
        ],
        measured=(
            f"r = {r:.2f}, {p_text(p)}{_aside_without_broken(runs, _correlation_text)}; "
            f"Spearman {spearman:.2f}; "
            f"last layer only: {count(last_layer_p_values < ALPHA)} testable groups significant"
        ),
        table=runs,
        effect="Pearson's r",
        statistic=lambda rows: pearson(rows.id_change, rows.ood_change),
        test="Pearson",
        p_value=p,
    )


@claim(
    24,
    text="EQUAL-COUNT does not rest on bracket heads",
    published="rarer among 1-layer, no-decay EQUAL-COUNT models; ablation negligible",
    figure="W text 5.2",
)
def counting_needs_no_bracket_heads(study: Study) -> Evidence:
    """Among one-layer models without decay, open or close heads (workshop convention) are rarer
    in those with OOD accuracy under 0.1; and over all models under 0.1, ablating the last layer
    changes ID and OOD accuracy by at most 0.02 in mean absolute value."""
    effects = study.last_layer_effects
    all_runs = effects.assign(is_counter=effects["ood_accuracy"] < _COUNTING_ACCURACY)
    shallow = all_runs.query("n_layers == 1 and weight_decay == 0")
    shallow_counters = shallow[shallow["is_counter"]]
    shallow_others = shallow[~shallow["is_counter"]]
    need(shallow_counters, "EQUAL-COUNT models with one layer and no decay")
    need(shallow_others, "other models with one layer and no decay")

    def bracket_gap(rows: Columns) -> float:
        return mean_gap(rows.has_bracket_head, rows.is_counter)

    among_counters = count(shallow_counters["has_bracket_head"])
    among_others = count(shallow_others["has_bracket_head"])
    rarity = (
        f"{among_counters} EQUAL-COUNT models have a bracket head, against {among_others} others"
    )

    all_counters = all_runs[all_runs["is_counter"]]
    mean_sizes = all_counters[["id_change", "ood_change"]].abs().mean()
    shallow_sizes = shallow_counters[["id_change", "ood_change"]].abs().mean()
    sizes_text = f"{mean_sizes['id_change']:.3f} ID and {mean_sizes['ood_change']:.3f} OOD"
    is_negligible = mean_sizes.max() <= _MAX_NEGLIGIBLE_CHANGE
    return Evidence(
        checks=[
            Check(bracket_gap(Columns.of(shallow)) < 0, rarity, needs="a smaller share"),
            Check(
                is_negligible, f"ablation moves such models by {sizes_text}", needs="at most 0.02"
            ),
        ],
        measured=(
            f"{among_counters} have one, against {among_others} others; "
            f"ablation moves all {len(all_counters)} models under 0.1 by {sizes_text}, and those "
            f"with one layer and no decay by {shallow_sizes['id_change']:.3f} and "
            f"{shallow_sizes['ood_change']:.3f}"
        ),
        table=shallow,
        effect="share with a bracket head, EQUAL-COUNT minus the others",
        statistic=bracket_gap,
        n_models=len({*shallow["run_id"], *all_counters["run_id"]}),
    )


@claim(
    26,
    text="Ablation lowers OOD accuracy with ID-typed heads",
    published="both subtypes",
    figure="18",
)
def ablation_hurts_id_typed(study: Study) -> Evidence:
    """Uniform ablation of all heads lowers mean OOD accuracy in models with an ID violation head,
    and in models with an ID twin-matching head (each p < 0.05)."""
    typed = study.id_typed_effects.query("violation or twin_matching")
    checks = []
    p_values = []
    summaries = []
    for subtype in "violation", "twin_matching":
        of_subtype = typed[typed[subtype]]
        head = f"{hyphenated(subtype)} head"
        intact = need(
            _keeping_the_task(of_subtype), f"models with an ID {head}", least=SIGNED_RANK_LEAST
        )
        changes = intact["ood_change"].to_numpy()
        p = wilcoxon(changes)
        checks.append(_check_direction(of_subtype, f"models with a {head}", _FALLS))
        p_values.append(p)
        summaries.append(
            f"{short_name(subtype)}: mean {mean(changes):+.3f}, median {np.median(changes):+.3f}, "
            f"{count(changes < 0)} fall, {p_text(p)}, {_id_cost_text(of_subtype)}"
        )
    runs = _keeping_the_task(typed)
    summaries.append(f"the {(runs['subtype'] == 'both').sum()} with both count in each")
    return Evidence(
        checks=checks,
        measured="; ".join(summaries),
        table=runs,
        effect="mean change in OOD accuracy, over both subtypes",
        statistic=lambda rows: mean(rows.ood_change),
        test="Wilcoxon signed-rank, weaker subtype",
        p_value=max(p_values),
    )
