"""The API reference, from the public names' signatures and docstrings."""

import inspect
import re
from functools import cached_property
from types import ModuleType
from typing import Any

import workbench as wb


def _default(value: object) -> str:
    """Only plain defaults are spelled out: others print differently from one run to the next."""
    return repr(value) if isinstance(value, str | int | float | None) else "..."


def _signature(target: Any) -> str:
    if fields := getattr(target, "model_fields", None):
        return f"(*, {', '.join(fields)})"
    if inspect.isclass(target) and not inspect.isfunction(target.__init__):
        return ""
    parts: list[str] = []
    for p in inspect.signature(target).parameters.values():
        if p.kind is p.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        default = "" if p.default is p.empty else f"={_default(p.default)}"
        parts += [stars + p.name + default] * (p.name != "self")
    return f"({', '.join(parts)})"


def _prose(target: object) -> str:
    """A docstring as Markdown: examples become code, and each argument an item."""
    text = inspect.cleandoc(target.__doc__ or "")
    text = re.sub(r"((?:^(?:>>>|\.\.\.).*\n?)+)", r"```pycon\n\1\n```\n", text, flags=re.M)
    text = re.sub(r"^    (\*{0,2}\w+(?:, \w+)*): ", r"- `\1`: ", text, flags=re.M)
    return re.sub(r"^ {8}", "  ", text, flags=re.M).replace("\n\n```\n", "\n```\n").strip()


def _members(owner: type) -> list[str]:
    ours = [
        base
        for base in owner.__mro__[::-1]
        if base.__module__.startswith("workbench.") and not hasattr(wb, base.__name__)
    ]
    entries, own = [], {k: v for base in (*ours, owner) for k, v in vars(base).items()}
    for name, member in own.items():
        member = getattr(owner, name) if isinstance(member, staticmethod) else member
        is_property = isinstance(member, property | cached_property)
        if name[0] != "_" and (is_property or inspect.isfunction(member)) and member.__doc__:
            call = "" if is_property else _signature(member)
            entries.append(f"**`.{name}{call}`**\n\n{_prose(member)}")
    return entries


def _section(module: ModuleType, prefix: str) -> str:
    parts = [f"## `{prefix}`"]
    for name in sorted(module.__all__, key=str.lower):
        target = getattr(module, name)
        if inspect.isclass(target) or inspect.isfunction(target):
            parts += [f"### {name}", f"`{prefix}.{name}{_signature(target)}`", _prose(target)]
            parts += _members(target) if inspect.isclass(target) else []
    return "\n\n".join(filter(None, parts))


def blocks() -> dict[str, str]:
    modules = {"wb": wb, "wb.analysis": wb.analysis, "wb.viz": wb.viz}
    return {"reference": "\n\n".join(_section(module, name) for name, module in modules.items())}
