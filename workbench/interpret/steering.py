"""Steering: add a direction to an activation."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import torch

from workbench.errors import WorkbenchError
from workbench.interpret.hooks import Hook
from workbench.interpret.intervention import Intervention
from workbench.interpret.sites import STREAM, Row, as_positions, locate, with_rows
from workbench.models.usable import HookedModel

LARGEST_STEP = 1e18
"""The longest vector that may be added. A norm squares its input, and float32 ends at 3e38."""


@dataclass(frozen=True, eq=False)
class Steering(Intervention):
    """Add `strength * direction` to an activation.

    Args:
        direction: A vector of `d_model` numbers, or `d_head` inside a head. It is not normalised.
        component: As for `Patch`, but not `pattern`.
        layer: Counted from 0.
        strength: What to multiply the direction by.
        head: One head. By default all.
        positions: One or several, with BOS at 0 and EOS at -1. By default all.
    """

    direction: Any
    component: Any
    layer: Any
    _: KW_ONLY
    strength: Any = 1.0
    head: Any = None
    positions: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "positions", as_positions(self.positions))
        try:
            direction = torch.as_tensor(self.direction, dtype=torch.float64).detach().cpu().clone()
        except (TypeError, ValueError, RuntimeError):
            raise WorkbenchError(
                f"The direction must be numbers, not {self.direction!r}."
            ) from None
        if not direction.isfinite().all():
            raise WorkbenchError("The direction holds NaN or infinity.")
        if not isinstance(self.strength, Real) or not math.isfinite(self.strength):
            raise WorkbenchError(f"The strength must be a finite number, not {self.strength!r}.")
        size = abs(float(self.strength)) * float(direction.norm())
        if not size <= LARGEST_STEP:
            raise WorkbenchError(
                f"The strength times the direction has length {size:.3g}, whose square overflows "
                f"in the model's norms. The limit is {LARGEST_STEP:.0e}."
            )
        if isinstance(self.component, str) and self.component == "pattern":
            raise WorkbenchError("A pattern has no direction to steer along: use wb.Focus.")
        object.__setattr__(self, "direction", direction)

    def hooks(self, model: HookedModel) -> list[tuple[str, Hook]]:
        name, head_slice = locate(model, self.component, self.layer, self.head)
        width = model.cfg.d_model if self.component in STREAM else model.cfg.d_head
        if self.direction.shape != (width,):
            raise WorkbenchError(
                f"A direction in {self.component} has shape [{width}], not "
                f"{list(self.direction.shape)}."
            )
        step = float(self.strength) * self.direction

        def edit(activation: torch.Tensor, rows: list[Row]) -> None:
            places = [
                (row.index, row.start + offset)
                for row in rows
                for offset in row.offsets(self.positions)
            ]
            row_indices, positions = torch.tensor(places, dtype=torch.long).reshape(-1, 2).T
            # The stream has no heads. There the slice is `:`, and takes all of `d_model`.
            activation[row_indices, positions, head_slice] += step.to(activation)

        return with_rows(model, name, edit)
