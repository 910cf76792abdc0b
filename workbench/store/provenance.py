"""Which code made a result."""

import hashlib
import json
import platform
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from workbench import __version__

_NUMERICAL_LIBRARIES = ("torch", "transformer-lens", "numpy", "numba")
"""Another version of one of these can train a run to other weights."""
_FILE_LIBRARIES = ("pandas", "pyarrow", "safetensors")
_PACKAGE = Path(__file__).resolve().parents[1]


@cache
def libraries() -> dict[str, str]:
    """The versions of this package, of Python, and of the libraries that a result depends on."""
    versions = {"workbench": __version__, "python": platform.python_version()}
    for name in (*_NUMERICAL_LIBRARIES, *_FILE_LIBRARIES):
        versions[name] = metadata.version(name)
    return versions


@cache
def installation() -> dict[str, str]:
    """What must be the same on every machine of a sweep: our code, and the numerical libraries."""
    source_code = "".join(path.read_text("utf-8") for path in sorted(_PACKAGE.rglob("*.py")))
    versions = {"workbench code": hashlib.sha256(source_code.encode()).hexdigest()[:12]}
    for name in _NUMERICAL_LIBRARIES:
        # Without a suffix such as +cpu, so that CPU and CUDA builds count as the same.
        versions[name] = libraries()[name].split("+")[0]
    return versions


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(_PACKAGE), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def _commit_of_checkout() -> str:
    head = _git("rev-parse", "HEAD")
    is_edited = bool(_git("status", "-s", "."))
    return f"{head}-dirty" if is_edited else head


def _commit_of_install() -> str:
    """The commit that pip recorded when it installed from a git URL. Otherwise a `KeyError`."""
    origin = metadata.distribution("ood-workbench").read_text("direct_url.json")
    return str(json.loads(origin or "{}")["vcs_info"]["commit_id"])


@cache
def commit() -> str | None:
    """The running code's commit, with `-dirty` if it is edited. None if that cannot be told."""
    try:
        # Only the package's own checkout counts, not a repository that holds the environment.
        is_checkout = (_PACKAGE.parent / ".git").exists()
        return _commit_of_checkout() if is_checkout else _commit_of_install()
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError, KeyError):
        return None


def of(engine: str) -> dict[str, Any]:
    """What a run records of the code that made or measured it."""
    return {
        "engine": engine,
        "version": __version__,
        "commit": commit() or "unknown",
        "libraries": libraries(),
    }
