"""Files that appear whole or not at all, and that show it when they have been changed.

A *sealed* file is one that carries a checksum of its own contents, and a format version.
"""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from workbench.errors import StoreError

FORMAT_VERSION = 4
_NOTE = "__note__"
"""In a sealed safetensors file, the name of the tensor whose bytes are the JSON note."""


class DamagedFile(StoreError):
    """A file is missing, cut short or altered. Callers add the remedy."""


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's errors into ones that name the path and a remedy."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = "the disk is full. Free some space, then run the same command again"
        elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            cause = "the folder is read-only. Make it writable, or choose another"
        else:
            cause = f"{error.strerror or error}. Mend that, or choose another path"
        raise StoreError(f"Cannot write {path}: {cause}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file, which takes the place of `path` once it has been written.

    So a crash leaves the old file or the new one, and never part of either. Missing folders are
    made. A device or a pipe cannot be replaced, so it is written to directly.
    """
    with writing(path):
        if path.exists() and not path.is_file():  # Such as /dev/stdout: nothing to replace.
            with path.open("wb") as file:
                yield file
            return
        path = path.resolve()  # A link stays, and its target is replaced.
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
        try:
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with suppress(OSError):  # There may be no old file whose permissions to keep.
                shutil.copymode(path, temporary)
            temporary.replace(path)
        finally:
            with suppress(OSError):
                temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def read_bytes(path: Path, checksum: str | None = None) -> bytes:
    """A file's contents. If a SHA-256 is passed as `checksum`, they must match it."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise DamagedFile(f"{path} is missing.") from None
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    if checksum is not None and sha256(content) != checksum:
        raise DamagedFile(f"{path} is truncated or altered: its checksum does not match.")
    return content


def _checksum_of(values: Mapping[str, Any]) -> str:
    """A SHA-256 of the values, and not of the file's text, whose line ends git may change."""
    return sha256(json.dumps(values, sort_keys=True).encode())


def seal(values: Mapping[str, Any]) -> bytes:
    """The values as JSON, with a checksum. Unless they name a format, they get the newest."""
    versioned = {"format": FORMAT_VERSION, **values}
    sealed = {**versioned, "checksum": _checksum_of(versioned)}
    return (json.dumps(sealed, indent=1) + "\n").encode()


def unseal(content: bytes, path: Path) -> dict[str, Any]:
    """The values that `seal` was given, with their `format`.

    Altered values and newer formats are refused, with an error that names `path`.
    """
    try:
        values: dict[str, Any] = json.loads(content)
        is_newer = values["format"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DamagedFile(f"{path} is truncated or altered: it cannot be parsed.") from None
    if is_newer:
        raise StoreError(
            f"{path} has format version {values['format']}, which is newer than this workbench "
            f"reads ({FORMAT_VERSION}). Upgrade the package ood-workbench, from where you got it."
        )
    recorded_checksum = values.pop("checksum", None)
    if recorded_checksum != _checksum_of(values):
        raise DamagedFile(f"{path} has been altered: its checksum does not match.")
    return values


def read_sealed(path: Path) -> dict[str, Any]:
    return unseal(read_bytes(path), path)


def tensors_to_bytes(tensors: Mapping[str, np.ndarray]) -> bytes:
    # safetensors writes an array's memory as it lies, whatever its strides.
    contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    return safetensors.numpy.save(contiguous)


def write_sealed_tensors(
    path: Path, tensors: Mapping[str, np.ndarray], note: Mapping[str, Any]
) -> None:
    """Write one safetensors file that also holds a JSON note, and a checksum of everything."""
    tensors_checksum = sha256(tensors_to_bytes(tensors))
    sealed_note = seal({**note, "tensors": tensors_checksum})
    note_as_tensor = np.frombuffer(sealed_note, np.uint8)
    write_atomically(path, tensors_to_bytes({**tensors, _NOTE: note_as_tensor}))


def read_sealed_tensors(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The tensors and the note that `write_sealed_tensors` wrote."""
    try:
        tensors = safetensors.numpy.load(read_bytes(path))
        note = unseal(tensors.pop(_NOTE).tobytes(), path)
    except (safetensors.SafetensorError, KeyError, TypeError):
        raise DamagedFile(f"{path} is truncated or altered: it cannot be parsed.") from None
    recorded_checksum = note.pop("tensors", None)
    if recorded_checksum != sha256(tensors_to_bytes(tensors)):
        raise DamagedFile(f"{path} has been altered: its checksum does not match.")
    return tensors, note


def table_to_bytes(table: pa.Table) -> bytes:
    """A table as the contents of a Parquet file, without the extras that swell a small one."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_statistics=False, store_schema=False)
    return bytes(sink.getvalue())


def table_from_bytes(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
