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
    Columns,
    mann_whitney,
    mean,
    rank_biserial,
    shifted,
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

_DEADLINE = 900_000
OUTSET = 10_000


def _steps(study: Study) -> pd.DataFrame:
    return trajectories(study.pop).merge(study.pop.runs[["run_id", "n_layers", *SEEDS]])


def _need_curves(study: Study) -> None:
    if (fewest := _steps(study).groupby("run_id").size().min()) < DENSE:
        raise NotTestable(f"needs curves of {DENSE} evaluations or more, and one run has {fewest}")


@claim(1, "Every transformer reaches 99% ID accuracy", "by 900K examples", "11")
def all_converge(study: Study) -> Evidence:
    """By 900,000 examples every run has ID accuracy of at least 0.99, and keeps it at all but at
    most one later evaluation."""
    runs = need(study.convergence, "models", ENOUGH)
    if (length := study.pop.runs["examples_seen"].min()) < _DEADLINE:
        raise NotTestable(f"needs runs of at least {_DEADLINE:,} examples; one has {length:,}")
    _need_curves(study)
    runs = runs.assign(in_time=runs["id_converged"] <= _DEADLINE)
    strictly = (study.strict_convergence["id_converged"] <= _DEADLINE).sum()
    times = runs["id_converged"].dropna()
    spread = f"; median {times.median():,.0f}, latest {times.max():,.0f}" if len(times) else ""
    return Evidence(
        [Check(runs["in_time"].all(), f"{count(runs['in_time'])} runs converge by 900K", "all")],
        f"{count(runs['in_time'])} by 900K ({strictly} if no later dip is forgiven){spread}",
        runs,
        "share converged by 900K",
        lambda t: mean(t.in_time),
        limits=SHARE,
    )


@claim(7, "One-layer runs pass through FIRST-SYMBOL", "a majority appear to", "3, 12")
def pass_through_first_symbol(study: Study) -> Evidence:
    """Over half of the one-layer runs have an evaluation with ID accuracy of at least 0.99 at
    which 95% of their OOD judgments agree with FIRST-SYMBOL."""
    need_one_data_set(study.pop)
    runs = need(first_symbol_phases(study.pop).query("n_layers == 1"), "one-layer models", ENOUGH)
    _need_curves(study)
    found = f"{count(runs['n_following'])} one-layer runs follow FIRST-SYMBOL at some point"
    return Evidence(
        [Check((runs["n_following"] > 0).mean() > 0.5, found, "over half")],
        f"{count(runs['n_following'])} by their judgments; {count(runs['n_in_band'])} by the "
        f"accuracy band; {count(runs['n_following_early'])} counting evaluations under 99% ID",
        runs,
        "share that passes through FIRST-SYMBOL",
        lambda t: mean(t.n_following > 0),
        limits=SHARE,
    )


def _settling(t: Columns) -> str:
    return medians_text(t.ood_settled, t.nested, ",.0f")


@claim(11, "NESTED settles later than EQUAL-COUNT", "53% of runs settle OOD", "11")
def nested_settles_later(study: Study) -> Evidence:
    """Runs that settle on NESTED do so after more examples than runs that settle on EQUAL-COUNT
    (p < 0.05)."""
    everyone = study.convergence
    runs = everyone.dropna(subset="ood_settled").eval("nested = settled_rule == 'nested'")
    need(runs[runs["nested"]], "runs that settle on NESTED")
    need(runs[~runs["nested"]], "runs that settle on EQUAL-COUNT")
    _need_curves(study)
    t = Columns.of(runs)
    p = mann_whitney(t.ood_settled, t.nested)
    strictly = study.strict_convergence["ood_settled"].notna().mean()
    parts = [
        f"{len(runs) / len(everyone):.0%} settle ({strictly:.0%} if no later dip is forgiven)",
        f"median examples, NESTED against EQUAL-COUNT: {_settling(t)}",
        *(
            f"depth {depth} alone: {_settling(Columns.of(level))}"
            for depth, level in runs.groupby("n_layers")
            if has_both_kinds(level["nested"])
        ),
    ]
    late, early = (np.median(t.ood_settled[side]) for side in (t.nested, ~t.nested))
    found = f"NESTED settles after a median of {late:,.0f} examples, and EQUAL-COUNT {early:,.0f}"
    return Evidence(
        [significant(found, rank_biserial(t.ood_settled, t.nested) > 0, p)],
        "; ".join(parts),
        runs,
        "rank-biserial of settling time, NESTED against EQUAL-COUNT",
        lambda t: rank_biserial(t.ood_settled, t.nested),
        "Mann-Whitney U",
        p,
    )


@claim(27, "Runs call OOD strings False at the outset", "a tendency", "text D")
def false_at_the_outset(study: Study) -> Evidence:
    """At the first evaluation after training starts, the mean share of OOD strings called False
    is above one half (p < 0.05)."""
    steps = _steps(study).query("0 < examples_seen <= @OUTSET").drop_duplicates("run_id")
    need(steps, f"runs evaluated in their first {OUTSET:,} examples", ENOUGH)
    shares = steps["ood_accuracy"].to_numpy()
    excess = (shares - 0.5).round(12)
    p = wilcoxon(excess)
    found = f"at the first evaluation, runs call {mean(shares):.0%} of OOD strings False"
    return Evidence(
        [significant(found, shifted(excess) > 0, p)],
        f"{mean(shares):.0%} called False after {steps['examples_seen'].max():,} examples; "
        f"{count(shares > 0.5)} runs above half",
        steps,
        "mean share called False",
        lambda t: mean(t.ood_accuracy),
        "Wilcoxon signed-rank",
        p,
        limits=SHARE,
    )


@claim(28, "Deeper models near 0.55 are not FIRST-SYMBOL", "at every saved checkpoint", "text D.1")
def deep_lookalikes(study: Study) -> Evidence:
    """Of the deeper models' checkpoints with OOD accuracy within 0.01 of FIRST-SYMBOL's on these
    strings, none agrees with that rule on 95% of its judgments."""
    need_one_data_set(pop := study.pop)
    saved = [(run_id, seen) for run_id in pop.runs["run_id"] for seen in pop.checkpoints(run_id)]
    steps = deep(_steps(study)).merge(pd.DataFrame(saved, columns=["run_id", "examples_seen"]))
    steps = need(
        steps[in_band(pop, steps["ood_accuracy"], "first-symbol")], "deeper checkpoints in the band"
    )
    agreement, phases = steps["first_symbol_agreement"], deep(first_symbol_phases(pop))
    found = (
        f"{len(steps)} such checkpoints agree with it on at most {agreement.max():.1%} of strings"
    )
    return Evidence(
        [Check(agreement.max() < FOLLOWS_LATER_RULE, found, "under 95%")],
        f"{count(agreement >= FOLLOWS_LATER_RULE)} checkpoints near "
        f"{rule_accuracy(pop, 'first-symbol'):.3f} follow it; "
        f"highest agreement {agreement.max():.2f}; "
        f"over all evaluations, {count(phases['n_following'])} deeper runs follow it at some time",
        steps,
        "mean agreement with FIRST-SYMBOL",
        lambda t: mean(t.first_symbol_agreement),
        limits=SHARE,
    )
