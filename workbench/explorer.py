"""`python -m workbench.explorer`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional, UseAppendAction

from workbench.console import parse, require_writable, run_command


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
    text: tuple[str, ...] | None = None
    """That file's column of strings, by name or number, if it is not plain. Two make pairs."""
    label: str | None = None
    """That file's column of labels, likewise."""
    encoding: str | None = None
    """That file's encoding, such as cp1251, if it is not UTF-8 or UTF-16."""


def main() -> None:
    arguments = parse(Arguments, "explorer")
    require_writable(arguments.out)

    from workbench.population.ood_arguments import load_with_ood

    # `load_with_ood` reads `ood`, `text`, `label` and `encoding` from the arguments.
    pop = load_with_ood(arguments.population, arguments.task, arguments)

    from workbench.explorers.page import export_explorer

    runs = arguments.run or None
    path = export_explorer(pop, arguments.out, runs, string=arguments.string, title=arguments.title)
    print(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB). Open it in a browser.")


if __name__ == "__main__":
    run_command(main)
