"""The kinds of ablation, apart from their code so that tables can name them without torch."""

MODES = ("uniform", "mean", "padded_mean", "zero")
MEAN_MODES = ("mean", "padded_mean")
"""Those that need reference strings to average over."""
