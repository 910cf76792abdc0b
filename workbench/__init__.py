"""Can a model's internals on familiar data predict what it does on unfamiliar data?

Names are imported on first use, so that `--help` and reading tables do not wait for torch.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "errors": ["PopulationWarning", "StoreError", "WorkbenchError"],
    "data.rules": ["depths", "equal_count", "first_symbol", "nested", "violations"],
    "data.dataset": ["DataConfig", "make_dataset"],
    "data.head_types": ["HEAD_TYPES", "HeadType"],
    "data.tensors": ["tokenize"],
    "models.build": ["build_lstm", "build_model"],
    "interpret.predictions": ["margins", "predict"],
    "interpret.attention": ["attention_patterns", "eos_attention"],
    "interpret.heads": ["head_scores"],
    "interpret.ablation": ["ablate"],
    "population.population": ["Population", "load_population"],
    "analysis.findings": ["findings"],
    "train.config": ["SweepConfig"],
    "train.single": ["train_model"],
    "train.sweep": ["RunsFailed", "plan_sweep", "sweep"],
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
