"""`python -m workbench.report`."""

import gc
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tyro.conf import Positional

from workbench.console import counted, parse, require_writable, run_command


@dataclass(frozen=True)
class Arguments:
    """Write one offline page about a population: what it learned, and what decides that."""

    population: Positional[Path]
    """A population's folder."""
    out: Path = Path("report.html")
    """The page to write."""
    lstm: Path | None = None
    """A population of LSTMs, for the baseline."""
    csv: Path | None = None
    """A folder to write every table to, as CSV. An earlier report's tables there are deleted."""
    fresh: Path | None = None
    """More runs of the same task with other seeds, to test the results again."""
    task: str | None = None
    """The .py file of a task of your own. Without it, the folder's record of the task is used."""
    ood: str | None = None
    """A test set to report on: the name of one that the folder keeps, or a file of labelled
    strings."""
    text: tuple[str, ...] | None = None
    """That file's column of strings, by name or number, if the choice is not obvious. Two
    columns make pairs."""
    label: str | None = None
    """That file's column of labels, likewise."""
    encoding: str | None = None
    """That file's encoding, such as cp1251, if it is not UTF-8 or UTF-16."""


def main() -> None:
    arguments = parse(Arguments, "report")
    require_writable(arguments.out)
    if arguments.csv:
        require_writable(arguments.csv, is_folder=True)

    gc.set_threshold(100_000)  # The tables and figures make many objects, and few cycles.

    from workbench.population.ood_arguments import load_with_ood, require_populations

    require_populations(arguments.population, arguments.lstm, arguments.fresh)
    load = partial(load_with_ood, task=arguments.task, arguments=arguments)
    pop = load(arguments.population)
    lstm = load(arguments.lstm) if arguments.lstm else None
    fresh = load(arguments.fresh) if arguments.fresh else None

    from workbench.report.page import write_report

    claims = write_report(pop, arguments.out, lstm, arguments.csv, fresh=fresh)
    counts = claims["verdict"].value_counts()
    verdicts = ", ".join(f"{verdict} {count}" for verdict, count in counts.items())
    runs = counted(len(pop), "run")
    summary = f"Claims tested on {runs}: {verdicts}" if verdicts else f"It covers {runs}"
    print(f"Wrote {arguments.out}. {summary}.")


if __name__ == "__main__":
    run_command(main)
