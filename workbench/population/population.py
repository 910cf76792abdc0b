"""A population as tidy tables and models."""

import copy
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from workbench.console import counted
from workbench.data.classes import chosen_class
from workbench.data.dataset import EVAL_SPLITS, Dataset, Split
from workbench.data.examples import string_index
from workbench.data.head_types import RESERVED, HeadType
from workbench.data.outputs import margins_of
from workbench.data.stored_task import has_code
from workbench.data.task import Task
from workbench.data.taught import with_taught
from workbench.errors import StoreError, WorkbenchError, expect
from workbench.interpret.modes import MODES
from workbench.population.columns import (
    Columns,
    all_column_names,
    column_names,
    heads_with,
    is_final,
    measured_columns,
    require_free,
    runs_with,
)
from workbench.population.given import SPEC_COLUMNS, Given, column_table, given_model, store_given
from workbench.population.mapping import each_member
from workbench.population.member import Member, members_of
from workbench.population.run_table import run_table
from workbench.population.source import Source
from workbench.population.tables import ablations_table, joined_table, with_types
from workbench.settings import suggest
from workbench.store.columns import Entry, delete_column, save_column, saved_columns
from workbench.store.files import sha256, tensors_to_bytes
from workbench.store.folder import WEIGHTS, PathLike, Store, StoredRun
from workbench.store.material import Material
from workbench.store.ood_sets import keep_ood
from workbench.store.records import HEAD_KEYS, TABLES, stack
from workbench.store.spec import Recipe
from workbench.store.writer import Say, Writer, open_writer, say_nothing
from workbench.tasks.lookup import TaskLike, find_task

if TYPE_CHECKING:
    from torch import nn

    from workbench.models.usable import HookedModel

POPULATION = "a Population, as from wb.load_population"
"""How an error names this kind of argument."""
_UNKNOWN_OF_GIVEN_MODELS = ("examples", "batch_size", "learning_rate", "optimizer")


