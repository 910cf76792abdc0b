"""What a pretrained model's frozen layers make of each string, computed once for all runs.

Results are kept by content: the latest in memory, and many more in a folder that processes share.
A file appears whole or not at all, and a file that is missing or damaged is computed again.
"""

import hashlib
import os
import shutil
import threading
import uuid
import warnings
import zlib
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float32, Int

from workbench.data.batch import Batch
from workbench.engines.tuned.halves import Halves
from workbench.errors import WorkbenchWarning
from workbench.models.config import ModelConfig

MEMORY_BYTES = 300 * 10**6
"""The most that each process keeps in memory."""
DISK_BYTES = 20 * 10**9
"""The most that a folder keeps. It also leaves half of its disk's free space alone."""
_FULL_SHARE = 0.9
"""A folder is cleared down to this share of its limit, which leaves room for ten processes."""
_CHECKS_PER_LIMIT = 100
"""A process measures the folder again once it has written one part in so many of the limit."""
_POSITIONS = 1024
"""The most positions in a batch, with its padding."""
_SEAL_BYTES = 4
_FORMAT = 2
"""Raise it with any change to what is kept, so that old files are not used."""
Kept = Float32[np.ndarray, "pos _"]
"""For each position: the stream, and then the attention that it gets in each frozen head."""


class Memory:
    """Bytes by key. What was `put` longest ago is dropped first: `get` does not renew it."""

    def __init__(self) -> None:
        self._values = OrderedDict[str, bytes]()
        self._lock = threading.Lock()
        self.size = 0

    def get(self, key: str) -> bytes | None:
        return self._values.get(key)

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
            self.size = 0

    def put(self, key: str, value: bytes) -> None:
        with self._lock:
            replaced = self._values.pop(key, b"")  # So the key moves to the end, as the newest.
            self._values[key] = value
            self.size += len(value) - len(replaced)
            while self.size > MEMORY_BYTES:
                _, oldest = self._values.popitem(last=False)
                self.size -= len(oldest)


MEMORY = Memory()


class Folder:
    """Bytes by key, a file each. What was used longest ago is deleted first."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._room = 0  # The bytes that may be written before the folder is measured again.

    def __contains__(self, key: str) -> bool:
        return os.path.exists(self._path / key)

    def get(self, key: str) -> bytes | None:
        """None if the file is missing or damaged."""
        value = None
        with suppress(OSError):
            sealed = (self._path / key).read_bytes()
            contents = sealed[_SEAL_BYTES:]
            if sealed[:_SEAL_BYTES] == _seal(key, contents):
                value = contents
            (self._path / key).touch()  # This marks it as just used.
        return value

    def put(self, key: str, value: bytes) -> None:
        draft = self._path / uuid.uuid4().hex
        try:
            self._path.mkdir(0o700, parents=True, exist_ok=True)
            if self._room < len(value):
                self._make_room()
            self._room -= len(value)
            draft.write_bytes(_seal(key, value) + value)
            draft.replace(self._path / key)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            notice = (
                f"Cannot write to {self._path} ({error.strerror}), so the frozen layers will run "
                "again for strings that do not fit in memory."
            )
            warnings.warn(notice, WorkbenchWarning, stacklevel=1)

    def _make_room(self) -> None:
        """Delete the oldest files until the folder is a tenth under its limit. Reset `_room`."""
        files = []
        for path in self._path.iterdir():
            with suppress(OSError):  # Another process may be deleting too.
                stat = path.stat()
                files.append((stat.st_mtime, stat.st_size, path))
        used = sum(size for _, size, _ in files)
        limit = min(DISK_BYTES, (used + shutil.disk_usage(self._path).free) // 2)
        for _, size, path in sorted(files):
            if used > _FULL_SHARE * limit:
                used -= size
                with suppress(OSError):
                    path.unlink()
        self._room = limit // _CHECKS_PER_LIMIT


def _seal(key: str, value: bytes) -> bytes:
    """A checksum of the key and the value. It starts each file, to show damage or a wrong name."""
    return zlib.crc32(value, zlib.crc32(key.encode())).to_bytes(_SEAL_BYTES)


def batches_of(lengths: Int[np.ndarray, "string"]) -> list[list[int]]:
    """The strings' numbers, shortest first, in batches of up to `_POSITIONS` padded positions.

    A string that is longer than that is a batch by itself.
    """
    batches: list[list[int]] = []
    for row in np.argsort(lengths, kind="stable").tolist():
        if not batches or (len(batches[-1]) + 1) * lengths[row] > _POSITIONS:
            batches.append([])
        batches[-1].append(row)
    return batches


class FrozenLayers:
    """Runs the lower half of a model on the strings that it has not seen.

    Without a folder, only what fits in memory is kept.
    """

    def __init__(self, config: ModelConfig, halves: Halves, folder: Path | None) -> None:
        assert config.pretrained
        self._source = f"{_FORMAT} {config.pretrained.checksum} {config.frozen_layers} ".encode()
        self._halves = halves
        self._folder = None if folder is None else Folder(folder)

    def _keys(self, batch: Batch) -> list[str]:
        """For each row, a hash of the model, the tokens, and the length of any second text."""
        keys = []
        for row, length in enumerate(batch.lengths):
            n_second = 0 if batch.segments is None else batch.segments[row].sum()
            tokens = np.append(batch.ids[row, :length], n_second).astype(np.int32)
            keys.append(hashlib.sha256(self._source + tokens.tobytes()).hexdigest()[:32])
        return keys

    def _look_up(self, key: str) -> bytes | None:
        """The result from memory, or else from the folder, or else None."""
        value = MEMORY.get(key)
        if value is None and self._folder:
            value = self._folder.get(key)
        if value is not None:
            MEMORY.put(key, value)  # A value from memory is put again, to make it the newest.
        return value

    def _compute(self, batch: Batch) -> list[bytes]:
        """Run the frozen layers, and keep and return each row's result."""
        batch = batch.trimmed()
        with torch.no_grad():
            stream, attention = self._halves.frozen(batch)
        is_real = torch.tensor(batch.mask)
        attention_by_token = [layer.cpu().transpose(1, 2)[is_real] for layer in attention]
        by_token = torch.cat([stream.cpu(), *attention_by_token], dim=1)  # As in `Kept`.
        by_string = by_token.split(batch.lengths.tolist())
        values = [part.numpy().tobytes() for part in by_string]
        for key, value in zip(self._keys(batch), values, strict=True):
            MEMORY.put(key, value)
            if self._folder:
                self._folder.put(key, value)
        return values

    def prepare(self, whole: Batch) -> None:
        """Compute and keep the rows that neither the memory nor the folder has.

        Processes take the batches in different orders, and so share the work without a lock.
        """
        keys = self._keys(whole)
        batches = batches_of(whole.lengths)
        on_disk = self._folder or ()
        for index in np.random.default_rng().permutation(len(batches)):
            rows = [row for row in batches[index] if keys[row] not in on_disk]
            rows = [row for row in rows if MEMORY.get(keys[row]) is None]
            if rows:
                self._compute(whole.take(rows))

    def __call__(self, batch: Batch) -> list[Kept]:
        """Each row's result, which is computed only if neither the memory nor the folder has it."""
        values = [self._look_up(key) or b"" for key in self._keys(batch)]  # Empty if not kept.
        new_rows = [row for row, value in enumerate(values) if not value]
        if new_rows:
            for row, value in zip(new_rows, self._compute(batch.take(new_rows)), strict=True):
                values[row] = value
        return [
            np.frombuffer(value, np.float32).reshape(length, -1)
            for value, length in zip(values, batch.lengths, strict=True)
        ]
