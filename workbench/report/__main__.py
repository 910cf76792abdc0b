"""`python -m workbench.report`."""

import gc
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tyro.conf import Positional

from workbench.console import counted, parse, run_command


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


def main() -> None:
    arguments = parse(Arguments, "report")

    gc.set_threshold(100_000)  # The tables and figures make many objects, and few cycles.

    from workbench.population.folders import load_population

    load = partial(load_population, task=arguments.task, ood=arguments.ood)
    pop = load(arguments.population)
    lstm, fresh = (load(path) if path else None for path in (arguments.lstm, arguments.fresh))

    from workbench.report.page import write_report

    claims = write_report(pop, arguments.out, lstm, arguments.csv, fresh=fresh)
    counts = claims["verdict"].value_counts()
    verdicts = ", ".join(f"{verdict} {count}" for verdict, count in counts.items())
    runs = counted(len(pop), "run")
    told = f"Claims tested on {runs}: {verdicts}" if verdicts else f"It covers {runs}"
    print(f"Wrote {arguments.out}. {told}.")


if __name__ == "__main__":
    run_command(main)
