"""Where classifiers part ways: the axes of their behaviour, their groups, and what answers say."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from workbench.classifiers.panel import Probabilities

_MOST_AXES = 8
_NEGLIGIBLE_EIGENVALUE = 1e-9
_MOST_GROUPS = 4
_MIN_MODELS_PER_GROUP = 3
"""On average, before more than two groups are tried."""
NOISE = 0.25
"""The variance, around what the axes explain, of an answer as a probability."""
SURE_ODDS = 3
"""A classifier is sure of its answer, against another, if it finds it this many times as likely.
With two classes that is a probability of 0.75. With 77, few answers ever get as much."""


def is_sure(own: np.ndarray, rival_answers: Int[np.ndarray, "string"]) -> np.ndarray:
    """For each string, whether the probabilities `own` make their top class `SURE_ODDS` times as
    likely as the rival's answer. So it is False where the two answers are the same."""
    return np.asarray(own.max(-1) >= SURE_ODDS * own[np.arange(len(own)), rival_answers])


def opposed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each string, whether two classifiers give different answers, and are both sure."""
    return np.asarray(is_sure(first, second.argmax(-1)) & is_sure(second, first.argmax(-1)))


@dataclass(frozen=True, eq=False)
class Behaviour:
    """What some classifiers say of the searched strings, as the principal axes of that."""

    probabilities: Probabilities

    @cached_property
    def directions(self) -> Float[np.ndarray, "model axis"]:
        """The principal axes, the largest first, as orthonormal mixtures of the classifiers.

        Each axis has the sign under which the first classifier is not above 0.
        """
        centred = self.probabilities - self.probabilities.mean(0)
        by_model = centred.reshape(len(centred), -1)
        eigenvalues, eigenvectors = np.linalg.eigh(by_model @ by_model.T)  # The smallest first.
        is_nonzero = eigenvalues > _NEGLIGIBLE_EIGENVALUE * max(eigenvalues[-1], 1)
        n_axes = int(np.clip(is_nonzero.sum(), 1, _MOST_AXES))
        largest = eigenvectors[:, ::-1][:, :n_axes]
        signs = np.where(largest[0] > 0, -1, 1)
        return np.asarray(largest * signs)

    def effects(self, probabilities: Probabilities) -> Float[np.ndarray, "string classes axis"]:
        """How far a standard deviation along each axis moves the probabilities of any strings.

        `probabilities` must be those of the same classifiers, in the same order.
        """
        moves = np.einsum("msc,ma->sca", probabilities - probabilities.mean(0), self.directions)
        return np.asarray(moves / np.sqrt(len(probabilities)))

    @cached_property
    def places(self) -> Float[np.ndarray, "model axis"]:
        """Each classifier on each axis. Two that differ on a share p of the strings, and agree on
        the rest, are the root of p apart."""
        squared_moves = (self.effects(self.probabilities) ** 2).sum(1)
        spread = np.sqrt(squared_moves.mean(0) / 2)  # A changed answer moves two classes.
        return np.asarray(self.directions * np.sqrt(len(self.probabilities)) * spread)

    @cached_property
    def groups(self) -> Int[np.ndarray, "model"]:
        """Each classifier's group by k-means on `places`, counted from 0 along the first axis.

        There are two groups, unless there are classifiers enough for more, and more have a higher
        silhouette score. If all the classifiers are in one place, there is one group.
        """
        points = self.places.round(6)
        n_distinct = len(np.unique(points, axis=0))
        if n_distinct < 2:
            return np.zeros(len(points), int)
        most_groups = max(2, min(_MOST_GROUPS, n_distinct, len(points) // _MIN_MODELS_PER_GROUP))
        clusterings = [
            KMeans(n_groups, n_init=10, random_state=0).fit_predict(points)
            for n_groups in range(2, most_groups + 1)
        ]
        clusters = clusterings[0]
        if len(clusterings) > 1:
            clusters = max(clusterings, key=lambda labels: silhouette_score(points, labels))
        centres = [points[clusters == cluster, 0].mean() for cluster in range(clusters.max() + 1)]
        rank_of_cluster = np.argsort(np.argsort(centres))
        return np.asarray(rank_of_cluster[clusters])

    def by_group(self, probabilities: Probabilities) -> Float[np.ndarray, "group string classes"]:
        """The mean of each group's members."""
        return np.stack(
            [probabilities[self.groups == group].mean(0) for group in range(self.groups.max() + 1)]
        )

    @cached_property
    def dispute(self) -> Float[np.ndarray, "string"]:
        """1 where the classifiers are sure and evenly split, and 0 where they are all alike."""
        return np.asarray(4 * self.probabilities.var(0).max(-1))

    @cached_property
    def ends(self) -> tuple[int, int]:
        """The numbers of the lowest classifier on the first axis, and of the highest."""
        return int(self.places[:, 0].argmin()), int(self.places[:, 0].argmax())


def posterior(
    effects: Float[np.ndarray, "string classes axis"],
) -> Float[np.ndarray, "axis axis"]:
    """The covariance of where the intended rule lies on the axes, once these strings have answers.

    Beforehand the rule is taken to vary as the classifiers do: by a standard normal on each axis.
    """
    flat = effects.reshape(-1, effects.shape[-1])
    return np.asarray(np.linalg.inv(np.eye(flat.shape[1]) + flat.T @ flat / NOISE))


def estimate_rule_place(
    effects: Float[np.ndarray, "string classes axis"], surprise: Float[np.ndarray, "string classes"]
) -> Float[np.ndarray, "axis"]:
    """Where the intended rule most likely lies. `surprise` is the answers less the mean model's."""
    return np.asarray(posterior(effects) @ np.einsum("sca,sc->a", effects, surprise) / NOISE)


def most_telling(effects: Float[np.ndarray, "string classes axis"], count: int) -> list[int]:
    """The places of up to `count` strings to ask about. They are chosen one by one, so that each
    answer leaves the least doubt about all the others."""
    chosen: list[int] = []
    axis_importance = np.einsum("sca,scb->ab", effects, effects)
    for _ in range(min(count, len(effects))):
        # How an answer to each string would move the estimate of the intended rule.
        pull_on_rule = effects @ posterior(effects[chosen])
        doubt_removed = np.einsum("sca,ab,scb->s", pull_on_rule, axis_importance, pull_on_rule)
        doubt_removed /= NOISE + np.einsum("sca,sca->s", pull_on_rule, effects)
        doubt_removed[chosen] = -np.inf
        chosen.append(int(doubt_removed.argmax()))
    return chosen
