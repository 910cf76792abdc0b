"""OOD sets that are kept in a population's folder, each under a name."""

import re
from pathlib import Path

from workbench.data.dataset import Split
from workbench.errors import WorkbenchError
from workbench.store.files import read_sealed, seal, write_atomically
from workbench.store.folder import Store, expecting
from workbench.store.lock import locked
from workbench.store.names import original_name, portable_name

_VALID_NAME = re.compile(r"\w[\w+-]{0,59}")


def _path(store: Store, name: str) -> Path:
    return store.root / "ood" / f"{portable_name(name)}.json"


def ood_names(store: Store) -> list[str]:
    return sorted(original_name(path.stem) for path in store.root.glob("ood/*.json"))


def read_ood(store: Store, name: str) -> Split:
    path = _path(store, name)
    with expecting(path, "an OOD set"):
        content = read_sealed(path)
        split = Split(content["strings"], content["labels"])
    # The file does not record this flag. Any ID strings in the set were accepted when the set was
    # kept, and the flag has them accepted again.
    split.is_from_id = True
    return split


def keep_ood(store: Store, name: object, split: Split) -> None:
    """Store an OOD set. A name never changes its meaning, so another set under it is refused."""
    if not isinstance(name, str) or not _VALID_NAME.fullmatch(name):
        raise WorkbenchError(
            f"{name!r} cannot name an OOD set: use up to 60 letters, digits, _ and -."
        )
    # A pair of texts becomes a list, as it will be when it is read back from JSON.
    strings = [example if isinstance(example, str) else list(example) for example in split]
    labels = [split.classes[target] for target in split.targets]
    path = _path(store, name)
    with locked(store, briefly=True):
        if not path.exists():
            write_atomically(path, seal({"strings": strings, "labels": labels}))
            return
        kept = read_sealed(path)
        if kept.get("strings") != strings or kept.get("labels") != labels:
            raise WorkbenchError(
                f"{store.root} keeps other strings as {name!r}. Choose another name, or delete "
                f"{path}."
            )
