"""Claims about which rule is learned, and by which models."""

import numpy as np
import pandas as pd

from workbench.analysis.dynamics import FULL_LSTM_GRID, converged_lstms
from workbench.analysis.factors import factor_tests
from workbench.analysis.intervals import SHARE, shares_seeds
from workbench.analysis.rules import seed_pairs
from workbench.analysis.runs import base
from workbench.analysis.stats import Columns, fisher, mean, rank_biserial, share_gap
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


@claim(2, "OOD judgments cluster by rule", "three clusters; t-SNE, perplexity 12", "2a, 9")
def clusters(study: Study) -> Evidence:
    """Each of the three rules has at least 3 models, together at least half of all models, and
    their mean silhouette by rule, on their OOD probabilities, is above 0.5. This shows that the
    groups are large and distinct, not that there are gaps between them and the other models."""
    from sklearn.metrics import silhouette_samples

    need_one_data_set(study.pop)
    runs = need_both_depths(base(study.pop))
    need(runs.query("n_layers == 1 and weight_decay == 0"), "one-layer models without decay")
    rules = study.pop.task.listed_rules
    ruled = runs["rule"].isin(rules)
    sizes = runs["rule"].value_counts().reindex(rules, fill_value=0)
    runs["silhouette"] = 0.0
    if 1 < np.count_nonzero(sizes) < ruled.sum():
        outputs = study.pop.probabilities("ood").to_numpy()[ruled]
        runs.loc[ruled, "silhouette"] = silhouette_samples(outputs, runs["rule"][ruled])
    score = mean(runs["silhouette"][ruled]) if ruled.any() else 0.0
    listed = ", ".join(f"{size} {rule.upper()}" for rule, size in sizes.items())
    return Evidence(
        [
            Check(sizes.min() >= 3, f"the rarest rule has {sizes.min()} models", "3"),
            Check(ruled.mean() >= 0.5, f"{count(ruled)} models follow one of the rules", "half"),
            Check(score > 0.5, f"their silhouette by rule is {score:.2f}", "more than 0.5"),
        ],
        f"{listed}; silhouette {score:.2f}, leaving out the {(~ruled).sum()} that follow no rule",
        runs.assign(ruled=ruled),
        "share of models that follow one of the three rules",
        lambda t: mean(t.ruled),
        "silhouette",
        limits=SHARE,
    )


@claim(3, "Perfect EQUAL-COUNT is mostly shallow", "66 of 270: 61, 0 and 5 by depth", "6, 8")
def perfect_count_is_shallow(study: Study) -> Evidence:
    """Over half of the models with OOD accuracy 0 have one layer, and that outcome is more
    frequent with one layer than with more (p < 0.05)."""
    runs = need_both_depths(base(study.pop))
    t = Columns.of(runs := runs.assign(perfect=runs["ood_accuracy"] == 0))
    shallow, p = t.n_layers == 1, fisher(t.perfect, t.n_layers == 1)
    most = f"{count(shallow[t.perfect])} models at OOD accuracy 0 have one layer"
    rates = f"{mean(t.perfect[shallow]):.0%} of one-layer models end at 0, against "
    rates += f"{mean(t.perfect[~shallow]):.0%}"
    return Evidence(
        [
            Check(mean(shallow[t.perfect]) > 0.5, most, "over half"),
            significant(f"{rates} of deeper ones", share_gap(t.perfect, shallow) > 0, p),
        ],
        f"{count(t.perfect)}: {by_depth(runs, runs['perfect'])}",
        runs,
        "share at OOD accuracy 0, one layer minus deeper",
        lambda t: share_gap(t.perfect, t.n_layers == 1),
        "Fisher exact",
        p,
    )


@claim(
    4,
    "NESTED needs depth",
    "OOD >= 0.9: 0, 15 and 13 by depth; 2% of 2-layer below 0.2; 20 3-layer below 0.1",
    "8",
)
def nested_needs_depth(study: Study) -> Evidence:
    """No one-layer model reaches OOD accuracy 0.9, and deeper models do so more often
    (p < 0.05)."""
    # Fewer models could not show the published rates.
    runs = need_both_depths(base(study.pop), 3 * ENOUGH)
    t = Columns.of(runs := runs.assign(high=runs["ood_accuracy"] >= 0.9))
    p = fisher(t.high, t.n_layers > 1)
    lows = [
        f"{count(t.ood_accuracy[t.n_layers == depth] < limit)} {depth}-layer below {limit}"
        for depth, limit in ((2, 0.2), (3, 0.1))
        if depth in t.n_layers
    ]
    shallow, deeper = t.high[t.n_layers == 1], t.high[t.n_layers > 1]
    return Evidence(
        [
            Check(not shallow.any(), f"{count(shallow)} one-layer models reach 0.9 OOD", "none"),
            significant(f"{count(deeper)} deeper models reach it", True, p),
        ],
        "; ".join([f"OOD >= 0.9: {by_depth(runs, runs['high'])}", *lows]),
        runs,
        "share at OOD accuracy 0.9 or more, deeper minus one layer",
        lambda t: share_gap(t.high, t.n_layers > 1),
        "Fisher exact",
        p,
    )


