"""How the models' OOD behaviour clusters, and how much of it is luck."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from workbench.analysis.dynamics import rule_accuracy
from workbench.analysis.runs import base, settings_of, shares_strings
from workbench.analysis.stats import SEEDS
from workbench.population.population import Population

PERPLEXITY = 12
_NEIGHBOURS_PER_PERPLEXITY = 3
"""t-SNE looks at this many neighbours for each unit of perplexity."""
_FEWEST_FOR_MAP = _NEIGHBOURS_PER_PERPLEXITY + 1
_MOST_SUBSETS = 20
"""The choices of seeds grow too fast to list them all, so beyond this many they are sampled."""


def _tsne_places(
    outputs: Float[np.ndarray, "run output"], perplexity: float, seed: int
) -> Float[np.ndarray, "run 2"]:
    """Each run's place on a t-SNE map. All places are NaN if there are too few runs."""
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    n_runs, n_outputs = outputs.shape
    if n_runs < _FEWEST_FOR_MAP:
        return np.full((n_runs, 2), np.nan)
    can_start_from_pca = n_outputs > 1 and np.ptp(outputs, axis=0).any()
    tsne = TSNE(
        perplexity=min(perplexity, (n_runs - 1) / _NEIGHBOURS_PER_PERPLEXITY),
        init="pca" if can_start_from_pca else "random",
        random_state=seed,
    )
    with threadpool_limits(1):  # Threads would change the map from one machine to the next.
        return np.asarray(tsne.fit_transform(outputs))


def rule_clusters(pop: Population, perplexity: float = PERPLEXITY, seed: int = 0) -> pd.DataFrame:
    """A row per run, placed at `x` and `y` by t-SNE of its probabilities on the OOD strings.

    `perplexity` is lowered to suit a small population. Under four runs there is no map, and
    `x` and `y` are NaN.
    """
    pop.require_ood("The map of models")
    # Of two classes, the probability of one gives the other's.
    classes = pop.classes[1:] if len(pop.classes) == 2 else pop.classes
    outputs = np.hstack([pop.probabilities("ood", of=name).to_numpy() for name in classes])
    points = _tsne_places(outputs, perplexity, seed)
    return base(pop).assign(x=points[:, 0], y=points[:, 1])


def rule_accuracies(pop: Population) -> dict[str, float]:
    """The OOD accuracy that following each rule gives.

    The accuracy of a rule after the second depends on the strings, so such rules are left out if
    the runs have several data sets.
    """
    if not shares_strings(pop):
        return {pop.task.first_rule: 1.0, pop.task.second_rule: 0.0}
    return {rule: rule_accuracy(pop, rule) for rule in pop.task.rule_names}


def _subsets(n_runs: int, size: int) -> list[Sequence[int]]:
    """Every choice of `size` positions among the runs, or a fixed sample if there are many.

    The sample's choices are drawn independently, so a choice can come twice.
    """
    if math.comb(n_runs, size) <= _MOST_SUBSETS:
        return list(itertools.combinations(range(n_runs), size))
    rng = np.random.default_rng(0)
    return [rng.choice(n_runs, size, replace=False).tolist() for _ in range(_MOST_SUBSETS)]


def seed_ranges(pop: Population, size: int = 3) -> pd.DataFrame:
    """The range of OOD accuracy when one kind of seed takes `size` values and all else is fixed.

    More seeds give wider ranges, so both kinds are compared at the same number. The paper picks
    three init seeds at random; here every choice of `size` runs has a row. A group with over 20
    such choices gets 20 random ones, which can repeat. Runs with an unknown seed are left out.
    """
    pop.require_ood("The range of OOD accuracy over seeds")
    seeded = pop.runs.dropna(subset=SEEDS)
    rows = []
    for varied in SEEDS:
        fixed = [name for name in settings_of(pop) if name != varied]
        for _, runs in seeded.groupby(fixed, dropna=False):
            setting = runs.iloc[0][pop.settings].tolist()
            run_ids = runs["run_id"].tolist()
            accuracies = runs["ood_accuracy"].tolist()
            for subset in _subsets(len(runs), size):
                names = " ".join(run_ids[place] for place in subset)
                chosen = [accuracies[place] for place in subset]
                rows.append((varied, *setting, names, max(chosen) - min(chosen)))
    return pd.DataFrame(rows, columns=["varied", *pop.settings, "run_ids", "range"])


def seed_pairs(pop: Population) -> pd.DataFrame:
    """Pairs of runs that differ in one seed, with the `gap` between their OOD accuracies.

    `varied` names that seed. The second run's seeds are in `other_` columns, for `seed_interval`.
    """
    runs = base(pop)[[*settings_of(pop), "ood_accuracy"]]
    parts = []
    for varied, same in itertools.permutations(SEEDS):
        others = runs.rename(columns={varied: f"other_{varied}", "ood_accuracy": "other_accuracy"})
        # The merge matches every other column, and the query keeps each pair once.
        pairs = runs.merge(others).query(f"{varied} < other_{varied}")
        parts.append(pairs.assign(varied=varied, **{f"other_{same}": pairs[same]}))
    pairs = pd.concat(parts, ignore_index=True)
    return pairs.assign(gap=(pairs["ood_accuracy"] - pairs["other_accuracy"]).abs())
