"""Sweeps: the grid, the engines, scheduling, and `python -m workbench.train`."""
