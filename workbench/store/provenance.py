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

_LIBRARIES = ("torch", "transformer-lens", "numpy", "numba", "pandas", "pyarrow", "safetensors")


@cache
def libraries() -> dict[str, str]:
    versions = {name: metadata.version(name) for name in _LIBRARIES}
    return {"workbench": __version__, "python": platform.python_version(), **versions}


@cache
def installation() -> dict[str, str]:
    """What must be the same on every machine of a sweep. CPU and CUDA builds count as the same."""
    sources = (path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    code = hashlib.sha256("".join(sources).encode()).hexdigest()[:12]
    versions = {name: libraries()[name].split("+")[0] for name in _LIBRARIES[:4]}
    return {"workbench code": code, **versions}


@cache
def commit() -> str | None:
    """The running code's commit, with `-dirty` if edited. None if the install does not say."""
    package = Path(__file__).resolve().parents[1]

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(package), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        # Only the package's own checkout counts, not a repository that holds the environment.
        if (package.parent / ".git").exists():
            return git("rev-parse", "HEAD") + ("-dirty" if git("status", "-s", ".") else "")
        origin = metadata.distribution("ood-workbench").read_text("direct_url.json")
        return str(json.loads(origin or "{}")["vcs_info"]["commit_id"])
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError, KeyError):
        return None


def of(engine: str) -> dict[str, Any]:
    """What a run records of the code that made or measured it."""
    facts = {"engine": engine, "version": __version__, "commit": commit() or "unknown"}
    return {**facts, "libraries": libraries()}
