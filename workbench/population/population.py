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
from workbench.errors import WorkbenchError, expect
from workbench.interpret.modes import MODES
from workbench.population import columns as own
from workbench.population.given import KNOWN_SETTINGS, Given, column_table, given_model, store_given
from workbench.population.mapping import each_member
from workbench.population.member import Member, members_of
from workbench.population.run_table import run_table
from workbench.population.source import Source
from workbench.population.tables import ablations_table, joined_table, with_types
from workbench.settings import suggest
from workbench.store.columns import delete_column, save_column, saved_columns
from workbench.store.files import DamagedFile, sha256, tensors_to_bytes
from workbench.store.folder import WEIGHTS, PathLike, Store, StoredRun
from workbench.store.material import Material
from workbench.store.ood_sets import keep_ood
from workbench.store.records import HEAD_KEYS, TABLES, stack
from workbench.store.spec import Recipe
from workbench.store.writer import open_writer
from workbench.tasks.lookup import TaskLike, find_task

if TYPE_CHECKING:
    from torch import nn

    from workbench.models.usable import HookedModel

POPULATION = "a Population, as from wb.load_population"


class Population:
    """Finished runs and their measurements. Made by `load_population`, `sweep` and `concat`.

    Attributes:
        runs: A row per run: its settings, final accuracies, whether it `learned` the task, and
            its rule.
        settings: The columns of `runs` that make a *setting*: all of the grid but the seeds.
        members: Each run and its folder, by id.
    """

    def __init__(
        self,
        sources: Iterable[Source],
        members: Mapping[str, Member],
        columns: own.Columns | None = None,
        types: Iterable[HeadType] = (),
    ) -> None:
        self.sources, self.members = tuple(sources), dict(members)
        self._columns, self._types = columns or {}, tuple(types)
        runs, self.settings = run_table(self.sources, self.members)
        self.runs = own.runs_with(runs, self._columns)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row per run, evaluation and split."""
        return joined_table(self.members, self.task, "curves")

    @cached_property
    def heads(self) -> pd.DataFrame:
        """A row per run, checkpoint, split and head, with a column per head type."""
        heads = with_types(
            joined_table(self.members, self.task, "heads"), self.members, self._types
        )
        return own.heads_with(heads, self._columns)

    @cached_property
    def ablations(self) -> pd.DataFrame:
        """A row per run and ablation of the final model, with absolute accuracies. `lost_task`
        marks an ablation that breaks the model."""
        return ablations_table(self.members, joined_table(self.members, self.task, "ablations"))

    @property
    def measured(self) -> list[str]:
        """The columns of `runs` and `heads` that `measure` added."""
        return [column for item in self._columns.items() for column in own.family(*item)]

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

        Nobody knows how the models of `from_models` were trained, so those settings are None.
        """
        recipes = [self.members[run_id].run.recipe for run_id in self.runs["run_id"]]
        first, *rest = recipes or [self.sources[0].manifest.recipe]
        values = {k: tuple(dict.fromkeys([v, *(getattr(r, k) for r in rest)])) for k, v in first}
        changes: dict[str, Any] = {k: v for k, v in values.items() if len(v) > 1}
        if all(source.manifest.origin == "given" for source in self.sources):
            changes |= dict.fromkeys(["examples", "batch_size", "learning_rate", "optimizer"])
        return first.model_copy(update=changes)

    @property
    def task(self) -> Task:
        """The rules and head types. Without their code, they answer only for stored strings."""
        tasks = [source.task for source in self.sources]
        return next(filter(has_code, tasks), tasks[0])

    def _one_source(self) -> Source:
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
        which weighs each class alike.
        """
        return max(source.bar for source in self.sources)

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
        if "heads" not in vars(self):  # Not worth measuring for.
            return [*self.task.type_names, *(head_type.name for head_type in self._types)]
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
        for run_id in sorted(wanted, key=str):
            self.member(run_id)
        chosen = copy.copy(self)
        chosen.settings = list(self.settings)
        for name in {"runs", *TABLES}.intersection(vars(self)):
            table = vars(self)[name]
            vars(chosen)[name] = table[table["run_id"].isin(wanted)].reset_index(drop=True)
        chosen.members = {run_id: self.members[run_id] for run_id in chosen.runs["run_id"]}
        used = {member.source for member in chosen.members.values()}
        chosen.sources = tuple(s for s in self.sources if s in used) or self.sources
        return chosen

    def with_ood(self, split: Split, name: str | None = None) -> "Population":
        """The same runs, with every table and figure about these OOD strings. Nothing is trained.

        Strings that occur in training are left out and counted. ID strings are refused, except in
        an audit's `test_set`: those then no longer count as ID. Only the final models are measured,
        so the OOD curves have one point. Results are cached.

        Args:
            split: Labelled strings, as from `read_split`.
            name: Keep the set in the folder, for `load_population(path, ood=name)` and `--ood`.
        """
        expect(split, Split, "a Split, as from wb.read_split or wb.Split(strings, labels)")
        sources = {source: source.with_ood(split) for source in self.sources}
        for source, changed in sources.items() if name is not None else ():
            keep_ood(source.store, name, changed.data.ood)
        members = {run_id: Member(sources[m.source], m.run) for run_id, m in self.members.items()}
        result = Population(sources.values(), members, self._columns, self._types)
        result.runs = result.runs.assign(**self.runs.filter(["source", "role"]))
        return result

    def with_ablations(self, mode: str, *, workers: int | None = None) -> "Population":
        """The same runs, with the rows of `ablations` for a mode that is not stored with them.

        They are measured now, and cached.
        """
        if mode not in MODES:
            raise WorkbenchError(f"Unknown ablation mode {mode!r}: choose from {', '.join(MODES)}.")
        self.require_attention("An ablation")
        old = self.ablations
        have = set(old["run_id"][(old["mode"] == mode) & (old["scope"] == "all")].tolist())
        if not (lacking := {r: m for r, m in self.members.items() if r not in have}):
            return self
        found = each_member(lacking, lambda m: m.ablations([mode]), "Ablating", workers)
        new = ablations_table(lacking, stack(list(found), list(found.values())))
        return self.with_tables(ablations=pd.concat([old, new], ignore_index=True))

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
        if isinstance(run_id, str) and run_id in self.members:
            return self.members[run_id]
        for source in self.sources:
            if isinstance(run_id, str) and run_id in source.left_out:
                with source.remedying():
                    raise DamagedFile(f"Run {run_id}: {source.left_out[run_id]}")
        hint = suggest(str(run_id), self.members)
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
    ) -> "HookedModel":
        """A fresh float32 model on the CPU; by default the final one.

        It is a `HookedTransformer`; or a `HookedEncoder`, if the run tuned an encoder; or an LSTM.

        With `fold`, LayerNorm is folded in and the weights are centred, as TransformerLens's own
        tools assume. The model carries the population's task.
        """
        model: HookedModel = self.member(run_id).model(examples_seen)
        if not fold:
            return model
        from workbench.models.fold import folded

        return folded(model)

    def training_set(self, run_id: str) -> Split:
        """What a run was trained on: `data.train`, with its share of disambiguating strings."""
        source, share = self.member(run_id).source, self.stored(run_id).spec.disambiguate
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
        found = [member.outputs(split, examples_seen) for member in self.members.values()]
        return np.stack(found) if found else np.empty((0, len(self.data[split])), np.float32)

    def margins(
        self, split: str = "ood", examples_seen: int | None = None, *, of: object = None
    ) -> pd.DataFrame:
        """True logit minus False logit: a row per run and a column per string of the split.

        With more classes, it is the log odds of the class `of` against the rest.
        """
        place, data = chosen_class(of, self.classes), self.data
        values = [margins_of(outputs, place) for outputs in self.outputs(split, examples_seen)]
        strings = string_index(data[split])
        shaped = np.reshape(np.array(values, np.float32), (len(self), len(strings)))
        return pd.DataFrame(shaped, pd.Index(self.runs["run_id"]), strings)

    def probabilities(
        self, split: str = "ood", examples_seen: int | None = None, *, of: object = None
    ) -> pd.DataFrame:
        """P(True), or that of the class `of`, laid out like `margins`."""
        return np.exp(-np.logaddexp(0, -self.margins(split, examples_seen, of=of).astype(float)))

    def _require_free(self, names: Iterable[str]) -> None:
        own.require_free(names, [*self.runs, *self.head_types, *self.measured], self.measured)

    def _with_columns(self, columns: own.Columns) -> "Population":
        self._require_free(name for item in columns.items() for name in own.family(*item))
        changed = self.with_tables(runs=own.runs_with(self.runs, columns))
        changed._columns = self._columns | columns
        if "heads" in vars(self):
            changed.heads = own.heads_with(self.heads, columns)
        return changed

    def _measurements(self, names: Iterable[object]) -> list[str]:
        """The measurements that these columns belong to."""
        owner = {c: name for name, v in self._columns.items() for c in own.family(name, v)}
        for name in (names := list(names)):
            expect(name, str, "columns' names, each as an argument of its own")
            if name not in owner:
                raise WorkbenchError(f"{name!r} is not among the measured columns, {list(owner)}.")
        return list(dict.fromkeys(owner[str(name)] for name in names))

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
        check = self._require_free
        found = own.measured_columns(self.members, function, name, check, workers, progress)
        return self._with_columns(found)

    def save_columns(self, *names: str) -> None:
        """Keep measured columns, by default all, in the folder: `load_population` restores them."""
        for name in self._measurements(names or self.measured):
            values = self._columns[name]
            for source in self.sources:
                ours = ((r, m) for r, m in self.members.items() if m.source is source)
                entries = {m.run.spec.run_id: [m.checksum, values.get(r)] for r, m in ours}
                save_column(source.store, name, entries)

    def drop_columns(self, *names: str, saved: bool = False) -> "Population":
        """The population without these measured columns. With `saved`, the folder too."""
        dropped = self._measurements(names)
        for source in self.sources if saved else ():
            for name in dropped:
                delete_column(source.store, name)
        gone = [column for name in dropped for column in own.family(name, self._columns[name])]
        tables = {n: vars(self)[n] for n in ("runs", "heads") if n in vars(self)}
        changed = self.with_tables(
            **{n: t.drop(columns=gone, errors="ignore") for n, t in tables.items()}
        )
        changed._columns = {n: v for n, v in self._columns.items() if n not in dropped}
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
                and `shuffle_seed` are missing unless given here, but an edit of one run has its
                seeds. `runs.parents` says which runs a model was made from.
            workers: Processes; by default one per core, or just this one for a few models.
            progress: Whether to show a progress bar.

        Raises:
            RunsFailed: After the other models are stored, if any could not be measured.
        """
        expect(like, Population, POPULATION)
        if not isinstance(models, Mapping) or not models:
            raise WorkbenchError("from_models takes a dict of models by name.")
        table = column_table({} if columns is None else columns, list(models))
        extra = table.drop(columns=KNOWN_SETTINGS, errors="ignore")
        like.drop_columns(*like.measured)._require_free(extra)
        runs = [given_model(name, models[name], like.task, table.loc[name]) for name in models]
        return given_population(runs, like, out, extra.to_dict(), workers, progress)


