"""Claims about head types and what they predict."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from workbench.analysis.heads import role_changes
from workbench.analysis.intervals import SHARE, seed_interval
from workbench.analysis.stats import (
    Columns,
    fisher,
    mann_whitney,
    mean,
    mean_gap,
    rank_biserial,
    stratified_rank_biserial,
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
    hyphenated,
    medians_text,
    need,
    p_text,
    short_name,
    significant,
)

PUBLISHED_SUBTYPES = {"twin_matching": 0.81, "violation": 0.09, "both": 0.08, "neither": 0.02}
"""Of the models with an ID hierarchical head, the share that has each subtype."""
PUBLISHED_STOPPING = 0.23
"""The share of ID hierarchical heads that stop being hierarchical on OOD strings."""
PUBLISHED_SWITCHING = 0.25
"""The share of ID twin-matching heads that are violation heads on OOD strings."""
_SHARE_TOLERANCE = 0.15
"""A share replicates if it is this near to the published share."""
_MIN_PAIRS = FEWEST_RUNS**2
"""As many pairs as the fewest runs with a head and the fewest without would make."""
_SUBTYPES_IN_WORDS = {
    "twin_matching": "only twin-matching heads",
    "violation": "only violation heads",
    "both": "both subtypes",
    "neither": "neither subtype",
}


@dataclass(frozen=True)
class _Contrast:
    """A test of whether some models have higher OOD accuracy than the others."""

    check: Check
    p_value: float
    measured: str


def _contrast(runs: pd.DataFrame, flag_column: str, opening: str = "") -> _Contrast:
    """Test by Mann-Whitney whether the runs with `flag_column` true have higher OOD accuracy.

    The check's finding is `opening`, and then the two medians. Callers that never show the finding
    leave `opening` empty.
    """
    accuracy = runs["ood_accuracy"].to_numpy()
    has_flag = runs[flag_column].to_numpy(bool)
    p = mann_whitney(accuracy, has_flag)
    medians = f"{np.median(accuracy[has_flag]):.2f} against {np.median(accuracy[~has_flag]):.2f}"
    check = significant(
        f"{opening} {medians}", right_way=rank_biserial(accuracy, has_flag) > 0, p=p
    )
    return _Contrast(check, p, medians_text(accuracy, has_flag, number_format=".2f"))


def _near_published(share: float, published: float, what: str) -> Check:
    is_near = abs(share - published) <= _SHARE_TOLERANCE
    return Check(is_near, f"{share:.0%} {what}", needs=f"{published:.0%}, give or take 15 points")


def _tests_by_setting(runs: pd.DataFrame) -> list[str]:
    """The tests that the paper's Figure 16 names, in words. They are shown, and not judged."""
    summaries = []
    with_decay = runs[runs["weight_decay"] > 0]
    if has_both_kinds(with_decay["hierarchical"]):
        summaries.append(f"with decay: {_contrast(with_decay, 'hierarchical').measured}")
    is_higher_by_setting = {
        f"depth {depth} at decay {decay:g}": _contrast(setting, "hierarchical").check.holds
        for (depth, decay), setting in runs.groupby(["n_layers", "weight_decay"])
        if has_both_kinds(setting["hierarchical"])
    }
    if is_higher_by_setting:
        summary = f"significantly higher in {count(is_higher_by_setting.values())} settings"
        names = [name for name, is_higher in is_higher_by_setting.items() if is_higher]
        summaries.append(f"{summary} ({', '.join(names)})" if names else summary)
    return summaries


def _contrast_within_settings(runs: pd.DataFrame) -> _Contrast:
    """Compare models that have a hierarchical head only with others of equal depth and decay."""
    by_setting = runs.groupby(["n_layers", "weight_decay"])["hierarchical"]
    n_with = by_setting.sum()
    n_without = by_setting.size() - n_with
    n_pairs = (n_with * n_without).sum()
    if n_pairs < _MIN_PAIRS:
        raise NotTestable(
            f"needs {_MIN_PAIRS} same-setting pairs that differ in having such a head, and has "
            f"{n_pairs}"
        )

    def effect_and_p(rows: Columns) -> tuple[float, float]:
        return stratified_rank_biserial(rows.ood_accuracy, rows.hierarchical, rows.setting)

    runs = runs.assign(setting=by_setting.ngroup())
    effect, p = effect_and_p(Columns.of(runs))
    # A jackknife over seeds. Both ends are NaN if dropping some init seed leaves no pair.
    low, high = seed_interval(runs, lambda rows: effect_and_p(rows)[0])
    interval = "" if np.isnan(low) else f" [{low:.2f}, {high:.2f}]"
    finding = f"among models of equal depth and decay, such a head's rank-biserial is {effect:.2f}"
    measured = (
        f"pooled within settings, rank-biserial {effect:.2f}{interval} over {n_pairs} pairs, "
        f"{p_text(p)}"
    )
    return _Contrast(significant(finding, right_way=effect > 0, p=p), p, measured)


