"""Any classifier as a function from strings to probabilities."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from workbench.data.classes import Classes, class_index
from workbench.errors import WorkbenchError, blaming, expect


def function_probabilities(
    name: str, function: Callable[[list[str]], Any], strings: list[str], classes: Classes
) -> Float[np.ndarray, "string classes"]:
    """A DataFrame's columns are taken by name. With two classes, P(True) alone will do."""
    expect(function, Callable, f"a function of a list of strings for {name!r}")
    with blaming(f"The function {name!r}", f"{strings[0][:40]}... and {len(strings) - 1:,} more"):
        found = function(list(strings))
        if isinstance(found, pd.DataFrame) and not isinstance(found.columns, pd.RangeIndex):
            found = found.rename(columns=lambda column: class_index(column, classes)).sort_index(
                axis=1
            )
        values = np.array(found.tolist() if hasattr(found, "tolist") else found, np.float32)
    if values.ndim == 1 and len(classes) == 2:
        values = np.stack([1 - values, values], 1)
    if values.shape != (shape := (len(strings), len(classes))):
        raise WorkbenchError(
            f"The function {name!r} gave shape {values.shape}, not (string, class): {shape}."
        )
    if not ((values >= 0).all() and np.allclose(values.sum(1), 1, atol=0.01)):
        raise WorkbenchError(
            f"The function {name!r} must give probabilities that add up to 1 for each string. If "
            "these are logits, apply a softmax."
        )
    return values
