"""Where released names live now, for programs that import them from the module that held them."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED: dict[str, dict[str, str]] = {
    "data.rules": {"tasks.brackets.rules": "depths equal_count first_symbol nested violations"},
    "data.dataset": {"data.config": "DataConfig", "data.drawing": "make_dataset"},
    "data.head_types": {"tasks.brackets.head_types": "HEAD_TYPES"},
    "data.reading": {"readers.strings": "read_strings"},
    "data.tensors": {"models.tokens": "tokenize"},
    "population.scan": {"population.each_model": "map_models"},
    "population.custom": {"population.head_types": "ablate_typed score_heads"},
    "analysis": {"papers.first_symbol": "first_symbol_phases", "papers.conventions": "WORKSHOP"},
    "analysis.dynamics": {"papers.first_symbol": "first_symbol_phases"},
    "analysis.heads": {"papers.conventions": "WORKSHOP"},
    "analysis.rules": {"analysis.factors": "factor_tests"},
    "analysis.findings": {"papers.findings": "findings"},
    "viz.attention_explorer": {"viz.explorers.attention": "AttentionExplorer"},
    "viz.population_explorer": {"viz.explorers.population": "PopulationExplorer"},
    "viz.theme": {"viz.saving": "save"},
    "analysis.forecast": {},
    "analysis.forecast.features": {"forecast.features": "forecast_features"},
    "analysis.forecast.forecaster": {"forecast.forecaster": "Forecast Forecaster fit_forecaster"},
    "analysis.forecast.scoring": {"forecast.scoring": "ForecastScores score_forecasts"},
}
"""For each old module: the new modules, and the names that went to each."""


def forwarder(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module that some of its names have left."""

    def find(name: str) -> Any:
        for home, names in MOVED[module.removeprefix("workbench.")].items():
            if name in names.split():
                return getattr(importlib.import_module(f"workbench.{home}"), name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class _GoneModules:
    """Asked last by the import system, so only about modules that have no file."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.startswith("workbench.") and name.removeprefix("workbench.") in MOVED:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = forwarder(module.__name__)


sys.meta_path.append(_GoneModules())
