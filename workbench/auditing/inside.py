"""Where a cue is read: the heads that attend to it, and what ablating them does to its effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Bool

from workbench.auditing.cues.corpus import folded, token_spans
from workbench.auditing.cues.cue import Pair
from workbench.auditing.cues.fields import InField
from workbench.auditing.cues.trials import MIN_USED_EFFECT, Trial, texts_of
from workbench.auditing.marking import marked
from workbench.classifiers.matching import Matched
from workbench.classifiers.ours import ModelClassifier
from workbench.data.examples import Example, fields_of, n_characters
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.models.usable import HookedModel

Head = tuple[int, int]
_MAX_PAIRS = 20
_MIN_PAIRS = 10
_MAX_CHARACTERS = 4_000
"""In all the texts that have the cue. Each pair is run six times, so long texts get fewer pairs."""
_MAX_ABLATED = 3
_N_CONTROLS = 3
"""How many sets of other heads are ablated, for comparison."""
INTACT = "none"
ATTENDING = "those that attend most"
OTHERS = "other heads, for comparison"
_MIN_SAME_ANSWERS = 0.8
"""If an ablation changes over a fifth of the answers that have nothing to do with the cue, it has
broken the model."""


@dataclass(frozen=True, eq=False)
class Inside:
    """What one model's attention heads do with one cue.

    Attributes:
        cue: The cue's name.
        heads: A row per head, from the one that attends to the cue most: its `layer` and `head`,
            the share of its `attention` that the cue gets, and the share that the `control` gets in
            the same place. Attention is from where the model answers.
        chance: The share that the cue would get if a head attended to all tokens alike.
        ablations: The cue's `effect`, with its interval, in the intact model, with the first few of
            `heads` made to attend evenly, and with as many others of the same layers, three times.
            `same_answers` is the share of the control texts whose answer stays as it was. If it is
            low, the ablation has broken the model, and a smaller effect shows nothing.
        example: The text on which the first of `heads` attends to the cue most.
        n_pairs: How many texts with the cue were measured, each beside its control.
    """

    cue: str
    heads: pd.DataFrame
    chance: float
    ablations: pd.DataFrame
    example: Example
    n_pairs: int

    @property
    def first_head(self) -> Head:
        return int(self.heads["layer"][0]), int(self.heads["head"][0])

    @property
    def conclusion(self) -> str:
        """What `ablations` shows, in words."""
        intact, attending, *controls = self.ablations.to_dict("records")
        if attending["same_answers"] < _MIN_SAME_ANSWERS:
            return (
                f"Ablating the heads that attend most changes {1 - attending['same_answers']:.0%} "
                "of the answers to texts without the cue. That is too much damage to show what "
                "they do for this cue."
            )
        if attending["effect_high"] >= min(row["effect"] for row in (intact, *controls)):
            return (
                "Ablating the heads that attend most is not shown to weaken the cue more than "
                "ablating others does. The cue may reach the answer by other routes."
            )
        if attending["effect_low"] > MIN_USED_EFFECT:
            return "The heads that attend most carry a part of the effect. The rest survives them."
        return "Without the heads that attend most, no clear effect is left."


def _characters_of_cue(text: str, other: str, trial: Trial, by_character: bool) -> list[bool]:
    """For each character, whether it belongs to the cue.

    In an edit, the cue is what differs from `other`. Where real texts are compared, it is the
    tokens among the cue's `markers`; so for a cue without markers, all are False.
    """
    if trial.is_experiment:
        stretches = marked(text, other, by_character)
        return [stretch.is_changed for stretch in stretches for _ in stretch.text]
    is_marker = [False] * len(text)
    for start, stop in token_spans(text):
        if folded(text[start:stop]) in trial.tie.cue.markers:
            is_marker[start:stop] = [True] * (stop - start)
    return is_marker


def _tokens_of_cue(
    example: Example, other: Example, trial: Trial, alphabet: Alphabet
) -> Bool[np.ndarray, "pos"]:
    """Which of an example's tokens belong to the cue, or to the control in its place."""
    texts = zip(fields_of(alphabet.tidy(example)), fields_of(alphabet.tidy(other)), strict=True)
    by_character = not alphabet.words
    masks = [_characters_of_cue(text, rival, trial, by_character) for text, rival in texts]
    cue = trial.tie.cue
    own_fields = [cue.field] if isinstance(cue, InField) else range(len(masks))
    in_cue = [
        field is not None and field in own_fields and any(masks[field][start:stop])
        for field, start, stop in alphabet.spans(example)
    ]
    return np.array([False] * len(alphabet.opening) + in_cue + [False] * len(alphabet.closing))


def _affordable_pairs(pairs: Sequence[Pair]) -> list[Pair]:
    """Up to `_MAX_PAIRS` pairs, evenly spaced from the shortest to the longest.

    If those have over `_MAX_CHARACTERS` in all, the `_MIN_PAIRS` shortest pairs are taken instead.
    """
    by_length = sorted(pairs, key=lambda pair: n_characters(pair.with_cue))
    places = np.linspace(0, len(by_length) - 1, min(len(by_length), _MAX_PAIRS))
    spaced = [by_length[round(place)] for place in places.tolist()]
    if sum(n_characters(pair.with_cue) for pair in spaced) <= _MAX_CHARACTERS:
        return spaced
    return by_length[:_MIN_PAIRS]


