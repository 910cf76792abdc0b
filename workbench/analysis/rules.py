"""How the models' OOD behaviour clusters, and how much of it is luck."""

import itertools
import math

import numpy as np
import pandas as pd

from workbench.analysis.dynamics import rule_accuracy
from workbench.analysis.runs import base, settings_of, shares_strings
from workbench.analysis.stats import SEEDS
from workbench.population.population import Population

PERPLEXITY = 12
_MOST_SUBSETS = 20


def rule_clusters(pop: Population, perplexity: float = PERPLEXITY, seed: int = 0) -> pd.DataFrame:
    """A row per run, placed at `x` and `y` by t-SNE of its probabilities on the OOD strings.

    Perplexity is lowered for a population too small for it. Under four runs there is no map, and
    `x` and `y` are NaN.
    """
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    pop.require_ood("The map of models")
    classes = pop.classes[len(pop.classes) == 2 :]  # Of two, one says it all.
    outputs = np.hstack([pop.probabilities("ood", of=name).to_numpy() for name in classes])
    points = np.full((len(pop), 2), np.nan)
    if len(pop) >= 4:
        start = "pca" if outputs.shape[1] > 1 and np.ptp(outputs, axis=0).any() else "random"
        tsne = TSNE(perplexity=min(perplexity, (len(pop) - 1) / 3), init=start, random_state=seed)
        with threadpool_limits(1):  # Threads would change the map from one machine to the next.
            points = tsne.fit_transform(outputs)
    return base(pop).assign(x=points[:, 0], y=points[:, 1])


def rule_accuracies(pop: Population) -> dict[str, float]:
    """The OOD accuracy that following each rule gives. Later rules need one data set."""
    if not shares_strings(pop):
        return {pop.task.first_rule: 1.0, pop.task.second_rule: 0.0}
    return {rule: rule_accuracy(pop, rule) for rule in pop.task.rule_names}


def seed_ranges(pop: Population, size: int = 3) -> pd.DataFrame:
    """The range of OOD accuracy when one kind of seed takes `size` values and all else is fixed.

    More seeds give wider ranges, so both kinds are compared at the same number. The paper picks
    three init seeds at random; here every choice of `size` has a row, up to 20 choices a group.
    """
    pop.require_ood("The range of OOD accuracy over seeds")
    rows, settings = [], settings_of(pop)
    for varied in SEEDS:
        fixed = [name for name in settings if name != varied]
        for _, runs in pop.runs.dropna(subset=SEEDS).groupby(fixed, dropna=False):
            members = list(zip(runs["run_id"], runs["ood_accuracy"], strict=True))
            setting = runs.iloc[0][settings[:-2]].tolist()
            for chosen in _subsets(members, size):
                ids, accuracies = zip(*chosen, strict=True)
                rows.append((varied, *setting, " ".join(ids), max(accuracies) - min(accuracies)))
    return pd.DataFrame(rows, columns=["varied", *settings[:-2], "run_ids", "range"])


def _subsets(members: list[tuple[str, float]], size: int) -> list[tuple[tuple[str, float], ...]]:
    if math.comb(len(members), size) <= _MOST_SUBSETS:
        return list(itertools.combinations(members, size))
    rng = np.random.default_rng(0)
    picks = (rng.choice(len(members), size, replace=False) for _ in range(_MOST_SUBSETS))
    return [tuple(members[index] for index in pick) for pick in picks]


def seed_pairs(pop: Population) -> pd.DataFrame:
    """Pairs of runs that differ in one seed, with the `gap` between their OOD accuracies."""
    runs = base(pop)[[*settings_of(pop), "ood_accuracy"]]
    parts = []
    for varied, same in SEEDS, SEEDS[::-1]:
        other = runs.rename(columns={varied: f"other_{varied}", "ood_accuracy": "other_accuracy"})
        pairs = runs.merge(other).query(f"{varied} < other_{varied}")
        parts.append(pairs.assign(varied=varied, **{f"other_{same}": pairs[same]}))
    pairs = pd.concat(parts, ignore_index=True)
    return pairs.assign(gap=(pairs["ood_accuracy"] - pairs["other_accuracy"]).abs())
