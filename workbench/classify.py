"""`python -m workbench.classify`."""

import sys
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from tyro.conf import Positional, UseAppendAction

from workbench.console import parse, require_writable, run_command
from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.data.task import Task
    from workbench.population.population import Population

_MAX_CELLS = 10_000_000
"""Probabilities held in memory at once."""
_MAX_BLOCK = 100_000
"""Strings whose tokens are held in memory at once."""


@dataclass(frozen=True)
class Arguments:
    """Write a CSV with each rule's label and each chosen model's P(True) for your strings.

    With more than two classes, a model's column has the name of the class that the model gives.
    """

    population: Positional[Path]
    """A population's folder."""
    file: Positional[Path]
    """Text, CSV, TSV, JSON Lines, Parquet or Excel, with at most 2,000,000 strings."""
    run: UseAppendAction[tuple[str, ...]] = ()
    """A run id. Repeat it for more. Default: every run."""
    query: str | None = None
    """Choose runs by a pandas query, such as "ood_accuracy > 0.8"."""
    column: UseAppendAction[tuple[str, ...]] = ()
    """The strings' column, by name or by number from 1. Give it twice for pairs of texts."""
    keep_empty: bool = False
    """Read an empty cell as the empty string, in place of leaving its row out."""
    encoding: str | None = None
    """The file's encoding, such as cp1251, if it is not UTF-8 or UTF-16."""
    task: str | None = None
    """The .py file of a task of your own, so that its rules can label new strings."""
    out: Path | None = None
    """Write here, not to standard output."""
    workers: int | None = None
    """Models to run at once. Default: one per core."""


def _chosen_runs(arguments: Arguments) -> "Population":
    from workbench.population.folders import load_population

    pop = load_population(arguments.population, arguments.task)
    if arguments.run:
        pop = pop.select(arguments.run)
    if arguments.query is not None:
        pop = pop.query(arguments.query)
    if not len(pop):
        raise WorkbenchError(f"No run of {pop.path} is finished and matches the choice.")
    return pop


def _read_examples(arguments: Arguments, task: "Task") -> list[Any]:
    """The file's strings or pairs. Whichever kind the models do not read is refused."""
    from workbench.data.examples import are_pairs
    from workbench.tasks.files import read_strings

    with redirect_stdout(sys.stderr):  # Standard output is for the table.
        examples = read_strings(
            arguments.file,
            arguments.column,
            keep_empty=arguments.keep_empty,
            task=task,
            encoding=arguments.encoding,
        )
    models_read_pairs = bool(task.fields)
    if models_read_pairs and not are_pairs(examples):
        raise WorkbenchError(
            f"These models read pairs of texts, and one column of {arguments.file} was read. "
            "Give --column twice, or call the columns text and text_pair."
        )
    if are_pairs(examples) and not models_read_pairs:
        raise WorkbenchError(
            f"These models read single texts, and {arguments.file} has pairs. Choose one --column."
        )
    return examples


def _write_predictions(
    pop: "Population", examples: list[Any], sink: BinaryIO, workers: int | None
) -> None:
    """Write one CSV, a block of examples at a time. The first block settles the columns."""
    from workbench.population.evaluation import predict_all
    from workbench.spreadsheets import to_csv

    block_size = min(_MAX_CELLS // len(pop), _MAX_BLOCK)
    columns = None
    for start in range(0, len(examples), block_size):
        table = predict_all(pop, examples[start : start + block_size], workers=workers)
        if columns is None:
            columns = table.columns
        # A stored rule has a column only in a block whose strings it knows, so blocks can differ.
        table = table.reindex(columns=columns)
        sink.write(to_csv(table, header=start == 0, float_format="%.6g").encode())


def main() -> None:
    arguments = parse(Arguments, "classify")
    file = arguments.file.expanduser()
    out = arguments.out.expanduser() if arguments.out else None
    if out:
        require_writable(out)
        if out.exists() and file.exists() and out.samefile(file):
            raise WorkbenchError(f"--out would overwrite the input, {file}.")

    from workbench.store.files import replacing

    pop = _chosen_runs(arguments)
    examples = _read_examples(arguments, pop.task)
    with replacing(out) if out else nullcontext(sys.stdout.buffer) as sink:
        _write_predictions(pop, examples, sink, arguments.workers)


if __name__ == "__main__":
    run_command(main)
