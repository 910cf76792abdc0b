"""Training one model that you hold, hooks and all."""

import pandas as pd
from torch import nn

from workbench.console import progress_bar
from workbench.data.dataset import Dataset
from workbench.data.outputs import outputs_of
from workbench.engines.base import Examples
from workbench.engines.hooked import HookedEngine
from workbench.errors import expect
from workbench.models.lstm import LSTMClassifier
from workbench.models.usable import require_transformer, task_of
from workbench.population.measurer import Measurer
from workbench.settings import Decay, Seed, Settings
from workbench.store.spec import Recipe
from workbench.train.jobs import optimiser_of
from workbench.train.schedule import Schedule


class _RunSettings(Settings):
    """Checks the arguments that a `Recipe` does not have."""

    weight_decay: Decay
    shuffle_seed: Seed


def train_model(
    model: nn.Module,
    data: Dataset,
    examples: int,
    *,
    weight_decay: float = 0.0,
    shuffle_seed: int = 161,
    batch_size: int = 8,
    learning_rate: float = 1e-4,
    optimizer: str = "adam",
    progress: bool = True,
) -> pd.DataFrame:
    """Train `model` in place with the `hooked` engine, on its device, and return its curves.

    Hooks on the model apply to training and to the curves. To train under uniform attention:

    >>> with wb.ablate(model):
    ...     curves = wb.train_model(model, pop.data, examples=50_000)

    Each call starts a fresh optimiser. The data order is that of a sweep with this shuffle seed.
    """
    if not isinstance(model, LSTMClassifier):
        require_transformer(model, "train_model")
    run = _RunSettings(weight_decay=weight_decay, shuffle_seed=shuffle_seed)
    recipe = Recipe(
        examples=examples, batch_size=batch_size, learning_rate=learning_rate, optimizer=optimizer
    )
    expect(data, Dataset, "a Dataset, such as pop.data")
    # The data set's task has the rules that know these strings, so that task is preferred to the
    # model's wherever the two have the same tokens.
    task = task_of(model)
    if data.task and data.task.alphabet == task.alphabet:
        task = data.task
    data = data.with_task(task)

    optimiser = optimiser_of(recipe, run.weight_decay, len(data.train))
    engine = HookedEngine(model, optimiser, Examples.of(data.train))
    schedule = Schedule(recipe.examples, recipe.batch_size, len(data.train))
    measurer = Measurer(data)
    curves = []
    seen = 0
    with progress_bar("Training", recipe.examples, progress) as bar:
        for next_seen in schedule.evaluations:  # The first is 0, before any training.
            for order in schedule.orders(run.shuffle_seed, seen, next_seen):
                engine.train(order[None])  # An engine takes a row for each run.
            for split in data.tested:
                (logits,) = engine.logits(data[split].batch)
                curves.append(measurer.curve_point(next_seen, split, outputs_of(logits)))
            bar.update(next_seen - seen)
            seen = next_seen
    model.zero_grad()
    return pd.DataFrame(curves)
