"""Forecasting OOD accuracy from ID data: features, the forecaster, and how it is scored."""
