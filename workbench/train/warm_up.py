"""An install's first sweep compiles the kernel on a spare core, while it draws its strings."""

import importlib
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager

import numpy as np

from workbench.data.tokens import BOS, EOS
from workbench.engines.base import Examples, Optimiser, State
from workbench.engines.choice import start_engine
from workbench.models.config import ModelConfig
from workbench.train.plan import Plan
from workbench.workers import Pool, meanwhile, seldom_collecting


@seldom_collecting()
def _compile() -> None:
    """One step of any model leaves the code for all of them in the cache."""
    from workbench.engines.kernel.cache import CACHE_FOLDER
    from workbench.engines.kernel.parameters import flat_parameters, named_views

    if not CACHE_FOLDER:
        return
    config = ModelConfig(n_layers=1, n_heads=1)
    weights = named_views(flat_parameters(config, EOS + 1, 2, 2)[1], config)
    data = Examples(np.array([[BOS, EOS]]), np.ones((1, 2)), np.ones(1))
    state = State(weights | {"unembed.b_U": np.zeros(2, np.float32)})
    engine = start_engine("kernel", config, [Optimiser()], [state], data)
    engine.train(np.zeros((1, 1), int))
    engine.logits(data.tokens)


@seldom_collecting()
def _load(module: str) -> None:
    """What a worker can do before the kernel is there."""
    from workbench.engines.kernel.denormals import flushed_denormals

    importlib.import_module(module)
    with flushed_denormals():  # Its first use starts Numba.
        pass


@contextmanager
def warming_up(plan: Plan, pool: Pool) -> Iterator[None]:
    with meanwhile(_compile, plan.compiles) as compiled:
        yield
        if plan.compiles:
            size = min(pool.capacity(), len(plan.to_train))
            loading = [pool.submit(_load, "workbench.train.stage") for _ in range(size)]
            compiled()
            wait(loading)
