"""Finding the forecast scores for a report, without making it slow."""

from typing import NamedTuple

from workbench.errors import WorkbenchError
from workbench.forecast.calls import cached_scores, hand_built, score_forecasts
from workbench.forecasting.scores import ForecastScores
from workbench.population.population import Population

FEWEST_RUNS = 10
"""Scoring refuses a smaller population at once, and its error says why."""
QUICK_RUNS = 24
"""Up to this many runs are scored on the spot, which takes a few seconds for each."""


class Scoring(NamedTuple):
    """The scores, or else a sentence for the page that says why there are none."""

    scores: ForecastScores | None
    why_none: str = ""


def _is_whole_folder(pop: Population) -> bool:
    return len(pop.sources) == 1 and len(pop) >= len(pop.store.run_ids())


def _how_to_score(pop: Population, fresh: Population | None) -> str:
    """What to do to get the scores: run the command, which takes only whole folders, or a call."""
    if not fresh:
        if _is_whole_folder(pop):
            return f"run python -m workbench.forecast {pop.store.quoted}"
        return "call wb.score_forecasts(pop)"
    if _is_whole_folder(pop) and _is_whole_folder(fresh):
        return f"run python -m workbench.forecast {pop.store.quoted} --test {fresh.store.quoted}"
    return "call wb.score_forecasts(pop, test=fresh)"


def _is_quick_to_score(pop: Population, fresh: Population | None) -> bool:
    """Whether scoring would end soon, with scores or with a refusal."""
    if len(pop) < FEWEST_RUNS:  # Scoring refuses these at once, and the page shows its reason.
        return True
    if hand_built(pop) or pop.recipe.pretrained:  # These take far longer for each model.
        return False
    return len(pop) + len(fresh or ()) <= QUICK_RUNS


def find_scores(pop: Population, fresh: Population | None = None) -> Scoring:
    """The scores within `pop`; or the scores on `fresh` of forecasters fitted on `pop`.

    The scores come from the cache, or are computed if that is quick. Otherwise the result says why
    there are no scores.
    """
    no_scores = f"There are no scores on {'the fresh' if fresh else 'these'} runs"
    try:
        cached = cached_scores(pop, fresh)
        if cached:
            return Scoring(cached)
        if pop.runs["init_seed"].isna().any():
            reason = "seeds are unknown, and related models give each other away"
            return Scoring(scores=None, why_none=f"{no_scores}: {reason}.")
        if _is_quick_to_score(pop, fresh):
            return Scoring(score_forecasts(pop, test=fresh))
    except WorkbenchError as error:
        return Scoring(scores=None, why_none=f"{no_scores}. {error}")
    advice = f"To make the scores, {_how_to_score(pop, fresh)} and write this report again."
    return Scoring(scores=None, why_none=f"{no_scores} yet. {advice}")
