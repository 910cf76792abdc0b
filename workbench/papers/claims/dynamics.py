"""Claims about the course of training."""

import numpy as np
import pandas as pd

from workbench.analysis.dynamics import (
    DENSE,
    first_symbol_phases,
    in_band,
    rule_accuracy,
    trajectories,
)
from workbench.analysis.intervals import SHARE
from workbench.analysis.stats import (
    SEEDS,
    mann_whitney,
    mean,
    rank_biserial,
    shift_direction,
    wilcoxon,
)
from workbench.data.criteria import FOLLOWS_LATER_RULE
from workbench.papers.claims.base import (
    ENOUGH,
    Check,
    Evidence,
    NotTestable,
    Study,
    claim,
    count,
    deep,
    has_both_kinds,
    medians_text,
    need,
    need_one_data_set,
    significant,
)
from workbench.population.population import Population

_DEADLINE = 900_000
"""The number of examples by which, in the paper, every run has converged."""
OUTSET = 10_000
"""An evaluation within this many examples counts as being at the outset of training."""


def _evaluations(study: Study) -> pd.DataFrame:
    """A row for each evaluation of each run, with the run's depth and seeds."""
    return trajectories(study.pop).merge(study.pop.runs[["run_id", "n_layers", *SEEDS]])


def _need_curves(study: Study) -> None:
    """Raise `NotTestable` if some run was evaluated too seldom to show its course."""
    fewest = _evaluations(study).groupby("run_id").size().min()
    if fewest < DENSE:
        raise NotTestable(f"needs curves of {DENSE} evaluations or more, and one run has {fewest}")


def first_evaluations(evaluations: pd.DataFrame) -> pd.DataFrame:
    """Each run's first evaluation after training starts, if it comes within `OUTSET` examples."""
    is_early = evaluations["examples_seen"].between(0, OUTSET, inclusive="right")
    return evaluations[is_early].drop_duplicates("run_id")


def at_checkpoints(pop: Population, evaluations: pd.DataFrame) -> pd.DataFrame:
    """The evaluations at which a run's weights were saved."""
    saved = [(run_id, seen) for run_id in pop.runs["run_id"] for seen in pop.checkpoints(run_id)]
    return evaluations.merge(pd.DataFrame(saved, columns=["run_id", "examples_seen"]))


@claim(
    1, text="Every transformer reaches 99% ID accuracy", published="by 900K examples", figure="11"
)
def all_converge(study: Study) -> Evidence:
    """By 900,000 examples every run has ID accuracy of at least 0.99, and keeps it at all but at
    most one later evaluation."""
    runs = need(study.convergence, "models", least=ENOUGH)
    shortest = study.pop.runs["examples_seen"].min()
    if shortest < _DEADLINE:
        raise NotTestable(f"needs runs of at least {_DEADLINE:,} examples; one has {shortest:,}")
    _need_curves(study)

    in_time = runs["id_converged"] <= _DEADLINE
    n_strictly = (study.strict_convergence["id_converged"] <= _DEADLINE).sum()
    measured = f"{count(in_time)} by 900K ({n_strictly} if no later dip is forgiven)"
    times = runs["id_converged"].dropna()
    if len(times):
        measured += f"; median {times.median():,.0f}, latest {times.max():,.0f}"
    return Evidence(
        checks=[Check(in_time.all(), f"{count(in_time)} runs converge by 900K", needs="all")],
        measured=measured,
        table=runs.assign(in_time=in_time),
        effect="share converged by 900K",
        statistic=lambda rows: mean(rows.in_time),
        limits=SHARE,
    )


@claim(
    7,
    text="One-layer runs pass through FIRST-SYMBOL",
    published="a majority appear to",
    figure="3, 12",
)
def pass_through_first_symbol(study: Study) -> Evidence:
    """Over half of the one-layer runs have an evaluation with ID accuracy of at least 0.99 at
    which 95% of their OOD judgments agree with FIRST-SYMBOL."""
    need_one_data_set(study.pop)
    runs = need(
        first_symbol_phases(study.pop).query("n_layers == 1"), "one-layer models", least=ENOUGH
    )
    _need_curves(study)
    ever_follows = runs["n_following"] > 0
    finding = f"{count(ever_follows)} one-layer runs follow FIRST-SYMBOL at some point"
    return Evidence(
        checks=[Check(ever_follows.mean() > 0.5, finding, needs="over half")],
        measured=(
            f"{count(ever_follows)} by their judgments; "
            f"{count(runs['n_in_band'] > 0)} by the accuracy band; "
            f"{count(runs['n_following_early'] > 0)} counting evaluations under 99% ID"
        ),
        table=runs,
        effect="share that passes through FIRST-SYMBOL",
        statistic=lambda rows: mean(rows.n_following > 0),
        limits=SHARE,
    )


def _settling_times_text(runs: pd.DataFrame) -> str:
    """The median time at which NESTED runs settle, against that of the others."""
    return medians_text(
        runs["ood_settled"].to_numpy(), runs["is_nested"].to_numpy(), number_format=",.0f"
    )


