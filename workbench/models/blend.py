"""Models on the straight line between two others."""

import copy
import math
from numbers import Real
from typing import Any

import torch

from workbench.errors import WorkbenchError
from workbench.models.usable import require_alike, require_unhooked, require_usable


def interpolate(a: object, b: object, share: object) -> Any:
    """A new model whose weights lie `share` of the way from `a`'s to `b`'s.

    A share below 0 or above 1 goes on along the same line. Heads and neurons are paired as they
    are numbered, with no search for a better match. The new model's `parents` name the trained runs
    that `a` and `b` came from, so that tables do not count it as independent of those runs.
    """
    first = require_usable(a, "Interpolation")
    second = require_usable(b, "Interpolation")
    require_alike(first, second, "Interpolation")
    for model in first, second:
        require_unhooked(model, "Interpolation")
    if not isinstance(share, Real) or not math.isfinite(share):
        raise WorkbenchError(f"The share must be a finite number, such as 0.25, not {share!r}.")
    end_weights = dict(second.named_parameters())
    unpaired = end_weights.keys() ^ dict(first.named_parameters()).keys()
    if unpaired:
        raise WorkbenchError(
            "Interpolation needs the same weights in both models, but only one has "
            f"{min(unpaired)}. Fold both, or neither."
        )
    with torch.inference_mode(False), torch.no_grad():
        blend = copy.deepcopy(first)
        for name, weight in blend.named_parameters():
            weight.lerp_(end_weights[name].to(weight), float(share))
    parents = {*getattr(first, "parents", ()), *getattr(second, "parents", ())}
    vars(blend)["parents"] = tuple(sorted(parents))
    return blend
