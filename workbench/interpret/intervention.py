"""An intervention is a value that gives hooks. `intervene` applies any number of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import torch

from workbench.errors import WorkbenchError
from workbench.interpret.hooks import Hook, Last, attached
from workbench.models.usable import HookedModel, require_transformer

_suspended: ContextVar[tuple[type, ...]] = ContextVar("suspended", default=())


class Intervention(ABC):
    """A change to what a model computes. It holds no state, so one value serves many models.

    For a kind of your own, define `hooks`.
    """

    @abstractmethod
    def hooks(self, model: HookedModel) -> Iterable[tuple[str, Hook]]:
        """TransformerLens's `(hook name, function)` pairs. Called as each block starts."""


@contextmanager
def suspended(kind: type) -> Iterator[None]:
    """Inside the block, switch off every intervention of this class or of a subclass."""
    token = _suspended.set((*_suspended.get(), kind))
    try:
        yield
    finally:
        _suspended.reset(token)


def _switchable(kind: type, function: Hook) -> Hook:
    """The same hook, except that it does nothing while its kind of intervention is suspended."""

    def run(activation: torch.Tensor, hook: object) -> torch.Tensor | None:
        if issubclass(kind, _suspended.get()):
            return None
        return function(activation, hook=hook)

    return Last(run) if isinstance(function, Last) else run


@contextmanager
def intervene(model: object, *interventions: object) -> Iterator[HookedModel]:
    """Apply interventions to every pass inside the block, training included.

    Blocks nest, and several interventions act as nested blocks would: where two set the same
    activation, the later one wins. Your own hooks run after the interventions, even hooks that you
    added earlier. The model is intact afterwards even on an error, and so is any deep copy made
    inside the block.

    >>> with intervene(model, Ablation([(1, 0)]), Steering(direction, "resid_mid", layer=1)):
    ...     predict(model, strings)
    """
    transformer = require_transformer(model, "An intervention")
    with ExitStack() as stack:
        for intervention in interventions:
            if not isinstance(intervention, Intervention):
                raise WorkbenchError(
                    f"Expected interventions, such as wb.Ablation([(1, 0)]), not {intervention!r}."
                )
            hooks = [
                (name, _switchable(type(intervention), hook))
                for name, hook in intervention.hooks(transformer)
            ]
            stack.enter_context(attached(transformer, hooks, first=True))
        yield transformer
