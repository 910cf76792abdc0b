"""What commands share: progress with time left, and errors without tracebacks."""

import dataclasses
import gc
import os
import sys
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import regex
from tqdm import tqdm

from workbench.errors import WorkbenchError, WorkbenchWarning

Arguments = TypeVar("Arguments")

_MAX_SECONDS_SHOWN = 210
"""In whole minutes, a shorter time would be off by up to a third."""
_MAX_MINUTES_SHOWN = 90
_BAD_INPUT = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141

_SKIP_QUOTED = r"""(?<!\w)(?:'[^'\n]*'|"[^"\n]*")(?!\w)(*SKIP)(*FAIL)"""
"""What a message quotes is the user's text, which is never advice."""
_OPTION = regex.compile(rf"{_SKIP_QUOTED}|`(?P<name>\w+)=`|(?<![^\s(])--(?P<flag>[a-z][a-z-]*)")
_SENTENCE_START = regex.compile(rf"{_SKIP_QUOTED}|(?<=\.)(?=\s)", regex.V1)
_OR = regex.compile(rf"{_SKIP_QUOTED}|[,;] or,? ")
_ANOTHER_COMMAND = regex.compile(r"python -m |dask worker ")

_options_of_command: set[str] = set()
"""The options of the command that this process runs, by Python name. `parse` fills the set."""


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    if seconds < _MAX_SECONDS_SHOWN:
        return f"{max(seconds, 1):.0f} s"
    if seconds / 60 < _MAX_MINUTES_SHOWN:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def progress_bar(label: str, total: float, show: bool = True) -> tqdm:
    """A bar with the time left, in a terminal or a notebook. `total` is in any unit.

    The bar is plain text in a notebook too, since a widget shows an error once the notebook has
    been saved and reopened.
    """
    is_notebook = "ipykernel" in sys.modules
    stream = sys.stdout if is_notebook else sys.stderr  # A notebook paints standard error red.
    is_shown = show and (is_notebook or stream.isatty())  # The bar stays out of logs.
    return tqdm(
        desc=label,
        total=total,
        disable=not is_shown,
        bar_format="{l_bar}{bar}| {remaining} left",
        leave=False,
        smoothing=0,
        file=stream,
    )


def parse(arguments: type[Arguments], module: str) -> Arguments:
    """The command line, as the dataclass that describes it.

    It also records the command's options, so that later messages advise no other options.
    """
    import tyro

    settings = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
    parsed: Any = tyro.cli(arguments, prog=f"python -m workbench.{module}", config=settings)
    _options_of_command.clear()
    for field in dataclasses.fields(parsed):
        markers = getattr(field.type, "__metadata__", ())
        if tyro.conf.Positional not in markers:
            _options_of_command.add(field.name)
    return parsed


def require_writable(path: Path, is_folder: bool = False) -> None:
    """Refuse a path where a file, or with `is_folder` a folder, cannot be written.

    Nothing is created, so a command can call this before it starts its work.
    """
    path = path.expanduser()
    if path.exists() and path.is_dir() != is_folder:
        kind = "a folder" if path.is_dir() else "a file"
        raise WorkbenchError(f"Cannot write {path}: it is {kind}. Choose another path.")
    if path.exists() and not (path.is_file() or path.is_dir()):  # Such as /dev/stdout.
        return
    path = path.resolve()
    folders = [path, *path.parents] if is_folder else path.parents
    nearest = next(folder for folder in folders if folder.exists())
    if not nearest.is_dir():
        raise WorkbenchError(f"Cannot write {path}: {nearest} is a file. Choose another path.")
    if not os.access(nearest, os.W_OK):
        raise WorkbenchError(
            f"Cannot write {path}: the folder is read-only. Make it writable, or choose another."
        )


def _names_no_other_option(text: str, options: Collection[str]) -> bool:
    """Whether every option that the text names is in `options`. True if the text names none."""
    named = (match["name"] or match["flag"].replace("-", "_") for match in _OPTION.finditer(text))
    return all(name in options for name in named)


def _usable_advice(sentence: str, options: Collection[str]) -> str:
    """The sentence, without its alternatives that need an option outside `options`.

    The result may be empty. A sentence that spells out another command is kept whole.
    """
    if _names_no_other_option(sentence, options) or _ANOTHER_COMMAND.search(sentence):
        return sentence
    indent = sentence.removesuffix(sentence.lstrip())
    alternatives = _OR.split(sentence.strip().removesuffix("."))
    usable = [each for each in alternatives if _names_no_other_option(each, options)]
    advice = ", or ".join(usable)
    if not advice:
        return ""
    has_lost_its_start = alternatives[0] not in usable
    if has_lost_its_start:
        advice = advice[0].upper() + advice[1:]
    return f"{indent}{advice}."


def for_command(message: str, options: Collection[str]) -> str:
    """A message as a command with these options shows it.

    An argument that the message names as `name=` becomes `--name`, if the command has that option.
    Advice to use an option that the command lacks is left out. The first sentence is the cause, so
    it may lose an alternative, but is never dropped whole.
    """

    def as_flag(match: "regex.Match[str]") -> str:
        return "--" + match["name"].replace("_", "-") if match["name"] in options else match[0]

    cause, *advice = _SENTENCE_START.split(message)
    sentences = [_usable_advice(cause, options) or cause]
    sentences += [_usable_advice(sentence, options) for sentence in advice]
    return str(_OPTION.sub(as_flag, "".join(sentences)))


def _show_our_warnings_plainly() -> None:
    usual_format = warnings.formatwarning

    def format_warning(message: Any, category: type[Warning], *more: Any, **named: Any) -> str:
        if issubclass(category, WorkbenchWarning):
            return f"warning: {for_command(str(message), _options_of_command)}\n"
        return usual_format(message, category, *more, **named)

    warnings.formatwarning = format_warning


def _discard_output() -> None:
    """Send standard output to nowhere, or Python's flush at exit would fail a second time."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run_command(main: Callable[[], None], interrupted: str = "Interrupted.") -> NoReturn:
    """Run `main`, and exit with a status that says how it went.

    That is 0 on success, 1 if some runs failed, 2 on bad input or a system error, 130 on Ctrl-C,
    and 141 if the output's reader has gone. Errors and warnings advise only the flags that the
    command has: see `for_command`.
    """
    _show_our_warnings_plainly()
    status = 0
    try:
        main()
        sys.stdout.flush()
    except WorkbenchError as error:
        print(f"error: {for_command(str(error), _options_of_command)}", file=sys.stderr)
        status = error.exit_status
    except KeyboardInterrupt:
        print(f"\n{interrupted}", file=sys.stderr)
        status = _INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        _discard_output()
        status = _BROKEN_PIPE
    except OSError as error:  # Such as standard output on a full disk.
        _discard_output()
        print(f"error: {error}", file=sys.stderr)
        status = _BAD_INPUT
    gc.freeze()  # Or Python searches all that was imported for garbage, which takes 2 s.
    sys.exit(status)
