"""Finding the words that matter in a sentence. Each role gives a bool per word."""

from collections.abc import Callable

from workbench.tasks.agreement.grammar import IS_PLURAL, NOUNS, PREPOSITIONS

_NOUN_FORMS = {word for pair in NOUNS for word in pair}


def nouns(sentence: str) -> list[bool]:
    return [word in _NOUN_FORMS for word in sentence.split()]


def verb(sentence: str) -> list[bool]:
    return [word in IS_PLURAL and word not in _NOUN_FORMS for word in sentence.split()]


def _one_noun(sentence: str, which: slice) -> list[bool]:
    """Mark the noun that `which` takes from the sentence's nouns. With too few, mark nothing."""
    is_noun = nouns(sentence)
    noun_places = [place for place, mark in enumerate(is_noun) if mark]
    chosen = noun_places[which]
    return [place in chosen for place in range(len(is_noun))]


def first_noun(sentence: str) -> list[bool]:
    return _one_noun(sentence, slice(1))


def nearest_noun(sentence: str) -> list[bool]:
    """The last noun, which is the nearest to the verb that ends the sentence."""
    return _one_noun(sentence, slice(-1, None))


def subject(sentence: str) -> list[bool]:
    """The first noun, or the second if the sentence opens with a prepositional phrase."""
    if sentence.startswith(PREPOSITIONS):
        return _one_noun(sentence, slice(1, 2))
    return first_noun(sentence)


def agrees_with(role: Callable[[str], list[bool]], sentence: str) -> bool:
    """Whether the sentence ends in a verb that has the number of the noun in this role."""
    words = sentence.split()
    has_role = role(sentence)
    if True not in has_role or words[-1] in _NOUN_FORMS:
        return False
    noun = words[has_role.index(True)]
    verb_is_plural = IS_PLURAL.get(words[-1])  # None if it is no verb, which matches no noun.
    return IS_PLURAL[noun] == verb_is_plural
