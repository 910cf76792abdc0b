"""`python -m workbench.import_mingpt`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from workbench.console import parse, require_writable, run_command


@dataclass(frozen=True)
class Arguments:
    """Convert and measure a folder of minGPT checkpoints, and store it as a population."""

    source: Positional[Path]
    """Holds run_ID/run_ID_checkpoint_K.pt, saved at K x 200,000 examples."""
    out: Path
    """The population's folder."""
    csv: Path | None = None
    """The table with id, n_layer, n_head, wd, rdm_seed and shuffle_seed. Default: the only CSV
    file in the source."""
    task: str | None = None
    """A built-in task, or a .py file, if the models are not for the default task."""
    workers: int | None = None
    """Worker processes. Default: one per core."""


def main() -> None:
    arguments = parse(Arguments, "import_mingpt")
    require_writable(arguments.out, is_folder=True)

    from workbench.population.mingpt_runs import import_population

    pop = import_population(
        arguments.source,
        arguments.out,
        csv=arguments.csv,
        task=arguments.task,
        workers=arguments.workers,
    )
    print(f"{len(pop)} runs. Open them with workbench.load_population({str(pop.path)!r}).")


if __name__ == "__main__":
    run_command(main, interrupted="Stopped. The same command continues with the remaining runs.")
