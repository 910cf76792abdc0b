"""The seeds of replicates: each run's own, and a function of its setting alone."""

import hashlib
import json
from collections.abc import Mapping

_UNSPOKEN = {
    "d_model": 64,
    "batch_size": 8,
    "learning_rate": 1e-4,
    "optimizer": "adam",
    "disambiguate": 0.0,
}
"""Values that are left out of the hash, so that a new axis moves no seed. Never change one."""
MAX_REPLICATES = 100_000
_FIRST = 1_000_000  # Clear of the paper's seeds, and of those that people type.
_SPAN = 2**32 - _FIRST - MAX_REPLICATES  # torch reads only 32 bits of a seed.


def replicate_seeds(setting: Mapping[str, object], replicate: int) -> tuple[int, int]:
    """The init seed and the shuffle seed of a setting's replicate, counted from 0."""
    spoken = {k: v for k, v in setting.items() if v is not None and v != _UNSPOKEN.get(k)}
    digest = hashlib.sha256(json.dumps(spoken, sort_keys=True).encode()).digest()
    init, shuffle = (int.from_bytes(digest[at : at + 8]) % _SPAN for at in (0, 8))
    return _FIRST + init + replicate, _FIRST + shuffle + replicate


def replicate_of(setting: Mapping[str, object], init_seed: int, shuffle_seed: int) -> int | None:
    """Which replicate has these seeds. None if they were chosen some other way."""
    first_init, first_shuffle = replicate_seeds(setting, 0)
    number = init_seed - first_init
    return number if 0 <= number == shuffle_seed - first_shuffle < MAX_REPLICATES else None
