"""Claims about which rule is learned, and by which models."""

import numpy as np
import pandas as pd

from workbench.analysis.dynamics import FULL_LSTM_GRID, converged_lstms
from workbench.analysis.factors import factor_tests
from workbench.analysis.intervals import SHARE, shares_seeds
from workbench.analysis.rules import seed_pairs
from workbench.analysis.runs import base
from workbench.analysis.stats import Columns, fisher, mean, mean_gap, rank_biserial
from workbench.papers.claims.base import (
    ALPHA,
    ENOUGH,
    Check,
    Evidence,
    NotTestable,
    Study,
    by_depth,
    claim,
    count,
    need,
    need_both_depths,
    need_one_data_set,
    p_text,
    significant,
)

_MIN_CLUSTER_SIZE = 3
_MIN_SILHOUETTE = 0.5
"""Above this, a model is on average at least twice as far from the next cluster as from its own."""
_NESTED_ACCURACY = 0.9
"""The paper counts the models that reach this OOD accuracy."""
_LOW_ACCURACY_BY_DEPTH = {2: 0.2, 3: 0.1}
"""The paper also counts the models of these depths that stay below these OOD accuracies."""
_DECAY_DIRECTION_BY_DEPTH = {1: -1, 2: 1, 3: -1}
"""In the paper, decay lowers OOD accuracy at one layer and at three, and raises it at two."""
_DECAY_ALPHA = 0.01
"""The paper gives its p-values for decay as far under this."""
_RANGE_PER_GAP = 1.5
"""The range of three numbers is this many times the mean gap between two of them."""
_MIN_LSTMS = 3
"""This minimum is low because LSTMs are slow to train, and only a few are shipped."""
_LSTM_ACCURACY = 0.6
"""In the paper, every converged LSTM has a higher OOD accuracy than this."""


@claim(
    2,
    text="OOD judgments cluster by rule",
    published="three clusters; t-SNE, perplexity 12",
    figure="2a, 9",
)
def clusters(study: Study) -> Evidence:
    """Each of the three rules has at least 3 models, together at least half of all models, and
    their mean silhouette by rule, on their OOD probabilities, is above 0.5. This shows that the
    groups are large and distinct, not that there are gaps between them and the other models."""
    from sklearn.metrics import silhouette_samples

    need_one_data_set(study.pop)
    runs = need_both_depths(base(study.pop))
    need(runs.query("n_layers == 1 and weight_decay == 0"), "one-layer models without decay")
    rules = study.pop.task.listed_rules
    has_rule = runs["rule"].isin(rules)
    sizes = runs["rule"].value_counts().reindex(rules, fill_value=0)

    # A silhouette needs two clusters, and more models than clusters. Otherwise 0 fails the check.
    silhouette = 0.0
    if 1 < np.count_nonzero(sizes) < has_rule.sum():
        probabilities = study.pop.probabilities("ood").to_numpy()[has_rule]
        silhouettes = silhouette_samples(probabilities, runs["rule"][has_rule])
        silhouette = mean(silhouettes.astype(float))

    rarest = f"the rarest rule has {sizes.min()} models"
    following = f"{count(has_rule)} models follow one of the rules"
    separation = f"their silhouette by rule is {silhouette:.2f}"
    listed = ", ".join(f"{size} {rule.upper()}" for rule, size in sizes.items())
    return Evidence(
        checks=[
            Check(sizes.min() >= _MIN_CLUSTER_SIZE, rarest, needs="3"),
            Check(has_rule.mean() >= 0.5, following, needs="half"),
            Check(silhouette > _MIN_SILHOUETTE, separation, needs="more than 0.5"),
        ],
        measured=(
            f"{listed}; silhouette {silhouette:.2f}, leaving out the {(~has_rule).sum()} that "
            "follow no rule"
        ),
        table=runs.assign(has_rule=has_rule),
        effect="share of models that follow one of the three rules",
        statistic=lambda rows: mean(rows.has_rule),
        test="silhouette",
        limits=SHARE,
    )


