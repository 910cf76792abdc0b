"""`python -m workbench.forecast`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from workbench.console import parse, run_command


@dataclass(frozen=True)
class Arguments:
    """Compute a population's forecast features and scores, keep them in its derived/ folder, and
    print the scores."""

    population: Positional[Path]
    """A population's folder."""
    workers: int | None = None
    """Worker processes. Default: one per core."""


def main() -> None:
    arguments = parse(Arguments, "forecast")

    from workbench.forecast.features import forecast_features
    from workbench.forecast.scoring import score_forecasts
    from workbench.population.loading import load_population

    pop = load_population(arguments.population)
    forecast_features(pop, workers=arguments.workers)
    table = score_forecasts(pop, workers=arguments.workers).table
    table = table.set_index(["scheme", "models", "predictor"]).sort_index(
        level=[0, 1], sort_remaining=False
    )
    print(table.to_string(float_format="{:.3f}".format, na_rep="n/a"))


if __name__ == "__main__":
    run_command(main, "Stopped. The same command continues with the remaining features.")
