"""Claims about head types and what they predict."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from workbench.analysis.heads import role_changes
from workbench.analysis.intervals import SHARE, seed_interval
from workbench.analysis.stats import (
    Columns,
    fisher,
    mann_whitney,
    mean,
    rank_biserial,
    share_gap,
    stratified,
)
from workbench.data.criteria import FEWEST_RUNS
from workbench.papers.claims.base import (
    ENOUGH,
    Check,
    Evidence,
    NotTestable,
    Study,
    by_depth,
    claim,
    count,
    deep,
    has_both_kinds,
    medians_text,
    need,
    p_text,
    significant,
)

PUBLISHED_SUBTYPES = {"twin_matching": 0.81, "violation": 0.09, "both": 0.08, "neither": 0.02}
PUBLISHED_ROLES = (0.23, 0.25)
"""The shares of heads that stop being hierarchical OOD, and of twins that turn to violations."""
_SUBTYPES = {"twin_matching": "only twin-matching heads", "violation": "only violation heads"}
_SUBTYPES |= {"both": "both subtypes", "neither": "neither subtype"}


def _contrast(runs: pd.DataFrame, flag: str, lead: str = "") -> tuple[Check, float, str]:
    """Whether models with the flag have higher OOD accuracy, the p-value, and the figures."""
    values, has = runs["ood_accuracy"].to_numpy(), runs[flag].to_numpy(bool)
    p = mann_whitney(values, has)
    found = f"{lead} {np.median(values[has]):.2f} against {np.median(values[~has]):.2f}"
    higher = significant(found, rank_biserial(values, has) > 0, p)
    return higher, p, medians_text(values, has, ".2f")


def _near(share: float, published: float, what: str) -> Check:
    needs = f"{published:.0%}, give or take 15 points"
    return Check(abs(share - published) <= 0.15, f"{share:.0%} {what}", needs)


def _higher_by_setting(runs: pd.DataFrame) -> Iterator[str]:
    """The tests that Figure 16 names, and their like. They are shown, and not judged."""
    decayed = runs[runs["weight_decay"] > 0]
    if has_both_kinds(decayed["hierarchical"]):
        yield f"with decay: {_contrast(decayed, 'hierarchical')[2]}"
    higher = {
        f"depth {depth} at decay {decay:g}": _contrast(setting, "hierarchical")[0].holds
        for (depth, decay), setting in runs.groupby(["n_layers", "weight_decay"])
        if has_both_kinds(setting["hierarchical"])
    }
    if higher:
        names = ", ".join(name for name in higher if higher[name])
        which = f" ({names})" if names else ""
        yield f"significantly higher in {count(higher.values())} settings{which}"


@claim(
    13,
    "ID hierarchical heads predict OOD accuracy",
    "overall, by depth, and within settings",
    "4b, 15, 16",
)
def id_heads_predict(study: Study) -> Evidence:
    """Among deeper models, those with an ID hierarchical head have higher OOD accuracy
    (p < 0.05), overall and at each depth that has 5 of each kind; and comparing only models of
    the same depth and decay, they are higher in most pairs (p < 0.05)."""
    runs = deep(study.id_typed)
    need(runs[runs["hierarchical"]], "deeper models with an ID hierarchical head")
    need(runs[~runs["hierarchical"]], "deeper models without an ID hierarchical head")
    lead = "median OOD accuracy with and without such a head is"
    overall, p, text = _contrast(runs, "hierarchical", lead)
    checks = [overall]
    parts = [f"median with against without: {text}"]
    for depth, level in runs.groupby("n_layers"):
        if has_both_kinds(level["hierarchical"]):
            higher, _, text = _contrast(level, "hierarchical", f"at depth {depth} medians are")
            checks.append(higher)
            parts.append(f"depth {depth}: {text}")
    settings = runs.groupby(["n_layers", "weight_decay"])["hierarchical"]
    runs = runs.assign(setting=settings.ngroup())
    if (pairs := (settings.sum() * (settings.size() - settings.sum())).sum()) < FEWEST_RUNS**2:
        raise NotTestable(
            f"needs {FEWEST_RUNS**2} same-setting pairs that differ in having one, and has {pairs}"
        )

    def within_settings(t: Columns) -> tuple[float, float]:
        return stratified(t.ood_accuracy, t.hierarchical, t.setting)

    within, p_within = within_settings(Columns.of(runs))
    low, high = seed_interval(runs, lambda t: within_settings(t)[0])
    ends = "" if np.isnan(low) else f" [{low:.2f}, {high:.2f}]"
    parts += [
        *_higher_by_setting(runs),
        f"pooled within settings, rank-biserial {within:.2f}{ends} over {pairs} pairs, "
        f"{p_text(p_within)}",
    ]
    found = f"among models of equal depth and decay, such a head's rank-biserial is {within:.2f}"
    return Evidence(
        [*checks, significant(found, within > 0, p_within)],
        "; ".join(parts),
        runs,
        "rank-biserial of OOD accuracy, with against without",
        lambda t: rank_biserial(t.ood_accuracy, t.hierarchical),
        "Mann-Whitney U",
        p,
    )


@claim(14, "No hierarchical head is in a first layer", "none", "text 4.2")
def none_in_first_layer(study: Study) -> Evidence:
    """No first-layer head is hierarchical on ID strings."""
    need(study.id_typed.query("hierarchical"), "models with an ID hierarchical head")
    first = role_changes(study.pop).query("layer == 0")
    found = f"{count(first['id_hierarchical'])} first-layer heads are hierarchical"
    return Evidence(
        [Check(not first["id_hierarchical"].any(), found, "none")],
        f"{count(first['id_hierarchical'])} first-layer heads on ID strings; "
        f"{first['ood_hierarchical'].sum()} on OOD strings",
        first,
        "share of first-layer heads that are hierarchical",
        lambda t: mean(t.id_hierarchical),
        limits=SHARE,
    )


@claim(
    15,
    "Subtypes among models with ID hierarchical heads",
    "twin 81%, violation 9%, both 8%, neither 2%",
    "text 4.1.2",
)
def subtype_shares(study: Study) -> Evidence:
    """Each of the four shares is within 15 points of the published one."""
    runs = need(study.id_typed.query("hierarchical"), "models with an ID hierarchical head", ENOUGH)
    shares = {name: mean(runs["subtype"] == name) for name in PUBLISHED_SUBTYPES}
    return Evidence(
        [
            _near(shares[name], share, f"have {_SUBTYPES[name]}")
            for name, share in PUBLISHED_SUBTYPES.items()
        ],
        ", ".join(f"{name.split('_')[0]} {share:.0%}" for name, share in shares.items()),
        runs,
        "share with twin-matching heads only",
        lambda t: mean(t.twin_matching & ~t.violation),
        limits=SHARE,
    )


@claim(
    16,
    "Heads change role OOD",
    "23% stop being hierarchical; 25% of twin heads become violation heads; none the other way",
    "text 4.1.2, 4.2",
)
def roles_change(study: Study) -> Evidence:
    """Both shares are within 15 points of the published ones, and no ID violation head favours
    non-violations on OOD strings."""
    heads = role_changes(study.pop).query("id_hierarchical")
    need(heads[heads["id_twin_matching"]], "ID twin-matching heads", ENOUGH)
    t = Columns.of(heads)
    stop, switch = ~t.ood_hierarchical, t.ood_violation[t.id_twin_matching]
    back = t.ood_non_violation[t.id_violation]
    return Evidence(
        [
            _near(
                mean(stop), PUBLISHED_ROLES[0], "of hierarchical heads stop being so on OOD strings"
            ),
            _near(
                mean(switch), PUBLISHED_ROLES[1], "of twin-matching heads become violation heads"
            ),
            Check(not back.any(), f"{count(back)} violation heads turn to non-violations", "none"),
        ],
        f"{mean(stop):.0%} stop ({count(stop)}); {mean(switch):.0%} of twin heads become "
        f"violation heads ({count(switch)}); {count(back)} the other way",
        heads,
        "share of ID twin-matching heads that are violation heads OOD",
        lambda t: mean(t.ood_violation[t.id_twin_matching]),
        limits=SHARE,
    )


@claim(17, "OOD hierarchical heads predict it too", "both subtypes alike", "14, W2")
def ood_heads_predict(study: Study) -> Evidence:
    """Deeper models with an OOD violation head, and those with an OOD twin-matching head, each
    have higher OOD accuracy than those with no OOD hierarchical head (p < 0.05)."""
    runs = deep(study.ood_typed)
    need(runs[~runs["hierarchical"]], "deeper models without an OOD hierarchical head")
    results = {}
    for name in "violation", "twin_matching":
        need(runs[runs[name]], f"deeper models with an OOD {name.replace('_', '-')} head")
        lead = f"with a {name.replace('_', '-')} head, median OOD accuracy is"
        results[name] = _contrast(runs[runs[name] | ~runs["hierarchical"]], name, lead)
    return Evidence(
        [higher for higher, _, _ in results.values()],
        "median against models with no OOD hierarchical head, "
        + "; ".join(f"{name.split('_')[0]}: {r[2]}" for name, r in results.items()),
        runs,
        "rank-biserial of OOD accuracy, with an OOD hierarchical head against without",
        lambda t: rank_biserial(t.ood_accuracy, t.hierarchical),
        "Mann-Whitney U, weaker subtype",
        max(p for _, p, _ in results.values()),
    )


@claim(18, "Decay promotes twin-matching heads", "more frequent with decay", "13, W4")
def decay_promotes_twins(study: Study) -> Evidence:
    """Among deeper models, an OOD twin-matching head is more frequent with decay than without
    (p < 0.05)."""
    runs = deep(study.ood_typed)
    need(runs[runs["weight_decay"] == 0], "deeper models without decay")
    need(runs[runs["weight_decay"] > 0], "deeper models with decay")
    t, w = Columns.of(runs), Columns.of(deep(study.workshop))
    decayed = t.weight_decay > 0
    p = fisher(t.twin_matching, decayed)
    found = (
        f"{count(t.twin_matching[decayed])} deeper models with decay have one, against "
        f"{count(t.twin_matching[~decayed])} without"
    )
    return Evidence(
        [significant(found, share_gap(t.twin_matching, decayed) > 0, p)],
        f"with decay, {by_depth(runs[decayed], runs['twin_matching'][decayed])}; "
        f"without, {by_depth(runs[~decayed], runs['twin_matching'][~decayed])}; "
        f"workshop convention: {count(w.non_violation[w.weight_decay > 0])} against "
        f"{count(w.non_violation[w.weight_decay == 0])}, "
        f"{p_text(fisher(w.non_violation, w.weight_decay > 0))}",
        runs,
        "share with such a head, with decay minus without",
        lambda t: share_gap(t.twin_matching, t.weight_decay > 0),
        "Fisher exact",
        p,
    )


@claim(25, "Bracket heads go with FIRST-SYMBOL", "stated without a figure", "W text B.2")
def bracket_heads_and_first_symbol(study: Study) -> Evidence:
    """Among one-layer models without decay, an open or close head (workshop convention) is more
    frequent in those that follow FIRST-SYMBOL (p < 0.05)."""
    runs = study.workshop.query("n_layers == 1 and weight_decay == 0")
    runs = runs.assign(follows=runs["rule"] == "first-symbol")
    need(runs[runs["follows"]], "FIRST-SYMBOL models with one layer and no decay")
    need(runs[~runs["follows"]], "other models with one layer and no decay")
    t = Columns.of(runs)
    p = fisher(t.bracket, t.follows)
    found = (
        f"{count(t.bracket[t.follows])} FIRST-SYMBOL models have one, and "
        f"{count(t.bracket[~t.follows])} others"
    )
    return Evidence(
        [significant(found, share_gap(t.bracket, t.follows) > 0, p)],
        found,
        runs,
        "share with a bracket head, FIRST-SYMBOL minus the others",
        lambda t: share_gap(t.bracket, t.follows),
        "Fisher exact",
        p,
    )
