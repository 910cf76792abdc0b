"""A population as tidy tables and models."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.dataset import EVAL_SPLITS, Dataset
from workbench.errors import StoreError, WorkbenchError
from workbench.population.files import DamagedFile
from workbench.population.records import SCHEMAS, output_key
from workbench.population.spec import Recipe, RunSpec
from workbench.population.store import OUTPUTS, WEIGHTS, Manifest, Store, StoredRun
from workbench.settings import suggest


@dataclass
class Source:
    """What a population and its subsets share."""

    store: Store
    manifest: Manifest
    stored: dict[str, StoredRun]
    left_out: dict[str, str]

    @cached_property
    def data(self) -> Dataset:
        try:
            return self.store.dataset(self.manifest.data_fingerprint)
        except DamagedFile as error:
            raise self.with_remedy(error) from None

    def with_remedy(self, error: DamagedFile) -> StoreError:
        return StoreError(f"{error} {self.store.remedy(self.manifest)}")


class Population:
    """Finished runs and their measurements. Made by `load_population`.

    Attributes:
        runs: A row per run: its settings, final accuracies and rule.
        curves: A row per run, evaluation and split.
        heads: A row per run, checkpoint, split and head, with a column per head type.
        ablations: A row per run and ablation of the final model, with absolute accuracies.
    """

    def __init__(self, source: Source, runs: pd.DataFrame, **tables: pd.DataFrame) -> None:
        self._source = source
        self.runs = runs
        self.curves = tables["curves"]
        self.heads = tables["heads"]
        self.ablations = tables["ablations"]

    def __len__(self) -> int:
        return len(self.runs)

    def __repr__(self) -> str:
        return f"Population({len(self)} {self.recipe.architecture} runs from {str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self._source.store.root

    @property
    def store(self) -> Store:
        return self._source.store

    @property
    def recipe(self) -> Recipe:
        """The settings that all runs share."""
        return self._source.manifest.recipe

    @property
    def data(self) -> Dataset:
        """The very strings that the runs were trained and measured on."""
        return self._source.data

    @property
    def data_fingerprint(self) -> str:
        return self._source.manifest.data_fingerprint

    @property
    def missing(self) -> dict[str, str]:
        """Runs that the folder should hold but that are unfinished or damaged, and why."""
        return dict(self._source.left_out)

    @property
    def remedy(self) -> str:
        """How to restore the `missing` runs."""
        return self.store.remedy(self._source.manifest)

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
        except (NameError, SyntaxError, KeyError, TypeError, ValueError) as error:
            raise WorkbenchError(
                f"Cannot run the query {expression!r}: {error}. The columns are "
                f"{', '.join(self.runs.columns)}."
            ) from None
        return self.select(self.runs["run_id"][chosen])

    def select(self, run_ids: Iterable[str]) -> "Population":
        """The runs with these ids, in the population's order."""
        wanted = {run_ids} if isinstance(run_ids, str) else set(run_ids)
        if unknown := wanted.difference(self.runs["run_id"]):
            raise self._no_such_run(min(unknown))

        def keep(table: pd.DataFrame) -> pd.DataFrame:
            return table[table["run_id"].isin(wanted)].reset_index(drop=True)

        tables = {name: keep(getattr(self, name)) for name in SCHEMAS}
        return Population(self._source, keep(self.runs), **tables)

    def with_tables(self, **changes: pd.DataFrame) -> "Population":
        """The same runs with some tables replaced. Nothing is written to the folder."""
        tables = {name: getattr(self, name) for name in SCHEMAS}
        return Population(self._source, self.runs, **{**tables, **changes})

    def require_attention(self, purpose: str) -> None:
        if self.recipe.architecture != "transformer":
            raise WorkbenchError(f"{purpose} needs attention heads, and an LSTM has none.")

    def _no_such_run(self, run_id: object) -> WorkbenchError:
        source = self._source
        if isinstance(run_id, str) and run_id in source.left_out:
            return source.with_remedy(DamagedFile(f"Run {run_id}: {source.left_out[run_id]}"))
        hint = suggest(str(run_id), self.runs["run_id"])
        return WorkbenchError(f"No run {run_id!r} in this population.{hint}")

    @cached_property
    def _members(self) -> frozenset[str]:
        return frozenset(self.runs["run_id"])

    def stored(self, run_id: str) -> StoredRun:
        """A run's files and the contents of its `run.json`."""
        if not isinstance(run_id, str) or run_id not in self._members:
            raise self._no_such_run(run_id)
        return self._source.stored[run_id]

    def checkpoints(self, run_id: str) -> list[int]:
        """Examples seen at each of a run's checkpoints."""
        return list(self.stored(run_id).info["checkpoints"])

    def _checkpoint(self, run_id: str, examples_seen: int | None) -> int:
        known = self.checkpoints(run_id)
        if examples_seen is not None and examples_seen not in known:
            raise WorkbenchError(
                f"Run {run_id} has no checkpoint at {examples_seen}, only {known}."
            )
        return known[-1] if examples_seen is None else int(examples_seen)

    def _tensors(self, run_id: str, name: str) -> dict[str, np.ndarray]:
        try:
            return self.stored(run_id).tensors(name)
        except DamagedFile as error:
            raise self._source.with_remedy(error) from None

    def weights(self, run_id: str, examples_seen: int | None = None) -> dict[str, np.ndarray]:
        """A run's weights as stored, by TransformerLens's names; by default the final ones."""
        seen = self._checkpoint(run_id, examples_seen)
        if seen == self.checkpoints(run_id)[-1]:
            return self._tensors(run_id, WEIGHTS)
        try:
            return self.store.checkpoint(run_id, seen)
        except DamagedFile as error:
            raise StoreError(f"{error} {self._how_to_remake(self.stored(run_id).spec)}") from None

    def model(self, run_id: str, examples_seen: int | None = None) -> Any:
        """A fresh float32 `HookedTransformer` (or LSTM) on the CPU; by default the final one."""
        weights = self.weights(run_id, examples_seen)

        from workbench.models.build import from_weights

        return from_weights(self.stored(run_id).spec.model, weights)

    def _how_to_remake(self, spec: RunSpec) -> str:
        why = "Intermediate weights stay on the machine that made them."
        if self._source.manifest.origin == "imported":
            return f"{why} Import the run again, into a new folder."
        model = spec.model
        width = f"--heads {model.n_heads}" if model.hidden is None else f"--hidden {model.hidden}"
        return (
            f"{why} To retrain this run: python -m workbench.train --resume {self.store.quoted} "
            f"--out checkpoints/retrained --layers {model.n_layers} {width} --weight-decay "
            f"{spec.weight_decay} --init-seeds {spec.init_seed} --shuffle-seeds {spec.shuffle_seed}"
        )

    def margins(self, split: str = "ood", examples_seen: int | None = None) -> pd.DataFrame:
        """True logit minus False logit: a row per run and a column per string of the split."""
        if split not in EVAL_SPLITS:
            raise WorkbenchError(f'split must be "id" or "ood", not {split!r}.')
        ids, strings = self.runs["run_id"], self.data[split].strings
        values = np.empty((len(ids), len(strings)), np.float32)
        for row, run_id in enumerate(ids):
            key = output_key(self._checkpoint(run_id, examples_seen), split)
            values[row] = self._tensors(run_id, OUTPUTS)[key]
        return pd.DataFrame(values, index=pd.Index(ids), columns=pd.Index(strings, name="string"))

    def probabilities(self, split: str = "ood", examples_seen: int | None = None) -> pd.DataFrame:
        """P(True), laid out like `margins`."""
        return np.exp(-np.logaddexp(0, -self.margins(split, examples_seen).astype(float)))
