"""Settings that would fail during training, refused before any work is done."""

from collections.abc import Mapping, Sequence

from workbench.data.taught import taught_count
from workbench.engines.batches import check_batch
from workbench.errors import WorkbenchError
from workbench.settings import suggest
from workbench.store.material import Material
from workbench.store.spec import Recipe, RunSpec
from workbench.tasks.lookup import find_task


def _require_a_taught_string(share: float, n_train: int) -> None:
    """Refuse a share that rounds to none of the `n_train` training strings."""
    taught_count(share, n_train)


def check_teaching(recipe: Recipe, specs: Sequence[RunSpec], material: Material) -> None:
    """Refuse a `teach` or a `disambiguate` that the task and the strings cannot provide."""
    task = material.task
    if task and recipe.teach is not None and recipe.teach not in task.rules:
        raise WorkbenchError(
            f"teach = {recipe.teach!r}: the task's rules are {', '.join(task.rules)}."
            + suggest(recipe.teach, task.rules)
        )
    shares = [spec.disambiguate for spec in specs if spec.disambiguate]
    if not shares:
        return
    if material.data:
        _require_a_taught_string(min(shares), len(material.data.train))
    elif recipe.data:
        _require_a_taught_string(min(shares), recipe.data.n_train)
    # No sampler is needed if an earlier sweep drew the disambiguating strings, `material.taught`.
    if task and not (task.sample or task.draw or material.taught):
        raise WorkbenchError(
            "`disambiguate` draws new strings on which the rules disagree, so it needs a task with "
            "rules and a sampler. With only a data set, add such strings to its train split."
        )


def check_batches(
    recipe: Recipe, engines: Mapping[RunSpec, str], material: Material, workers: int
) -> None:
    """Refuse batches that would take over half of this machine's memory, with all workers busy."""
    if material.data:
        n_train = len(material.data.train)
        n_positions = material.data.id.tokens.shape[1]
    elif material.task and recipe.data:
        n_train = recipe.data.n_train
        n_positions = material.task.long_enough_for(recipe.data).alphabet.n_ctx
    else:  # The task is still to be read from a resumed folder. Each engine checks for itself too.
        return
    d_vocab = find_task(material.data.task if material.data else material.task).alphabet.d_vocab
    n_busy = min(workers, len(engines))
    distinct_batches = {
        (engine, spec.model, spec.recipe_under(recipe).batch_size)
        for spec, engine in engines.items()
    }
    for engine, model, batch_size in distinct_batches:
        check_batch(
            engine, model, batch_size, shape=(n_train, n_positions), at_once=n_busy, d_vocab=d_vocab
        )
