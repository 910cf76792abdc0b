"""The base of every configuration: frozen, strict about unknown keys, with one-line errors."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from workbench.errors import WorkbenchError


def _refuse_bool(value: Any) -> Any:
    """Refuse a bool, which pydantic would read as the number 1 or 0."""
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _refuse_decimal_point(value: Any) -> Any:
    """Refuse a bool, and text with a point: pydantic would read `200.000` as 200."""
    if isinstance(value, str) and "." in value:
        raise ValueError("expected a whole number, with no point: write thousands as 200_000")
    return _refuse_bool(value)


# The kinds of number that settings hold.
Count = Annotated[int, BeforeValidator(_refuse_decimal_point), Field(gt=0)]
Seed = Annotated[int, BeforeValidator(_refuse_decimal_point), Field(ge=0, lt=2**63)]
Decay = Annotated[float, BeforeValidator(_refuse_bool), Field(ge=0, allow_inf_nan=False)]
Rate = Annotated[float, BeforeValidator(_refuse_bool), Field(gt=0, allow_inf_nan=False)]
Share = Annotated[Decay, Field(le=1)]


def optional() -> Any:
    """Declare a setting that is None by default. While None, it is left out of stored files."""
    return Field(None, exclude_if=lambda value: value is None)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A " Did you mean ...?" to add to an error, or nothing if no choice is close to the word."""
    closest = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {closest[0]!r}?" if closest else ""


class Settings(BaseModel):
    """An immutable group of validated values."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            # A list whose only value is refused is also reported as too short, which misleads.
            problems = [problem for problem in error.errors() if problem["type"] != "too_short"]
            sentences = [self._explain(problem) for problem in problems or error.errors()]
            raise WorkbenchError(" ".join(sentences)) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        """One of pydantic's errors as a sentence that names the setting and its value."""
        # The location also has list indices, and the member of a union that was tried.
        path = [part for part in problem["loc"] if isinstance(part, str) and part.isidentifier()]
        name = ".".join(path)
        if problem["type"] == "extra_forbidden":
            # The last part is the user's own key, which need not be an identifier: `weight-decay`.
            unknown_key = str(problem["loc"][-1])
            name = name if unknown_key.isidentifier() else ".".join([*path, unknown_key])
            return f"Unknown setting {name!r}.{suggest(name, cls.model_fields)}"
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if isinstance(problem["input"], dict):  # The error is about a whole group of settings.
            return f"{name}: {message}." if name else f"{message}."
        return f"{name} = {problem['input']!r}: {message[0].lower()}{message[1:]}."

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some values changed."""
        return type(self)(**{**dict(self), **changes})
