"""`python -m workbench.classify`."""

import sys
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional, UseAppendAction

from workbench.console import parse, run_command
from workbench.errors import WorkbenchError

_CELLS = 10_000_000
"""Probabilities held in memory at once."""


@dataclass(frozen=True)
class Arguments:
    """Write a CSV with each rule's label and each chosen model's P(True) for your strings."""

    population: Positional[Path]
    """A population's folder."""
    file: Positional[Path]
    """Text, CSV or TSV, with at most 2,000,000 strings."""
    run: UseAppendAction[tuple[str, ...]] = ()
    """A run id. Repeat it for more. Default: every run."""
    query: str | None = None
    """Choose runs by a pandas query, such as "ood_accuracy > 0.8"."""
    column: str | None = None
    """The strings' column, by name or by number from 1, if several hold strings."""
    keep_empty: bool = False
    """Read an empty cell as the empty string."""
    encoding: str | None = None
    """The file's encoding, such as cp1251. Default: detected."""
    task: str | None = None
    """The .py file of a task of your own, so that its rules can label new strings."""
    out: Path | None = None
    """Write here, not to standard output."""
    workers: int | None = None
    """Models to run at once. Default: one per core."""


def main() -> None:
    arguments = parse(Arguments, "classify")

    from workbench.population.folders import load_population
    from workbench.spreadsheets import to_csv
    from workbench.store.files import replacing
    from workbench.tasks.files import read_strings

    pop = load_population(arguments.population, arguments.task)
    pop = pop.select(arguments.run) if arguments.run else pop
    pop = pop.query(arguments.query) if arguments.query is not None else pop
    if not len(pop):
        raise WorkbenchError(f"No run of {pop.path} is finished and matches the choice.")
    file, out = arguments.file.expanduser(), arguments.out and arguments.out.expanduser()
    with redirect_stdout(sys.stderr):  # Standard output is for the table.
        strings = read_strings(
            file,
            arguments.column,
            keep_empty=arguments.keep_empty,
            task=pop.task,
            encoding=arguments.encoding,
        )
    if out and out.exists() and out.samefile(file):
        raise WorkbenchError(f"--out would overwrite the input, {file}.")

    from workbench.population.evaluation import predict_all

    step = min(_CELLS // len(pop), 100_000)
    with ExitStack() as stack:
        sink = stack.enter_context(replacing(out)) if out else sys.stdout.buffer
        columns = None
        for start in range(0, len(strings), step):
            table = predict_all(pop, strings[start : start + step], workers=arguments.workers)
            columns = table.columns if columns is None else columns  # Rules may know only some.
            sink.write(to_csv(table.reindex(columns=columns), not start, "%.6g").encode())


if __name__ == "__main__":
    run_command(main)