@claim(
    13,
    text="ID hierarchical heads predict OOD accuracy",
    published="overall, by depth, and within settings",
    figure="4b, 15, 16",
)
def id_heads_predict(study: Study) -> Evidence:
    """Among deeper models, those with an ID hierarchical head have higher OOD accuracy
    (p < 0.05), overall and at each depth that has 5 of each kind; and comparing only models of
    the same depth and decay, they are higher in most pairs (p < 0.05)."""
    runs = deep(study.id_typed_effects)
    need(runs[runs["hierarchical"]], "deeper models with an ID hierarchical head")
    need(runs[~runs["hierarchical"]], "deeper models without an ID hierarchical head")

    overall = _contrast(
        runs, "hierarchical", opening="median OOD accuracy with and without such a head is"
    )
    checks = [overall.check]
    summaries = [f"median with against without: {overall.measured}"]
    for depth, of_depth in runs.groupby("n_layers"):
        if has_both_kinds(of_depth["hierarchical"]):
            at_depth = _contrast(of_depth, "hierarchical", opening=f"at depth {depth} medians are")
            checks.append(at_depth.check)
            summaries.append(f"depth {depth}: {at_depth.measured}")
    within_settings = _contrast_within_settings(runs)
    checks.append(within_settings.check)
    summaries += [*_tests_by_setting(runs), within_settings.measured]
    return Evidence(
        checks=checks,
        measured="; ".join(summaries),
        table=runs,
        effect="rank-biserial of OOD accuracy, with against without",
        statistic=lambda rows: rank_biserial(rows.ood_accuracy, rows.hierarchical),
        test="Mann-Whitney U",
        p_value=overall.p_value,
    )


@claim(14, text="No hierarchical head is in a first layer", published="none", figure="text 4.2")
def none_in_first_layer(study: Study) -> Evidence:
    """No first-layer head is hierarchical on ID strings."""
    need(study.id_typed_effects.query("hierarchical"), "models with an ID hierarchical head")
    heads = role_changes(study.pop).query("layer == 0")
    is_hierarchical = heads["id_hierarchical"]
    finding = f"{count(is_hierarchical)} first-layer heads are hierarchical"
    return Evidence(
        checks=[Check(not is_hierarchical.any(), finding, needs="none")],
        measured=(
            f"{count(is_hierarchical)} first-layer heads on ID strings; "
            f"{heads['ood_hierarchical'].sum()} on OOD strings"
        ),
        table=heads,
        effect="share of first-layer heads that are hierarchical",
        statistic=lambda rows: mean(rows.id_hierarchical),
        limits=SHARE,
    )


@claim(
    15,
    text="Subtypes among models with ID hierarchical heads",
    published="twin 81%, violation 9%, both 8%, neither 2%",
    figure="text 4.1.2",
)
def subtype_shares(study: Study) -> Evidence:
    """Each of the four shares is within 15 points of the published one."""
    runs = need(
        study.id_typed_effects.query("hierarchical"),
        "models with an ID hierarchical head",
        least=ENOUGH,
    )
    shares = {subtype: mean(runs["subtype"] == subtype) for subtype in PUBLISHED_SUBTYPES}
    return Evidence(
        checks=[
            _near_published(shares[subtype], published, f"have {_SUBTYPES_IN_WORDS[subtype]}")
            for subtype, published in PUBLISHED_SUBTYPES.items()
        ],
        measured=", ".join(f"{short_name(name)} {share:.0%}" for name, share in shares.items()),
        table=runs,
        effect="share with twin-matching heads only",
        statistic=lambda rows: mean(rows.twin_matching & ~rows.violation),
        limits=SHARE,
    )


@claim(
    16,
    text="Heads change role OOD",
    published=(
        "23% stop being hierarchical; 25% of twin heads become violation heads; none the other way"
    ),
    figure="text 4.1.2, 4.2",
)
def roles_change(study: Study) -> Evidence:
    """Both shares are within 15 points of the published ones, and no ID violation head favours
    non-violations on OOD strings."""
    heads = role_changes(study.pop).query("id_hierarchical")
    twin_heads = need(heads[heads["id_twin_matching"]], "ID twin-matching heads", least=ENOUGH)
    stops = ~heads["ood_hierarchical"]
    switches = twin_heads["ood_violation"]
    switches_back = heads.loc[heads["id_violation"], "ood_non_violation"]

    stopping = "of hierarchical heads stop being so on OOD strings"
    switching = "of twin-matching heads become violation heads"
    switching_back = f"{count(switches_back)} violation heads turn to non-violations"
    return Evidence(
        checks=[
            _near_published(mean(stops), PUBLISHED_STOPPING, stopping),
            _near_published(mean(switches), PUBLISHED_SWITCHING, switching),
            Check(not switches_back.any(), switching_back, needs="none"),
        ],
        measured=(
            f"{mean(stops):.0%} stop ({count(stops)}); {mean(switches):.0%} of twin heads become "
            f"violation heads ({count(switches)}); {count(switches_back)} the other way"
        ),
        table=heads,
        effect="share of ID twin-matching heads that are violation heads OOD",
        statistic=lambda rows: mean(rows.ood_violation[rows.id_twin_matching]),
        limits=SHARE,
    )


