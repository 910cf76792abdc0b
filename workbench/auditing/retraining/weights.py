"""The retrained model itself: from the user's classifier to a folder that transformers loads."""

import math
from collections.abc import Container, Sequence

import numpy as np

from workbench.auditing.cues.cue import Cue
from workbench.auditing.retraining.blanks import blanks_for
from workbench.auditing.retraining.folder import Folder
from workbench.auditing.retraining.rows import balanced_rows
from workbench.auditing.retraining.training import Lesson, Trainer
from workbench.classifiers.hub import context_length
from workbench.classifiers.matching import Matched
from workbench.data.dataset import Split
from workbench.data.examples import Example
from workbench.engines.choice import resolve_device
from workbench.models.export import drafting, save_classifier

_MIN_EXAMPLES = 3_000
_MAX_COPIES = 4
"""A small table is shown several times, each time with other edits, until there are enough
steps."""
_BLANKS_PER_ROW = 0.2
"""More blanks cost more of the ordinary accuracy."""


def n_copies_of(train: Split) -> int:
    """How many times retraining goes through these rows."""
    return min(math.ceil(_MIN_EXAMPLES / len(train)), _MAX_COPIES)


def lesson_without(
    cues: Sequence[Cue],
    train: Split,
    held_out: Container[Example],
    class_of_logit: list[int],
    seed: int,
) -> Lesson:
    """The balanced rows with their own classes, and any blanks with the classes' overall shares."""
    rows = balanced_rows(cues, train, n_copies_of(train), seed, held_out)
    row_targets = np.eye(len(train.classes))[rows.split.targets]

    blanks = blanks_for(cues, train, round(_BLANKS_PER_ROW * len(rows.split)), seed)
    blanks = [blank for blank in blanks if blank not in held_out]
    blank_targets = np.tile(row_targets.mean(axis=0), (len(blanks), 1))
    blank_offsets = np.zeros_like(blank_targets)
    return Lesson(
        examples=[*rows.split.strings, *blanks],
        targets=np.vstack([row_targets, blank_targets])[:, class_of_logit],
        offsets=np.vstack([rows.hints, blank_offsets])[:, class_of_logit],
    )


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
