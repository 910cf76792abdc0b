"""One writer at a time. The system releases a lock when its process dies, however it dies."""

from collections.abc import Iterator
from contextlib import contextmanager

import filelock

from workbench.errors import StoreError
from workbench.store.files import writing
from workbench.store.folder import Store

_SAVE_TIMEOUT_SECONDS = 60
"""Another process needs only a moment to save a small file, so that is worth waiting for."""


@contextmanager
def locked(store: Store, briefly: bool = False) -> Iterator[None]:
    """Hold the lock on the folder's runs, or refuse at once if a sweep has it.

    With `briefly`, hold the lock on the saved columns and OOD sets instead, and wait up to a minute
    for it. The two locks are separate, so that columns and sets can be saved during a sweep.
    """
    if briefly:
        holder = "save"
        advice = "Wait for it, or stop it."
        path = store.local / "saving.lock"
        timeout = _SAVE_TIMEOUT_SECONDS
    else:
        holder = "sweep"
        advice = "Wait for it, stop it, or choose another folder with `out=`."
        path = store.local / "lock"
        timeout = 0
    lock = filelock.FileLock(path, timeout=timeout)
    with writing(store.root):
        store.local.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise StoreError(
                f"Another {holder} is already running in {store.root}. {advice} If none is, delete "
                f"{path}: on a file system without flock, that file outlives a killed process."
            ) from None
    try:
        store.keep_local_out_of_git()
        yield
    finally:
        lock.release()
