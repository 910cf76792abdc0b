"""Decay drives many weights below float32's normal range, where processors slow to a crawl."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_DENORMAL = np.array([1], np.int32).view(np.float32)


@contextmanager
def flushed_denormals() -> Iterator[None]:
    """Treat numbers under 1.2e-38 as 0 in this thread, and restore its setting afterwards."""
    was_flushing = not (_DENORMAL * np.float32(2)).view(np.int32)[0]
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
