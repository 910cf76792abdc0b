"""`python -m workbench.report`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from workbench.console import parse, run_command


@dataclass(frozen=True)
class Arguments:
    """Write one offline page about a population: the rules it learned, and what decides them."""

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


def main() -> None:
    arguments = parse(Arguments, "report")

    from workbench.population.loading import load_population

    pop = load_population(arguments.population, arguments.task)
    others = arguments.lstm, arguments.fresh
    lstm, fresh = (load_population(path, arguments.task) if path else None for path in others)

    from workbench.report.page import write_report

    claims = write_report(pop, arguments.out, lstm, arguments.csv, fresh=fresh)
    counts = claims["verdict"].value_counts()
    verdicts = ", ".join(f"{verdict} {count}" for verdict, count in counts.items())
    told = (
        f"Claims tested on {len(pop)} runs: {verdicts}"
        if verdicts
        else f"It covers {len(pop)} runs"
    )
    print(f"Wrote {arguments.out}. {told}.")


if __name__ == "__main__":
    run_command(main)
