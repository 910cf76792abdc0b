"""Where each run of a plan starts: afresh, at its last checkpoint, or where a shorter run ended."""

from contextlib import suppress

from workbench.errors import StoreError
from workbench.population.member import Member
from workbench.population.source import Source
from workbench.store.spec import RunSpec
from workbench.store.writer import Say, Writer
from workbench.train.jobs import Run
from workbench.train.plan import Plan

_MAY_DIFFER = {"examples", "checkpoints", "precision"}


def _carried_over(source: Source, spec: RunSpec, writer: Writer) -> Run | None:
    """The shorter run's last state, if going on from it is the same as training from the start."""
    old, new = source.manifest.recipe, writer.manifest.recipe
    same = old.model_dump(exclude=_MAY_DIFFER) == new.model_dump(exclude=_MAY_DIFFER)
    same &= new.schedule is None  # A falling rate depends on where the run ends.
    try:
        run = Run.unpack(spec, *source.store.local_tensors(spec, "progress", source.manifest))
        shorter = Member(source, source.store.run(spec.run_id, source.manifest))
    except StoreError:
        return None
    cut_a_batch = run.seen % len(writer.data.train) % spec.recipe_under(new).batch_size
    if cut_a_batch or not same or source.manifest.data_fingerprint != writer.data.fingerprint:
        return None
    for seen in shorter.checkpoints:
        with suppress(StoreError):
            writer.save_checkpoint(spec, seen, shorter.weights(seen))
    return run


def unfinished_runs(plan: Plan, writer: Writer, say: Say) -> list[Run]:
    """Each run that is still to do, as far on as there is a state for."""
    runs = []
    for spec in plan.engines:
        if not writer.is_finished(spec):
            saved = writer.load_progress(spec)
            run = Run.unpack(spec, *saved) if saved else None
            if run is None and plan.continued:
                run = _carried_over(plan.continued, spec, writer)
            runs.append(run or Run(spec))
    if plan.continued and (afresh := sum(run.state is None for run in runs)):
        say(
            f"{afresh} runs have no optimiser state to go on from in {plan.continued.store.root}, "
            "ended within a batch, or had a falling rate. "
            "They are trained from the start, with the same seeds."
        )
    return runs
