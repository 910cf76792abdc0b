"""Forecasting OOD behaviour from ID data: evidence, estimators, the forecaster, and its scores."""
