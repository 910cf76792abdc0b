"""What commands share: progress with time left, and errors without tracebacks."""

import gc
import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import NoReturn, TypeVar

from tqdm.auto import tqdm

from workbench.errors import WorkbenchError, WorkbenchWarning

Arguments = TypeVar("Arguments")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    if seconds < 210:  # In whole minutes, less would be off by up to a third.
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def progress_bar(label: str, total: float, show: bool = True) -> tqdm:
    """A bar with the time left, in a terminal or a notebook. `total` is in any unit."""
    form = "{l_bar}{bar}| {remaining} left"
    hidden = None if show else True  # None leaves it out of logs.
    return tqdm(desc=label, total=total, disable=hidden, leave=False, bar_format=form, smoothing=0)


def parse(arguments: type[Arguments], module: str) -> Arguments:
    """The command line, as the dataclass that describes it."""
    import tyro

    settings = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
    return tyro.cli(arguments, prog=f"python -m workbench.{module}", config=settings)


def run_command(main: Callable[[], None], interrupted: str = "Interrupted.") -> NoReturn:
    """Exit with 0; with 1 if some runs failed, 2 on bad input, and 130 on Ctrl-C.

    An argument that an error names as `name=` is shown as its flag.
    """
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
        as_flags = re.sub(r"`(\w+)=`", lambda m: f"--{m[1].replace('_', '-')}", str(error))
        print(f"error: {as_flags}", file=sys.stderr)
        status = error.exit_status
    except KeyboardInterrupt:
        print(f"\n{interrupted}", file=sys.stderr)
        status = 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except OSError as error:  # Such as standard output on a full disk.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        print(f"error: {error}", file=sys.stderr)
        status = 2
    gc.freeze()  # Or Python searches all that was imported for garbage, which takes 2 s.
    sys.exit(status)