class Population:
    """Finished runs and their measurements. Made by `load_population`, `sweep` and `concat`.

    Attributes:
        runs: A row per run: its settings, final accuracies, whether it `learned` the task, and
            its rule.
        settings: The columns of `runs` that make a *setting*: all of the grid but the seeds.
        members: Each run and its folder, by id, in the order of `runs`.
    """

    # `curves`, `heads` and `ablations` are cached properties. So a table is in `vars(self)` just
    # when it has been loaded, and several methods look there to avoid loading one.

    def __init__(
        self,
        sources: Iterable[Source],
        members: Mapping[str, Member],
        columns: Columns | None = None,
        types: Iterable[HeadType] = (),
    ) -> None:
        self.sources = tuple(sources)
        self.members = dict(members)
        self._columns = columns or {}  # What `measure` has added.
        self._types = tuple(types)  # What `score_heads` has added.
        runs, self.settings = run_table(self.sources, self.members)
        self.runs = runs_with(runs, self._columns)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row per run, evaluation and split."""
        return joined_table(self.members, self.task, "curves")

    @cached_property
    def heads(self) -> pd.DataFrame:
        """A row per run, checkpoint, split and head, with a column per head type."""
        heads = joined_table(self.members, self.task, "heads")
        heads = with_types(heads, self.members, self._types)
        return heads_with(heads, self._columns)

    @cached_property
    def ablations(self) -> pd.DataFrame:
        """A row per run and ablation of the final model, with absolute accuracies. `lost_task`
        marks an ablation that breaks the model."""
        rows = joined_table(self.members, self.task, "ablations")
        return ablations_table(self.members, rows)

    @property
    def measured(self) -> list[str]:
        """The columns of `runs` and `heads` that `measure` added."""
        return all_column_names(self._columns)

    @property
    def baselines(self) -> pd.DataFrame:
        """A row per plain baseline, with its accuracies: the majority class, and for a data set
        a logistic regression on a bag of words."""
        return self._one_source().baselines.copy()

    def __len__(self) -> int:
        return len(self.runs)

    def __repr__(self) -> str:
        folders = " and ".join(repr(str(source.store.root)) for source in self.sources)
        return f"Population({len(self)} {self.architecture} runs from {folders})"

    @property
    def path(self) -> Path:
        """The population's folder. If several were joined, it is the first of them."""
        return self.store.root

    @property
    def store(self) -> Store:
        return self.sources[0].store

    @property
    def architecture(self) -> str:
        return self.sources[0].manifest.recipe.architecture

    @property
    def recipe(self) -> Recipe:
        """The runs' training settings. A setting that differs between runs is a tuple of values.

        Nobody knows how the models of `from_models` were trained. If all the runs are such models,
        `examples`, `batch_size`, `learning_rate` and `optimizer` are None.
        """
        recipes = [self.members[run_id].run.recipe for run_id in self.runs["run_id"]]
        recipes = recipes or [self.sources[0].manifest.recipe]
        changes: dict[str, Any] = {}
        for name in Recipe.model_fields:
            distinct_values = tuple(dict.fromkeys(getattr(recipe, name) for recipe in recipes))
            if len(distinct_values) > 1:
                changes[name] = distinct_values
        if all(source.manifest.origin == "given" for source in self.sources):
            changes |= dict.fromkeys(_UNKNOWN_OF_GIVEN_MODELS)
        return recipes[0].model_copy(update=changes)  # It is not validated, so tuples are allowed.

    @property
    def task(self) -> Task:
        """The task, with its rules and head types. Without its code, they know only stored strings.

        Of joined folders, the first that has the task's code supplies it, or else the first folder.
        """
        tasks = [source.task for source in self.sources]
        tasks_with_code = [task for task in tasks if has_code(task)]
        return (tasks_with_code or tasks)[0]

    def _one_source(self) -> Source:
        """The first folder. Joined folders whose strings differ are refused."""
        if len({source.fingerprint for source in self.sources}) > 1:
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
        return self._one_source().fingerprint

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
        """The ID accuracy at which a run has learned the task, as `runs.learned` says.

        Where one class has over 70% of the ID strings, it is a bar for `analysis.fair_accuracy`,
        which weighs each class alike. Joined folders keep a bar each, and this is the highest.
        """
        return max(source.bar for source in self.sources)

    @property
    def missing(self) -> dict[str, str]:
        """Runs that the folder should hold but that are unfinished or damaged, and why."""
        reason_by_run: dict[str, str] = {}
        for source in self.sources:
            reason_by_run |= source.left_out
        return reason_by_run

    @property
    def remedy(self) -> str:
        """How to restore the `missing` runs."""
        incomplete = [source for source in self.sources if source.left_out]
        sources = incomplete or self.sources[:1]
        return " ".join(source.store.remedy(source.manifest) for source in sources)

    @property
    def factors(self) -> list[str]:
        """The settings that vary among these runs."""
        return [name for name in self.settings if self.runs[name].nunique(dropna=False) > 1]

    @property
    def head_types(self) -> list[str]:
        """The columns of `heads` that are scores of a head type, users' own included."""
        if "heads" not in vars(self):  # The names alone are not worth loading the table for.
            return [*self.task.type_names, *(head_type.name for head_type in self._types)]
        return [name for name in self.heads if name not in (*HEAD_KEYS, *self.measured)]

    @property
    def final_heads(self) -> pd.DataFrame:
        """The rows of `heads` at each run's last checkpoint."""
        return self.heads[is_final(self.heads)].reset_index(drop=True)

    def query(self, expression: str, **options: Any) -> "Population":
        """The runs that match a pandas query on `runs`, such as `"n_layers > 1"`."""
        options["level"] = options.get("level", 0) + 1  # `@name` means the caller's variable.
        try:
            matches = self.runs.eval(expression, **options)
            if not isinstance(matches, pd.Series) or not pd.api.types.is_bool_dtype(matches):
                raise TypeError("it must be true or false for each run")
        except Exception as error:  # pandas passes on whatever its parser or the expression raise.
            raise WorkbenchError(
                f"Cannot run the query {expression!r}: {error}. The columns are "
                f"{', '.join(self.runs.columns)}."
            ) from None
        return self.select(self.runs["run_id"][matches.fillna(False)])

    def select(self, run_ids: Iterable[str]) -> "Population":
        """The runs with these ids, in the population's order."""
        wanted = {run_ids} if isinstance(run_ids, str) else set(run_ids)
        for run_id in sorted(wanted, key=str):  # An id that is not text must reach the check too.
            self._require_run(run_id)
        subset = copy.copy(self)
        subset.settings = list(self.settings)
        for name, table in self._loaded_tables("runs", *TABLES).items():
            setattr(subset, name, table[table["run_id"].isin(wanted)].reset_index(drop=True))
        subset.members = {run_id: self.members[run_id] for run_id in subset.runs["run_id"]}
        if subset.members:  # An empty subset keeps every folder, for the task and the strings.
            used_sources = {member.source for member in subset.members.values()}
            subset.sources = tuple(source for source in self.sources if source in used_sources)
        return subset

    def _loaded_tables(self, *names: str) -> dict[str, pd.DataFrame]:
        """Those of these tables that have been loaded, by name."""
        return {name: vars(self)[name] for name in names if name in vars(self)}

    def with_ood(self, split: Split, name: str | None = None) -> "Population":
        """The same runs, with every table and figure about these OOD strings. Nothing is trained.

        Strings that occur in training are left out and counted. ID strings are refused, except in
        an audit's `test_set`, whose strings then no longer count as ID. Only the final models are
        measured, so the OOD curves have one point. Results are cached.

        Args:
            split: Labelled strings, as from `read_split`.
            name: Keep the set in the folder, for `load_population(path, ood=name)` and `--ood`.
        """
        expect(split, Split, "a Split, as from wb.read_split or wb.Split(strings, labels)")
        new_source_of = {source: source.with_ood(split) for source in self.sources}
        if name is not None:
            for source in new_source_of.values():
                keep_ood(source.store, name, source.data.ood)
        members = {
            run_id: Member(new_source_of[member.source], member.run)
            for run_id, member in self.members.items()
        }
        result = Population(new_source_of.values(), members, self._columns, self._types)
        # `concat` and the audit add these columns, so a new population would lack them.
        result.runs = result.runs.assign(**self.runs.filter(["source", "role"]))
        return result

    def with_ablations(self, mode: str, *, workers: int | None = None) -> "Population":
        """The same runs, with the rows of `ablations` for a mode that is not stored with them.

        The rows are measured now, and cached. A run that already has this mode is skipped.
        """
        if mode not in MODES:
            raise WorkbenchError(f"Unknown ablation mode {mode!r}: choose from {', '.join(MODES)}.")
        self.require_attention("An ablation")
        old_rows = self.ablations
        # A run that has been measured in a mode has a row for all its heads at once.
        is_of_mode = (old_rows["mode"] == mode) & (old_rows["scope"] == "all")
        done_ids = set(old_rows["run_id"][is_of_mode].tolist())
        to_do = {
            run_id: member for run_id, member in self.members.items() if run_id not in done_ids
        }
        if not to_do:
            return self
        part_by_run = each_member(
            to_do, lambda member: member.ablations([mode]), "Ablating", workers
        )
        new_rows = ablations_table(to_do, stack(list(part_by_run), list(part_by_run.values())))
        return self.with_tables(ablations=pd.concat([old_rows, new_rows], ignore_index=True))

    def with_tables(self, **changes: pd.DataFrame) -> "Population":
        """A copy with some tables replaced. Nothing is written to the folder.

        A new `runs` also decides which runs the copy has, and in what order.
        """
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
        """A run and its folder. For a run that is left out, the error says why."""
        self._require_run(run_id)
        return self.members[run_id]

    def _require_run(self, run_id: str) -> None:
        """Refuse an id that is unknown, or whose run is unfinished or damaged."""
        if isinstance(run_id, str):  # Anything else may not be hashable.
            if run_id in self.members:
                return
            for source in self.sources:
                if run_id in source.left_out:
                    remedy = source.store.remedy(source.manifest)
                    raise StoreError(f"Run {run_id}: {source.left_out[run_id]} {remedy}")
        hint = suggest(str(run_id), self.members)
        raise WorkbenchError(f"No run {run_id!r} in this population.{hint}")

    def stored(self, run_id: str) -> StoredRun:
        """A run's files and the contents of its `run.json`."""
        return self.member(run_id).run

    def checkpoints(self, run_id: str, *, available: bool = False) -> list[int]:
        """How many examples a run had seen at each of its checkpoints.

        With `available`, only the checkpoints whose weights are on this machine are listed.
        """
        member = self.member(run_id)
        if available:
            return [seen for seen in member.checkpoints if member.has_weights(seen)]
        return member.checkpoints

    def weights(self, run_id: str, examples_seen: int | None = None) -> dict[str, np.ndarray]:
        """A run's weights as stored; by default the final ones.

        A transformer's have TransformerLens's names. A tuned run has only its head and adapters.
        """
        return self.member(run_id).weights(examples_seen)

    def model(
        self, run_id: str, examples_seen: int | None = None, *, fold: bool = False
    ) -> "HookedModel":
        """A fresh float32 model on the CPU; by default the final one.

        It is a `HookedTransformer`; or a `HookedEncoder`, if the run tuned an encoder. A population
        of LSTMs gives an `LSTMClassifier`, although the annotation leaves that out. Each carries
        the task that it was trained on.

        `fold` is only for a `HookedTransformer`, and raises for the others. It folds in the norms
        and centres the weights, as TransformerLens's own tools assume.
        """
        model: HookedModel = self.member(run_id).model(examples_seen)
        if not fold:
            return model
        from workbench.models.fold import folded

        return folded(model)

    def training_set(self, run_id: str) -> Split:
        """What a run was trained on: `data.train`, with its share of disambiguating strings."""
        member = self.member(run_id)
        source = member.source
        share = member.run.spec.disambiguate
        if not share:
            return source.data.train
        with source.remedying():
            return with_taught(source.data.train, source.store.taught(source.manifest), share)

    def outputs(self, split: str = "ood", examples_seen: int | None = None) -> np.ndarray:
        """By run and string: the margin for two classes, and otherwise each class's logit."""
        if split not in EVAL_SPLITS:
            raise WorkbenchError(f'split must be "id" or "ood", not {split!r}.')
        if split == "ood":
            self.require_ood(f"split={split!r}")
        if not self.members:
            return np.empty((0, len(self.data[split])), np.float32)
        return np.stack([member.outputs(split, examples_seen) for member in self.members.values()])

    def margins(
        self, split: str = "ood", examples_seen: int | None = None, *, of: object = None
    ) -> pd.DataFrame:
        """True logit minus False logit: a row per run and a column per string of the split.

        With more classes, it is the log odds of the class `of` against the rest.
        """
        class_index = chosen_class(of, self.classes)
        data = self.data  # Read before the outputs: this refuses runs that have different strings.
        rows = [margins_of(outputs, class_index) for outputs in self.outputs(split, examples_seen)]
        strings = string_index(data[split])
        margins = np.array(rows, np.float32).reshape(len(self), len(strings))  # Even with no runs.
        return pd.DataFrame(margins, index=pd.Index(self.runs["run_id"]), columns=strings)

    def probabilities(
        self, split: str = "ood", examples_seen: int | None = None, *, of: object = None
    ) -> pd.DataFrame:
        """P(True), or that of the class `of`, laid out like `margins`."""
        margins = self.margins(split, examples_seen, of=of).astype(float)
        return np.exp(-np.logaddexp(0, -margins))  # The sigmoid, in a form that cannot overflow.

    def _require_free(self, names: Iterable[str]) -> None:
        """Refuse names for new columns if `runs` or `heads` already has them."""
        taken = [*self.runs, *self.head_types, *self.measured]
        require_free(names, taken, self.measured)

    def _with_columns(self, columns: Columns) -> "Population":
        """A copy whose tables have these measurements too."""
        self._require_free(all_column_names(columns))
        changed = self.with_tables(runs=runs_with(self.runs, columns))
        changed._columns = self._columns | columns
        if "heads" in vars(self):
            changed.heads = heads_with(self.heads, columns)
        return changed

    def _measurements_behind(self, columns: Iterable[str]) -> list[str]:
        """The names of the measurements that made these columns, such as `x` for `x_max`."""
        measurement_of = {
            column: name
            for name, values in self._columns.items()
            for column in column_names(name, values)
        }
        names = []
        for column in columns:
            expect(column, str, "columns' names, each as an argument of its own")
            if column not in measurement_of:
                raise WorkbenchError(
                    f"{column!r} is not among the measured columns, {list(measurement_of)}."
                )
            names.append(measurement_of[column])
        return list(dict.fromkeys(names))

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
        model on which the function raises is named in a warning, and gets NaN. If it raises on
        every model, that is an error.

        Args:
            function: Gets a fresh model, which it may change. It may be a lambda.
            name: The column's name, if the function gives no dict. By default the function's.
            workers: Processes; see `map_models`.
            progress: Whether to show a progress bar.
        """
        columns = measured_columns(
            self.members, function, name, self._require_free, workers, progress
        )
        return self._with_columns(columns)

    def save_columns(self, *names: str) -> None:
        """Keep measured columns, by default all, in the folder: `load_population` restores them."""
        for name in self._measurements_behind(names or self.measured):
            values = self._columns[name]
            for source in self.sources:
                # A joined population may have renamed a run, so it is saved under its folder's id.
                entries = {
                    member.run.spec.run_id: Entry(member.checksum, values.get(run_id))
                    for run_id, member in self.members.items()
                    if member.source is source
                }
                save_column(source.store, name, entries)

    def drop_columns(self, *names: str, saved: bool = False) -> "Population":
        """The population without these measured columns.

        With `saved`, they are deleted from its folder too.
        """
        dropped = {name: self._columns[name] for name in self._measurements_behind(names)}
        if saved:
            for source in self.sources:
                for name in dropped:
                    delete_column(source.store, name)
        tables = {
            name: table.drop(columns=all_column_names(dropped), errors="ignore")
            for name, table in self._loaded_tables("runs", "heads").items()
        }
        changed = self.with_tables(**tables)
        changed._columns = {
            name: values for name, values in self._columns.items() if name not in dropped
        }
        return changed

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
                and `shuffle_seed` are missing unless given here, but an edit of one run takes that
                run's seeds. `runs.parents` says which runs a model was made from.
            workers: Processes; by default one per core, or just this one for a few models.
            progress: Whether to show a progress bar.

        Raises:
            RunsFailed: After the other models are stored, if any could not be measured.
        """
        expect(like, Population, POPULATION)
        if not isinstance(models, Mapping) or not models:
            raise WorkbenchError("from_models takes a dict of models by name.")
        table = column_table({} if columns is None else columns, list(models))
        own_columns = table.drop(columns=SPEC_COLUMNS, errors="ignore")
        # The new population will have the columns of `like`, except for those that were measured.
        unmeasured = like.drop_columns(*like.measured)
        unmeasured._require_free(own_columns.columns)
        runs = [given_model(name, models[name], like.task, table.loc[name]) for name in models]
        return given_population(runs, like, out, own_columns.to_dict(), workers, progress)


