"""What happens during training."""

import numpy as np
import pandas as pd

from workbench.analysis.heads import ID_TYPED, Convention, chosen_type, in_last_layer, own_heads
from workbench.analysis.runs import base
from workbench.analysis.stats import Mask
from workbench.data.criteria import CONVERGED, FOLLOWS, FOLLOWS_LATER_RULE, is_imbalanced
from workbench.data.head_types import HeadType
from workbench.data.task import Task, agreement_column
from workbench.errors import WorkbenchError
from workbench.population.population import Population

LATEST_SETTLING = 0.975
"""OOD behaviour counts as settled only if that happens within this share of the run."""
FULL_LSTM_GRID = 180
"""The authors' number of LSTMs. A smaller population is shown as a sample."""
BAND = 0.01
"""Half the width of the paper's band of accuracies that look like a shortcut's."""
DENSE = 20
"""A run with fewer evaluations than this is forgiven no failure by `holds_from`."""
_LSTM_WARM_UP = 20_000
"""The authors judge an LSTM only by its evaluations after this many examples."""
_LSTM_CONVERGED_SHARE = 0.85
"""They call an LSTM converged if it has the task right at this share of those evaluations."""


def trajectories(pop: Population) -> pd.DataFrame:
    """A row per run and evaluation, with its `id_accuracy` and `ood_accuracy`.

    For each rule after the second, `RULE_agreement` is the share of OOD judgments that agree with
    that rule. An OOD set that was added after training has values for the final model only.
    """
    keys = ["run_id", "examples_seen"]
    curves = pop.curves
    on_id = curves.loc[curves["split"] == "id", [*keys, "accuracy"]].reset_index(drop=True)
    on_id = on_id.rename(columns={"accuracy": "id_accuracy"})
    if not pop.has_ood:
        return on_id
    agreements = [agreement_column(rule) for rule in pop.task.later_rules]
    on_ood = curves.loc[curves["split"] == "ood", [*keys, "accuracy", *agreements]]
    on_ood = on_ood.rename(columns={"accuracy": "ood_accuracy"})
    return on_id.merge(on_ood, how="left", on=keys)


def holds_from(times: np.ndarray, holds: Mask, forgiven: int = 1) -> float:
    """The first time at which a condition holds, and after which it fails at most `forgiven` times.

    It is NaN if there is no such time. With fewer than `DENSE` times, no failure is forgiven. The
    paper asks for "over 99% of the rest of the run", with ten times as many evaluations.
    """
    allowed_failures = forgiven if len(times) >= DENSE else 0
    n_failures_from_here = np.cumsum(~holds[::-1])[::-1]
    candidates = times[holds & (n_failures_from_here <= allowed_failures)]
    return float(candidates[0]) if len(candidates) else np.nan


def _settling(
    task: Task, times: np.ndarray, ood_accuracy: np.ndarray, forgiven: int
) -> tuple[float, str]:
    """When one run's OOD accuracy settles, and on which of the task's first two rules.

    The result is NaN and "unsettled" if the run never settles, settles only at its very end, or
    has fewer than two OOD measurements.
    """
    unsettled = (np.nan, "unsettled")
    if np.isfinite(ood_accuracy).sum() < 2:
        return unsettled
    follows_by_rule = {
        task.second_rule: ood_accuracy <= round(1 - FOLLOWS, 9),
        task.first_rule: ood_accuracy >= FOLLOWS,
    }
    settlings = []
    for rule, follows in follows_by_rule.items():
        time = holds_from(times, follows, forgiven)
        if time <= LATEST_SETTLING * times[-1]:  # False if the time is NaN.
            settlings.append((time, rule))
    # Forgiven failures can let both rules count as settled. The later time then wins.
    return max(settlings, default=unsettled)


def convergence_times(pop: Population, forgiven: int = 1) -> pd.DataFrame:
    """A row per run, with how many examples it took to learn the task and to settle on a rule.

    From `id_converged` on, ID accuracy stays at `pop.learned_bar` or more. From `ood_settled` on,
    OOD accuracy stays at most 0.2 or at least 0.8, and `settled_rule` names that rule. "Stays"
    allows `forgiven` later evaluations to fail, in a run that has 20 or more. Settling in the last
    2.5% of a run does not count. Where one class has most of the strings, plain accuracy can pass
    the bar by chance, so `id_converged` is given only for the runs that `runs.learned` accepts.

    A time is NaN if its condition never comes to stay. It is also NaN where there is no history:
    for a model that was trained elsewhere, or on an OOD set that was added later.
    """
    bar = pop.learned_bar
    task = pop.task
    steps = trajectories(pop)
    # With no OOD set, `reindex` adds a column of NaN, on which no run settles.
    curves = steps.reindex(columns=["examples_seen", "id_accuracy", "ood_accuracy"]).to_numpy(float)
    rows = []
    for run_id, row_numbers in steps.groupby("run_id", sort=False).indices.items():
        times, id_accuracy, ood_accuracy = curves[row_numbers].T
        converged = holds_from(times, id_accuracy >= bar, forgiven) if len(times) > 1 else np.nan
        settled, rule = _settling(task, times, ood_accuracy, forgiven)
        rows.append((run_id, converged, settled, rule))
    table = pd.DataFrame(rows, columns=["run_id", "id_converged", "ood_settled", "settled_rule"])
    if is_imbalanced(pop.sources[0].data.id):
        is_learned = table["run_id"].map(pop.runs.set_index("run_id")["learned"]).astype(bool)
        table["id_converged"] = table["id_converged"].where(is_learned)
    if not pop.has_ood:
        table = table[["run_id", "id_converged"]]
    return base(pop).merge(table.astype({"run_id": str}), on="run_id")


