"""What a sweep prints when it has ended."""

import pandas as pd

from workbench.data.criteria import weighing
from workbench.data.dataset import EVAL_SPLITS
from workbench.data.task import UNCONVERGED
from workbench.population.population import Population

_SHORT_NAMES = {"n_layers": "layers", "weight_decay": "decay"}


def _row_keys(population: Population) -> list[pd.Series]:
    """The settings that make the table's rows. Head counts are pooled, unless only they vary."""
    runs = population.runs
    factors = [name for name in population.factors if name != "n_heads"] or population.factors
    if not factors:  # Nothing varies, so there is one row, which the depth names.
        factors = ["tune_layers" if "tune_layers" in runs else "n_layers"]
    return [runs[name].rename(_SHORT_NAMES.get(name, name)) for name in factors]


def rules_table(population: Population) -> pd.DataFrame:
    """For each setting of `_row_keys`, how many runs learned each rule, and the mean accuracies."""
    runs = population.runs
    keys = _row_keys(population)
    if "rule" in runs:
        outcome = runs["rule"]
    else:  # Without OOD strings, no rule can be named.
        outcome = runs["learned"].map({True: "learned", False: UNCONVERGED})
    counts = pd.crosstab(keys, outcome).rename_axis(columns=None)
    titles = {f"{split}_accuracy": f"mean {split.upper()}" for split in EVAL_SPLITS}
    mean_accuracies = runs.filter(titles).groupby(keys).mean().rename(columns=titles)
    table = pd.concat([counts, mean_accuracies], axis=1)
    return table.rename(index=lambda value: f"{value:g}" if isinstance(value, float) else value)


def print_summary(population: Population) -> None:
    """Print the table of rules, the baselines, and how many runs have not learned the task."""
    if not len(population):
        return
    table = rules_table(population).to_string(float_format="{:.3f}".format)
    print(f"\nHow many runs ended each way, and their mean accuracy:\n{table}\n", flush=True)
    for baseline, *accuracies in population.baselines.itertuples(index=False):
        # Without OOD strings, there is only the first accuracy.
        by_split = zip(EVAL_SPLITS, accuracies, strict=False)
        scores = ", ".join(f"{split.upper()} {accuracy:.3f}" for split, accuracy in by_split)
        print(f"Baseline, {baseline}: {scores}", flush=True)
    if len(set(population.data.ood.targets)) == 1:
        print("Every OOD string has the same label, so a constant answer scores 0 or 1 on them.")
    n_unlearned = (~population.runs["learned"]).sum()
    if n_unlearned:
        print(
            f"{n_unlearned} of {len(population)} runs ended under {population.learned_bar:.1%} ID "
            f"accuracy{weighing(population.data.id)}, and so have not learned the task. Their "
            "curves show whether they were still improving.",
            flush=True,
        )
