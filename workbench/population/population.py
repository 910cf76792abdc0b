"""A population as tidy tables and models."""

import copy
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from workbench.data.dataset import EVAL_SPLITS, Dataset, Split
from workbench.data.stored_task import has_code
from workbench.data.task import Task
from workbench.data.taught import with_taught
from workbench.errors import WorkbenchError
from workbench.population.member import Member
from workbench.population.source import Source
from workbench.settings import suggest
from workbench.store.files import DamagedFile
from workbench.store.folder import PathLike, Store, StoredRun
from workbench.store.records import HEAD_KEYS, TABLES
from workbench.store.spec import Recipe

if TYPE_CHECKING:
    from torch import nn
    from transformer_lens import HookedTransformer


class Population:
    """Finished runs and their measurements. Made by `load_population`, `sweep` and `concat`.

    Attributes:
        runs: A row per run: its settings, final accuracies and rule.
        curves: A row per run, evaluation and split.
        heads: A row per run, checkpoint, split and head, with a column per head type.
        ablations: A row per run and ablation of the final model, with absolute accuracies.
        settings: The columns of `runs` that make a *setting*: all of the grid but the seeds.
        measured: The columns of `runs` and `heads` that `measure` added.
    """

    def __init__(
        self,
        sources: Iterable[Source],
        members: Mapping[str, Member],
        settings: Iterable[str],
        measured: Iterable[str] = (),
        **tables: pd.DataFrame,
    ) -> None:
        self.sources, self._members = tuple(sources), members
        self.settings, self.measured = list(settings), list(measured)
        self.runs = tables["runs"]
        self.curves = tables["curves"]
        self.heads = tables["heads"]
        self.ablations = tables["ablations"]

    def __len__(self) -> int:
        return len(self.runs)

    def __repr__(self) -> str:
        folders = " and ".join(repr(str(source.store.root)) for source in self.sources)
        return f"Population({len(self)} {self.architecture} runs from {folders})"

    @property
    def path(self) -> Path:
        """The folder; of a joined population, the first."""
        return self.store.root

    @property
    def store(self) -> Store:
        return self.sources[0].store

    @property
    def architecture(self) -> str:
        return self.sources[0].manifest.recipe.architecture

    @property
    def recipe(self) -> Recipe:
        """The settings that all runs share. One that differs between them is a tuple of values.

        For `from_models`, only the architecture, width, data and precision are the models' own.
        """
        recipes = [self._members[run_id].run.recipe for run_id in self.runs["run_id"]]
        first, *rest = recipes or [self.sources[0].manifest.recipe]
        values = {k: tuple(dict.fromkeys([v, *(getattr(r, k) for r in rest)])) for k, v in first}
        return first.model_copy(update={k: v for k, v in values.items() if len(v) > 1})

    @property
    def task(self) -> Task:
        """The rules and head types. Without their code, they answer only for stored strings."""
        tasks = [source.task for source in self.sources]
        return next(filter(has_code, tasks), tasks[0])

    def _one_source(self) -> Source:
        if len({source.manifest.data_fingerprint for source in self.sources}) > 1:
            raise WorkbenchError(
                "These runs were made on different strings, so they have no one data set. Choose "
                """those of one folder first, as in pop.query("source == 'NAME'")."""
            )
        return self.sources[0]

    @property
    def data(self) -> Dataset:
        """The very strings that the runs were trained and measured on."""
        return self._one_source().data

    @property
    def data_fingerprint(self) -> str:
        return self._one_source().manifest.data_fingerprint

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes' names, in the order of a model's logits."""
        return tuple(self.task.classes)

    @property
    def has_ood(self) -> bool:
        """Whether there are OOD strings. Without them, the tables have no OOD columns or rows."""
        return "ood_accuracy" in self.runs

    def require_ood(self, purpose: str) -> None:
        if not self.has_ood:
            raise WorkbenchError(
                f"{purpose} needs OOD strings, and this population has none. Add some with "
                'pop.with_ood(wb.read_split("FILE")), or with --ood FILE.'
            )

    @property
    def learned_bar(self) -> float:
        """The ID accuracy at which a run has learned the task, as `runs.learned` says."""
        return 0.99

    @property
    def missing(self) -> dict[str, str]:
        """Runs that the folder should hold but that are unfinished or damaged, and why."""
        return {run: why for source in self.sources for run, why in source.left_out.items()}

    @property
    def remedy(self) -> str:
        """How to restore the `missing` runs."""
        sources = [source for source in self.sources if source.left_out] or self.sources[:1]
        return " ".join(source.store.remedy(source.manifest) for source in sources)

    @property
    def factors(self) -> list[str]:
        """The settings that vary among these runs."""
        return [name for name in self.settings if self.runs[name].nunique(dropna=False) > 1]

    @property
    def head_types(self) -> list[str]:
        """The columns of `heads` that are scores of a head type, users' own included."""
        return [name for name in self.heads if name not in (*HEAD_KEYS, *self.measured)]

    @property
    def final_heads(self) -> pd.DataFrame:
        """The rows of `heads` at each run's last checkpoint."""
        last = self.heads.groupby("run_id")["examples_seen"].transform("max")
        return self.heads[self.heads["examples_seen"] == last].reset_index(drop=True)

    def query(self, expression: str, **options: Any) -> "Population":
        """The runs that match a pandas query on `runs`, such as `"n_layers > 1"`."""
        options["level"] = options.get("level", 0) + 1  # `@name` means the caller's variable.
        try:
            chosen = self.runs.eval(expression, **options)
            if not isinstance(chosen, pd.Series) or not pd.api.types.is_bool_dtype(chosen):
                raise TypeError("it must be true or false for each run")
        except Exception as error:  # pandas passes on whatever its parser or the expression raise.
            raise WorkbenchError(
                f"Cannot run the query {expression!r}: {error}. The columns are "
                f"{', '.join(self.runs.columns)}."
            ) from None
        return self.select(self.runs["run_id"][chosen.fillna(False)])

    def select(self, run_ids: Iterable[str]) -> "Population":
        """The runs with these ids, in the population's order."""
        wanted = {run_ids} if isinstance(run_ids, str) else set(run_ids)
        members = {run_id: self.member(run_id) for run_id in sorted(wanted, key=str)}
        tables = {name: getattr(self, name) for name in ("runs", *TABLES)}
        kept = {n: t[t["run_id"].isin(wanted)].reset_index(drop=True) for n, t in tables.items()}
        used = {member.source for member in members.values()}
        sources = [source for source in self.sources if source in used] or self.sources
        return Population(sources, members, self.settings, self.measured, **kept)

    def with_tables(self, **changes: pd.DataFrame) -> "Population":
        """The same runs with some tables replaced. Nothing is written to the folder."""
        for name, table in changes.items():
            if name not in ("runs", *TABLES) or "run_id" not in getattr(table, "columns", ()):
                raise WorkbenchError(
                    f"with_tables takes runs, {', '.join(TABLES)}, each a DataFrame with a run_id "
                    f"column; `{name}` is not one."
                )
        changed = copy.copy(self)
        vars(changed).update(changes)
        if "runs" not in changes:
            return changed
        if not changed.runs["run_id"].is_unique:
            raise WorkbenchError("`runs` must have one row per run, and an id is repeated.")
        return changed.select(changed.runs["run_id"])

    def require_attention(self, purpose: str) -> None:
        if self.architecture != "transformer":
            raise WorkbenchError(f"{purpose} needs attention heads, and an LSTM has none.")

    def member(self, run_id: str) -> Member:
        """A run and its folder."""
        if isinstance(run_id, str) and run_id in self._members:
            return self._members[run_id]
        for source in self.sources:
            if isinstance(run_id, str) and run_id in source.left_out:
                with source.remedying():
                    raise DamagedFile(f"Run {run_id}: {source.left_out[run_id]}")
        hint = suggest(str(run_id), self._members)
        raise WorkbenchError(f"No run {run_id!r} in this population.{hint}")

    def stored(self, run_id: str) -> StoredRun:
        """A run's files and the contents of its `run.json`."""
        return self.member(run_id).run

    def checkpoints(self, run_id: str, *, available: bool = False) -> list[int]:
        """Examples seen at each of a run's checkpoints; if `available`, at those whose weights
        are on this machine."""
        member = self.member(run_id)
        return [seen for seen in member.checkpoints if not available or member.has_weights(seen)]

    def weights(self, run_id: str, examples_seen: int | None = None) -> dict[str, np.ndarray]:
        """A run's weights as stored, by TransformerLens's names; by default the final ones."""
        return self.member(run_id).weights(examples_seen)

    def model(
        self, run_id: str, examples_seen: int | None = None, *, fold: bool = False
    ) -> "HookedTransformer":
        """A fresh float32 `HookedTransformer` (or LSTM) on the CPU; by default the final one.

        With `fold`, LayerNorm is folded in and the weights are centred, as TransformerLens's own
        tools assume. The model carries the population's task.
        """
        member, weights = self.member(run_id), self.weights(run_id, examples_seen)

        from workbench.models.build import from_weights

        model = from_weights(member.run.spec.model, weights, member.source.task)
        if fold:
            from workbench.models.fold import folded

            return folded(model)
        return cast("HookedTransformer", model)

    def training_set(self, run_id: str) -> Split:
        """What a run was trained on: `data.train`, with its share of disambiguating strings."""
        source, share = self.member(run_id).source, self.stored(run_id).spec.disambiguate
        if not share:
            return source.data.train
        with source.remedying():
            return with_taught(source.data.train, source.store.taught(source.manifest), share)

    def margins(self, split: str = "ood", examples_seen: int | None = None) -> pd.DataFrame:
        """True logit minus False logit: a row per run and a column per string of the split."""
        if split not in EVAL_SPLITS:
            raise WorkbenchError(f'split must be "id" or "ood", not {split!r}.')
        ids, strings = self.runs["run_id"], self.data[split].strings
        values = np.empty((len(ids), len(strings)), np.float32)
        for row, run_id in enumerate(ids):
            values[row] = self.member(run_id).margins(split, examples_seen)
        return pd.DataFrame(values, index=pd.Index(ids), columns=pd.Index(strings, name="string"))

    def probabilities(self, split: str = "ood", examples_seen: int | None = None) -> pd.DataFrame:
        """P(True), laid out like `margins`."""
        return np.exp(-np.logaddexp(0, -self.margins(split, examples_seen).astype(float)))

    def measure(
        self,
        function: Callable[[Any], object],
        name: str | None = None,
        *,
        workers: int | None = None,
        progress: bool = True,
    ) -> "Population":
        """A new population, with what `function(model)` gives for each final model as columns.

        >>> pop = pop.measure(lambda model: {"q_norm": float(model.W_Q.norm())})

        A number becomes a column of `runs`. An array of shape (layer, head) becomes a column of
        `heads`, and `NAME_max` and `NAME_mean` in `runs`. A dict gives one of these per key. A
        model on which the function raises is named in a warning, and gets NaN.

        Args:
            function: Gets a fresh model, which it may change. It may be a lambda.
            name: The column's name, if the function gives no dict. By default the function's.
            workers: Processes; see `map_models`.
            progress: Whether to show a progress bar.
        """
        from workbench.population.own_columns import measure

        return measure(self, function, name, workers, progress)

    def save_columns(self, *names: str) -> None:
        """Keep measured columns, by default all, in the folder: `load_population` restores them."""
        from workbench.population.saved_columns import require_one_meaning, save_columns

        require_one_meaning(self, names or self.measured)
        save_columns(self, names or self.measured)

    def drop_columns(self, *names: str, saved: bool = False) -> "Population":
        """The population without these measured columns. With `saved`, the folder too."""
        from workbench.population.saved_columns import drop_columns

        return drop_columns(self, names, saved)

    @staticmethod
    def from_models(
        models: "Mapping[str, nn.Module]",
        like: "Population",
        out: PathLike,
        *,
        columns: "pd.DataFrame | Mapping[str, Any] | None" = None,
        workers: int | None = None,
        progress: bool = True,
    ) -> "Population":
        """Measure edited, fine-tuned or foreign models, and store them like trained ones.

        Args:
            models: By name. The names become run ids.
            like: The population whose task and strings they are measured on.
            out: The new population's folder. Calling again adds models to it.
            columns: Your own columns: a DataFrame indexed by name, or a dict from a column's name
                to its values, by model name or in the models' order. `weight_decay`, `init_seed`
                and `shuffle_seed` are missing unless given here.
            workers: Processes; by default one per core, or just this one for a few models.
            progress: Whether to show a progress bar.

        Raises:
            RunsFailed: After the other models are stored, if any could not be measured.
        """
        from workbench.population.given_models import from_models

        return from_models(models, like, out, columns, workers, progress)
