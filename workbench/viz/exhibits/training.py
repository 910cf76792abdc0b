"""Exhibits about the course of training."""

import pandas as pd

from workbench import analysis, viz
from workbench.analysis.heads import chosen_type
from workbench.data.criteria import FOLLOWS
from workbench.population.population import Population
from workbench.viz.exhibits.base import Exhibit, Section, counted, listed, per_run
from workbench.viz.theme import written

_TIMES = ("id_converged", "ood_settled", "settled_rule")
_DRAWN = ["id_converged", "ood_settled"]
"""A run that has not learned the task may keep its OOD accuracy, but has no rule."""
HEATMAP = (
    "Each row is one run from start to end, coloured by its OOD accuracy. A change of colour along "
    "a row is a change of rule, in a model that already has the task right."
)


def _heatmap(pop: Population, times: pd.DataFrame) -> Exhibit:
    parts = (
        f"{len(runs.dropna(subset=_DRAWN))} of {len(runs)} at depth {depth}"
        for depth, runs in times.groupby("n_layers")
    )
    shows = listed("Runs that converge and settle on one of the two rules: ", parts)
    table = per_run(pop, times, "ood_accuracy", *_TIMES)
    return Exhibit("training", viz.training_heatmap(pop), HEATMAP, shows, table)


def _settling(pop: Population, times: pd.DataFrame) -> list[str]:
    return [
        f"{counted(len(runs), 'settle')} on {written(rule, pop.task)} after a median of "
        f"{runs['ood_settled'].median():,.0f}"
        for rule, runs in times.dropna(subset=_DRAWN).groupby("settled_rule")
    ]


def _convergence(pop: Population, times: pd.DataFrame) -> Exhibit:
    drawn = times.dropna(subset=_DRAWN)
    how = (
        "Each point is a run. Above the dashed line, it settles on its rule only after it has "
        "learned the task. A run at 0 judged OOD strings that way even before training."
    )
    later = (drawn["ood_settled"] > drawn["id_converged"]).sum()
    shows = f"{later} of {len(drawn)} are above the line. "
    shows += listed("In examples seen, ", _settling(pop, drawn), ", and ")
    return Exhibit("convergence", viz.convergence(pop), how, shows, per_run(pop, drawn, *_TIMES))


def _emergence(pop: Population) -> Exhibit:
    drawn = analysis.head_emergence(pop).dropna(subset=["appears", *_DRAWN])
    name = written(chosen_type(pop, None), pop.task)
    how = (
        f"Each point is a run that settles on a rule, and that has a head of type {name} at some "
        "checkpoint. Heads are scored only at checkpoints, so the points form columns. On or above "
        "the dashed line, the head is seen by the time that the run settles."
    )
    parts = (
        f"{(runs['appears'] <= runs['ood_settled']).sum()} of the {len(runs)} that settle on "
        + written(rule, pop.task)
        for rule, runs in drawn.groupby("settled_rule")
    )
    table = per_run(pop, drawn, "appears", "ood_settled", "settled_rule")
    shows = listed("That is so in ", parts, ", and ")
    return Exhibit("head-emergence", viz.head_emergence(pop), how, shows, table)


def section(pop: Population) -> Section:
    if (analysis.trajectories(pop).groupby("run_id").size() == 1).all():
        return Section(
            "training", "Dynamics", "These models were measured once: they have no history.", ""
        )
    times = analysis.convergence_times(pop)
    exhibits = [_heatmap(pop, times), _convergence(pop, times)]
    if pop.task.head_types:
        exhibits.append(_emergence(pop))
    introduction = (
        "A run converges when its ID accuracy stays at 99% or more. It settles when its OOD "
        f"accuracy stays at {FOLLOWS:g} or more, or at {1 - FOLLOWS:.1f} or less."
    )
    answer = "No run converges."
    if len(learned := times["id_converged"].dropna()):
        lead = (
            f"Of the runs, {counted(len(learned), 'learn')} the task, after a median of "
            f"{learned.median():,.0f} examples"
        )
        answer = listed(lead, ["", *_settling(pop, times)], "; ") or f"{lead}."
    return Section("training", "Dynamics", introduction, answer, exhibits)
