"""What an answer rests on: the words of the text, or the model's own components."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from workbench.classifiers.base import Classifier
from workbench.classifiers.lookup import as_classifier
from workbench.data.classes import chosen_class
from workbench.data.examples import Example, as_examples, fields_of, with_field
from workbench.data.outputs import margins_of
from workbench.data.words import has_unspaced_script, word_spans
from workbench.errors import WorkbenchError

_COLUMNS = ["string", "field", "position", "word", "label", "effect", "probability", "without"]


class _Omission(NamedTuple):
    field: int
    position: int
    word: str
    remainder: Example


def _without(text: str, start: int, stop: int) -> str:
    """The text without `text[start:stop]`, and without the space before it, unless a letter or a
    digit follows directly. At the start of the text, the white space after it goes instead.

    A mark between two words, as in "good,but", leaves a space.
    """
    before = text[:start]
    after = text[stop:]
    if not before:
        return after.lstrip()
    if not after[:1].isalnum():
        return before.removesuffix(" ") + after
    would_glue = before[-1].isalnum() and not has_unspaced_script(before[-1] + after[0])
    return f"{before} {after}" if would_glue else before + after


def _omissions(example: Example) -> Iterator[_Omission]:
    """Each word or mark of the example, with what remains of the example without it."""
    for field, text in enumerate(fields_of(example)):
        for position, (start, stop) in enumerate(word_spans(text)):
            rest = _without(text, start, stop) or " "  # A decoder cannot read an empty text.
            remainder = rest if isinstance(example, str) else with_field(example, field, rest)
            yield _Omission(field, position, text[start:stop], remainder)


def word_effects(classifier: Classifier, examples: list[Example], of: object) -> pd.DataFrame:
    """The table of `attribute(by="word")`. `of=None` means each example's own answer."""
    rows = []
    for example in examples:
        omissions = list(_omissions(example))
        # Row 0 is the whole example, and each later row lacks one word.
        table = classifier.log_probabilities([example, *(each.remainder for each in omissions)])
        classes = [str(name) for name in table.columns]
        log_probabilities = table.to_numpy(float)
        target = int(log_probabilities[0].argmax()) if of is None else chosen_class(of, classes)
        margins = margins_of(log_probabilities, target)
        probabilities = np.exp(log_probabilities[:, target])
        for row, (field, position, word, _) in enumerate(omissions, start=1):
            effect = margins[0] - margins[row]
            numbers = effect, probabilities[0], probabilities[row]
            rows.append((example, field, position, word, classes[target], *numbers))
    return pd.DataFrame(rows, columns=_COLUMNS)


def attribute(
    model: object, strings: Iterable[object], of: object = None, *, by: str = "component"
) -> pd.DataFrame:
    """What each answer rests on, word by word or component by component.

    **With `by="word"`**, each word or mark is left out in turn, so it works for any classifier that
    `wb.audit` takes. There is a row for each `word` of each `string`, with its `field` (1 in the
    second text of a pair) and its `position` there. `effect` is how much the log odds of `label`
    fall without the word, and `probability` and `without` are that class's probability with the
    word and without it. `label` is `of`, or by default the model's answer. Two words that say the
    same thing can each have a small effect, since either is enough.

    **With `by="component"`**, there is a row per string, and a column for each head and MLP
    (`L1H0`, `L1MLP`). With more than two classes, `of` names the one whose margin is meant.

    For a decoder, each row adds up to the margin. It is split among what the components write to
    the residual stream at EOS, with the last norm's scale held at its value on that string. These
    are direct effects only: a head that acts through a later MLP is credited to the MLP. The other
    columns are `embed`, `pos_embed`, and `bias` for the biases of attention's output, the last norm
    and the unembedding. With more than two classes, a component's part is what it adds to the
    chosen logit, less what it adds to the others, each weighted by its share of their probability.
    `rivals` is then what the margin loses because several classes compete. While any hook is
    attached there is also `hooks`: what interventions put into the stream outside the components.

    An encoder's margin is no such sum. There each value is how much the margin falls when that one
    component's output is set to zero, and a row does not add up to the margin.
    """
    if by not in ("word", "component"):
        raise WorkbenchError(f'`by` is "word" or "component", and not {by!r}.')
    classifier = as_classifier(model)
    if by == "word":
        return word_effects(classifier, as_examples(strings), of)

    from workbench.interpret.attribution import direct_parts, removal_effects
    from workbench.models.encoder import HookedEncoder

    hooked = classifier.hooked()
    if isinstance(hooked, HookedEncoder):
        return removal_effects(hooked, strings, of)
    return direct_parts(hooked, strings, of)
