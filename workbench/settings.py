"""The base of every configuration: frozen, strict about unknown keys, with one-line errors."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from workbench.errors import WorkbenchError


def _no_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _whole(value: Any) -> Any:
    """pydantic would read the text `200.000` as 200."""
    if isinstance(value, str) and "." in value:
        raise ValueError("expected a whole number, with no point: write thousands as 200_000")
    return _no_bool(value)


Count = Annotated[int, BeforeValidator(_whole), Field(gt=0)]
Seed = Annotated[int, BeforeValidator(_whole), Field(ge=0, lt=2**63)]
Decay = Annotated[float, BeforeValidator(_no_bool), Field(ge=0, allow_inf_nan=False)]
Rate = Annotated[float, BeforeValidator(_no_bool), Field(gt=0, allow_inf_nan=False)]
Share = Annotated[Decay, Field(le=1)]


def optional() -> Any:
    """A setting that is None by default, and then is not stored: older formats do not know it."""
    return Field(None, exclude_if=lambda value: value is None)


def suggest(word: str, known: Iterable[str]) -> str:
    """A ' Did you mean ...?' clause, or nothing if no known word is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


class Settings(BaseModel):
    """An immutable group of validated values."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            # A list whose only value is refused is also reported as too short.
            found = [p for p in error.errors() if p["type"] != "too_short"] or error.errors()
            problems = map(self._explain, found)
            raise WorkbenchError(" ".join(problems)) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        # pydantic also names the member of a union that it tried, as in `tuple[...]`.
        name = ".".join(p for p in problem["loc"] if isinstance(p, str) and p.isidentifier())
        if problem["type"] == "extra_forbidden":
            return f"Unknown setting {name!r}.{suggest(name, cls.model_fields)}"
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if isinstance(problem["input"], dict):
            return f"{name}: {message}." if name else f"{message}."
        return f"{name} = {problem['input']!r}: {message[0].lower()}{message[1:]}."

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some values changed."""
        return type(self)(**{**dict(self), **changes})
