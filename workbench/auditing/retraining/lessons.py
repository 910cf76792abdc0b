"""What a model is taught, so that it stops going by the rejected cues.

1. *Edits.* It learns the labels of texts in which the cues have been handed out at random. Any tie
   that is left is added to its logits in training, so that it has no reason to learn that itself
   (Clark et al. 2019; He et al. 2019).
2. *Discounting.* A style cannot be edited, and a model that knows its training rows by heart learns
   nothing more from their labels. So it is taught to give its own logits, less what the cues alone
   say about the class. By Bayes' rule, that is its answer in a world where they say nothing.
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import cross_entropy

from workbench.auditing.retraining.rows import Rows
from workbench.auditing.retraining.training import Lesson


def _like(logits: Tensor, values: np.ndarray) -> Tensor:
    return torch.tensor(values).to(logits)


def edits_lesson(rows: Rows, places: Sequence[int]) -> Lesson:
    """`places` has the table's class for each of the model's logits."""
    hints = rows.hints[:, places]
    targets = np.argsort(places)[rows.split.targets]

    def loss(logits: Tensor, batch: np.ndarray) -> Tensor:
        wanted = torch.tensor(targets[batch], device=logits.device)
        return cross_entropy(logits + _like(logits, hints[batch]), wanted, reduction="none")

    return Lesson("Training on edits", rows.split.strings, loss)


def discounting_lesson(
    rows: Rows, places: Sequence[int], own_logits: Float[np.ndarray, "text classes"]
) -> Lesson:
    wanted = own_logits - rows.hints[:, places]

    def loss(logits: Tensor, batch: np.ndarray) -> Tensor:
        errors = logits - _like(logits, wanted[batch])
        return errors.var(dim=1, correction=0)  # A shift of all the logits changes no answer.

    return Lesson("Discounting the cues", rows.split.strings, loss)
