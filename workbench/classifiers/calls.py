"""What any classifier answers.

`model` may be whatever `wb.audit` takes as one classifier. A name or a folder is loaded on each
call, so for many calls load it once, with transformers or `wb.from_transformers`.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from workbench.classifiers.lookup import as_classifier
from workbench.data.classes import chosen_class
from workbench.data.examples import as_examples, string_index
from workbench.data.outputs import margins_of


def probabilities(model: object, strings: Iterable[object]) -> pd.DataFrame:
    """A row per string and a column per class, with whatever hooks are attached to the model.

    `model` may be any classifier that `wb.audit` takes. Each string may be a pair of texts.
    """
    classifier = as_classifier(model)
    texts = as_examples(strings)
    return classifier.probabilities(texts).set_axis(string_index(texts))


def margins_in(log_probabilities: pd.DataFrame, of: object) -> Float[np.ndarray, "batch"]:
    """`margins`, from a table with a row per string and a column per class."""
    classes = [str(name) for name in log_probabilities.columns]
    return margins_of(log_probabilities.to_numpy(float), chosen_class(of, classes))


def margins(
    model: object, strings: Iterable[object], of: object = None
) -> Float[torch.Tensor, "batch"]:
    """The log odds of the class `of` against the rest. Unlike a probability, they do not saturate.

    With two classes `of` may be left out: the margin is then the True logit minus the False logit.
    """
    log_probabilities = as_classifier(model).log_probabilities(as_examples(strings))
    return torch.from_numpy(margins_in(log_probabilities, of)).float()


def predict(
    model: object, strings: Iterable[object], of: object = None
) -> Float[torch.Tensor, "batch"]:
    """Each string's probability of the class `of`, with whatever hooks are attached to the model.

    With two classes `of` may be left out, for P(True).
    """
    return margins(model, strings, of).sigmoid()
