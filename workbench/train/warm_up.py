"""An install's first sweep compiles the kernel on a spare core, while it draws its strings."""

from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from workbench.data.tokens import BOS, EOS, batch_of_rows
from workbench.engines.base import Examples, Optimiser, State
from workbench.engines.choice import start_engine
from workbench.models.config import ModelConfig
from workbench.workers import Pool, meanwhile, seldom_collecting

if TYPE_CHECKING:  # The process that compiles would wait for pandas.
    from workbench.store.parcel import Parcel
    from workbench.train.plan import Plan


@seldom_collecting()
def _compile() -> None:
    """Train and run the smallest model for one step, which caches the code for all models."""
    from workbench.engines.kernel.cache import CACHE_FOLDER
    from workbench.engines.kernel.parameters import flat_parameters, named_views

    if not CACHE_FOLDER:  # There is nowhere to keep the code, so the workers would not get it.
        return
    config = ModelConfig(n_layers=1, n_heads=1)
    # The model has only special tokens, two positions and two classes. Its one string is empty.
    _, parameters = flat_parameters(config, d_vocab=EOS + 1, n_ctx=2, n_classes=2)
    weights = named_views(parameters, config)
    empty_string = batch_of_rows(np.array([[BOS, EOS]]))
    data = Examples(empty_string, fits=np.ones((1, 2)), weights=np.ones(1))
    state = State(weights | {"unembed.b_U": np.zeros(2, np.float32)})
    engine = start_engine("kernel", config, [Optimiser()], [state], data)
    engine.train(orders=np.zeros((1, 1), int))  # One run sees example 0, once.
    engine.logits(data.batch)


@seldom_collecting()
def _prepare(arguments: tuple["Parcel", float | None]) -> None:
    """`stage.prepare`, with the one argument that a pool passes."""
    from workbench.train.stage import prepare

    parcel, disambiguate = arguments
    prepare(parcel, disambiguate)


@contextmanager
def warming_up(plan: "Plan", pool: Pool) -> Iterator[Callable[["Parcel"], None]]:
    """If `plan.compiles`, start compiling the kernel on a spare core. Yield `wait_until_warm`.

    `wait_until_warm` has the workers load the parcel, and waits for them and for the kernel. If no
    compilation was started, it compiles in this process, so call it only if `plan.compiles`.
    """
    with meanwhile(_compile, worth_it=plan.compiles) as wait_until_compiled:

        def wait_until_warm(parcel: "Parcel") -> None:
            first_runs = plan.to_train[: pool.capacity()]
            preparing = [pool.submit(_prepare, (parcel, spec.disambiguate)) for spec in first_runs]
            wait_until_compiled()
            wait(preparing)

        yield wait_until_warm
