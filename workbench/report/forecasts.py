"""Finding the forecast scores for a report, without making it slow."""

from workbench.errors import WorkbenchError
from workbench.forecast.calls import cached_scores, hand_built, score_forecasts
from workbench.forecasting.scores import ForecastScores
from workbench.population.population import Population

FEWEST_RUNS, QUICK_RUNS = 10, 24
"""Between these numbers of runs, forecasts are scored on the spot, unless their task has slower
features of its own, or their model is pretrained."""


def _how_to_score(pop: Population, fresh: Population | None) -> str:
    """A command for whole folders, and a call for parts of one or for several."""
    if any(p.sources[1:] or len(p) < len(p.store.run_ids()) for p in (pop, fresh or pop)):
        return f"call wb.score_forecasts(pop{', test=fresh' * bool(fresh)})"
    test = f" --test {fresh.store.quoted}" if fresh else ""
    return f"run python -m workbench.forecast {pop.store.quoted}{test}"


def find_scores(
    pop: Population, fresh: Population | None = None
) -> tuple[ForecastScores | None, str]:
    """Scores within `pop`, or of `fresh` for predictors fitted on it; or else why there are
    none."""
    lead = "There are no scores on the fresh runs" if fresh else "There are no scores on these runs"
    try:
        if found := cached_scores(pop, fresh):
            return found, ""
        if pop.runs["init_seed"].isna().any():
            return None, f"{lead}: seeds are unknown, and related models give each other away."
        too_few = len(pop) < FEWEST_RUNS  # Scoring refuses at once, and says why.
        slow = hand_built(pop) or pop.recipe.pretrained
        if too_few or (len(pop) + len(fresh or ()) <= QUICK_RUNS and not slow):
            return score_forecasts(pop, test=fresh), ""
    except WorkbenchError as error:
        return None, f"{lead}. {error}"
    return (
        None,
        f"{lead} yet. To make them, {_how_to_score(pop, fresh)} and write this report again.",
    )