def _attention_to_cue(
    model: "HookedModel", examples: list[Example], others: list[Example], trial: Trial
) -> tuple[np.ndarray, np.ndarray]:
    """The cue's share of each head's attention, `[text, layer, head]`, and its share of the tokens.

    `others` has the other text of each example's pair. Both shares are NaN for an example in which
    no token belongs to the cue.
    """
    from workbench.interpret.attention import eos_attention
    from workbench.models.usable import task_of

    attention = eos_attention(model, examples).numpy()
    shares = np.full(attention.shape[:3], np.nan)
    token_shares = np.full(len(examples), np.nan)
    for row, (example, other) in enumerate(zip(examples, others, strict=True)):
        in_cue = _tokens_of_cue(example, other, trial, task_of(model).alphabet)
        if in_cue.any():
            shares[row] = attention[row][..., np.flatnonzero(in_cue)].sum(axis=-1)
            token_shares[row] = in_cue.mean()
    return shares, token_shares


def _other_heads(
    chosen: Sequence[Head], all_heads: Sequence[Head], rng: np.random.Generator
) -> list[Head]:
    """For each chosen head, a random other head: of the same layer, if that layer has any left."""
    others: list[Head] = []
    for layer, _ in chosen:
        free = [head for head in all_heads if head not in (*chosen, *others)]
        options = [head for head in free if head[0] == layer] or free
        others.append(options[rng.integers(len(options))])
    return sorted(others)


def _ablations(
    model: "HookedModel", member: Matched, trial: Trial, pairs: list[Pair], ranked: list[Head]
) -> pd.DataFrame:
    """The table `Inside.ablations`. `ranked` has every head, by falling attention to the cue."""
    from workbench.interpret.ablation import ablate

    # At most half, so that as many others are left for the controls.
    chosen = ranked[: min(_MAX_ABLATED, len(ranked) // 2)]
    rng = np.random.default_rng(0)
    conditions = [(INTACT, []), (ATTENDING, chosen)]
    conditions += [(OTHERS, _other_heads(chosen, ranked, rng)) for _ in range(_N_CONTROLS)]
    hooked_member = member.with_classifier(ModelClassifier(model))
    rows = []
    intact_answers = None
    for name, heads in conditions:
        with ablate(model, heads, mode="uniform"):
            probabilities = hooked_member.probabilities(texts_of(pairs))
        ablated = Trial.of(trial.tie, pairs, probabilities[None])  # A panel of one model.
        answers = ablated.control.argmax(axis=2)
        if name == INTACT:  # The first condition, so the later ones can be compared with it.
            intact_answers = answers
        effect = ablated.towards(trial.tie.favoured)
        listed = " ".join(f"{layer}.{head}" for layer, head in heads)
        rows.append((name, listed, *effect, np.mean(answers == intact_answers)))
    columns = ["ablated", "heads", "effect", "effect_low", "effect_high", "same_answers"]
    return pd.DataFrame(rows, columns=columns)


def look_inside(model: "HookedModel", member: Matched, trial: Trial) -> Inside:
    """Rank the heads by their attention to the cue, and ablate the first few.

    `model` is the classifier of `member`, with hook points.
    """
    name = trial.tie.cue.name
    pairs = _affordable_pairs(trial.pairs)
    if not pairs:
        raise WorkbenchError(f"There are no texts to test {name} on.")
    with_cue = [pair.with_cue for pair in pairs]
    controls = [pair.control for pair in pairs]
    shares, token_shares = _attention_to_cue(model, with_cue, controls, trial)
    if np.isnan(token_shares).all():
        raise WorkbenchError(f"No token of a text shows {name}, so no head can attend to it.")
    # With the two sides swapped, the tokens that are marked are the control's.
    control_shares, _ = _attention_to_cue(model, controls, with_cue, trial)

    layer, head = np.indices(shares.shape[1:]).reshape(2, -1)
    heads = pd.DataFrame({"layer": layer, "head": head})
    # The mean of pandas skips the texts that are NaN.
    heads["attention"] = pd.DataFrame(shares.reshape(len(pairs), -1)).mean()
    heads["control"] = pd.DataFrame(control_shares.reshape(len(pairs), -1)).mean()
    heads = heads.sort_values("attention", ascending=False, kind="stable", ignore_index=True)
    ranked = list(zip(heads["layer"].tolist(), heads["head"].tolist(), strict=True))
    top_layer, top_head = ranked[0]
    example = with_cue[int(np.nanargmax(shares[:, top_layer, top_head]))]
    ablations = _ablations(model, member, trial, pairs, ranked)
    chance = float(np.nanmean(token_shares))
    return Inside(name, heads, chance, ablations, example, n_pairs=len(pairs))
