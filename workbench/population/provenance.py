"""Which code made a result."""

import json
import platform
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

from workbench import __version__

_LIBRARIES = ("torch", "transformer-lens", "numpy", "numba", "pandas", "pyarrow", "safetensors")


@cache
def libraries() -> dict[str, str]:
    versions = {name: metadata.version(name) for name in _LIBRARIES}
    return {"workbench": __version__, "python": platform.python_version(), **versions}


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
        origin = metadata.distribution("workbench").read_text("direct_url.json")
        return str(json.loads(origin or "{}")["vcs_info"]["commit_id"])
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError, KeyError):
        return None
