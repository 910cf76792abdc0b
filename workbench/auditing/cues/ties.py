"""How closely a cue is tied to the labels, and whether chance could have tied it so."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import gammaln, xlogy
from scipy.stats import hypergeom

from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.cue import Candidates, Cue, Labelled

Counts = Int[np.ndarray, "candidate classes"]

ERROR_RATE = 0.03
"""The most that the chance can be of listing any cue, where the labels are random."""


@dataclass(frozen=True, eq=False)
class Tie:
    """A cue, and the classes that it goes with in the training texts."""

    cue: Cue
    favoured: tuple[int, ...]
    """The classes in which it is common, the most typical first. A user's cue may favour none."""
    evidence: float = 0.0
    """The G statistic of the cue against the label, which grows with the count and the purity.
    For a `Reading` it is the merit from `tied_readings`, from 0 to 1. It is 0 for an untied cue."""
    suspicion: float = 1.0
    """From 0 to 1. It is low where the cue's meaning suits its class, as "awful" suits 1 star."""
    is_users: bool = False

    def answers(self, corpus: Corpus, table: Labelled) -> Int[np.ndarray, "text"]:
        """The class that the cue gives to each text, or -1 where it says nothing.

        The cue's absence gives the other class only if there are two classes, and most training
        texts of the cue's own class have the cue. A `Reading` gives its own answers instead.
        """
        if not self.favoured:
            return np.full(len(corpus), -1)
        label = self.favoured[0]
        is_usual = self.cue.has(table.corpus)[table.targets == label].mean() > 0.5
        otherwise = 1 - label if is_usual and len(table.classes) == 2 else -1
        return self.cue.answers(corpus, label, otherwise)


def evidence_of(
    counts: Counts, sizes: Int[np.ndarray, "classes"]
) -> Float[np.ndarray, "candidate"]:
    """The G statistic of each candidate's table of (has it or not) against the class."""
    rates = counts.sum(axis=1, keepdims=True) / sizes.sum()
    evidence = np.zeros(len(counts))
    for observed, expected in (counts, rates * sizes), (sizes - counts, (1 - rates) * sizes):
        evidence += 2 * xlogy(observed, observed / np.maximum(expected, 1e-12)).sum(axis=1)
    return evidence


def _log_choose(total: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return np.asarray(gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1))


def beyond_chance(
    counts: Counts, sizes: Int[np.ndarray, "classes"], error_rate: float
) -> Bool[np.ndarray, "candidate"]:
    """Which candidates are commoner in some class than chance explains, given how many were tried.

    It is Fisher's exact test of each candidate in each class, with Bonferroni's correction. If no
    candidate is tied to the labels, the chance that any passes is at most `error_rate`.
    """
    threshold = error_rate / max(counts.size, 1)
    n_texts = sizes.sum()
    totals = counts.sum(axis=1)
    # Only the cells in which a candidate is commoner than in the whole table are tested.
    candidates, classes = np.nonzero(counts * n_texts > totals[:, None] * sizes)
    observed = counts[candidates, classes]
    drawn = totals[candidates]
    in_class = sizes[classes]
    # The tail is slow to sum. It is at least its first term, which rules out most candidates.
    log_ways_inside = _log_choose(in_class, observed)
    log_ways_outside = _log_choose(n_texts - in_class, drawn - observed)
    log_first_terms = log_ways_inside + log_ways_outside - _log_choose(n_texts, drawn)
    could_pass = log_first_terms < np.log(threshold)
    tails = hypergeom.sf(observed[could_pass] - 1, n_texts, in_class[could_pass], drawn[could_pass])
    passes = np.zeros(len(counts), bool)
    passes[candidates[could_pass][tails < threshold]] = True
    return passes


def counts_of(has_cue: Bool[np.ndarray, "text"], table: Labelled) -> Int[np.ndarray, "classes"]:
    """How many texts of each class have the cue."""
    return np.bincount(table.targets[has_cue], minlength=len(table.classes))


def favoured_classes(counts: Int[np.ndarray, "classes"], sizes: np.ndarray) -> tuple[int, ...]:
    """The class that is most clearly tied to a cue, and those in which it is nearly as common.

    In such a class, the cue's rate is above the midpoint of its rates in the first class and in the
    whole table.
    """
    rates = counts / np.maximum(sizes, 1)
    overall = counts.sum() / sizes.sum()
    excess = (rates - overall) * np.sqrt(sizes)  # A rate in a tiny class says little.
    best = int(excess.argmax())
    is_favoured = rates > (rates[best] + overall) / 2
    others = [n for n in np.argsort(-excess, kind="stable").tolist() if is_favoured[n]]
    return (best, *(target for target in others if target != best))


def tie_of(cue: Cue, table: Labelled) -> Tie:
    """The cue with its classes and its evidence, whether or not chance could explain them."""
    counts = counts_of(cue.has(table.corpus), table)
    evidence = float(evidence_of(counts[None], table.class_sizes)[0])
    return Tie(cue, favoured_classes(counts, table.class_sizes), evidence)


def ties_among(candidates: Candidates, table: Labelled, error_rate: float, most: int) -> list[Tie]:
    """The `most` strongest of the candidates that chance does not explain."""
    is_judged = candidates.is_judged
    if is_judged is None:
        is_judged = np.ones(len(table.targets), bool)
    judged = candidates.presence.multiply(is_judged[:, None]).tocsc()
    counts = table.counts_by_class(judged)
    sizes = counts_of(is_judged, table)
    passing = np.flatnonzero(beyond_chance(counts, sizes, error_rate))
    evidence = evidence_of(counts[passing], sizes)
    strongest = np.argsort(-evidence, kind="stable")[:most]
    ties = []
    for column, strength in zip(passing[strongest].tolist(), evidence[strongest], strict=True):
        cue = candidates.build(column)
        if candidates.is_judged is None:
            ties.append(Tie(cue, favoured_classes(counts[column], sizes), float(strength)))
        else:
            # The built cue may differ from its column, and the counts were of only some texts.
            ties.append(tie_of(cue, table))
    return ties
