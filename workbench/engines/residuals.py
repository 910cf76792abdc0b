"""What a pretrained model's frozen layers make of each string, computed once for all runs.

It is kept by content: the latest in memory, and all of it in a folder that processes share. A file
appears whole or not at all, and one that is missing or damaged is computed again.
"""

import hashlib
import os
import shutil
import threading
import uuid
import warnings
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs
import torch
from jaxtyping import Float32, Int32

from workbench.engines.layers import Layer, real_places
from workbench.errors import WorkbenchWarning
from workbench.models.adapters import base_of
from workbench.models.config import ModelConfig

MEMORY_BYTES, DISK_BYTES = 300 * 10**6, 20 * 10**9
"""For each process; and for the folder, which also leaves half of a disk's free space alone."""
_POSITIONS = 1024
"""In a batch."""
Row = Int32[np.ndarray, "_"]
Kept = Float32[np.ndarray, "_ _"]
"""For each position: the stream, then the last position's attention to it in each frozen head."""


class Cache:
    """Bytes by key. What was used longest ago is dropped first, from memory and from the folder."""

    def __init__(self) -> None:
        self._recent, self._lock = OrderedDict[str, bytes](), threading.Lock()
        self._in_memory = self._room = 0

    @property
    def folder(self) -> Path:
        root = os.environ.get("WORKBENCH_CACHE_DIR") or platformdirs.user_cache_dir("workbench")
        return Path(root, "residuals")

    def __contains__(self, key: str) -> bool:
        return key in self._recent or os.path.exists(self.folder / key)

    def _remember(self, key: str, value: bytes) -> None:
        with self._lock:
            self._in_memory += len(value) - len(self._recent.pop(key, b""))
            self._recent[key] = value
            while self._in_memory > MEMORY_BYTES:
                self._in_memory -= len(self._recent.popitem(last=False)[1])

    def get(self, key: str) -> bytes | None:
        if (value := self._recent.get(key)) is None:
            with suppress(OSError):
                sealed = (path := self.folder / key).read_bytes()
                value = sealed[4:] if sealed[:4] == _seal(key, sealed[4:]) else None
                path.touch()
        if value is not None:
            self._remember(key, value)
        return value

    def put(self, key: str, value: bytes) -> None:
        self._remember(key, value)
        partial = self.folder / uuid.uuid4().hex
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            if self._room < len(value):
                self._make_room()
            self._room -= len(value)
            partial.write_bytes(_seal(key, value) + value)
            partial.replace(self.folder / key)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            notice = (
                f"Cannot write to {self.folder} ({error.strerror}), so the frozen layers will run "
                "again for strings that do not fit in memory. Set WORKBENCH_CACHE_DIR."
            )
            warnings.warn(notice, WorkbenchWarning, stacklevel=1)

    def _make_room(self) -> None:
        """Free a tenth of the limit, and look again when a share of that has been written."""
        files = []
        for path in self.folder.iterdir():
            with suppress(OSError):  # Another process may be deleting too.
                files.append(((stat := path.stat()).st_mtime, stat.st_size, path))
        used = sum(size for _, size, _ in files)
        limit = min(DISK_BYTES, (used + shutil.disk_usage(self.folder).free) // 2)
        for _, size, path in sorted(files):
            if used > 0.9 * limit:
                used -= size
                with suppress(OSError):
                    path.unlink()
        self._room = limit // 100


def _seal(key: str, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key.encode())).to_bytes(4)


CACHE = Cache()


def batches_of(rows: Sequence[Row]) -> list[list[int]]:
    """The strings' numbers, in batches of similar lengths."""
    batches: list[list[int]] = []
    for n in sorted(range(len(rows)), key=lambda n: len(rows[n])):
        if not batches or (len(batches[-1]) + 1) * len(rows[n]) > _POSITIONS:
            batches.append([])
        batches[-1].append(n)
    return batches


def _key(config: ModelConfig, row: Row) -> str:
    assert config.pretrained
    source = f"1 {config.pretrained.checksum} {config.frozen_layers} "  # The format comes first.
    return hashlib.sha256(source.encode() + row.tobytes()).hexdigest()[:32]


def _compute(config: ModelConfig, rows: Sequence[Row], device: str) -> list[bytes]:
    model, lengths = base_of(config, device), [len(row) for row in rows]
    real, attention = real_places(lengths, device), []
    with torch.no_grad(), torch.autocast(real.device.type, enabled=False):
        resid = model.W_E[torch.tensor(np.concatenate(rows), device=device)]
        if model.cfg.positional_embedding_type == "standard":
            resid = resid + model.W_pos[real.nonzero()[:, 1]]
        for block in model.blocks[: config.frozen_layers]:
            resid, last = Layer(block, {}, None).everywhere(resid, real)
            attention.append(last.transpose(1, 2)[real])
    values = [
        part.numpy().tobytes() for part in torch.cat([resid, *attention], 1).cpu().split(lengths)
    ]
    for row, value in zip(rows, values, strict=True):
        CACHE.put(_key(config, row), value)
    return values


def prepare(config: ModelConfig, rows: Sequence[Row], device: str) -> None:
    """Run the frozen layers on the strings that are new.

    Processes take the batches in different orders, and so share the work without a lock.
    """
    batches = batches_of(rows)
    for index in np.random.default_rng().permutation(len(batches)):
        if new := [rows[n] for n in batches[index] if _key(config, rows[n]) not in CACHE]:
            _compute(config, new, device)


def residuals(config: ModelConfig, rows: Sequence[Row], device: str) -> list[Kept]:
    """For one batch of strings."""
    values = {n: CACHE.get(_key(config, row)) or b"" for n, row in enumerate(rows)}
    if new := [n for n, value in values.items() if not value]:
        values.update(zip(new, _compute(config, [rows[n] for n in new], device), strict=True))
    return [np.frombuffer(v, np.float32).reshape(len(rows[n]), -1) for n, v in values.items()]