@claim(
    3,
    text="Perfect EQUAL-COUNT is mostly shallow",
    published="66 of 270: 61, 0 and 5 by depth",
    figure="6, 8",
)
def perfect_count_is_shallow(study: Study) -> Evidence:
    """Over half of the models with OOD accuracy 0 have one layer, and that outcome is more
    frequent with one layer than with more (p < 0.05)."""
    runs = need_both_depths(base(study.pop))
    runs["is_perfect"] = runs["ood_accuracy"] == 0  # A perfect EQUAL-COUNT gets all OOD wrong.
    is_perfect = runs["is_perfect"].to_numpy()
    is_shallow = runs["n_layers"].to_numpy() == 1
    p = fisher(is_perfect, is_shallow)
    majority = f"{count(is_shallow[is_perfect])} models at OOD accuracy 0 have one layer"
    rates = (
        f"{mean(is_perfect[is_shallow]):.0%} of one-layer models end at 0, against "
        f"{mean(is_perfect[~is_shallow]):.0%} of deeper ones"
    )
    return Evidence(
        checks=[
            Check(mean(is_shallow[is_perfect]) > 0.5, majority, needs="over half"),
            significant(rates, right_way=mean_gap(is_perfect, is_shallow) > 0, p=p),
        ],
        measured=f"{count(is_perfect)}: {by_depth(runs, runs['is_perfect'])}",
        table=runs,
        effect="share at OOD accuracy 0, one layer minus deeper",
        statistic=lambda rows: mean_gap(rows.is_perfect, rows.n_layers == 1),
        test="Fisher exact",
        p_value=p,
    )


@claim(
    4,
    text="NESTED needs depth",
    published="OOD >= 0.9: 0, 15 and 13 by depth; 2% of 2-layer below 0.2; 20 3-layer below 0.1",
    figure="8",
)
def nested_needs_depth(study: Study) -> Evidence:
    """No one-layer model reaches OOD accuracy 0.9, and deeper models do so more often
    (p < 0.05)."""
    # Fewer models could not show the published rates.
    runs = need_both_depths(base(study.pop), least=3 * ENOUGH)
    runs["is_high"] = runs["ood_accuracy"] >= _NESTED_ACCURACY
    is_high = runs["is_high"].to_numpy()
    is_deep = runs["n_layers"].to_numpy() > 1
    p = fisher(is_high, is_deep)

    summaries = [f"OOD >= 0.9: {by_depth(runs, runs['is_high'])}"]
    for depth, limit in _LOW_ACCURACY_BY_DEPTH.items():
        accuracy = runs.loc[runs["n_layers"] == depth, "ood_accuracy"]
        if len(accuracy):
            summaries.append(f"{count(accuracy < limit)} {depth}-layer below {limit}")
    among_shallow = f"{count(is_high[~is_deep])} one-layer models reach 0.9 OOD"
    among_deep = f"{count(is_high[is_deep])} deeper models reach 0.9 OOD"
    return Evidence(
        checks=[
            Check(not is_high[~is_deep].any(), among_shallow, needs="none"),
            # If the first check holds, any difference is in the published direction.
            significant(among_deep, right_way=True, p=p),
        ],
        measured="; ".join(summaries),
        table=runs,
        effect="share at OOD accuracy 0.9 or more, deeper minus one layer",
        statistic=lambda rows: mean_gap(rows.is_high, rows.n_layers > 1),
        test="Fisher exact",
        p_value=p,
    )


@claim(5, text="One layer with decay learns EQUAL-COUNT", published="always", figure="2b")
def shallow_decay_counts(study: Study) -> Evidence:
    """Every one-layer model trained with decay has the rule `equal-count`."""
    runs = base(study.pop).query("n_layers == 1 and weight_decay > 0")
    need(runs, "one-layer models with decay", least=ENOUGH)
    follows = runs["rule"] == "equal-count"
    return Evidence(
        checks=[
            Check(follows.all(), f"{count(follows)} such models learn EQUAL-COUNT", needs="all")
        ],
        measured=f"{count(follows)}; highest OOD accuracy {runs['ood_accuracy'].max():.3f}",
        table=runs.assign(follows=follows),
        effect="share that learns EQUAL-COUNT",
        statistic=lambda rows: mean(rows.follows),
        limits=SHARE,
    )


