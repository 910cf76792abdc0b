"""Hooks that last for one block, and then leave the model and any deep copy made meanwhile."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle
from transformer_lens.hook_points import HookPoint

from workbench.errors import WorkbenchError
from workbench.models.encoder import HookedEncoder
from workbench.models.usable import HookedModel

Hook = Callable[..., torch.Tensor | None]
TOKENS = "embed"
"""Give this in place of a hook point's name, and the hook is shown the tokens of each pass. The
hook is first shown an empty tensor, which is all that it sees of a pass with `start_at_layer`."""


@dataclass(frozen=True)
class Last:
    """Wraps a hook that only reads, so that `attached` runs it after all others, even later ones.

    It therefore sees the activation that the model goes on with.
    """

    read: Hook

    def __call__(self, activation: torch.Tensor, hook: object) -> None:
        self.read(activation, hook=hook)


class _Change:
    """Something done to a module, which adds itself to `log` so that its block can undo it.

    `keep_on_module` also makes the change an attribute of the module. A deep copy of the model then
    copies the change, and the copied change joins the same log and is undone too.
    """

    def __init__(
        self, log: list[Any], module: nn.Module, handle: RemovableHandle | None, first: bool = False
    ) -> None:
        self.log = log
        self.module = module
        self.handle = handle
        self.first = first  # Whether its hook is to run before the user's own.
        log.append(self)

    def keep_on_module(self) -> None:
        """Make this an attribute of the module. A copy needs no such call: its module has it."""
        vars(self.module)[f"_workbench_change_{id(self)}"] = self

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Change":
        module, handle = copy.deepcopy((self.module, self.handle), memo)
        return type(self)(self.log, module, handle, self.first)

    def undo(self) -> None:
        for name, value in list(vars(self.module).items()):
            if value is self:
                del vars(self.module)[name]
        if self.handle is not None:
            self.handle.remove()
        if isinstance(self.module, HookPoint):  # TransformerLens keeps a list of its own.
            point = self.module
            point.fwd_hooks = [other for other in point.fwd_hooks if other.hook is not self.handle]


class _HeadResults(_Change):
    """The switching on of `use_attn_result`, without which `hook_result` is never called."""

    def undo(self) -> None:
        super().undo()
        self.module.cfg.use_attn_result = False  # type: ignore[union-attr]


class _Unpicklable:
    """A hook that refuses to be pickled, since the pickle would outlive the hook's block."""

    def __init__(self, hook: Hook) -> None:
        self.hook = hook

    def __call__(self, activation: torch.Tensor, hook: object) -> torch.Tensor | None:
        return self.hook(activation, hook=hook)

    def __deepcopy__(self, memo: object) -> "_Unpicklable":
        return self

    def __reduce__(self) -> NoReturn:
        raise WorkbenchError(
            "A model cannot be pickled inside an intervention. Send the intact model and the "
            "intervention, and start the block where they arrive."
        )


def _show_tokens(hook: Hook, module: nn.Module, inputs: tuple[Any, ...]) -> None:
    hook(inputs[0], hook=module)


def _show_no_tokens(hook: Hook, module: nn.Module, inputs: object) -> None:
    hook(torch.empty(0), hook=module)


def _move(point: Any, inputs: object = None, *, handle_id: int, last: bool) -> None:
    """Make a hook the first or the last of its point, unless someone has removed the hook.

    `inputs` is ignored. It lets torch call this function as a pre-hook of the point.
    """
    if handle_id in point._forward_hooks:
        point._forward_hooks.move_to_end(handle_id, last=last)


def _attach_to_tokens(log: list[Any], model: HookedModel, hook: Hook) -> None:
    """Show the hook an empty tensor as each pass starts, and then any tokens that are embedded."""
    handle = model.register_forward_pre_hook(partial(_show_no_tokens, hook))
    _Change(log, model, handle).keep_on_module()
    token_reader = model.hook_tokens if isinstance(model, HookedEncoder) else model.embed
    handle = token_reader.register_forward_pre_hook(partial(_show_tokens, hook))
    _Change(log, token_reader, handle).keep_on_module()


def _attach_to_point(
    log: list[Any], model: HookedModel, name: str, hook: Hook, first: bool
) -> None:
    """Add one hook, and record in `log` all that must be undone."""
    if name not in model.hook_dict:
        raise WorkbenchError(f"This model has no hook point {name!r}: see model.hook_dict.")
    point = model.hook_dict[name]
    if name.endswith("hook_result") and not model.cfg.use_attn_result:
        attention = model.mod_dict[name.removesuffix(".hook_result")]
        _HeadResults(log, attention, handle=None).keep_on_module()
        model.cfg.use_attn_result = True
    model.check_hooks_to_add(point, name, hook)
    guarded_hook: Any = _Unpicklable(hook)
    point.add_hook(guarded_hook, is_permanent=True, prepend=first)
    handle = point.fwd_hooks[0 if first else -1].hook  # torch's handle of the hook just added.
    _Change(log, point, handle, first).keep_on_module()

    # Of the hooks that come first, the oldest must lead. So each moves to the front, newest first.
    # The point's attributes hold its changes in the order that they were made.
    for change in reversed(vars(point).values()):
        if isinstance(change, _Change) and change.first and change.handle:
            _move(point, handle_id=change.handle.id, last=False)
    if isinstance(hook, Last):  # More hooks may come, so this one moves back before every pass.
        move_to_back = partial(_move, handle_id=handle.id, last=True)
        mover_handle = point.register_forward_pre_hook(move_to_back)
        _Change(log, point, mover_handle).keep_on_module()


@contextmanager
def attached(
    model: HookedModel, hooks: Iterable[tuple[str, Hook]], first: bool = False
) -> Iterator[None]:
    """Attach hooks, and on the way out remove exactly these.

    The new hooks run after the existing ones. With `first` they run before the existing ones, but
    still after any that an enclosing block attached with `first`. The new hooks are permanent in
    TransformerLens's sense, so `model.reset_hooks()` inside a block cannot quietly end an ablation.
    """
    log: list[_Change] = []
    try:
        for name, hook in hooks:
            if name == TOKENS:
                _attach_to_tokens(log, model, _Unpicklable(hook))
            else:
                _attach_to_point(log, model, name, hook, first)
        yield
    finally:
        for change in reversed(log):
            change.undo()


@contextmanager
def muted(model: nn.Module) -> Iterator[None]:
    """Switch off every forward hook that the model has now, whoever added it, for the block."""
    saved = [
        (module, attribute, vars(module)[attribute])
        for module in model.modules()
        for attribute in ("_forward_hooks", "_forward_pre_hooks")
    ]
    try:
        for module, attribute, _ in saved:
            vars(module)[attribute] = OrderedDict()
        yield
    finally:
        for module, attribute, hooks in saved:
            vars(module)[attribute] = hooks