class RunsFailed(WorkbenchError):
    """Some runs failed. The others were stored, and are in `population`."""

    exit_status = 1

    def __init__(self, failures: Mapping[str, str], population: Population) -> None:
        lines = "".join(f"\n  {run_id}: {reason}" for run_id, reason in failures.items())
        super().__init__(f"{counted(len(failures), 'run')} failed:{lines}")
        self.failures = dict(failures)
        self.population = population

    def __reduce__(self) -> tuple[Any, ...]:
        """By default, an exception is unpickled from its message alone."""
        return type(self), (self.failures, self.population)


def read_population(
    path: PathLike, task: TaskLike | None = None, failures: Mapping[str, str] | None = None
) -> Population:
    """Open a folder as `load_population` does, but without warning of the runs that it lacks.

    A call that has just filled the folder passes its `failures`, which are raised as `RunsFailed`.
    """
    store = Store(path)
    source = Source(store, store.manifest(), find_task(task) if task else None)
    population = Population([source], members_of(source))
    if task:
        source.require_matching_task()
    checksums = {run_id: member.checksum for run_id, member in population.members.items()}
    for name, values in saved_columns(store, checksums).items():
        # The name was free when it was saved, but the folder may have that column by now.
        while name in RESERVED or name in population.runs:
            name += "_own"
        population = population._with_columns({name: values})
    if failures:
        raise RunsFailed(failures, population)
    return population


