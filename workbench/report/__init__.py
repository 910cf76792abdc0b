"""One self-contained page of verdicts and figures: `python -m workbench.report`."""
