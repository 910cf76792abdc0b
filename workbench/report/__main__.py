"""`python -m workbench.report`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from workbench.console import parse, run_command


@dataclass(frozen=True)
class Arguments:
    """Test the papers' claims on a population, and draw their figures, in one offline page."""

    population: Positional[Path]
    """A population's folder."""
    out: Path = Path("report.html")
    """The page to write."""
    lstm: Path | None = None
    """A population of LSTMs, for the baseline."""
    csv: Path | None = None
    """A folder to write every table to, as CSV."""


def main() -> None:
    arguments = parse(Arguments, "report")

    from workbench.population.loading import load_population

    pop = load_population(arguments.population)
    lstm = load_population(arguments.lstm) if arguments.lstm else None

    from workbench.report.page import write_report

    counts = write_report(pop, arguments.out, lstm, arguments.csv)["verdict"].value_counts()
    verdicts = ", ".join(f"{verdict} {count}" for verdict, count in counts.items())
    print(f"Wrote {arguments.out}. Claims tested on {len(pop)} runs: {verdicts}.")


if __name__ == "__main__":
    run_command(main)