def _recipe_for_given(runs: list[Given], like: Population) -> Recipe:
    """The new folder's recipe: these runs' architecture and any base, and the data of `like`."""
    architectures = {run.spec.model.architecture for run in runs}
    if len(architectures) > 1:
        raise WorkbenchError(
            "A population holds transformers or LSTMs, and these are of both kinds."
        )
    data_config = like.sources[0].manifest.recipe.data
    recipe = Recipe(architecture=architectures.pop(), precision="float32", data=data_config)
    base = runs[0].spec.model.pretrained
    return recipe.replace(pretrained=base, d_model=base.d_model) if base else recipe


def _not_yet_stored(runs: list[Given], checksums: dict[str, str], writer: Writer) -> list[Given]:
    """The runs that the folder lacks. A run whose name is taken by another model is refused."""
    new_runs = []
    for run in runs:
        run_id = run.spec.run_id
        if not writer.is_finished(run.spec):
            new_runs.append(run)
            continue
        stored = writer.store.run(run_id, writer.manifest)
        has_same_weights = stored.info["files"][WEIGHTS] == checksums[run_id]
        if stored.spec.model != run.spec.model or not has_same_weights:
            raise WorkbenchError(
                f"{writer.store.root} already holds another model called {run_id!r}. Choose "
                f"another name or folder, or delete {stored.folder}."
            )
    return new_runs


