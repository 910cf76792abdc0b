"""The tables of a population with no OOD set, and with one that was added after training."""

import inspect

import numpy as np
import pandas as pd
import pytest
from own_tasks import sweep

import workbench as wb

ABOUT_ID = {
    *("ablation_effects", "ablation_summary", "convergence_times", "head_census", "head_presence"),
    *("rule_counts", "targeted_effects", "targeted_summary", "trajectories", "typed_heads"),
}
TABLES = {
    name: function
    for name in wb.analysis.__all__
    if inspect.isfunction(function := getattr(wb.analysis, name))
    and "pop" in inspect.signature(function).parameters
    and name not in ("against_ood", "head_emergence", "first_symbol_phases")
}


def split(count, seed, length, classes):
    rng = np.random.default_rng([seed, length])
    strings = {"".join(rng.choice(list("abcdef"), length)) for _ in range(count)}
    return wb.Split({s: classes["abcdef".index(s[0]) % len(classes)] for s in sorted(strings)})


@pytest.fixture(scope="module", params=[("no", "yes"), ("x", "y", "z")], ids=len)
def pop(request, tmp_path_factory):
    data = wb.Dataset(split(600, 0, 8, request.param), split(60, 1, 7, request.param))
    grid = {"layers": [1], "heads": [1, 2], "weight_decay": [0], "replicates": 3, "d_model": 16}
    out = tmp_path_factory.mktemp("letters")
    return sweep(out, dataset=data, examples=6000, learning_rate=3e-3, **grid)


def test_without_an_ood_set_a_table_is_about_id_or_says_how_to_add_one(pop):
    for name, function in TABLES.items():
        if name in ABOUT_ID:
            assert not [column for column in function(pop) if "ood" in column], name
        else:
            with pytest.raises(wb.WorkbenchError, match="with_ood"):
                function(pop)
    assert wb.analysis.rule_counts(pop).n_models.tolist() == [3, 3]
    assert wb.analysis.convergence_times(pop).id_converged.notna().equals(pop.runs.learned)
    strongest = wb.analysis.ablation_effects(pop, "strongest")
    assert strongest.run_id.tolist() == pop.runs.run_id.tolist()


def test_on_an_added_set_nothing_settles_and_id_keeps_its_history(pop):
    added = pop.with_ood(split(40, 2, 6, pop.classes))
    assert all(isinstance(function(added), pd.DataFrame) for function in TABLES.values())
    steps, times = wb.analysis.trajectories(added), wb.analysis.convergence_times(added)
    assert steps.id_accuracy.tolist() == wb.analysis.trajectories(pop).id_accuracy.tolist()
    assert steps.ood_accuracy.dropna().tolist() == added.runs.ood_accuracy.tolist()
    assert times.ood_settled.isna().all() and times.id_converged.notna().equals(pop.runs.learned)


def test_one_bar_says_which_runs_lose_the_task(pop):
    """By its own lead over chance, the strong run would be lost and the weak one would not."""
    bar = pop.learned_bar
    two = pop.select(pop.runs.run_id[:2])
    runs = two.runs.assign(id_accuracy=[1.0, bar], learned=True)
    is_strong = two.ablations.run_id == runs.run_id[0]
    after = np.where(is_strong, bar, bar - 0.01)
    two = two.with_tables(
        runs=runs, ablations=two.ablations.assign(id_accuracy=after, lost_task=is_strong)
    )
    for scope in "all", "last_layer", "strongest":
        assert wb.analysis.ablation_effects(two, scope).lost_task.tolist() == [False, True]