@claim(
    17,
    text="OOD hierarchical heads predict it too",
    published="both subtypes alike",
    figure="14, W2",
)
def ood_heads_predict(study: Study) -> Evidence:
    """Deeper models with an OOD violation head, and those with an OOD twin-matching head, each
    have higher OOD accuracy than those with no OOD hierarchical head (p < 0.05)."""
    runs = deep(study.ood_typed_effects)
    need(runs[~runs["hierarchical"]], "deeper models without an OOD hierarchical head")
    contrasts = {}
    for subtype in "violation", "twin_matching":
        need(runs[runs[subtype]], f"deeper models with an OOD {hyphenated(subtype)} head")
        compared = runs[runs[subtype] | ~runs["hierarchical"]]
        opening = f"with a {hyphenated(subtype)} head, median OOD accuracy is"
        contrasts[subtype] = _contrast(compared, subtype, opening=opening)
    summaries = [f"{short_name(subtype)}: {each.measured}" for subtype, each in contrasts.items()]
    return Evidence(
        checks=[contrast.check for contrast in contrasts.values()],
        measured=f"median against models with no OOD hierarchical head, {'; '.join(summaries)}",
        table=runs,
        effect="rank-biserial of OOD accuracy, with an OOD hierarchical head against without",
        statistic=lambda rows: rank_biserial(rows.ood_accuracy, rows.hierarchical),
        test="Mann-Whitney U, weaker subtype",
        p_value=max(contrast.p_value for contrast in contrasts.values()),
    )


def _workshop_twins_by_decay(study: Study) -> str:
    """In words, how many deeper models have a twin-matching head, with decay and without.

    What is counted is the workshop paper's counterpart: a non-violation head in the last layer. The
    text ends with the p of Fisher's test.
    """
    runs = Columns.of(deep(study.last_layer_effects))
    has_head = runs.non_violation
    has_decay = runs.weight_decay > 0
    counts = f"{count(has_head[has_decay])} against {count(has_head[runs.weight_decay == 0])}"
    return f"{counts}, {p_text(fisher(has_head, has_decay))}"


@claim(
    18,
    text="Decay promotes twin-matching heads",
    published="more frequent with decay",
    figure="13, W4",
)
def decay_promotes_twins(study: Study) -> Evidence:
    """Among deeper models, an OOD twin-matching head is more frequent with decay than without
    (p < 0.05)."""
    runs = deep(study.ood_typed_effects)
    need(runs[runs["weight_decay"] == 0], "deeper models without decay")
    need(runs[runs["weight_decay"] > 0], "deeper models with decay")
    has_twin = runs["twin_matching"].to_numpy()
    has_decay = runs["weight_decay"].to_numpy() > 0
    p = fisher(has_twin, has_decay)
    finding = (
        f"{count(has_twin[has_decay])} deeper models with decay have one, against "
        f"{count(has_twin[~has_decay])} without"
    )
    with_decay = runs[has_decay]
    without_decay = runs[~has_decay]
    return Evidence(
        checks=[significant(finding, right_way=mean_gap(has_twin, has_decay) > 0, p=p)],
        measured=(
            f"with decay, {by_depth(with_decay, with_decay['twin_matching'])}; "
            f"without, {by_depth(without_decay, without_decay['twin_matching'])}; "
            f"workshop convention: {_workshop_twins_by_decay(study)}"
        ),
        table=runs,
        effect="share with such a head, with decay minus without",
        statistic=lambda rows: mean_gap(rows.twin_matching, rows.weight_decay > 0),
        test="Fisher exact",
        p_value=p,
    )


@claim(
    25,
    text="Bracket heads go with FIRST-SYMBOL",
    published="stated without a figure",
    figure="W text B.2",
)
def bracket_heads_and_first_symbol(study: Study) -> Evidence:
    """Among one-layer models without decay, an open or close head (workshop convention) is more
    frequent in those that follow FIRST-SYMBOL (p < 0.05)."""
    runs = study.last_layer_effects.query("n_layers == 1 and weight_decay == 0")
    follows = (runs["rule"] == "first-symbol").to_numpy(bool)
    need(runs[follows], "FIRST-SYMBOL models with one layer and no decay")
    need(runs[~follows], "other models with one layer and no decay")
    has_head = runs["has_bracket_head"].to_numpy()
    p = fisher(has_head, follows)
    finding = (
        f"{count(has_head[follows])} FIRST-SYMBOL models have one, and "
        f"{count(has_head[~follows])} others"
    )
    return Evidence(
        checks=[significant(finding, right_way=mean_gap(has_head, follows) > 0, p=p)],
        measured=finding,
        table=runs.assign(follows=follows),
        effect="share with a bracket head, FIRST-SYMBOL minus the others",
        statistic=lambda rows: mean_gap(rows.has_bracket_head, rows.follows),
        test="Fisher exact",
        p_value=p,
    )
