"""What a claim is, and the pieces that its test is made of."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from workbench.analysis.ablation import ablation_effects
from workbench.analysis.dynamics import convergence_times
from workbench.analysis.heads import ID_TYPED, OOD_TYPED, WORKSHOP
from workbench.analysis.intervals import SIGNED, Limits
from workbench.analysis.runs import shares_strings
from workbench.analysis.stats import SEEDS, Mask, Statistic, mann_whitney
from workbench.data.criteria import FEWEST_RUNS
from workbench.population.population import Population

ALPHA = 0.05
ENOUGH = 10
"""The fewest models behind an "always", a "never" or a "no difference"."""
SIGNED_RANK_LEAST = 6
"""With fewer models, Wilcoxon's test cannot reach 0.05."""


class NotTestable(Exception):
    """This population cannot decide the claim. The message says why."""


@dataclass(frozen=True)
class Check:
    """One condition of a claim's criterion."""

    holds: bool | np.bool_
    finding: str
    """What was measured, as a clause: "Pearson's r is -0.16"."""
    needs: str
    """What would pass, in words that follow "the criterion needs"."""


def significant(finding: str, right_way: bool | np.bool_, p: float, alpha: float = ALPHA) -> Check:
    """The check that an effect has the published direction, and a p-value under `alpha`."""
    needs = f"p < {alpha:g}" if right_way else "an effect in the published direction"
    return Check(right_way and p < alpha, f"{finding} ({p_text(p)})", needs=needs)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What a population shows about one claim."""

    checks: Sequence[Check]
    """The claim replicates if all of these hold."""
    measured: str
    """The figures to set beside the published ones."""
    table: pd.DataFrame
    """The rows that the effect is computed from. They carry their runs' seeds."""
    effect: str
    """What the effect size is, in words."""
    statistic: Statistic
    """Computes the effect size from any rows of `table`, so that seeds can be left out in turn."""
    test: str = "count"
    """The name of the test that gave `p_value`; or, without one, of the way the claim is judged."""
    p_value: float = np.nan
    """NaN if the claim is not judged by a significance test."""
    n_models: int | None = None
    """How many models are behind the verdict. None stands for the distinct runs in `table`."""
    limits: Limits = SIGNED
    """The values that the effect can take."""

    @property
    def holds(self) -> bool:
        return all(check.holds for check in self.checks)

    @property
    def because(self) -> str:
        """A sentence with each check that fails and what it needs, or else with every finding."""
        if self.holds:
            return sentence("; ".join(check.finding for check in self.checks))
        failures = [
            f"{check.finding}, but the criterion needs {check.needs}"
            for check in self.checks
            if not check.holds
        ]
        return sentence("; ".join(failures))


def sentence(text: str) -> str:
    """The text with a capital letter and a full stop."""
    return f"{text[0].upper()}{text[1:]}."


@dataclass
class Study:
    """A population, and the tables that several claims share."""

    pop: Population
    lstm: Population | None = None

    @cached_property
    def convergence(self) -> pd.DataFrame:
        """When each run's ID accuracy converges, and when its OOD behaviour settles."""
        return convergence_times(self.pop)

    @cached_property
    def strict_convergence(self) -> pd.DataFrame:
        """Like `convergence`, but no later dip is forgiven: each time comes after the last dip."""
        return convergence_times(self.pop, forgiven=0)

    @cached_property
    def id_typed_effects(self) -> pd.DataFrame:
        """A row per run, with the effects of ablating all heads, and its types on ID strings."""
        return ablation_effects(self.pop, convention=ID_TYPED)

    @cached_property
    def ood_typed_effects(self) -> pd.DataFrame:
        """The rows of `id_typed_effects` in the same order, with heads typed on OOD strings."""
        return ablation_effects(self.pop, convention=OOD_TYPED)

    @cached_property
    def last_layer_effects(self) -> pd.DataFrame:
        """A row per run, with the effects of ablating the last layer, as in the workshop paper.

        Heads are typed by that paper's convention. `has_bracket_head` means an open or close head.
        """
        table = ablation_effects(self.pop, scope="last_layer", convention=WORKSHOP)
        return table.assign(has_bracket_head=table["open"] | table["close"])


