"""The forecasting calls, and the command. The estimators behind them are in `forecasting/`."""
