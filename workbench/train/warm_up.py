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
    from workbench.store.material import Parcel
    from workbench.train.plan import Plan


@seldom_collecting()
def _compile() -> None:
    """One step of any model leaves the code for all of them in the cache."""
    from workbench.engines.kernel.cache import CACHE_FOLDER
    from workbench.engines.kernel.parameters import flat_parameters, named_views

    if not CACHE_FOLDER:
        return
    config = ModelConfig(n_layers=1, n_heads=1)
    weights = named_views(flat_parameters(config, EOS + 1, 2, 2)[1], config)
    data = Examples(batch_of_rows(np.array([[BOS, EOS]])), np.ones((1, 2)), np.ones(1))
    state = State(weights | {"unembed.b_U": np.zeros(2, np.float32)})
    engine = start_engine("kernel", config, [Optimiser()], [state], data)
    engine.train(np.zeros((1, 1), int))
    engine.logits(data.batch)


@seldom_collecting()
def _prepare(job: tuple["Parcel", float | None]) -> None:
    from workbench.train.stage import prepare

    prepare(*job)


@contextmanager
def warming_up(plan: "Plan", pool: Pool) -> Iterator[Callable[["Parcel"], None]]:
    """Starts compiling, if that is needed. The call that it gives waits for the end of that, while
    the workers do what they can without the kernel."""

    def finish(parcel: "Parcel") -> None:
        first = plan.to_train[: pool.capacity()]
        preparing = [pool.submit(_prepare, (parcel, spec.disambiguate)) for spec in first]
        compiled()
        wait(preparing)

    with meanwhile(_compile, plan.compiles) as compiled:
        yield finish