@dataclass(frozen=True)
class Claim:
    """One claim of the papers, and the function that tests it."""

    key: str
    """The name of the function `judge`."""
    claim: str
    published: str
    """The papers' own result."""
    figure: str
    """Where the papers make the claim: a figure's number, or `text` and a section. `W` marks the
    workshop paper."""
    criterion: str
    judge: Callable[[Study], Evidence] = field(repr=False)


CLAIMS: dict[int, Claim] = {}
"""Every claim, by its place in the table of findings."""


def claim(
    number: int, text: str, published: str, figure: str
) -> Callable[[Callable[[Study], Evidence]], Claim]:
    """Register a claim. The function's docstring is the criterion that users are shown."""

    def register(judge: Callable[[Study], Evidence]) -> Claim:
        criterion = " ".join((judge.__doc__ or "").split())
        CLAIMS[number] = Claim(judge.__name__, text, published, figure, criterion, judge)
        return CLAIMS[number]

    return register


def need(table: pd.DataFrame, what: str, least: int = FEWEST_RUNS) -> pd.DataFrame:
    """Raise `NotTestable` unless the table has at least `least` rows, from two or more init seeds.

    `what` names the rows in the reason. The table is returned unchanged.
    """
    if len(table) < least:
        raise NotTestable(f"needs {least} or more {what}, and has {len(table)}")
    if table["init_seed"].nunique() < 2:
        raise NotTestable(f"all {len(table)} {what} share one init seed")
    return table


def deep(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of models with more than one layer."""
    return table[table["n_layers"] > 1]


def need_seeds(pop: Population) -> None:
    """Raise `NotTestable` if the runs have too few seeds.

    The init shapes the outcome, so one init's runs say little however many they are.
    """
    n_inits = pop.runs["init_seed"].nunique()
    n_pairs = len(pop.runs[SEEDS].drop_duplicates())
    if n_inits < 2 or n_pairs < 3:
        raise NotTestable(
            f"needs 2 init seeds and 3 pairs of seeds, and has {n_inits} and {n_pairs}"
        )


def need_one_data_set(pop: Population) -> None:
    if not shares_strings(pop):
        raise NotTestable("needs runs that were tested on the same strings")


def need_both_depths(table: pd.DataFrame, least: int = ENOUGH) -> pd.DataFrame:
    """Apply `need` to the one-layer models, and to the deeper ones. Returns the whole table."""
    need(table[table["n_layers"] == 1], "one-layer models", least=least)
    need(deep(table), "models of two or more layers", least=least)
    return table


def has_both_kinds(flags: pd.Series) -> bool:
    """Whether enough models have the flag, and enough lack it, to compare them."""
    return bool(FEWEST_RUNS <= flags.sum() <= len(flags) - FEWEST_RUNS)


def count(flags: Iterable[object]) -> str:
    """How many of the flags are true, as in "3 of 10"."""
    values = [bool(flag) for flag in flags]
    return f"{sum(values)} of {len(values)}"


def by_depth(table: pd.DataFrame, flags: pd.Series) -> str:
    """The `count` of the flags at each depth. There is a flag for each row of the table."""
    groups = flags.groupby(table["n_layers"])
    return ", ".join(f"{count(group)} at depth {n_layers}" for n_layers, group in groups)


def p_text(p: float) -> str:
    return f"p = {p:.2g}"


def medians_text(values: np.ndarray, has_flag: Mask, number_format: str) -> str:
    """The median and count of the flagged values, those of the others, and Mann-Whitney's p."""
    flagged = f"{np.median(values[has_flag]):{number_format}} ({has_flag.sum()})"
    others = f"{np.median(values[~has_flag]):{number_format}} ({(~has_flag).sum()})"
    return f"{flagged} against {others}, {p_text(mann_whitney(values, has_flag))}"


def hyphenated(subtype: str) -> str:
    """A head subtype as prose has it: `twin_matching` becomes "twin-matching"."""
    return subtype.replace("_", "-")


def short_name(subtype: str) -> str:
    """A head subtype in a list of figures: `twin_matching` becomes "twin"."""
    return subtype.split("_")[0]
