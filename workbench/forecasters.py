"""The forecasting calls, with the hand-built features of the task that has some."""

from workbench.forecast.features import forecast_features
from workbench.forecast.forecaster import fit_forecaster
from workbench.forecast.scoring import score_forecasts

__all__ = ["fit_forecaster", "forecast_features", "score_forecasts"]
