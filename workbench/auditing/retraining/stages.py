"""Retraining, stage by stage: train a model or write rows, and then measure before and after."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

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
from workbench.errors import WorkbenchError
from workbench.spreadsheets import to_csv
from workbench.store.cache import key_of
from workbench.store.files import write_atomically
from workbench.store.folder import PathLike

ROWS = "rows.csv"
_METHOD_VERSION = 3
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
    def cue_names(self) -> list[str]:
        return [trial.tie.cue.name for trial in self.rejected]

    @property
    def is_needless(self) -> bool:
        """Whether the model goes by none of the cues. Training could then only disturb it."""
        return all(trial.verdict == NOT_USED for trial in self.rejected)

    def _key(self, train: Split) -> str:
        """What tells this retraining from another: its method, seed, cues, data and model."""
        answers = self.start.classifier.log_probabilities(train.strings[:_N_PROBES])
        # Adding 0.0 turns -0.0 into 0.0, which would otherwise give another key.
        rounded = (answers.to_numpy().round(_PROBE_DECIMALS) + 0.0).tolist()
        fingerprint = self.scores.inputs.data.fingerprint
        return key_of(_METHOD_VERSION, self.seed, sorted(self.cue_names), fingerprint, rounded)

    def write_rows(self, out: PathLike) -> Path:
        """Write the rows to train on, for a classifier that we cannot tune. Returns the folder."""
        train = self.scores.inputs.data.train
        folder = Folder(out, self._key(train), self.cue_names)
        cues = [trial.tie.cue for trial in self.rejected]
        rows = balanced_rows(cues, train, n_copies=1, seed=self.seed)
        if not folder.is_finished:
            write_atomically(folder.path / ROWS, to_csv(rows.table).encode())
            folder.finish()
        return folder.path

    def train(self, out: PathLike) -> tuple[Path, Matched]:
        """Train the new model, unless `out` has it already.

        Returns the model's folder, and the model as transformers loads it from there.
        """
        from workbench.auditing.retraining.weights import retrain_weights  # It imports torch.

        train = shuffled(sampled(self.scores.inputs.data.train, _MAX_TRAINING_ROWS))
        key = self._key(train)
        folder = Folder(out, key, self.cue_names)
        if not folder.is_finished:
            cues = [] if self.is_needless else [trial.tie.cue for trial in self.rejected]
            retrain_weights(self.start, cues, train, folder, key, self.seed, self.progress)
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
        plan = replace(self.plan, pairs={trial.tie: trial.pairs for trial in self.rejected})
        before = plan.run(Panel([self.start], n_classes), progress=False)
        after = plan.run(Panel([new], n_classes), progress=False) if new else None
        both = Panel([self.start, new] if new else [self.start], n_classes)
        proof = Proof.measure(both, self._splits(), before, after)
        return replace(proof, is_unchanged=self.is_needless)
