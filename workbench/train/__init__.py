"""Sweeps, and `python -m workbench.train`.

A sweep's arguments become a `Request`, and then a checked `Plan`. The `Coordinator` cuts the plan
into jobs, which workers do in `stage`, and it stores what they send back.
"""