class RunsFailed(WorkbenchError):
    """Some runs failed. The others were stored, and are in `population`."""

    exit_status = 1

    def __init__(self, failures: Mapping[str, str], population: Population) -> None:
        lines = "".join(f"\n  {name}: {why}" for name, why in failures.items())
        super().__init__(f"{counted(len(failures), 'run')} failed:{lines}")
        self.failures, self.population = dict(failures), population

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.failures, self.population)


def read_population(
    path: PathLike, task: TaskLike | None = None, failures: Mapping[str, str] | None = None
) -> Population:
    """`load_population` without the warnings. With `failures`, it raises `RunsFailed`."""
    store = Store(path)
    source = Source(store, store.manifest(), find_task(task) if task else None)
    population = Population([source], members_of(source))
    if task:
        assert source.task  # Asking for it checks it.
    checksums = {run_id: member.checksum for run_id, member in population.members.items()}
    for name, values in saved_columns(store, checksums).items():
        while name in RESERVED or name in population.runs:  # It was free when it was saved.
            name += "_own"
        population = population._with_columns({name: values})
    if failures:
        raise RunsFailed(failures, population)
    return population


def given_population(
    runs: list[Given],
    like: Population,
    out: PathLike,
    columns: own.Columns,
    workers: int | None,
    progress: bool,
) -> Population:
    """The folder's plan and columns come first, so that a killed call leaves a folder that says
    what it lacks."""
    if len(kinds := {run.spec.model.architecture for run in runs}) > 1:
        raise WorkbenchError(
            "A population holds transformers or LSTMs, and these are of both kinds."
        )
    data, store = like.sources[0].manifest.recipe.data, Store(out)
    recipe = Recipe(architecture=kinds.pop(), precision="float32", data=data)
    if base := runs[0].spec.model.pretrained:
        recipe = recipe.replace(pretrained=base, d_model=base.d_model)
    material = Material(like.task, like.data, learned_bar=like.learned_bar)
    sums = {r.spec.run_id: sha256(tensors_to_bytes(r.weights(like.task)[0])) for r in runs}
    with open_writer(store, recipe, [], "given", print if progress else len, material) as writer:
        todo = [run for run in runs if not writer.is_finished(run.spec)]
        for spec in {run.spec for run in runs}.difference(run.spec for run in todo):
            there = store.run(spec.run_id, writer.manifest)
            if (there.spec.model, there.info["files"][WEIGHTS]) != (spec.model, sums[spec.run_id]):
                raise WorkbenchError(
                    f"{store.root} already holds another model called {spec.run_id!r}. Choose "
                    f"another name or folder, or delete {there.folder}."
                )
        writer.plan([run.spec for run in todo])
        for name, values in columns.items():
            save_column(store, name, {r: [sums[r], values[r]] for r in sums}, may_mix=True)
        writer.plan([], without=(failures := store_given(writer, todo, workers, progress)))
    return read_population(store.root, like.task if has_code(like.task) else None, failures)
