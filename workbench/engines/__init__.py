"""Three ways to do the same training: `hooked` (the reference), `kernel` and `stacked`.

A fourth engine, `tuned`, trains adapters on a pretrained model.
"""
