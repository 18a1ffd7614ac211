"""Works out what adding trials or time to a sweep would do, and says it in words."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy.orm import Session

from tuner.db.reading import queries
from tuner.db.tables import SweepRow
from tuner.errors import ConflictError, InputError
from tuner.plurals import counted
from tuner.spec import durations
from tuner.spec.sweep import MAX_TRIALS, SweepSpec
from tuner.states import Request


@dataclass(frozen=True)
class Plan:
    planned_trials: int
    allowed_trials: int
    added_seconds: float
    effect: str


def plan(session: Session, sweep: SweepRow, trials: int, seconds: float) -> Plan:
    """Changes nothing. Raises an error if the extension would let nothing more run."""
    spec, name = SweepSpec.model_validate(sweep.spec), f"sweep {sweep.id}"
    created = sum(queries.trial_counts(session, sweep.id).values())
    # Trials added to an ended sweep count from the number that it created.
    if trials and sweep.state.ended:
        before = allowed_before = created
    else:
        before, allowed_before = sweep.planned_trials, max(sweep.allowed_trials, sweep.planned_trials)
    planned = min(
        before + trials, spec.grid_trials + sweep.asked_trials if spec.grid_trials else MAX_TRIALS + 1
    )
    allowed = min(allowed_before + trials, MAX_TRIALS)
    may_grow = bool(spec.optuna) and not spec.repeatable and planned < allowed
    allows_later_points = may_grow and allowed > allowed_before and not sweep.state.ended
    if not trials and not seconds:
        raise InputError("say how many trials to add, or how much time")
    if planned > MAX_TRIALS:
        raise InputError(f"a sweep can have at most {MAX_TRIALS:,} trials")
    if seconds and sweep.time_budget is None:
        raise InputError(f"{name} has no `time_budget` to add to")
    if sweep.request is Request.CANCEL and not sweep.state.ended:
        raise ConflictError(f"{name} is being cancelled: extend it once it has ended")
    if any(trial.is_rerun for trial in queries.trials(session, sweep.id, queries.Window(1)).rows):
        raise ConflictError(f"{name} is a replay: extend the original")
    if trials and planned == before and not allows_later_points:
        raise ConflictError(f"the grid has no points beyond the {planned} that {name} has")
    if sweep.state.ended and planned <= created:
        raise ConflictError(f"{name} has run all its trials: add some as well as time")
    if sweep.time_budget and (over := sweep.seconds - sweep.time_budget) >= 0:
        if not seconds:
            budget = durations.display(sweep.time_budget)
            raise ConflictError(f"{name} has spent its time budget of {budget}: add time as well")
        seconds += over
    sentences = _sentences(sweep, created, planned, before + trials, allowed if may_grow else None, seconds)
    return Plan(planned, allowed, seconds, " ".join(sentences))


def _sentences(
    sweep: SweepRow, created: int, planned: int, wanted: int, may_grow_to: int | None, seconds: float
) -> Iterator[str]:
    new = planned - created
    yield f"The sweep will start {counted(new, 'more trial')}, for {planned:,} in all."
    if may_grow_to:
        most = "those too" if may_grow_to == MAX_TRIALS else f"up to {may_grow_to:,} trials"
        yield f"If its objective asks for more values, it runs {most}."
    elif planned < wanted:
        yield "The grid has no more points."
    if planned < sweep.planned_trials:
        dropped = sweep.planned_trials - planned
        yield f"It had planned {sweep.planned_trials:,}, and {dropped:,} of those will not run."
    if sweep.time_budget:
        budget = sweep.time_budget + seconds
        yield (
            f"Its time budget {'grows to' if seconds else 'stays at'} {durations.display(budget)}, "
            f"so it stops after at most {durations.display(budget - sweep.seconds)} more."
        )
    if sweep.request is Request.PAUSE and not sweep.state.ended:
        yield "It stays paused until it is resumed."