@claim(5, "One layer with decay learns EQUAL-COUNT", "always", "2b")
def shallow_decay_counts(study: Study) -> Evidence:
    """Every one-layer model trained with decay has the rule `equal-count`."""
    runs = base(study.pop).query("n_layers == 1 and weight_decay > 0")
    need(runs, "one-layer models with decay", ENOUGH)
    runs = runs.assign(counts=runs["rule"] == "equal-count")
    return Evidence(
        [Check(runs["counts"].all(), f"{count(runs['counts'])} such models learn it", "all")],
        f"{count(runs['counts'])}; highest OOD accuracy {runs['ood_accuracy'].max():.3f}",
        runs,
        "share that learns EQUAL-COUNT",
        lambda t: mean(t.counts),
        limits=SHARE,
    )


@claim(6, "FIRST-SYMBOL needs one layer and no decay", "12 models, OOD near 0.55", "2")
def first_symbol_needs_no_decay(study: Study) -> Evidence:
    """Some model ends with the rule `first-symbol`, and every one that does has one layer and no
    decay."""
    runs = need_both_depths(base(study.pop))
    runs["home"] = (runs["n_layers"] == 1) & (runs["weight_decay"] == 0)
    runs["follows"] = runs["rule"] == "first-symbol"
    need(runs[runs["home"]], "one-layer models without decay", ENOUGH)
    need(runs.query("n_layers == 1 and weight_decay > 0"), "one-layer models with decay")
    t = Columns.of(runs)
    level = f"; mean OOD {mean(t.ood_accuracy[t.follows]):.2f}" if t.follows.any() else ""
    others = f"{count(t.follows[~t.home])} with more layers or with decay follow it"
    return Evidence(
        [
            Check(t.follows.any(), f"{t.follows.sum()} models end on FIRST-SYMBOL", "at least one"),
            Check(t.home[t.follows].all(), others, "none"),
        ],
        f"{count(t.follows[t.home])} such models, {count(t.follows[~t.home])} others{level}",
        runs,
        "share that follows FIRST-SYMBOL, one layer without decay minus the rest",
        lambda t: share_gap(t.follows, t.home),
        "Fisher exact",
        fisher(t.follows, t.home),
    )


def _tests_text(tests: pd.DataFrame) -> str:
    return "; ".join(
        f"depth {r.n_layers}: {r.mean_low:.2f} to {r.mean_high:.2f}, {p_text(r.p_value)}"
        for r in tests.itertuples()
    )


@claim(
    8,
    "Decay shifts OOD accuracy at each depth",
    "Mann-Whitney p << 0.01; up for 2 layers, down for 1 and 3",
    "2b",
)
def decay_shifts_accuracy(study: Study) -> Evidence:
    """With decay against without, OOD accuracy is lower at 1 and 3 layers and higher at 2, each
    with p < 0.01."""
    directions = {1: -1, 2: 1, 3: -1}
    runs = base(study.pop).query("n_layers <= 3")
    for depth in directions:
        level = runs[runs["n_layers"] == depth]
        need(level[level["weight_decay"] == 0], f"{depth}-layer models without decay")
        need(level[level["weight_decay"] > 0], f"{depth}-layer models with decay")
    tests = factor_tests(study.pop).query("factor == 'weight_decay' and n_layers <= 3")

    def weakest(t: Columns) -> float:
        levels = ((sign, t[t.n_layers == depth]) for depth, sign in directions.items())
        return np.min([s * rank_biserial(u.ood_accuracy, u.weight_decay > 0) for s, u in levels])

    return Evidence(
        [
            significant(
                f"at depth {r.n_layers} decay takes the mean from {r.mean_low:.2f} to "
                f"{r.mean_high:.2f}",
                directions[r.n_layers] * r.rank_biserial > 0,
                r.p_value,
                0.01,
            )
            for r in tests.itertuples()
        ],
        f"mean without to with decay, {_tests_text(tests)}",
        runs,
        "rank-biserial in the published direction, at the weakest depth",
        weakest,
        "Mann-Whitney U, weakest depth",
        tests["p_value"].max(),
    )


