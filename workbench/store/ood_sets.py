"""OOD sets that are kept in a folder under a name."""

import re
from pathlib import Path

from workbench.data.dataset import Split
from workbench.errors import WorkbenchError
from workbench.store.files import read_sealed, seal, write_atomically
from workbench.store.folder import Store, expecting, portable_name
from workbench.store.lock import locked


def _path(store: Store, name: str) -> Path:
    return store.root / "ood" / f"{portable_name(name)}.json"


def ood_names(store: Store) -> list[str]:
    return sorted(path.stem.rpartition("~")[2] for path in store.root.glob("ood/*.json"))


def read_ood(store: Store, name: str) -> Split:
    with expecting(path := _path(store, name), "an OOD set"):
        values = read_sealed(path)
        split = Split(values["strings"], values["labels"])
    split.is_from_id = True  # If it has ID strings, they were accepted when it was kept.
    return split


def keep_ood(store: Store, name: object, split: Split) -> None:
    """A name never changes its meaning, so another set under it is refused."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w+-]{0,59}", name):
        raise WorkbenchError(
            f"{name!r} cannot name an OOD set: use up to 60 letters, digits, _ and -."
        )
    strings = [string if isinstance(string, str) else list(string) for string in split]
    values = {"strings": strings, "labels": [split.classes[n] for n in split.targets]}
    with locked(store, briefly=True):
        if not (path := _path(store, name)).exists():
            write_atomically(path, seal(values))
        elif {key: read_sealed(path).get(key) for key in values} != values:
            raise WorkbenchError(
                f"{store.root} keeps other strings as {name!r}. Choose another name, or delete "
                f"{path}."
            )
