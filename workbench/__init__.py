"""Can a model's internals on familiar data predict what it does on unfamiliar data?

`__init__.pyi` lists the names. Each is imported on first use, so that `--help` and reading tables
do not wait for torch.
"""

import sys
from types import ModuleType

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _Package(ModuleType):
    """`wb.audit` stays the function, even if someone imports the command `workbench.audit`."""

    def __setattr__(self, name: str, value: object) -> None:
        # Importing a submodule sets the package's attribute of that name.
        would_hide_function = name == "audit" and isinstance(value, ModuleType)
        if not would_hide_function:
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
