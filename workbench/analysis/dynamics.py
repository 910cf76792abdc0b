"""What happens during training."""

import numpy as np
import pandas as pd

from workbench.analysis.heads import ID_TYPED, Convention, chosen_type, own_heads
from workbench.analysis.runs import base
from workbench.data.criteria import CONVERGED, FOLLOWS, FOLLOWS_LATER_RULE
from workbench.data.head_types import HeadType
from workbench.data.task import agreement_column
from workbench.errors import WorkbenchError
from workbench.population.population import Population

LATEST_SETTLING = 0.975
"""OOD behaviour counts as settled only if that happens within this share of the run."""
FULL_LSTM_GRID = 180
"""The authors' number of LSTMs. A smaller population is shown as a sample."""
BAND = 0.01
"""Half the width of the paper's band of accuracies that look like a shortcut's."""
DENSE = 20
"""With fewer evaluations than this, no failing one is forgiven."""


def trajectories(pop: Population) -> pd.DataFrame:
    """A row per run and evaluation: `id_accuracy`, `ood_accuracy`, and the share of OOD judgments
    that agree with each rule after the second, as `RULE_agreement`.

    An OOD set that was added after training has values for the final model only.
    """
    keys, curves = ["run_id", "examples_seen"], pop.curves
    table = curves.loc[curves["split"] == "id", [*keys, "accuracy"]].reset_index(drop=True)
    if pop.has_ood:
        later = map(agreement_column, pop.task.later_rules)
        on_ood = curves.loc[curves["split"] == "ood", [*keys, "accuracy", *later]]
        table = table.merge(on_ood.rename(columns={"accuracy": "ood_accuracy"}), "left", keys)
    return table.rename(columns={"accuracy": "id_accuracy"})


def holds_from(times: np.ndarray, holds: np.ndarray, forgiven: int = 1) -> float:
    """The first time at which a condition holds and later fails at most `forgiven` times; or NaN.

    The paper asks for "over 99% of the rest of the run", with ten times as many evaluations.
    """
    later_failures = np.cumsum(~holds[::-1])[::-1]
    candidates = times[holds & (later_failures <= (forgiven if len(times) >= DENSE else 0))]
    return float(candidates[0]) if len(candidates) else np.nan


def convergence_times(pop: Population, forgiven: int = 1) -> pd.DataFrame:
    """Examples seen until ID accuracy stays at `pop.learned_bar` (`id_converged`), and until OOD
    accuracy stays at most 0.2 or at least 0.8 (`ood_settled`, with `settled_rule`).

    "Stays" allows `forgiven` later evaluations to fail. A time is NaN if that never happens, or if
    there is no history: of a model that was given, or on an OOD set that was added later.
    """
    rows, bar, task, steps = [], pop.learned_bar, pop.task, trajectories(pop)
    curves = steps.reindex(columns=["examples_seen", "id_accuracy", "ood_accuracy"]).to_numpy(float)
    for run_id, places in steps.groupby("run_id", sort=False).indices.items():
        times, on_id, ood = curves[places].T
        converged = holds_from(times, on_id >= bar, forgiven) if len(times) > 1 else np.nan
        options = {}
        if np.isfinite(ood).sum() > 1:
            options[task.second_rule] = holds_from(times, ood <= round(1 - FOLLOWS, 9), forgiven)
            options[task.first_rule] = holds_from(times, ood >= FOLLOWS, forgiven)
        in_time = [(t, rule) for rule, t in options.items() if t <= LATEST_SETTLING * times[-1]]
        rows.append((run_id, converged, *max(in_time, default=(np.nan, "unsettled"))))
    table = pd.DataFrame(rows, columns=["run_id", "id_converged", "ood_settled", "settled_rule"])
    table = table if pop.has_ood else table[["run_id", "id_converged"]]
    return base(pop).merge(table.astype({"run_id": str}), on="run_id")


def converged_lstms(pop: Population) -> pd.DataFrame:
    """The runs with ID accuracy above 0.99 on at least 85% of evaluations after 20,000 examples."""
    late = trajectories(pop).query("examples_seen > 20_000")
    share = (late["id_accuracy"] > CONVERGED).groupby(late["run_id"]).mean()
    runs = base(pop)
    return runs[runs["run_id"].map(share) >= 0.85]


