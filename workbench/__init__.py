"""Can a model's internals on familiar data predict what it does on unfamiliar data?

Names are imported on first use, so that `--help` and reading tables do not wait for torch.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "errors": ["PopulationWarning", "StoreError", "WorkbenchError", "WorkbenchWarning"],
    "data.rules": ["depths", "equal_count", "first_symbol", "nested", "violations"],
    "data.dataset": ["DataConfig", "make_dataset"],
    "data.head_types": ["HEAD_TYPES", "HeadType"],
    "data.reading": ["read_strings"],
    "data.tensors": ["tokenize"],
    "models.build": ["build_lstm", "build_model"],
    "models.foreign": ["from_mingpt"],
    "interpret.predictions": ["margins", "predict"],
    "interpret.attention": ["attention_patterns", "eos_attention"],
    "interpret.heads": ["head_scores"],
    "interpret.ablation": ["ablate"],
    "population.population": ["Population"],
    "population.loading": ["RunsFailed", "load_population"],
    "population.scan": ["map_models"],
    "population.custom": ["ablate_typed", "score_heads"],
    "population.evaluation": ["evaluate", "predict_all"],
    "population.importing": ["import_population"],
    "analysis.findings": ["findings"],
    "analysis.forecast.features": ["forecast_features"],
    "analysis.forecast.forecaster": ["fit_forecaster"],
    "analysis.forecast.scoring": ["score_forecasts"],
    "viz.attention_explorer": ["AttentionExplorer"],
    "viz.population_explorer": ["PopulationExplorer"],
    "report.page": ["write_report"],
    "train.config": ["SweepConfig"],
    "train.single": ["train_model"],
    "train.sweep": ["plan_sweep", "sweep"],
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}
_PACKAGES = ("analysis", "viz")
__all__ = sorted([*_HOME_OF, *_PACKAGES])


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