@claim(
    6,
    text="FIRST-SYMBOL needs one layer and no decay",
    published="12 models, OOD near 0.55",
    figure="2",
)
def first_symbol_needs_no_decay(study: Study) -> Evidence:
    """Some model ends with the rule `first-symbol`, and every one that does has one layer and no
    decay."""
    runs = need_both_depths(base(study.pop))
    runs["shallow_no_decay"] = (runs["n_layers"] == 1) & (runs["weight_decay"] == 0)
    runs["follows"] = runs["rule"] == "first-symbol"
    need(runs[runs["shallow_no_decay"]], "one-layer models without decay", least=ENOUGH)
    need(runs.query("n_layers == 1 and weight_decay > 0"), "one-layer models with decay")

    follows = runs["follows"].to_numpy()
    in_setting = runs["shallow_no_decay"].to_numpy()
    measured = f"{count(follows[in_setting])} such models, {count(follows[~in_setting])} others"
    if follows.any():
        measured += f"; mean OOD {mean(runs['ood_accuracy'].to_numpy()[follows]):.2f}"
    elsewhere = f"{count(follows[~in_setting])} with more layers or with decay follow that rule"
    return Evidence(
        checks=[
            Check(
                follows.any(), f"{follows.sum()} models end on FIRST-SYMBOL", needs="at least one"
            ),
            Check(not follows[~in_setting].any(), elsewhere, needs="none"),
        ],
        measured=measured,
        table=runs,
        effect="share that follows FIRST-SYMBOL, one layer without decay minus the rest",
        statistic=lambda rows: mean_gap(rows.follows, rows.shallow_no_decay),
        test="Fisher exact",
        p_value=fisher(follows, in_setting),
    )


def _tests_text(tests: pd.DataFrame) -> str:
    """Rows of `factor_tests` in words: at each depth, the two means and the p-value."""
    return "; ".join(
        f"depth {row.n_layers}: {row.mean_low:.2f} to {row.mean_high:.2f}, {p_text(row.p_value)}"
        for row in tests.itertuples()
    )


def _weakest_decay_effect(rows: Columns) -> float:
    """The smallest of decay's rank-biserials at three depths, each positive if as published."""
    effects = []
    for depth, sign in _DECAY_DIRECTION_BY_DEPTH.items():
        of_depth = rows[rows.n_layers == depth]
        effects.append(sign * rank_biserial(of_depth.ood_accuracy, of_depth.weight_decay > 0))
    return float(np.min(effects))


def _mean_head_count_effect(rows: Columns) -> float:
    """The rank-biserial of OOD accuracy for having more heads, averaged over depths."""
    effects = []
    for depth in np.unique(rows.n_layers):
        of_depth = rows[rows.n_layers == depth]
        effects.append(rank_biserial(of_depth.ood_accuracy, of_depth.has_more_heads))
    return mean(effects)


@claim(
    8,
    text="Decay shifts OOD accuracy at each depth",
    published="Mann-Whitney p << 0.01; up for 2 layers, down for 1 and 3",
    figure="2b",
)
def decay_shifts_accuracy(study: Study) -> Evidence:
    """With decay against without, OOD accuracy is lower at 1 and 3 layers and higher at 2, each
    with p < 0.01."""
    runs = base(study.pop).query("n_layers <= 3")
    for depth in _DECAY_DIRECTION_BY_DEPTH:
        of_depth = runs[runs["n_layers"] == depth]
        need(of_depth[of_depth["weight_decay"] == 0], f"{depth}-layer models without decay")
        need(of_depth[of_depth["weight_decay"] > 0], f"{depth}-layer models with decay")

    tests = factor_tests(study.pop).query("factor == 'weight_decay' and n_layers <= 3")
    checks = []
    for row in tests.itertuples():
        finding = (
            f"at depth {row.n_layers} decay takes the mean from {row.mean_low:.2f} to "
            f"{row.mean_high:.2f}"
        )
        right_way = _DECAY_DIRECTION_BY_DEPTH[row.n_layers] * row.rank_biserial > 0
        checks.append(significant(finding, right_way=right_way, p=row.p_value, alpha=_DECAY_ALPHA))
    return Evidence(
        checks=checks,
        measured=f"mean without to with decay, {_tests_text(tests)}",
        table=runs,
        effect="rank-biserial in the published direction, at the weakest depth",
        statistic=_weakest_decay_effect,
        test="Mann-Whitney U, weakest depth",
        p_value=tests["p_value"].max(),
    )