def converged_lstms(pop: Population) -> pd.DataFrame:
    """The runs with ID accuracy above 0.99 on at least 85% of evaluations after 20,000 examples."""
    steps = trajectories(pop)
    late = steps[steps["examples_seen"] > _LSTM_WARM_UP]
    share_converged = (late["id_accuracy"] > CONVERGED).groupby(late["run_id"]).mean()
    runs = base(pop)
    return runs[runs["run_id"].map(share_converged) >= _LSTM_CONVERGED_SHARE]


def _scorings(pop: Population, head_type: str, convention: Convention) -> pd.DataFrame:
    """A row per run and scored checkpoint, in order of time.

    `has_head` says whether any trained head has the type at that checkpoint, by this convention.
    """
    heads = own_heads(pop, convention.split, final=False)
    if convention.last_layer:
        heads = heads[in_last_layer(heads)]
    best_score = heads.groupby(["run_id", "examples_seen"])[head_type].max().dropna()
    return (best_score >= convention.threshold).rename("has_head").reset_index()


def _ending_with_head(scorings: pd.DataFrame) -> pd.Series:
    """The ids of the runs that have the head at the last of these scorings."""
    return scorings.drop_duplicates("run_id", keep="last").query("has_head")["run_id"]


def head_emergence(
    pop: Population, head_type: str | HeadType | None = None, convention: Convention = ID_TYPED
) -> pd.DataFrame:
    """`convergence_times`, and when each run first has a head of the type.

    `appears` is the first scored checkpoint with such a head. `absent_at` is the scored checkpoint
    before, or 0 if there is none, so the head arose between the two. Both are NaN for a run that
    never has such a head, or has no history. `kept` says whether the final model has such a head.
    `there_first` says whether the last scoring up to `ood_settled` found such a head, and is False
    for a run that never settles.
    """
    name = chosen_type(pop, head_type)
    if name not in pop.task.type_names:
        raise WorkbenchError(f"Only final models are scored for {name!r}: it has no history.")
    convention.check(pop)
    scorings = _scorings(pop, name, convention)
    scorings["absent_at"] = scorings.groupby("run_id")["examples_seen"].shift(fill_value=0)

    # A model trained elsewhere has one scoring, at 0 examples, which dates nothing.
    has_history = scorings.groupby("run_id")["examples_seen"].transform("max") > 0
    first_seen = scorings[scorings["has_head"] & has_history].drop_duplicates("run_id")
    first_seen = first_seen.drop(columns="has_head").rename(columns={"examples_seen": "appears"})
    table = convergence_times(pop).merge(first_seen, on="run_id", how="left")
    table["kept"] = table["run_id"].isin(_ending_with_head(scorings))
    if pop.has_ood:
        with_settling = scorings.merge(table[["run_id", "ood_settled"]])
        until_settled = with_settling.query("examples_seen <= ood_settled")
        table["there_first"] = table["run_id"].isin(_ending_with_head(until_settled))
    return table


def rule_accuracy(pop: Population, rule: str) -> float:
    """The OOD accuracy that following a rule gives on this population's strings.

    A data set has no rules, only names for the two ends of the scale: `first_rule` gives 1, and any
    other name 0.
    """
    pop.require_ood("A rule's accuracy")
    if not pop.task.has_rules:
        return float(rule == pop.task.first_rule)
    return float(np.mean(pop.task.labels(rule, pop.data.ood) == pop.data.ood.labels))


def in_band(pop: Population, ood_accuracy: pd.Series, rule: str) -> pd.Series:
    """Whether each OOD accuracy is within `BAND` of the accuracy that this rule gives."""
    return (ood_accuracy - rule_accuracy(pop, rule)).abs().round(9) <= BAND


def first_symbol_phases(pop: Population, rule: str = "first-symbol") -> pd.DataFrame:
    """How many evaluations of each run follow a shortcut, one of the rules after the second.

    `n_following` counts the evaluations at which the run has learned the task and 95% of its OOD
    judgments agree with the rule. `first_seen` and `last_seen` date the first and last of these.
    `n_in_band` goes by OOD accuracy instead of judgments, as the paper had to, and
    `n_following_early` drops the demand on ID accuracy. A run has no row if any of its evaluations
    lacks an OOD accuracy, as on an OOD set that was added after training.
    """
    if rule not in pop.task.later_rules:
        raise WorkbenchError(f"{rule!r} is not a later rule of the task {pop.task.name!r}.")
    pop.require_ood("Following a rule")
    steps = trajectories(pop)
    has_ood_history = steps["ood_accuracy"].notna().groupby(steps["run_id"]).transform("all")
    steps = steps[has_ood_history]
    has_learned = steps["id_accuracy"] >= pop.learned_bar
    agrees = steps[agreement_column(rule)] >= FOLLOWS_LATER_RULE
    steps = steps.assign(
        following=has_learned & agrees,
        in_band=has_learned & in_band(pop, steps["ood_accuracy"], rule),
        agrees=agrees,
        following_at=steps["examples_seen"].where(has_learned & agrees),
    )
    counts = steps.groupby("run_id", as_index=False).agg(
        n_following=("following", "sum"),
        first_seen=("following_at", "min"),
        last_seen=("following_at", "max"),
        n_in_band=("in_band", "sum"),
        n_following_early=("agrees", "sum"),
    )
    return base(pop).merge(counts, on="run_id")
