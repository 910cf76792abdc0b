"""Where each run of a plan starts: afresh, at its last checkpoint, or where a shorter run ended."""

from contextlib import suppress

from workbench.errors import StoreError
from workbench.population.member import Member
from workbench.population.source import Source
from workbench.store.folder import PROGRESS
from workbench.store.spec import RunSpec
from workbench.store.writer import Say, Writer
from workbench.train.jobs import Run
from workbench.train.plan import Plan

_NO_EFFECT_ON_STEPS = {"examples", "checkpoints", "precision"}
"""Runs whose recipes differ only in these take the same steps, as far as both go."""


def _takes_same_steps(shorter: Source, run: Run, writer: Writer) -> bool:
    """Whether a longer run in the writer's folder would pass through `run`, saved in `shorter`."""
    recipe = writer.manifest.recipe
    old_settings = shorter.manifest.recipe.model_dump(exclude=_NO_EFFECT_ON_STEPS)
    if old_settings != recipe.model_dump(exclude=_NO_EFFECT_ON_STEPS):
        return False
    if shorter.manifest.data_fingerprint != writer.data.fingerprint:
        return False
    if recipe.schedule is not None:  # A falling rate depends on where the run ends.
        return False
    seen_in_last_pass = run.seen % len(writer.data.train)
    ended_with_whole_batch = seen_in_last_pass % run.spec.recipe_under(recipe).batch_size == 0
    return ended_with_whole_batch


def _carried_over(shorter: Source, spec: RunSpec, writer: Writer) -> Run | None:
    """The shorter run's last state, if going on from it is the same as training from the start.

    In that case the shorter run's checkpoints are copied to the writer's folder too. The result is
    None otherwise, and also if the state cannot be read.
    """
    try:
        tensors, note = shorter.store.local_tensors(spec, PROGRESS, shorter.manifest)
        member = Member(shorter, shorter.store.run(spec.run_id, shorter.manifest))
    except StoreError:
        return None
    run = Run.unpack(spec, tensors, note)
    if not _takes_same_steps(shorter, run, writer):
        return None
    for seen in member.checkpoints:
        with suppress(StoreError):  # The checkpoint may not be on this machine.
            writer.save_checkpoint(spec, seen, member.weights(seen))
    return run


def _furthest_state(spec: RunSpec, plan: Plan, writer: Writer) -> Run:
    """The run as last saved in this folder, or else as a shorter run ended, or else unstarted."""
    saved = writer.load_progress(spec)
    if saved:
        return Run.unpack(spec, *saved)
    if plan.continued:
        return _carried_over(plan.continued, spec, writer) or Run(spec)
    return Run(spec)


def unfinished_runs(plan: Plan, writer: Writer, say: Say) -> list[Run]:
    """Each run of the plan that is not finished, at its furthest saved state, or else unstarted."""
    runs = [
        _furthest_state(spec, plan, writer) for spec in plan.engines if not writer.is_finished(spec)
    ]
    n_afresh = sum(run.state is None for run in runs)
    if plan.continued and n_afresh:
        say(
            f"{n_afresh} runs have no optimiser state to go on from in "
            f"{plan.continued.store.root}, ended within a batch, or had a falling rate. "
            "They are trained from the start, with the same seeds."
        )
    return runs