def head_emergence(
    pop: Population, head_type: str | HeadType | None = None, convention: Convention = ID_TYPED
) -> pd.DataFrame:
    """`convergence_times`, and the first scored checkpoint with a head of the type (`appears`).

    The head arose after `absent_at`, the scoring before. `kept` says if the final model has one,
    and `there_first` if the last scoring up to `ood_settled` found one.
    """
    if (head_type := chosen_type(pop, head_type)) not in pop.task.type_names:
        raise WorkbenchError(f"Only final models are scored for {head_type!r}: it has no history.")
    convention.check(pop)
    heads = own_heads(pop, convention.split, final=False)
    if convention.last_layer:
        heads = heads[heads["layer"] == heads.groupby("run_id")["layer"].transform("max")]
    best = heads.groupby(["run_id", "examples_seen"])[head_type].max().dropna()
    steps = (best >= convention.threshold).rename("has").reset_index()
    steps["absent_at"] = steps.groupby("run_id")["examples_seen"].shift(fill_value=0)
    # A model that was given has one scoring, at 0 examples, which dates nothing.
    dated = steps.groupby("run_id")["examples_seen"].transform("max") > 0
    first = steps[steps["has"] & dated].drop_duplicates("run_id").drop(columns="has")
    kept = steps.drop_duplicates("run_id", keep="last").query("has")["run_id"]
    table = convergence_times(pop).merge(first, on="run_id", how="left")
    table = table.rename(columns={"examples_seen": "appears"})
    table["kept"] = table["run_id"].isin(kept)
    if not pop.has_ood:
        return table
    early = steps.merge(table[["run_id", "ood_settled"]]).query("examples_seen <= ood_settled")
    there_first = early.drop_duplicates("run_id", keep="last").query("has")["run_id"]
    return table.assign(there_first=table["run_id"].isin(there_first))


def rule_accuracy(pop: Population, rule: str) -> float:
    """The OOD accuracy that following a rule gives on this population's strings."""
    pop.require_ood("A rule's accuracy")
    if not pop.task.has_rules:  # Its "rules" only name the two ends.
        return float(rule == pop.task.first_rule)
    return float(np.mean(pop.task.labels(rule, pop.data.ood) == pop.data.ood.labels))


def in_band(pop: Population, ood_accuracy: pd.Series, rule: str) -> pd.Series:
    return (ood_accuracy - rule_accuracy(pop, rule)).abs().round(9) <= BAND


def first_symbol_phases(pop: Population, rule: str = "first-symbol") -> pd.DataFrame:
    """How many evaluations of each run follow a shortcut, one of the rules after the second.

    `n_following` counts those that have learned the task and whose judgments agree with the rule,
    from `first_seen` to `last_seen`. `n_in_band` counts by accuracy instead, as the paper had to,
    and `n_following_early` drops the demand on ID accuracy. An OOD set that was added after
    training has no such history, and gives no rows.
    """
    if rule not in pop.task.later_rules:
        raise WorkbenchError(f"{rule!r} is not a later rule of the task {pop.task.name!r}.")
    pop.require_ood("Following a rule")
    steps = trajectories(pop)
    steps = steps[steps["ood_accuracy"].notna().groupby(steps["run_id"]).transform("all")]
    converged = steps["id_accuracy"] >= pop.learned_bar
    agrees = steps[agreement_column(rule)] >= FOLLOWS_LATER_RULE
    groups = steps.assign(
        following=converged & agrees,
        band=converged & in_band(pop, steps["ood_accuracy"], rule),
        agrees=agrees,
        when=steps["examples_seen"].where(converged & agrees),
    ).groupby("run_id", as_index=False)
    counts = groups.agg(
        n_following=("following", "sum"),
        first_seen=("when", "min"),
        last_seen=("when", "max"),
        n_in_band=("band", "sum"),
        n_following_early=("agrees", "sum"),
    )
    return base(pop).merge(counts, on="run_id")
