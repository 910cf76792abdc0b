"""The audit: what a classifier goes by, and where classifiers part ways. `stages.py` runs it."""
