"""The retrained model itself: from the user's classifier to a folder that transformers loads."""

import math
from collections.abc import Sequence

from workbench.auditing.cues.cue import Cue, Labelled
from workbench.auditing.retraining.folder import Folder
from workbench.auditing.retraining.lessons import discounting_lesson, edits_lesson
from workbench.auditing.retraining.rows import balanced_rows, can_be_edited
from workbench.auditing.retraining.training import Lesson, Trainer
from workbench.classifiers.hub import HubClassifier, context_length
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
    table: Labelled,
    folder: Folder,
    key: str,
    seed: int,
    progress: bool,
) -> None:
    model, tokenizer = start.classifier.in_transformers()
    model.to(resolve_device("auto"))
    places = start.places(train.strings[0])
    editable = [cue for cue in cues if can_be_edited(cue, table)]
    others = [cue for cue in cues if cue not in editable]
    n_copies = min(math.ceil(_MIN_EXAMPLES / len(train)), _MAX_COPIES)

    def teach(lesson: Lesson, file_name: str) -> None:
        Trainer(model, tokenizer, folder.progress / file_name, key).teach(lesson, seed, progress)

    if editable:
        rows = balanced_rows(editable, train, n_copies, seed)
        teach(edits_lesson(rows, places), "edits.safetensors")
    if others:
        rows = balanced_rows(others, train, n_copies, seed)
        logits = HubClassifier(model, tokenizer).log_probabilities(train.strings).to_numpy()
        repeated = logits[list(range(len(train))) * n_copies]
        teach(discounting_lesson(rows, places, repeated), "discounting.safetensors")
    with drafting(folder.path) as draft:
        save_classifier(model.cpu(), tokenizer, context_length(model, tokenizer), draft)
