"""The seeds of replicates, which are the runs of one setting that differ only in their seeds.

A setting's first seeds are a hash of the setting, and each further replicate adds 1 to both. So
each run has seeds of its own, and they stay the same when the grid grows.
"""

import hashlib
import json
from collections.abc import Mapping

_UNHASHED_DEFAULTS = {
    "d_model": 64,
    "batch_size": 8,
    "learning_rate": 1e-4,
    "optimizer": "adam",
    "disambiguate": 0.0,
}
"""These values are left out of the hash, so that a new axis of the grid moves no seed. Changing
any of them would change the seeds of stored runs."""
MAX_REPLICATES = 100_000
_LOWEST_SEED = 1_000_000
"""This is clear of the paper's seeds, and of those that people type."""
_N_FIRST_SEEDS = 2**32 - _LOWEST_SEED - MAX_REPLICATES
"""torch reads only 32 bits of a seed, and the last replicate's must still fit."""


def replicate_seeds(setting: Mapping[str, object], replicate: int) -> tuple[int, int]:
    """The init seed and the shuffle seed of a setting's replicate, counted from 0."""
    hashed_values = {
        name: value
        for name, value in setting.items()
        if value is not None and value != _UNHASHED_DEFAULTS.get(name)
    }
    digest = hashlib.sha256(json.dumps(hashed_values, sort_keys=True).encode()).digest()
    first_init_seed = _LOWEST_SEED + int.from_bytes(digest[:8]) % _N_FIRST_SEEDS
    first_shuffle_seed = _LOWEST_SEED + int.from_bytes(digest[8:16]) % _N_FIRST_SEEDS
    return first_init_seed + replicate, first_shuffle_seed + replicate


def replicate_of(setting: Mapping[str, object], init_seed: int, shuffle_seed: int) -> int | None:
    """Which replicate has these seeds. None if they were chosen some other way."""
    first_init_seed, first_shuffle_seed = replicate_seeds(setting, replicate=0)
    replicate = init_seed - first_init_seed
    if shuffle_seed == first_shuffle_seed + replicate and 0 <= replicate < MAX_REPLICATES:
        return replicate
    return None
