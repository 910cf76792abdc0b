"""The errors that users can cause and mend. Commands print them without a traceback."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class WorkbenchError(ValueError):
    """Bad input or settings. The message names the cause."""

    exit_status = 2

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows: the message, with no trace but that of the error's cause, if any.

        The cause is an error that was named in `raise ... from`, such as one in a user's function.
        """
        lines = traceback.format_exception(self.__cause__) if self.__cause__ else []
        lines += traceback.format_exception_only(self)
        return ["".join(lines)]


class StoreError(WorkbenchError):
    """A population's folder cannot be read or written. The message names the file and a remedy."""


class RulesNeeded(WorkbenchError):
    """A task was asked about a string that it has no code to answer for.

    Either the task has no rules, or it was read from a folder that does not hold the string.
    """


class WorkbenchWarning(UserWarning):
    """The call went on, but its result may not be what was meant."""


class PopulationWarning(WorkbenchWarning):
    """Some runs of a population were left out, so its tables are incomplete."""


def expect(value: object, kind: Any, what: str) -> None:
    """Refuse an argument that is not an instance of `kind`. `what` names that kind in the error."""
    if not isinstance(value, kind):
        raise WorkbenchError(f"Expected {what}, not {type(value).__name__} {value!r:.40}.")


def reason_for(error: BaseException) -> str:
    """Why a run failed, in one line. An error that is not one of ours is named by its class too."""
    return str(error) if isinstance(error, WorkbenchError) else repr(error)


@contextmanager
def blaming(owner: str, string: str) -> Iterator[None]:
    """Wrap a call of a user's function on a string, so that an error names function and string.

    `owner` is how the error refers to the function. A `WorkbenchError` passes through unchanged.
    """
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as error:
        raise WorkbenchError(f"{owner} raised {error!r} on {string!r}.") from error
