"""`python -m workbench.explorer`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional, UseAppendAction

from workbench.console import parse, run_command


@dataclass(frozen=True)
class Arguments:
    """Write one offline page that shows a population, and runs a few of its models."""

    population: Positional[Path]
    """A population's folder."""
    out: Path = Path("explorer.html")
    """The page to write."""
    run: UseAppendAction[tuple[str, ...]] = ()
    """A run to carry. Repeat it for more. Default: up to six varied ones, within 10 MB."""
    string: str | None = None
    """The string shown first. Default: the task's example."""
    title: str | None = None
    """The page's heading."""
    task: str | None = None
    """The .py file of a task of your own, so that the page can draw its profile."""
    ood: str | None = None
    """A test set to show in place of the population's own: the name of a kept one, or a file."""


def main() -> None:
    arguments = parse(Arguments, "explorer")

    from workbench.population.folders import load_population

    pop = load_population(arguments.population, arguments.task, ood=arguments.ood)

    from workbench.explorers.page import export_explorer

    options = {"string": arguments.string, "title": arguments.title}
    path = export_explorer(pop, arguments.out, arguments.run or None, **options)
    print(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB). Open it in a browser.")


if __name__ == "__main__":
    run_command(main)
