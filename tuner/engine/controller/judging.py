"""Connects `Rungs` to a sweep's leases and to SQL."""

import math
from collections.abc import Iterable, Sequence

from sqlalchemy.orm import Session

from tuner.db.reading import queries
from tuner.db.tables import TrialRow, VerdictRow
from tuner.db.writing import writes
from tuner.engine.controller.lease import Lease
from tuner.metrics import display
from tuner.spec.policies import AUTO_RUNGS, Metric
from tuner.spec.sweep import SweepSpec
from tuner.stopping import auto
from tuner.stopping.rungs import Result, Rungs


def load(session: Session, sweep_id: str, spec: SweepSpec) -> Rungs | None:
    if not spec.early_terminate:
        return None
    results = (
        Result(
            row.trial_id,
            number,
            row.rung,
            math.nan if row.value is None else row.value,
            row.feasible,
            True,
            None if row.waits else row.pruned,
            row.missed,
        )
        for number, row in queries.numbered_verdicts(session, sweep_id)
    )
    rungs = auto.rungs_of(spec, results)
    for number in queries.completed_numbers(session, sweep_id):
        rungs.note_completed(number)
    return rungs


def note_arrivals(rungs: Rungs, leases: Iterable[Lease]) -> list[Lease]:
    """Returns the leases whose leaders wait for a verdict."""
    asking = []
    for lease in leases:
        if (at := lease.at_rung) and not lease.ending:
            result = Result(
                lease.trial_id or "",
                lease.trial_number,
                at.rung,
                float(at.value),
                at.is_feasible,
                at.can_wait or lease.pausing.can_wait_in_place,
            )
            rungs.arrive(result, is_repeated=lease.repeats_report(at.index))
            asking.append(lease)
    return asking


def save(session: Session, rungs: Rungs) -> None:
    for number, first_rung in rungs.unsaved.items():
        changed = [result for result in rungs.of(number).values() if result.rung >= first_rung]
        writes.drop_verdicts(session, changed[0].trial_id, first_rung)
        for each in changed:
            columns = {"waits": each.pruned is None, "missed": each.missed, "feasible": each.is_feasible}
            writes.add_verdict(session, each.trial_id, each.rung, each.value, bool(each.pruned), **columns)


def why_suspended(session: Session, trial: TrialRow, spec: SweepSpec, rung: int) -> str:
    verdicts = [each for each in queries.trial_verdicts(session, trial.id) if each.rung <= rung]
    if trial.repeat:
        return f"suspended at report {rung}, until its configuration's first trial has a verdict there"
    if not verdicts[-1].missed:
        return f"suspended at report {rung}, until the trials before it have reached that rung"
    if _is_stall(spec, rung):
        return f"suspended, since {_cause(spec, verdicts)}. It may go on once all trials have started"
    return f"suspended at a rung, since {_cause(spec, verdicts)}. Later results may promote it"


def why_pruned(session: Session, trial: TrialRow, spec: SweepSpec) -> str:
    assert spec.metric is not None
    verdicts = queries.trial_verdicts(session, trial.id)
    verdict = next((each for each in verdicts if each.pruned), verdicts[-1])
    if verdict.value is None:
        return f"{_judged(spec.metric)} was NaN at report {verdict.rung}"
    if trial.repeat:
        return f"its configuration's first trial did not get past report {verdict.rung}"
    return _cause(spec, [each for each in verdicts if each.rung <= verdict.rung])


def _is_stall(spec: SweepSpec, check: int) -> bool:
    return spec.stops_by_auto and check not in AUTO_RUNGS


def _cause(spec: SweepSpec, verdicts: Sequence[VerdictRow]) -> str:
    """Of the last verdict."""
    assert spec.metric is not None
    assert spec.early_terminate
    name, rung, value = _judged(spec.metric), verdicts[-1].rung, display(verdicts[-1].value)
    if _is_stall(spec, rung):
        since = auto.last_gain({each.rung: each.value or 0 for each in verdicts})
        return f"its best {name}, {value}, did not improve from report {since} to {rung}, and is not the best"
    if spec.stops_by_auto:
        return f"{name} {value} by report {rung} is not in the best 1/{auto.ETA} of the trials so far"
    if eta := spec.early_terminate.eta:
        others = "of the trials before it" if spec.repeatable and not spec.promotes else "so far"
        return f"{name} {value} at report {rung} is outside the best 1/{eta:g} {others}"
    return f"its best {name} by report {rung} is worse than the other trials' median"


def _judged(metric: Metric) -> str:
    return f"mean {metric.name}" if metric.summary == "mean" else metric.name