@claim(9, text="Head count does not shift OOD accuracy", published="all p > 0.05", figure="7")
def head_count_does_not(study: Study) -> Evidence:
    """At every depth, OOD accuracy with the most heads against the fewest has p > 0.05."""
    runs = base(study.pop)
    heads_by_depth = runs.groupby("n_layers")["n_heads"]
    has_fewest = runs["n_heads"] == heads_by_depth.transform("min")
    has_most = runs["n_heads"] == heads_by_depth.transform("max")
    runs = runs.assign(has_more_heads=~has_fewest)[has_fewest | has_most]
    for depth, of_depth in runs.groupby("n_layers"):
        has_more = of_depth["has_more_heads"]
        need(of_depth[~has_more], f"{depth}-layer models with the fewest heads", least=ENOUGH)
        need(of_depth[has_more], f"{depth}-layer models with more heads", least=ENOUGH)

    tests = factor_tests(study.pop).query("factor == 'n_heads'")
    clearest = next(tests.nsmallest(1, "p_value").itertuples())
    finding = (
        f"the clearest shift is at depth {clearest.n_layers}, where more heads take the mean from "
        f"{clearest.mean_low:.2f} to {clearest.mean_high:.2f} ({p_text(clearest.p_value)})"
    )
    return Evidence(
        checks=[Check(clearest.p_value > ALPHA, finding, needs="p > 0.05")],
        measured=f"mean with fewest to most heads, {_tests_text(tests)}",
        table=runs,
        effect="rank-biserial for more heads, averaged over depths",
        statistic=_mean_head_count_effect,
        test="Mann-Whitney U, strongest depth",
        p_value=tests["p_value"].min(),
    )


@claim(
    10,
    text="Init and data order matter about equally",
    published="similar ranges, three seeds of each",
    figure="10",
)
def seeds_matter_equally(study: Study) -> Evidence:
    """The mean range of OOD accuracy over three init seeds is between 2/3 and 3/2 of the mean
    range over three shuffle seeds."""
    runs = study.pop.runs
    if not shares_seeds(runs):
        raise NotTestable("needs init seeds crossed with shuffle seeds, and each run has its own")
    n_inits = runs["init_seed"].nunique()
    n_orders = runs["shuffle_seed"].nunique()
    if n_inits < 3 or n_orders < 3:
        raise NotTestable(
            f"needs 3 init seeds and 3 shuffle seeds; there are {n_inits} and {n_orders}"
        )

    # Ranges are computed from the gaps between pairs. Unlike a range over three seeds, a gap can
    # still be measured when the interval leaves out one seed.
    pairs = seed_pairs(study.pop)
    pairs["varies_init"] = pairs["varied"] == "init_seed"
    init_pairs = need(
        pairs[pairs["varies_init"]], "pairs of runs that differ only in init", least=ENOUGH
    )
    order_pairs = need(
        pairs[~pairs["varies_init"]], "pairs of runs that differ only in data order", least=ENOUGH
    )
    init_range = _RANGE_PER_GAP * mean(init_pairs["gap"])
    order_range = _RANGE_PER_GAP * mean(order_pairs["gap"])
    are_similar = order_range * 2 / 3 <= init_range <= order_range * 3 / 2
    finding = (
        f"OOD accuracy ranges by {init_range:.3f} over inits and by {order_range:.3f} over data "
        "orders"
    )
    return Evidence(
        checks=[Check(are_similar, finding, needs="a ratio from 2/3 to 3/2")],
        measured=(
            f"mean range {init_range:.3f} over init seeds, {order_range:.3f} over shuffle seeds"
        ),
        table=pairs,
        effect="mean range, init minus data order",
        statistic=lambda rows: _RANGE_PER_GAP * mean_gap(rows.gap, rows.varies_init),
        test="ratio of means",
        n_models=len(runs),
    )


@claim(12, text="Converged LSTMs lean NESTED", published="all above 60%", figure="6")
def lstms_lean_nested(study: Study) -> Evidence:
    """Every converged LSTM has OOD accuracy above 0.6. Converged means ID accuracy above 0.99 on
    at least 85% of the evaluations after the first 20,000 examples."""
    if study.lstm is None:
        raise NotTestable("needs a population of LSTMs, given as lstm= or --lstm")
    runs = need(converged_lstms(study.lstm), "converged LSTMs", least=_MIN_LSTMS)
    lowest = runs["ood_accuracy"].min()
    finding = f"the lowest OOD accuracy of {len(runs)} converged LSTMs is {lowest:.3f}"
    measured = (
        f"{count(runs['ood_accuracy'] > _LSTM_ACCURACY)} converged LSTMs above 0.6, "
        f"lowest {lowest:.3f}; {len(study.lstm) - len(runs)} did not converge"
    )
    if len(study.lstm) < FULL_LSTM_GRID:
        measured = f"a sample: {measured}"
    return Evidence(
        checks=[Check(lowest > _LSTM_ACCURACY, finding, needs="more than 0.6")],
        measured=measured,
        table=runs,
        effect="mean OOD accuracy",
        statistic=lambda rows: mean(rows.ood_accuracy),
        limits=SHARE,
    )
