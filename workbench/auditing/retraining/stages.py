"""Retraining, stage by stage: train a model or write rows, and then measure before and after."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from workbench.auditing.cues.cue import Cue
from workbench.auditing.cues.plan import Plan
from workbench.auditing.cues.trials import NOT_USED, Trial
from workbench.auditing.retraining.folder import Folder
from workbench.auditing.retraining.proof import (
    MISLED_EDITED,
    MISLED_REAL,
    ORDINARY,
    TEST,
    Proof,
)
from workbench.auditing.retraining.rows import balanced_rows
from workbench.auditing.reversal import go_against, reversed_set
from workbench.auditing.scores import MAX_ID_ROWS, Scores
from workbench.classifiers.lookup import as_classifier
from workbench.classifiers.matching import Matched
from workbench.classifiers.panel import Panel
from workbench.data.dataset import Split, sampled, shuffled
from workbench.data.examples import Example
from workbench.errors import WorkbenchError
from workbench.spreadsheets import with_pairs_spread
from workbench.store.cache import key_of
from workbench.store.files import write_atomically
from workbench.store.folder import PathLike

ROWS = "rows.parquet"
"""Not a CSV file, where a text that starts with @ or - would need a guard against spreadsheets."""
_METHOD_VERSION = 4
"""Raise it with any change to training, so that a stopped retraining is not continued."""
_MAX_TRAINING_ROWS = 20_000
"""A model that knows its task needs few examples to unlearn a cue."""
_N_PROBES = 8
_PROBE_DECIMALS = 3
"""A model is known by its answers to a few texts, rounded so that another machine gives the
same."""


@dataclass(frozen=True, eq=False)
class Retraining:
    """One classifier, and the cues that it is to stop going by."""

    scores: Scores
    plan: Plan
    rejected: Sequence[Trial]
    start: Matched
    seed: int
    progress: bool

    @property
    def cues(self) -> list[Cue]:
        return [trial.tie.cue for trial in self.rejected]

    @property
    def cue_names(self) -> list[str]:
        return [cue.name for cue in self.cues]

    @property
    def _held_out(self) -> set[Example]:
        return {*self.scores.inputs.data.id, *self.scores.inputs.test}

    def _trials_of(self, member: Matched) -> list[Trial]:
        """The rejected cues, tested on this one classifier. The audit may have had several."""
        plan = replace(self.plan, pairs={trial.tie: trial.pairs for trial in self.rejected})
        return plan.run(Panel([member], len(plan.table.classes)), progress=False)

    @cached_property
    def _trials_before(self) -> list[Trial]:
        return self._trials_of(self.start)

    @property
    def is_needless(self) -> bool:
        """Whether the model goes by none of the cues. Training could then only disturb it."""
        return all(trial.verdict == NOT_USED for trial in self._trials_before)

    def _key(self, train: Split) -> str:
        """What tells this retraining from another: its method, seed, cues, data and model."""
        answers = self.start.classifier.log_probabilities(train.strings[:_N_PROBES])
        # Adding 0.0 turns -0.0 into 0.0, which would otherwise give another key.
        rounded = (answers.to_numpy().round(_PROBE_DECIMALS) + 0.0).tolist()
        fingerprint = self.scores.inputs.data.fingerprint
        method = _METHOD_VERSION, self.seed, self.is_needless
        return key_of(*method, sorted(self.cue_names), fingerprint, rounded)

    def write_rows(self, out: PathLike) -> Path:
        """Write the rows to train on, for a classifier that we cannot tune. Returns the folder."""
        train = self.scores.inputs.data.train
        folder = Folder(out, self._key(train), self.cue_names)
        if not folder.is_finished:
            rows = balanced_rows(self.cues, train, 1, self.seed, self._held_out)
            write_atomically(folder.path / ROWS, with_pairs_spread(rows.table).to_parquet())
            folder.finish()
        return folder.path

    def train(self, out: PathLike) -> tuple[Path, Matched]:
        """Train the new model, unless `out` has it already.

        Returns the model's folder, and the model as transformers loads it from there.
        """
        from workbench.auditing.retraining import weights  # It imports torch.

        train = shuffled(sampled(self.scores.inputs.data.train, _MAX_TRAINING_ROWS))
        key = self._key(train)
        folder = Folder(out, key, self.cue_names)
        if not folder.is_finished:
            lesson = None
            if not self.is_needless:
                lesson = weights.lesson_without(
                    self.cues, train, self._held_out, self.start, self.seed
                )
            weights.retrain_weights(self.start, lesson, folder, key, self.seed, self.progress)
            folder.finish()
        loaded = as_classifier(folder.path.resolve())
        return folder.path, self.start.with_classifier(loaded, folder.path.resolve().name)

    def _splits(self) -> dict[str, Split]:
        """The rows that both models are scored on, by measure. Retraining uses none of them."""
        data = self.scores.inputs.data
        splits = {ORDINARY: self.scores.splits["id"]}
        ties = [trial.tie for trial in self.rejected if trial.tie.favoured]
        if ties:
            real = data.id.take(go_against(ties, data.id, self.plan.table))
            splits[MISLED_REAL] = sampled(real, MAX_ID_ROWS)
            with suppress(WorkbenchError):  # There may be no such row at all.
                reversal = reversed_set(ties, data, self.plan.table, self.seed)
                splits[MISLED_EDITED] = reversal.take(reversal.is_edited)
        if "test" in self.scores.splits:
            splits[TEST] = self.scores.splits["test"]
        return splits

    def prove(self, new: Matched | None) -> Proof:
        """Measure the original beside the `new` model; or alone, for None."""
        n_classes = len(self.plan.table.classes)
        after = self._trials_of(new) if new else None
        both = Panel([self.start, new] if new else [self.start], n_classes)
        proof = Proof.measure(both, self._splits(), self._trials_before, after)
        return replace(proof, is_unchanged=self.is_needless)