@claim(9, "Head count does not shift OOD accuracy", "all p > 0.05", "7")
def head_count_does_not(study: Study) -> Evidence:
    """At every depth, OOD accuracy with the most heads against the fewest has p > 0.05."""
    runs = base(study.pop)
    widths = runs.groupby("n_layers")["n_heads"]
    runs["wide"] = runs["n_heads"] > widths.transform("min")
    runs = runs[~runs["wide"] | (runs["n_heads"] == widths.transform("max"))]
    for depth, level in runs.groupby("n_layers"):
        need(level[~level["wide"]], f"{depth}-layer models with the fewest heads", ENOUGH)
        need(level[level["wide"]], f"{depth}-layer models with more heads", ENOUGH)
    tests = factor_tests(study.pop).query("factor == 'n_heads'")

    def average(t: Columns) -> float:
        levels = (t[t.n_layers == depth] for depth in np.unique(t.n_layers))
        return mean([rank_biserial(u.ood_accuracy, u.wide) for u in levels])

    top = next(tests.nsmallest(1, "p_value").itertuples())
    found = (
        f"the clearest shift is at depth {top.n_layers}, where more heads take the mean from "
        f"{top.mean_low:.2f} to {top.mean_high:.2f} ({p_text(top.p_value)})"
    )
    return Evidence(
        [Check(top.p_value > ALPHA, found, "p > 0.05")],
        f"mean with fewest to most heads, {_tests_text(tests)}",
        runs,
        "rank-biserial for more heads, averaged over depths",
        average,
        "Mann-Whitney U, strongest depth",
        tests["p_value"].min(),
    )


@claim(10, "Init and data order matter about equally", "similar ranges, three seeds of each", "10")
def seeds_matter_equally(study: Study) -> Evidence:
    """The mean range of OOD accuracy over three init seeds is between 2/3 and 3/2 of the mean
    range over three shuffle seeds."""
    if not shares_seeds(runs := study.pop.runs):
        raise NotTestable("needs init seeds crossed with shuffle seeds, and each run has its own")
    if min(seeds := (runs["init_seed"].nunique(), runs["shuffle_seed"].nunique())) < 3:
        raise NotTestable(
            "needs 3 init seeds and 3 shuffle seeds; there are {} and {}".format(*seeds)
        )
    pairs = seed_pairs(study.pop)
    pairs["init"] = pairs["varied"] == "init_seed"
    need(pairs[pairs["init"]], "pairs of runs that differ only in init", ENOUGH)
    need(pairs[~pairs["init"]], "pairs of runs that differ only in data order", ENOUGH)
    # The range of three numbers is 1.5 times the mean gap between two. Unlike ranges, gaps remain
    # when the interval leaves out one of three seeds.
    init, order = (1.5 * mean(pairs["gap"][which]) for which in (pairs["init"], ~pairs["init"]))
    found = f"OOD accuracy ranges by {init:.3f} over inits and by {order:.3f} over data orders"
    return Evidence(
        [Check(order * 2 / 3 <= init <= order * 3 / 2, found, "a ratio from 2/3 to 3/2")],
        f"mean range {init:.3f} over init seeds, {order:.3f} over shuffle seeds",
        pairs,
        "mean range, init minus data order",
        lambda t: 1.5 * share_gap(t.gap, t.init),
        "ratio of means",
        n_models=len(runs),
    )


@claim(12, "Converged LSTMs lean NESTED", "all above 60%", "6")
def lstms_lean_nested(study: Study) -> Evidence:
    """Every converged LSTM has OOD accuracy above 0.6. Converged means ID accuracy above 0.99 on
    at least 85% of the evaluations after the first 20,000 examples."""
    if study.lstm is None:
        raise NotTestable("needs a population of LSTMs, given as lstm= or --lstm")
    runs = need(converged_lstms(study.lstm), "converged LSTMs", 3)
    sample = "a sample: " if len(study.lstm) < FULL_LSTM_GRID else ""
    lowest = runs["ood_accuracy"].min()
    found = f"the lowest OOD accuracy of {len(runs)} converged LSTMs is {lowest:.3f}"
    return Evidence(
        [Check(lowest > 0.6, found, "more than 0.6")],
        f"{sample}{count(runs['ood_accuracy'] > 0.6)} converged LSTMs above 0.6, lowest "
        f"{runs['ood_accuracy'].min():.3f}; {len(study.lstm) - len(runs)} did not converge",
        runs,
        "mean OOD accuracy",
        lambda t: mean(t.ood_accuracy),
        limits=SHARE,
    )
