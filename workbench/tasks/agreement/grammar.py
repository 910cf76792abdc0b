"""Sentences of the form `[prep NP] NP (prep NP){1..3} verb`, where NP is `the [adjective] noun`."""

import numpy as np

# Each noun and each verb is given in the singular, and then in the plural.
NOUNS = (("cat", "cats"), ("dog", "dogs"), ("bird", "birds"), ("fox", "foxes"))
VERBS = (("sleeps", "sleep"), ("runs", "run"))
PREPOSITIONS = ("near", "behind")
ADJECTIVES = ("old", "small")
IS_PLURAL = {word: word == forms[1] for forms in NOUNS + VERBS for word in forms}
WORDS = ["the", *ADJECTIVES, *PREPOSITIONS, *IS_PLURAL]
MAX_LENGTH = 20

OPENING_SHARE = 0.05
"""The share of draws that open with a phrase. Without them, "the first noun" would fit as a third
rule. Short sentences repeat and are dropped, so of 100,000 distinct sentences about 9% open so."""
ADJECTIVE_SHARE = 0.3
"""The share of nouns that get an adjective."""
_MAX_LATER_PHRASES = 3
_MAX_CHOICES = 30
"""No sentence needs more random numbers. One call for all of them is faster than a call each."""


def sentence(rng: np.random.Generator) -> str:
    """Any sentence, grammatical or not: every noun's number, and the verb's, is random."""
    uniforms = iter(rng.random(_MAX_CHOICES).tolist())

    def index_below(count: int) -> int:
        return int(next(uniforms) * count)

    def pick(words: tuple[str, ...]) -> str:
        return words[index_below(len(words))]

    def pick_in_either_number(words: tuple[tuple[str, str], ...]) -> str:
        return pick(words[index_below(len(words))])

    def noun_phrase() -> list[str]:
        words = ["the"]
        if next(uniforms) < ADJECTIVE_SHARE:
            words.append(pick(ADJECTIVES))
        words.append(pick_in_either_number(NOUNS))
        return words

    def prepositional_phrase() -> list[str]:
        return [pick(PREPOSITIONS), *noun_phrase()]

    words = []
    if next(uniforms) < OPENING_SHARE:
        words += prepositional_phrase()
    words += noun_phrase()
    for _ in range(1 + index_below(_MAX_LATER_PHRASES)):
        words += prepositional_phrase()
    words.append(pick_in_either_number(VERBS))
    return " ".join(words)