@claim(
    11,
    text="NESTED settles later than EQUAL-COUNT",
    published="53% of runs settle OOD",
    figure="11",
)
def nested_settles_later(study: Study) -> Evidence:
    """Runs that settle on NESTED do so after more examples than runs that settle on EQUAL-COUNT
    (p < 0.05)."""
    settled = study.convergence.dropna(subset="ood_settled")
    runs = settled.assign(is_nested=settled["settled_rule"] == "nested")
    need(runs[runs["is_nested"]], "runs that settle on NESTED")
    need(runs[~runs["is_nested"]], "runs that settle on EQUAL-COUNT")
    _need_curves(study)

    times = runs["ood_settled"].to_numpy()
    is_nested = runs["is_nested"].to_numpy()
    p = mann_whitney(times, is_nested)
    finding = (
        f"NESTED settles after a median of {np.median(times[is_nested]):,.0f} examples, and "
        f"EQUAL-COUNT {np.median(times[~is_nested]):,.0f}"
    )

    share_settling = len(runs) / len(study.convergence)
    share_strictly = study.strict_convergence["ood_settled"].notna().mean()
    summaries = [
        f"{share_settling:.0%} settle ({share_strictly:.0%} if no later dip is forgiven)",
        f"median examples, NESTED against EQUAL-COUNT: {_settling_times_text(runs)}",
    ]
    for depth, of_depth in runs.groupby("n_layers"):
        if has_both_kinds(of_depth["is_nested"]):
            summaries.append(f"depth {depth} alone: {_settling_times_text(of_depth)}")
    return Evidence(
        checks=[significant(finding, right_way=rank_biserial(times, is_nested) > 0, p=p)],
        measured="; ".join(summaries),
        table=runs,
        effect="rank-biserial of settling time, NESTED against EQUAL-COUNT",
        statistic=lambda rows: rank_biserial(rows.ood_settled, rows.is_nested),
        test="Mann-Whitney U",
        p_value=p,
    )


@claim(
    27, text="Runs call OOD strings False at the outset", published="a tendency", figure="text D"
)
def false_at_the_outset(study: Study) -> Evidence:
    """At the first evaluation after training starts, the mean share of OOD strings called False
    is above one half (p < 0.05)."""
    evaluations = first_evaluations(_evaluations(study))
    need(evaluations, f"runs evaluated in their first {OUTSET:,} examples", least=ENOUGH)
    share_false = evaluations["ood_accuracy"].to_numpy()  # Every OOD string's label is False.
    above_half = (share_false - 0.5).round(12)  # Rounded, so that equal sizes tie in the test.
    p = wilcoxon(above_half)
    finding = f"at the first evaluation, runs call {mean(share_false):.0%} of OOD strings False"
    latest = evaluations["examples_seen"].max()
    return Evidence(
        checks=[significant(finding, right_way=shift_direction(above_half) > 0, p=p)],
        measured=(
            f"{mean(share_false):.0%} called False after {latest:,} examples; "
            f"{count(share_false > 0.5)} runs above half"
        ),
        table=evaluations,
        effect="mean share called False",
        statistic=lambda rows: mean(rows.ood_accuracy),
        test="Wilcoxon signed-rank",
        p_value=p,
        limits=SHARE,
    )


@claim(
    28,
    text="Deeper models near 0.55 are not FIRST-SYMBOL",
    published="at every saved checkpoint",
    figure="text D.1",
)
def deep_lookalikes(study: Study) -> Evidence:
    """Of the deeper models' checkpoints with OOD accuracy within 0.01 of FIRST-SYMBOL's on these
    strings, none agrees with that rule on 95% of its judgments."""
    pop = study.pop
    need_one_data_set(pop)
    checkpoints = at_checkpoints(pop, deep(_evaluations(study)))
    lookalikes = checkpoints[in_band(pop, checkpoints["ood_accuracy"], "first-symbol")]
    need(lookalikes, "deeper checkpoints in the band")

    agreement = lookalikes["first_symbol_agreement"]
    finding = (
        f"{len(lookalikes)} such checkpoints agree with FIRST-SYMBOL on at most "
        f"{agreement.max():.1%} of strings"
    )
    ever_follows = deep(first_symbol_phases(pop))["n_following"] > 0
    return Evidence(
        checks=[Check(agreement.max() < FOLLOWS_LATER_RULE, finding, needs="under 95%")],
        measured=(
            f"{count(agreement >= FOLLOWS_LATER_RULE)} checkpoints near "
            f"{rule_accuracy(pop, 'first-symbol'):.3f} follow it; "
            f"highest agreement {agreement.max():.2f}; "
            f"over all evaluations, {count(ever_follows)} deeper runs follow it at some time"
        ),
        table=lookalikes,
        effect="mean agreement with FIRST-SYMBOL",
        statistic=lambda rows: mean(rows.first_symbol_agreement),
        limits=SHARE,
    )
