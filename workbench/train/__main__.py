"""`python -m workbench.train`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from workbench.console import parse, run_command
from workbench.errors import WorkbenchError


@dataclass(frozen=True)
class Arguments:
    """Train a population of classifiers, measure each, and store them in one folder.

    Flags override the config file, which overrides the preset. The same command continues a
    sweep that was stopped.
    """

    preset: Literal["quick", "paper", "fresh", "lstm"] | None = None
    """The papers' recipe. quick takes minutes; paper is the 270-run grid; fresh is its 18 settings
    with 8 replicates; lstm is its baseline. Default: quick for brackets, and for anything else its
    grid with a recipe that suits the strings."""
    task: str | None = None
    """A built-in task's name, or a .py file that makes a wb.Task."""
    dataset: Path | None = None
    """Your own labelled strings: a CSV, TSV, JSON Lines, Parquet or Excel table with a text and a
    label column, and perhaps a split."""
    text: tuple[str, ...] | None = None
    """The table's column of strings, if its header does not say. Two columns make pairs. Numbers
    count from 1, and mean that there is no header."""
    label: str | None = None
    """Its column of labels, likewise."""
    group: str | None = None
    """A column whose equal values keep rows on one side when ID strings are held out."""
    encoding: str | None = None
    """The table's encoding, such as cp1251, if it is not UTF-8 or UTF-16."""
    pretrained: str | None = None
    """Tune this model in place of training from scratch: a Hugging Face name, or a folder."""
    tune_layers: tuple[int, ...] | None = None
    """How many of its top layers get adapters. Default: 1."""
    config: Path | None = None
    """A TOML file of settings."""
    resume: Path | None = None
    """Take the settings and the grid from this population, and finish or repair it. With more
    --examples, train its runs further, into a new folder."""
    drop_unfinished: bool = False
    """With --resume: forget the runs that are not finished, in place of training them."""
    run: tuple[str, ...] | None = None
    """Train only these runs of the grid, by id."""
    out: Path | None = None
    """The population's folder. Default: checkpoints/NAME, after the task, preset or file."""
    layers: tuple[int, ...] | None = None
    """Depths."""
    heads: tuple[int, ...] | None = None
    """Heads per layer (transformers)."""
    hidden: tuple[int, ...] | None = None
    """Hidden sizes (LSTMs)."""
    weight_decay: tuple[float, ...] | None = None
    """Weight decays."""
    init_seeds: tuple[int, ...] | None = None
    """Seeds of the initial weights."""
    shuffle_seeds: tuple[int, ...] | None = None
    """Seeds of the data order."""
    replicates: int | None = None
    """Runs per setting, each with seeds of its own. In place of the two lists of seeds."""
    examples: int | None = None
    """Examples seen by each run. It never changes the data set."""
    epochs: float | None = None
    """Passes over the training strings, in place of --examples."""
    d_model: tuple[int, ...] | None = None
    """Width of the residual stream (64 in the presets)."""
    batch_size: tuple[int, ...] | None = None
    """8 in the presets."""
    learning_rate: tuple[float, ...] | None = None
    """0.0001 in the presets."""
    optimizer: tuple[Literal["adam", "adamw"], ...] | None = None
    """adam in the presets, where decay is an L2 term in the gradient."""
    schedule: Literal["constant", "linear"] | None = None
    """linear lowers the learning rate to 0 at the end. constant in the presets."""
    disambiguate: tuple[float, ...] | None = None
    """Shares of the training strings on which the rules disagree."""
    teach: str | None = None
    """The rule that labels those strings. Default: the task's first."""
    checkpoints: tuple[str, ...] | None = None
    """When to keep weights: log, or numbers of examples seen. Default: at each fifth."""
    engine: Literal["auto", "hooked", "kernel", "stacked", "tuned"] = "auto"
    """auto picks the fastest that supports each run."""
    device: str = "auto"
    """cpu, cuda, cuda:1 and so on. auto is CUDA if there is one and it is quicker, else the CPU."""
    workers: int | None = None
    """Worker processes. Default: one per core, or one for a GPU."""
    scheduler: str | None = None
    """Run on the Dask cluster at this address."""
    dry_run: bool = False
    """Print the number of runs and a time estimate, and stop."""


def _sweep_options(arguments: Arguments) -> dict[str, Any]:
    """The arguments of `plan_sweep`. Flags that are None are left out, to override nothing."""
    options = {name: value for name, value in asdict(arguments).items() if value is not None}
    del options["dry_run"]
    del options["drop_unfinished"]
    options["runs"] = options.pop("run", None)
    if arguments.checkpoints == ("log",):
        options["checkpoints"] = "log"
    return options


def _drop_unfinished(arguments: Arguments) -> None:
    without_other_flags = Arguments(resume=arguments.resume, drop_unfinished=True)
    if arguments.resume is None or arguments != without_other_flags:
        raise WorkbenchError("--drop-unfinished goes with --resume DIR, and no other flag.")

    from workbench.train.sweep import drop_unfinished

    print(f"Forgot {len(drop_unfinished(arguments.resume))} unfinished runs.")


def main() -> None:
    arguments = parse(Arguments, "train")
    if arguments.drop_unfinished:
        _drop_unfinished(arguments)
        return

    from workbench.train.sweep import plan_sweep, run_plan

    options = _sweep_options(arguments)
    plan = plan_sweep(**options)
    if arguments.dry_run:
        print(plan)
        return
    run_plan(plan)
    print(f"\nOpen it with workbench.load_population({str(plan.store.root)!r}).")
    if options.keys().isdisjoint(["preset", "config", "resume", "task", "dataset"]):
        print("For the paper's 270 runs, which take hours:")
        print("  python -m workbench.train --preset paper")


if __name__ == "__main__":
    run_command(main, "Stopped. The same command continues from the last checkpoints.")
