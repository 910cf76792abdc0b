"""The kinds of ablation, apart from their code so that tables can name them without torch."""

MODES = ("uniform", "mean", "padded_mean", "zero")
MEAN_MODES = ("mean", "padded_mean")
"""Those that need reference strings to average over."""


def reference_split(mode: str, tested: tuple[str, ...]) -> str:
    """Whose mean pattern a population's ablation uses: the ID strings', so that its cost there does
    not depend on the OOD set. The authors' version takes the OOD strings'."""
    return tested[-1] if mode == "padded_mean" else "id"
