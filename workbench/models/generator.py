"""Private random generators, so that building a model leaves the caller's state alone."""

import numpy as np
import torch

from workbench.settings import Seed, Settings


class _Init(Settings):
    """Checks a seed as every other setting is checked, with the same messages."""

    seed: Seed


def generator_of(seed: int) -> torch.Generator:
    """A new generator. Torch reads only 32 bits of a seed, so a larger seed is hashed to 32."""
    seed = _Init(seed=seed).seed
    if seed >= 2**32:
        seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    return torch.Generator().manual_seed(seed)
