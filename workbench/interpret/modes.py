"""The kinds of ablation, apart from their code so that tables can name them without torch."""

MODES = ("uniform", "mean", "zero")
