"""What commands share: progress with time left, and errors without tracebacks."""

import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import NoReturn, Self, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from workbench.errors import WorkbenchError, WorkbenchWarning

Arguments = TypeVar("Arguments")
_PLAIN_LINE_SECONDS = 30


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Meter:
    """A bar in a terminal or notebook, and plain lines elsewhere. `total` is in any unit."""

    def __init__(self, label: str, total: float, show: bool = True, stderr: bool = False) -> None:
        self._label, self._total, self._show = label, total, show
        self._done, self._started = 0.0, time.monotonic()
        self._last_line = self._started
        self._console = Console(stderr=stderr, markup=False, highlight=False, soft_wrap=True)
        self._live = show and (self._console.is_terminal or self._console.is_jupyter)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        self._bar = Progress(
            *columns,
            TextColumn("{task.fields[left]}"),
            console=self._console,
            transient=True,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task(label, total=total, left="")

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._live:
            self._bar.stop()

    def say(self, line: str) -> None:
        if self._show:
            self._console.print(line)

    def advance(self, amount: float = 1, label: str | None = None) -> None:
        now, self._label = time.monotonic(), label or self._label
        self._done += amount
        share = min(self._done / self._total, 1) if self._total else 1
        # Start-up and compilation make an estimate from the first moments far too high.
        known = share >= 0.1 or (share > 0 and now - self._started > 300)
        left = (
            f"about {duration((now - self._started) * (1 - share) / share)} left" if known else ""
        )
        self._bar.update(self._task, completed=self._done, description=self._label, left=left)
        if not self._live and now - self._last_line >= _PLAIN_LINE_SECONDS:
            self._last_line = now
            self.say(f"{self._label}: {share:.0%}{', ' * known}{left}")


def parse(arguments: type[Arguments], module: str) -> Arguments:
    """The command line, as the dataclass that describes it."""
    import tyro

    settings = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
    return tyro.cli(arguments, prog=f"python -m workbench.{module}", config=settings)


def run_command(main: Callable[[], None], interrupted: str = "Interrupted.") -> NoReturn:
    """Exit with 0; with 1 if some runs failed, 2 on bad input, and 130 on Ctrl-C."""
    plain = warnings.formatwarning
    warnings.formatwarning = lambda message, category, *more, **named: (
        f"warning: {message}\n"
        if issubclass(category, WorkbenchWarning)
        else plain(message, category, *more, **named)
    )
    try:
        status = 0
        main()
        sys.stdout.flush()
    except WorkbenchError as error:
        print(f"error: {error}", file=sys.stderr)
        status = error.exit_status
    except KeyboardInterrupt:
        print(f"\n{interrupted}", file=sys.stderr)
        status = 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    sys.exit(status)
