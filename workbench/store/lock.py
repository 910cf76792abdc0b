"""One writer at a time. The system releases a lock when its process dies, however it dies."""

from collections.abc import Iterator
from contextlib import contextmanager

import filelock

from workbench.errors import StoreError
from workbench.store.files import write_atomically, writing
from workbench.store.folder import Store

_PATIENCE = 60
"""Seconds to wait for a small file that another process is saving."""


@contextmanager
def locked(store: Store, briefly: bool = False) -> Iterator[None]:
    """Hold the runs; or `briefly` the saved columns and OOD sets, which a sweep leaves alone."""
    path = store.local / ("saving.lock" if briefly else "lock")
    lock = filelock.FileLock(path, timeout=_PATIENCE * briefly)
    with writing(store.root):
        store.local.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise StoreError(
                f"Another {'save' if briefly else 'sweep'} is already running in {store.root}. "
                "Wait for it, stop it, or choose another folder with `out=`. If none is, delete "
                f"{path}: on a file system without flock, it outlives a killed process."
            ) from None
    try:
        write_atomically(store.local / ".gitignore", b"*\n")
        yield
    finally:
        lock.release()
