"""The kinds of ablation, apart from their code so that tables can name them without torch."""

MODES = ("uniform", "mean", "padded_mean", "zero")
MEAN_MODES = ("mean", "padded_mean")
"""The modes that need reference strings to average over."""


def reference_split(mode: str, tested: tuple[str, ...]) -> str:
    """The split over which a population's mean ablation averages.

    For `mean` it is `id`, so that an ablation's cost in ID accuracy does not depend on the OOD set.
    The authors' version, `padded_mean`, takes the last of `tested`: `ood` if there is such a split.
    """
    return tested[-1] if mode == "padded_mean" else "id"
