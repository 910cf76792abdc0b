"""`python -m workbench.forecast`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from workbench.console import parse, run_command
from workbench.errors import WorkbenchError


@dataclass(frozen=True)
class Arguments:
    """Score forecasts of OOD accuracy beside the baselines, and print the scores. They are kept in
    the scored population's derived/ folder, with what was read from each model."""

    population: Positional[Path]
    """A population's folder."""
    where: str | None = None
    """Use only its runs that match this query, such as "replicate < 6"."""
    test: Path | None = None
    """Fit on the population, and score the models in this folder."""
    test_where: str | None = None
    """Score only the runs of --test that match this query."""
    ood: str | None = None
    """Forecast another OOD set: the name of one kept in the folder, or a file."""
    text: tuple[str, ...] | None = None
    """That file's column of strings, by name or number, if it is not plain. Two make pairs."""
    label: str | None = None
    """Its column of labels, likewise."""
    encoding: str | None = None
    """Its encoding, such as cp1251, if it is not UTF-8 or UTF-16."""
    evidence: str | None = None
    """One more forecaster to score: blind, or a saved column's name."""
    workers: int | None = None
    """Worker processes. Default: one per core."""


def main() -> None:
    arguments = parse(Arguments, "forecast")
    if arguments.test_where and not arguments.test:
        raise WorkbenchError("--test-where goes with --test DIR.")

    from workbench.forecast.calls import score_forecasts
    from workbench.population.ood_arguments import load_with_ood, require_populations
    from workbench.population.population import Population

    def load(path: Path, query: str | None) -> Population:
        pop = load_with_ood(path, task=None, arguments=arguments)
        return pop.query(query) if query else pop

    require_populations(arguments.population, arguments.test)
    pop = load(arguments.population, arguments.where)
    test = load(arguments.test, arguments.test_where) if arguments.test else None
    scores = score_forecasts(pop, test=test, evidence=arguments.evidence, workers=arguments.workers)
    table = scores.table.set_index(["scheme", "models", "predictor"])
    table = table.sort_index(level=["scheme", "models"], sort_remaining=False)
    print(table.to_string(float_format="{:.3f}".format, na_rep="n/a"))


if __name__ == "__main__":
    run_command(main, "Stopped. The same command continues with the remaining models.")
