"""Sentences of the form `[prep NP] NP (prep NP){1..3} verb`, where NP is `the [adjective] noun`."""

import numpy as np

NOUNS = (("cat", "cats"), ("dog", "dogs"), ("bird", "birds"), ("fox", "foxes"))
VERBS = (("sleeps", "sleep"), ("runs", "run"))
PREPOSITIONS = ("near", "behind")
ADJECTIVES = ("old", "small")
IS_PLURAL = {word: bool(n) for pair in NOUNS + VERBS for n, word in enumerate(pair)}
WORDS = ["the", *ADJECTIVES, *PREPOSITIONS, *IS_PLURAL]
MAX_LENGTH = 20

OPENING_SHARE = 0.05
"""Draws that open with a phrase. Without them, "the first noun" would fit as a third rule. Short
sentences repeat and are dropped, so among 100,000 distinct ones the share is about 9%."""
ADJECTIVE_SHARE = 0.3


def sentence(rng: np.random.Generator) -> str:
    """Any sentence, grammatical or not: every noun's number, and the verb's, is random."""
    luck = iter(rng.random(30).tolist())

    def pick(options: tuple) -> str:
        chosen = options[int(next(luck) * len(options))]
        return chosen if isinstance(chosen, str) else pick(chosen)

    def noun_phrase() -> list[str]:
        adjective = [pick(ADJECTIVES)] if next(luck) < ADJECTIVE_SHARE else []
        return ["the", *adjective, pick(NOUNS)]

    def phrases(count: int) -> list[str]:
        return [word for _ in range(count) for word in (pick(PREPOSITIONS), *noun_phrase())]

    opening = phrases(int(next(luck) < OPENING_SHARE))
    return " ".join([*opening, *noun_phrase(), *phrases(1 + int(3 * next(luck))), pick(VERBS)])
