"""Writes a lease's records and its ending to SQL."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy.orm import Session

from tuner.db.derived import replays
from tuner.db.reading import queries
from tuner.db.tables import TrialRow, now
from tuner.db.writing import exactness, files, gpu_advice, objectives, requests, results, writes
from tuner.engine.controller import errors, judging
from tuner.engine.controller.lease import (
    SERVICE_STOPS,
    Lease,
    PeakMemory,
    Record,
    ResumedInPlace,
)
from tuner.runtime import protocol
from tuner.runtime.protocol import Ended, Outcome
from tuner.runtime.worker_group import JoinFailed, Resized
from tuner.spec.sweep import SweepSpec
from tuner.states import Request, State

# A trial that loses a worker this often without getting as far as a checkpoint never will.
MAX_LOSSES = 10
# The first time that it runs out of memory alone, the cause may be another program.
_MAX_LOSSES_FOR_MEMORY = 2
# After this many, the cause may be the memory that its further workers take.
_LOSSES_TO_STOP_GROWING = 3

_UNKNOWN_GPU = (
    "its trials hold a GPU that the service's torch does not find, so they may be training on the processor: "
    "check the driver and torch's build, or set `workers: {gpus: 0}`"
)
_KEEPS_GPU = "It keeps its GPU, where a stopped process keeps its memory"


def record(
    session: Session, trial: TrialRow, spec: SweepSpec, records: Sequence[Record], seconds: float
) -> None:
    reports = (each for each in records if isinstance(each, protocol.Reported | protocol.Summarized))
    results.add_reports(session, trial, reports, spec.metric, spec.objectives[1:], spec.bounds)
    if answers := [each for each in records if isinstance(each, protocol.Suggested)]:
        objectives.note_suggested(session, trial, spec, answers)
    for each in records:
        match each:
            case protocol.Attributes(attributes):
                trial.attributes = (trial.attributes or {}) | attributes
            case protocol.StopsSweep() if not queries.sweep(session, trial.sweep_id).state.ended:
                requests.stop(session, trial.sweep_id)
            case protocol.Progress(step):
                trial.step = step
            case protocol.Output(text):
                writes.add_output(session, trial, text)
            case protocol.Saved(checkpoint, count):
                _note_checkpoint(trial, checkpoint, count)
                trial.seconds = seconds
            case protocol.Stored():
                files.note_stored(trial, each)
            case protocol.Tied():
                writes.add_warning(session, trial.sweep_id, each.warning)
            case protocol.NotSplit(reason):
                writes.add_event(session, trial, "not_split", reason)
                writes.add_warning(session, trial.sweep_id, reason)
            case protocol.RulesChanged(step, reason):
                writes.add_event(session, trial, "rules_changed", reason, step=step)
            case protocol.Warned(text):
                writes.add_warning(session, trial.sweep_id, text)
            case protocol.Conditions(values):
                _note_changes(session, trial, values)
                if values.get("device") == protocol.UNKNOWN_GPU:
                    writes.add_warning(session, trial.sweep_id, _UNKNOWN_GPU)
                exactness.note_conditions(session, trial, values)
                trial.conditions = trial.conditions or values
            case protocol.Packages(versions) if trial.conditions:
                _note_changes(session, trial, {"packages": versions})
                packages = versions | trial.conditions.get("packages", {})
                trial.conditions = trial.conditions | {"packages": dict(sorted(packages.items()))}
            case protocol.Inexact(reason):
                exactness.note_reported(session, trial, spec, reason)
            case protocol.Communicated(sent, seconds):
                trial.bytes_sent += sent
                trial.communication_seconds += seconds
            case protocol.BatchGrown(step, before, size, noise_scale, _):
                # After a crash the step is repeated, and reports its growth again.
                if not queries.has_event(session, trial.id, "batch_grown", step):
                    reason = f"{before} -> {size}: the noise scale is {noise_scale:,.0f} samples"
                    writes.add_event(session, trial, "batch_grown", reason, step=step, batch_size=size)
            case PeakMemory(size):
                trial.peak_memory = max(size, trial.peak_memory or 0)
            case protocol.Blocked(str(reason)):
                writes.add_event(session, trial, "waiting", reason)
            case JoinFailed(error, limit):
                outcome = f"The trial will not grow past {limit}" if limit else "The trial goes on without it"
                writes.add_event(session, trial, "join_failed", f"{errors.summary(error)}. {outcome}")
            case protocol.LoopEnded() if trial.workers > 1:
                trial.workers, trial.alone_since = 1, now()
            case ResumedInPlace(workers, reason, cluster_slots):
                writes.resume_in_place(session, trial, workers, reason, cluster_slots)
            case Resized():
                trial.workers = each.workers
                reason = f"{each.before} -> {each.workers}: {each.cause.reason}"
                details = {"stall_seconds": each.stall_seconds, "tune_iteration": each.cause.tune_iteration}
                details["delay_seconds"] = time.monotonic() - each.cause.decided_at
                writes.add_event(session, trial, "resized", reason, step=each.step, **details)


def record_suspension(session: Session, trial: TrialRow, spec: SweepSpec, lease: Lease) -> None:
    """For a trial that has been stopped in place."""
    trial.seconds, state, kind, reason = lease.seconds, State.QUEUED, "paused", lease.reason
    if lease.at_rung and lease.awaits_verdict:
        trial.rung = lease.at_rung.rung
        trial.reason = judging.why_suspended(session, trial, spec, trial.rung)
    if lease.request is Request.RUN:
        kind, reason = "suspended", trial.reason or ""
    elif reason != lease.preempted:
        state = State.PAUSED
    reason += f". {_KEEPS_GPU}" * lease.pausing.keeps_worker
    writes.stop_trial(session, trial, state, reason, kind, in_place=True)
    trial.slots = lease.slots * lease.pausing.keeps_worker


def record_end(
    session: Session, trial: TrialRow, spec: SweepSpec, lease: Lease, ended: Ended, may_retry: bool
) -> None:
    trial.seconds = max(trial.seconds, lease.seconds)
    if ended.step is not None and (ended.step or not spec.optuna):  # an objective's reports give its steps
        trial.step = ended.step
    if ended.checkpoint:
        _note_checkpoint(trial, ended.checkpoint, ended.reports)
    trial.digest = ended.digest
    if lease.is_suspended and _record_end_of_suspended(session, trial, lease, ended):
        return
    if ended.outcome is Outcome.LOST:
        trial.losses += not ended.excused
        if trial.losses < (_MAX_LOSSES_FOR_MEMORY if lease.ran_out_of_memory_alone else MAX_LOSSES):
            reason = f"{errors.summary(ended.error or '')}; {writes.how_it_goes_on(session, trial)}"
            if trial.losses >= _LOSSES_TO_STOP_GROWING and len(lease.reservations) > spec.workers.min:
                lease.size_limit = spec.workers.min
                reason += f", and will not grow past {spec.workers.min}"
            writes.stop_trial(session, trial, State.QUEUED, reason)
            return
        ended = Ended(
            Outcome.FAILED, error=f"{ended.error} ({trial.losses} times, with no checkpoint between)"
        )
    if (
        ended.outcome is Outcome.PAUSED
        and lease.reason == SERVICE_STOPS
        and not ended.checkpoint
        and not spec.resumable
    ):
        reason = f"{SERVICE_STOPS}; {writes.how_it_goes_on(session, trial)}"
        writes.stop_trial(session, trial, State.QUEUED, reason)
        return
    if ended.rung:
        trial.rung, trial.reason = ended.rung, judging.why_suspended(session, trial, spec, ended.rung)
        writes.stop_trial(session, trial, State.QUEUED, trial.reason, "suspended")
        return
    for name in results.missing_names(trial, spec) if ended.outcome is Outcome.COMPLETED else ():
        effect = (
            "is not feasible"
            if any(bound.name == name for bound in spec.bounds)
            else "is not on the Pareto front"
        )
        writes.add_warning(session, trial.sweep_id, f"a trial never reported `{name}`, so it {effect}")
        trial.feasible = trial.feasible or False
    reason = _reason(session, trial, spec, lease, ended)
    if ended.outcome is Outcome.FAILED and may_retry and trial.retries < spec.retries:
        trial.retries, trial.losses = trial.retries + 1, 0
        reason += f"; retry {trial.retries} of {spec.retries}, {writes.where_it_resumes(session, trial)}"
        writes.stop_trial(session, trial, State.QUEUED, reason, "retried")
        return
    trial.error = ended.error
    state = State(ended.outcome)
    is_unasked = lease.reason == lease.preempted or lease.request is Request.RUN
    if state is State.PAUSED and is_unasked and not ended.generation:
        state = State.QUEUED  # it resumes by itself, so it must never look as if a user had paused it
    details = {"gpu_share": ended.gpu_share} if ended.gpu_share else {}
    writes.stop_trial(session, trial, state, reason, "paused", **details)
    if details:
        gpu_advice.update(session, trial.sweep_id)
    if not trial.is_rerun:
        trial.generation = ended.generation
    elif ended.generation:
        replays.begin_next_segment(trial)
    elif trial.state.ended:
        replays.record_result(session, trial)


def _record_end_of_suspended(session: Session, trial: TrialRow, lease: Lease, ended: Ended) -> bool:
    """Returns whether nothing more is to be recorded. A trial that can go on keeps its state and its rung."""
    if ended.outcome in (Outcome.LOST, Outcome.PAUSED) and not (ended.generation or ended.rung):
        cause = errors.summary(ended.error) if ended.error else "its suspended processes were ended"
        writes.note_no_longer_in_place(session, trial, cause)
        return True
    if trial.state is State.PAUSED and ended.outcome is not Outcome.CANCELLED:
        writes.move(session, trial, State.QUEUED)
    if ended.outcome is Outcome.PRUNED and not lease.pruned:
        writes.prune_suspended(session, trial, f"it is suspended, and {lease.reason}")
        return True
    return False


def _note_changes(session: Session, trial: TrialRow, conditions: Mapping[str, Any]) -> None:
    if changed := replays.changed_conditions(trial.conditions, conditions):
        reason = f"since the trial began, {changed}, which may change its result"
        writes.add_event(session, trial, "conditions_changed", reason)


def _note_checkpoint(trial: TrialRow, name: str, reports: int | None) -> None:
    trial.checkpoint, trial.checkpoint_reports, trial.losses, trial.inherited = name, reports, 0, False


def _reason(session: Session, trial: TrialRow, spec: SweepSpec, lease: Lease, ended: Ended) -> str:
    if ended.error:
        return errors.summary(ended.error)
    if ended.outcome is Outcome.PRUNED:
        return (
            judging.why_pruned(session, trial, spec) if lease.pruned else "its objective raised TrialPruned"
        )
    if ended.generation:
        return f"its generation ends at report {ended.generation}"
    if ended.outcome is Outcome.COMPLETED:
        return "the function returned" if spec.entrypoint else "the script succeeded"
    return lease.reason
