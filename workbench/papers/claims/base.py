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
from workbench.analysis.stats import SEEDS, Statistic, mann_whitney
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
    """One condition of a criterion: whether it holds, what was found, and what it needs."""

    holds: bool | np.bool_
    found: str
    needs: str


def significant(found: str, right_way: bool | np.bool_, p: float, alpha: float = ALPHA) -> Check:
    """An effect that must have the published direction, and a p under `alpha`."""
    needs = f"p < {alpha:g}" if right_way else "an effect in the published direction"
    return Check(right_way and p < alpha, f"{found} ({p_text(p)})", needs)


@dataclass(frozen=True)
class Evidence:
    """`statistic` gives the effect size from `table`, whose rows carry their runs' seeds."""

    checks: Sequence[Check]
    measured: str
    table: pd.DataFrame
    effect: str
    statistic: Statistic
    test: str = "count"
    p_value: float = np.nan
    n_models: int | None = None
    """By default, the distinct runs in `table`."""
    limits: Limits = SIGNED
    """The values that the effect can take."""

    @property
    def holds(self) -> bool:
        return all(check.holds for check in self.checks)

    @property
    def because(self) -> str:
        """The checks that fail, and what each needs; or all of them, if none does."""
        failed = [
            f"{c.found}, but the criterion needs {c.needs}" for c in self.checks if not c.holds
        ]
        return sentence("; ".join(failed or (check.found for check in self.checks)))


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


@dataclass
class Study:
    """A population, and the tables that several claims share."""

    pop: Population
    lstm: Population | None = None

    @cached_property
    def convergence(self) -> pd.DataFrame:
        return convergence_times(self.pop)

    @cached_property
    def strict_convergence(self) -> pd.DataFrame:
        return convergence_times(self.pop, forgiven=0)

    @cached_property
    def id_typed(self) -> pd.DataFrame:
        """Head types on ID strings, and the effects of ablating all heads."""
        return ablation_effects(self.pop, convention=ID_TYPED)

    @cached_property
    def ood_typed(self) -> pd.DataFrame:
        return ablation_effects(self.pop, convention=OOD_TYPED)

    @cached_property
    def workshop(self) -> pd.DataFrame:
        """The workshop paper's head types, and the effects of ablating the last layer."""
        table = ablation_effects(self.pop, "last_layer", convention=WORKSHOP)
        return table.assign(bracket=table["open"] | table["close"])


@dataclass(frozen=True)
class Claim:
    key: str
    claim: str
    published: str
    figure: str
    criterion: str
    judge: Callable[[Study], Evidence] = field(repr=False)


CLAIMS: dict[int, Claim] = {}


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
    """The table, if it has enough rows and they do not all come from one init seed."""
    if len(table) < least:
        raise NotTestable(f"needs {least} or more {what}, and has {len(table)}")
    if table["init_seed"].nunique() < 2:
        raise NotTestable(f"all {len(table)} {what} share one init seed")
    return table


def deep(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["n_layers"] > 1]


def need_seeds(pop: Population) -> None:
    """The init shapes the outcome, so one init's runs say little however many they are."""
    inits, pairs = pop.runs["init_seed"].nunique(), len(pop.runs[SEEDS].drop_duplicates())
    if inits < 2 or pairs < 3:
        raise NotTestable(f"needs 2 init seeds and 3 pairs of seeds, and has {inits} and {pairs}")


def need_one_data_set(pop: Population) -> None:
    if not shares_strings(pop):
        raise NotTestable("needs runs that were tested on the same strings")


def need_both_depths(table: pd.DataFrame, least: int = ENOUGH) -> pd.DataFrame:
    need(table[table["n_layers"] == 1], "one-layer models", least)
    need(deep(table), "models of two or more layers", least)
    return table


def has_both_kinds(flags: pd.Series) -> bool:
    """Whether enough models have the flag, and enough lack it, to compare them."""
    return bool(FEWEST_RUNS <= flags.sum() <= len(flags) - FEWEST_RUNS)


def count(flags: Iterable[object]) -> str:
    values = [bool(flag) for flag in flags]
    return f"{sum(values)} of {len(values)}"


def by_depth(table: pd.DataFrame, flags: pd.Series) -> str:
    groups = flags.groupby(table["n_layers"])
    return ", ".join(f"{count(group)} at depth {n_layers}" for n_layers, group in groups)


def p_text(p: float) -> str:
    return f"p = {p:.2g}"


def medians_text(values: np.ndarray, has: np.ndarray, form: str) -> str:
    """The median and size of each side, those with the flag first, and Mann-Whitney's p."""
    sides = (f"{np.median(values[side]):{form}} ({side.sum()})" for side in (has, ~has))
    return f"{' against '.join(sides)}, {p_text(mann_whitney(values, has))}"
