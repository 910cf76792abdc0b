"""The retrained model itself: from the user's classifier to a folder that transformers loads."""

import math
from collections.abc import Sequence

import numpy as np

from workbench.auditing.cues.cue import Cue
from workbench.auditing.retraining.folder import Folder
from workbench.auditing.retraining.rows import balanced_rows
from workbench.auditing.retraining.training import Lesson, Trainer
from workbench.classifiers.hub import context_length
from workbench.classifiers.matching import Matched
from workbench.data.dataset import Split
from workbench.engines.choice import resolve_device
from workbench.models.export import drafting, save_classifier

_MIN_EXAMPLES = 3_000
_MAX_COPIES = 4
"""A small table is shown several times, each time with other edits, until there are enough
steps."""


def retrain_weights(
    start: Matched,
    cues: Sequence[Cue],
    train: Split,
    folder: Folder,
    key: str,
    seed: int,
    progress: bool,
) -> None:
    """Train a copy of `start` on rows in which the cues are balanced, and save it in `folder`."""
    model, tokenizer = start.classifier.in_transformers()
    model.to(resolve_device("auto"))
    n_copies = min(math.ceil(_MIN_EXAMPLES / len(train)), _MAX_COPIES)
    rows = balanced_rows(cues, train, n_copies, seed)

    class_of_logit = start.places(train.strings[0])
    logit_of_class = np.argsort(class_of_logit)
    lesson = Lesson(
        examples=rows.split.strings,
        targets=logit_of_class[rows.split.targets],
        offsets=rows.hints[:, class_of_logit],
    )
    trainer = Trainer(model, tokenizer, folder.progress / "training.safetensors", key)
    trainer.teach(lesson, seed, progress)
    with drafting(folder.path) as draft:
        save_classifier(model.cpu(), tokenizer, context_length(model, tokenizer), draft)
