"""One run of a population: its weights and outputs at each checkpoint."""

import shlex
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from workbench.errors import StoreError, WorkbenchError
from workbench.population.source import Source
from workbench.store.files import DamagedFile
from workbench.store.folder import OUTPUTS, WEIGHTS, StoredRun
from workbench.store.records import output_key

_PROOF = 32
"""ID strings that show whether an unnamed checkpoint is the run's."""


@dataclass(frozen=True)
class Member:
    source: Source
    run: StoredRun

    @property
    def checkpoints(self) -> list[int]:
        return list(self.run.info["checkpoints"])

    def _checkpoint(self, examples_seen: int | None) -> int:
        if examples_seen is not None and examples_seen not in self.checkpoints:
            raise WorkbenchError(
                f"Run {self.run.spec.run_id} has no checkpoint at {examples_seen}, only "
                f"{self.checkpoints}."
            )
        return self.checkpoints[-1] if examples_seen is None else int(examples_seen)

    def has_weights(self, seen: int) -> bool:
        path = self.source.store.local_path(self.run.spec.run_id, seen)
        return seen == self.checkpoints[-1] or path.exists()

    def margins(self, split: str, examples_seen: int | None = None) -> Float[np.ndarray, "_"]:
        with self.source.remedying():
            return self.run.tensors(OUTPUTS)[output_key(self._checkpoint(examples_seen), split)]

    def weights(self, examples_seen: int | None = None) -> dict[str, np.ndarray]:
        source, seen = self.source, self._checkpoint(examples_seen)
        if seen == self.checkpoints[-1]:
            with source.remedying():
                return self.run.tensors(WEIGHTS)
        try:
            weights, note = source.store.local_tensors(self.run.spec, seen, source.manifest)
            if "identity" not in note and not self._gives_stored_outputs(weights, seen):
                path = source.store.local_path(self.run.spec.run_id, seen)
                raise DamagedFile(f"{path} is not this checkpoint: its outputs differ.")
        except DamagedFile as error:
            raise StoreError(f"{error} {self._how_to_remake()}") from None
        return weights

    def _gives_stored_outputs(self, weights: dict[str, np.ndarray], seen: int) -> bool:
        from workbench.interpret.predictions import margins
        from workbench.models.build import from_weights

        try:
            model = from_weights(self.run.spec.model, weights, self.source.task)
        except WorkbenchError:
            return False
        found = margins(model, self.source.data.id.strings[:_PROOF]).numpy()
        return np.allclose(found, self.margins("id", seen)[:_PROOF], rtol=1e-4, atol=1e-4)

    def _how_to_remake(self) -> str:
        why, run_id = (
            "Intermediate weights stay on the machine that made them.",
            self.run.spec.run_id,
        )
        if self.source.manifest.origin != "trained":
            return f"{why} Import the run again, into a new folder."
        return (
            f"{why} wb.remake_checkpoints(pop, {run_id!r}) makes them here. To retrain this run "
            f"into a folder of its own: python -m workbench.train --resume "
            f"{self.source.store.quoted} --out checkpoints/retrained --run {shlex.quote(run_id)}"
        )