def given_population(
    runs: list[Given],
    like: Population,
    out: PathLike,
    columns: Columns,
    workers: int | None,
    progress: bool,
) -> Population:
    """Measure these models on the strings of `like`, store them in `out`, and open that folder.

    Each run has only its final weights, under 0 examples seen. `columns` are saved with the runs.
    """
    recipe = _recipe_for_given(runs, like)
    store = Store(out)
    material = Material(like.task, like.data, learned_bar=like.learned_bar)
    checksums = {}
    for run in runs:
        final_weights = run.weights(like.task)[0]
        checksums[run.spec.run_id] = sha256(tensors_to_bytes(final_weights))

    say: Say = print if progress else say_nothing
    with open_writer(store, recipe, specs=[], origin="given", say=say, material=material) as writer:
        new_runs = _not_yet_stored(runs, checksums, writer)
        # The plan and the columns come first, so that after a kill the folder says what it lacks.
        writer.plan([run.spec for run in new_runs])
        for name, values in columns.items():
            entries = {
                run_id: Entry(checksum, values[run_id]) for run_id, checksum in checksums.items()
            }
            save_column(store, name, entries, may_mix=True)
        failures = store_given(writer, new_runs, workers, progress)
        writer.unplan(failures)
    return read_population(store.root, like.task if has_code(like.task) else None, failures)
