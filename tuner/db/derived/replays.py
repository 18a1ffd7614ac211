"""Replays: a finished trial runs again in a new sweep, and the rerun is compared with the original."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from tuner import metrics
from tuner.artifacts.secrets import Sealed
from tuner.db.derived import forks
from tuner.db.reading import queries
from tuner.db.tables import ReportRow, TrialRow, VerdictRow
from tuner.db.writing import exactness, lineage, requests, writes
from tuner.errors import ConflictError, NotFoundError
from tuner.spec.loading import Loaded
from tuner.spec.sweep import SweepSpec
from tuner.states import Request, State


def fork_source(session: Session, trial_id: str) -> forks.Source | None:
    """The checkpoint from which the replay of a fork must start."""
    if (start := queries.trial(session, trial_id).forked_from) is None:
        return None
    with suppress(NotFoundError, ConflictError):
        if (source := forks.source(session, start["trial"])).step == start["step"]:
            return source
    raise ConflictError(f"trial {trial_id} is a fork, and the checkpoint that it started from is gone")


def request(
    session: Session,
    trial_id: str,
    submitted_by: str | None,
    sealed: Sealed | None = None,
    copy: forks.Copy | None = None,
) -> TrialRow:
    """Create the rerun and return it. It waits for workers like any other trial.

    If a rerun of this trial is still under way, return that one.
    """
    original = queries.trial(session, trial_id)
    if original.state not in (State.COMPLETED, State.PRUNED):
        raise ConflictError(
            f"trial {trial_id} is {original.state}: only a completed or pruned one can be replayed"
        )
    earlier = session.get(TrialRow, original.replay["rerun"]) if original.replay else None
    if earlier and not earlier.state.ended:
        wanted = earlier.request.combined_with(queries.sweep(session, earlier.sweep_id).request)
        if wanted is Request.RUN:
            return earlier
    sweep = queries.sweep(session, original.sweep_id)
    changes = {"name": f"replay of trial {original.number} of {sweep.name}"[:200], "run_cap": 1}
    spec = SweepSpec.model_validate(sweep.spec | changes | {"code": original.code, "warm_start": None})
    replay = requests.submit(session, Loaded(spec, []), None, submitted_by, sealed)
    new_id = copy.trial_id if copy else requests.new_id()
    rerun = writes.add_trial(
        session, replay.id, original.number, original.seed, original.params, original.numerics, id=new_id
    )
    rerun.gpu_model, rerun.repeat, rerun.code = original.gpu_model, original.repeat, original.code
    rerun.proposal, rerun.distributions = original.proposal, original.distributions
    rerun.feasible = None if spec.bounds else True
    exactness.note_created(session, rerun, spec)
    if copy:
        forks.continue_from(session, rerun, spec, copy)
    # Copy the early-stopping decisions, so that the rerun stops at the same rung as the original.
    for verdict in queries.trial_verdicts(session, trial_id):
        session.add(
            VerdictRow(trial_id=rerun.id, rung=verdict.rung, value=verdict.value, pruned=verdict.pruned)
        )
    rerun.replay = {"original": original.id, "rerun": rerun.id, "matched": None, "reason": None}
    if original.lineage:
        rerun.replay = rerun.replay | {"lineage": original.lineage}
        begin_next_segment(rerun)
    if not original.is_rerun:
        original.replay = rerun.replay
    return rerun


def original_lineage(rerun: TrialRow) -> list[lineage.Stretch]:
    """Return the original's lineage, whose segments the rerun trains in order."""
    return list((rerun.replay or {}).get("lineage", ()))


def begin_next_segment(rerun: TrialRow) -> None:
    """Move the rerun to the next segment of the original's lineage.

    The rerun must be at that segment's first step.
    """
    lineage.begin_segment(rerun, original_lineage(rerun)[len(rerun.lineage)])


def record_result(session: Session, rerun: TrialRow) -> None:
    """Compare an ended rerun with its original, and record the result on both trials."""
    assert rerun.replay is not None
    original = session.get(TrialRow, rerun.replay["original"])
    if original is None or rerun.state is State.CANCELLED:
        return
    difference = _difference(session, original, rerun)
    equal = "all reports and files" if any((original.file_checksums or {}).values()) else "all reports"
    reason = difference or f"{'the digest and ' if rerun.digest else ''}{equal} are equal"
    if difference and (changed := changed_conditions(original.conditions, rerun.conditions)):
        reason += f". Since the original ran, {changed}"
    if (
        difference
        and rerun.state is not State.FAILED
        and (why := exactness.why_not(session, original, rerun))
    ):
        reason += f". Equal results are not promised, because {why}"
    rerun.replay = rerun.replay | {"matched": difference is None, "reason": reason}
    if not original.is_rerun:
        original.replay = rerun.replay
    writes.add_event(session, original, "replayed", reason, matched=difference is None, rerun=rerun.id)


def changed_conditions(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    changed: dict[str, str] = {}
    for was, has in ((before.get("packages", {}), now.get("packages", {})), (before, now)):
        differing = (name for name in was if name != "packages" and was[name] != has.get(name, was[name]))
        changed |= {name: f"{name} changed from {was[name]} to {has[name]}" for name in differing}
    return ", ".join(changed.values())


def _difference(session: Session, original: TrialRow, rerun: TrialRow) -> str | None:
    if rerun.state is State.FAILED:
        return "the rerun failed"
    expected, reports = _reports(session, original), _reports(session, rerun)
    if (
        original.state is State.PRUNED
    ):  # a stored trial may lack the reports that followed its rung in its step
        reports[len(expected) :] = [each for each in reports[len(expected) :] if each[0] > original.step]
    if found := metrics.first_difference(expected, reports):
        return f"at step {found[0]}, {found[1]}"
    if original.digest != rerun.digest:
        return "the digests differ"
    # Under PBT, a rerun also saves the files of the trials whose state the original took over.
    names = original.files.keys() | (() if original.lineage else rerun.files.keys())
    before, after = original.file_checksums or {}, rerun.file_checksums or {}
    # A file that a trial has only left in its folder has no checksum. It may be a log, named by the time.
    for name in sorted(names - {name for name, checksum in (before | after).items() if checksum is None}):
        if name not in original.files or name not in rerun.files:
            return f"only one of them saved the file {name}"
        if before.get(name) not in (None, after.get(name)):
            return f"the file {name} differs"
    return None


def _reports(session: Session, trial: TrialRow) -> list[metrics.Report]:
    own = (ReportRow.trial_id == trial.id) & (ReportRow.number >= lineage.first_own_report(trial))
    rows = session.scalars(select(ReportRow).where(own).order_by(ReportRow.number))
    return [(row.step, metrics.decode(row.metrics)) for row in rows]
