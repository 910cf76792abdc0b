"""The retrained model itself: from the user's classifier to a folder that transformers loads."""

import math
from collections.abc import Container, Sequence

import numpy as np

from workbench.auditing.cues.cue import Cue
from workbench.auditing.cues.styles import Style
from workbench.auditing.retraining.folder import Folder
from workbench.auditing.retraining.restyling import restyled
from workbench.auditing.retraining.rows import balanced_rows, unless_held_out
from workbench.auditing.retraining.training import Lesson, Trainer
from workbench.classifiers.hub import context_length
from workbench.classifiers.matching import Matched
from workbench.classifiers.panel import Panel
from workbench.data.dataset import Split
from workbench.data.examples import Example
from workbench.engines.choice import resolve_device
from workbench.models.export import drafting, save_classifier

_MIN_EXAMPLES = 3_000
_MAX_COPIES = 4
"""A small table is shown several times, each time with other edits, until there are enough
steps."""


def n_copies_of(train: Split) -> int:
    """How many times retraining goes through these rows."""
    return min(math.ceil(_MIN_EXAMPLES / len(train)), _MAX_COPIES)


def lesson_without(
    cues: Sequence[Cue], train: Split, held_out: Container[Example], start: Matched, seed: int
) -> Lesson:
    """The balanced rows, with their classes in the order of the logits of `start`.

    A restyled text keeps the offset of its original, since its own words keep some of its style.
    Pairs are not restyled: their class may lie in how the two texts relate, which no word shows.
    """
    rows = balanced_rows(cues, train, n_copies_of(train), seed, held_out)
    originals = rows.split.strings
    styles = [cue for cue in cues if isinstance(cue, Style)]
    panel = Panel([start], len(train.classes))
    edits = restyled(originals, styles, train, lambda words: panel.probabilities(words)[0], seed)
    texts = unless_held_out(edits, originals, held_out)

    class_of_logit = start.places(train.strings[0])
    targets = np.eye(len(train.classes))[rows.split.targets]
    return Lesson(texts, targets[:, class_of_logit], offsets=rows.hints[:, class_of_logit])


def retrain_weights(
    start: Matched, lesson: Lesson | None, folder: Folder, key: str, seed: int, progress: bool
) -> None:
    """Train a copy of `start` on the lesson, if there is one, and save it in `folder`."""
    model, tokenizer = start.classifier.in_transformers()
    if lesson:
        model.to(resolve_device("auto"))
        trainer = Trainer(model, tokenizer, folder.progress / "training.safetensors", key)
        trainer.teach(lesson, seed, progress)
    with drafting(folder.path) as draft:
        save_classifier(model.cpu(), tokenizer, context_length(model, tokenizer), draft)
