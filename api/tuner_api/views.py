"""The models of the API's JSON responses, which are built from database rows."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy.orm import Session

from tuner import machine
from tuner.db import overview, queries
from tuner.db.tables import EventRow, SweepRow, TrialRow
from tuner.resources import Gpus, Resources, plain_gpus
from tuner.spec.sweep import Workers
from tuner.states import Request, State

Item = TypeVar("Item")
Row = TypeVar("Row")

# int comes first so that pydantic does not convert integers to floats.
MetricValues = dict[str, int | float | str]


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Listing(View, Generic[Item]):
    items: list[Item]
    next: str | None

    @classmethod
    def of(cls, page: queries.Page[Row], view: Callable[[Row], Item]) -> Self:
        return cls(items=[view(row) for row in page.rows], next=None if page.next is None else str(page.next))


class Replay(View):
    original: str
    rerun: str
    matched: bool | None = Field(description="Null until the rerun has ended.")
    reason: str | None


class Stretch(View):
    trial: int = Field(description="The number of the trial that ran this segment of training.")
    params: dict[str, Any]
    generation: int = Field(description="The segment began after this many reports of the metric.")
    step: int


class Trial(View):
    id: str
    sweep_id: str
    number: int
    seed: int
    params: dict[str, Any]
    state: State
    request: Request
    step: int
    workers: int
    pinned_workers: int | None
    metrics: MetricValues
    digest: str | None
    exact: bool | None = Field(
        description="True until a resize, a pause or a crash has lost state that the result depends on, or a "
        "setting has made it vary. The sweep's `warnings` then say what. Null for an older release's trials."
    )
    conditions: dict[str, str | int] = Field(
        description="The library versions, device and thread count that the trial began with."
    )
    replay: Replay | None = Field(
        description="The trial's latest replay. For a rerun, the replay that it belongs to."
    )
    lineage: list[Stretch] = Field(
        description="Under pbt, the segments of training that produced an inherited state."
    )
    seconds: float = Field(description="How long the trial has run, as of its last checkpoint or its end.")
    bytes_sent: int = Field(description="The bytes that the trial's workers have sent to each other.")
    communication_seconds: float = Field(
        description="The time that the first worker spent communicating, including waiting."
    )
    files: dict[str, int] = Field(description="The size of each file that it saved, or left in its folder.")
    checkpoint: str | None = Field(description="The name of the file that /checkpoint returns, or null.")
    error: str | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None


class Sweep(View):
    id: str
    name: str
    state: State
    request: Request
    spec: dict[str, Any]
    submitted_by: str | None = Field(description="The name of the token that submitted the sweep.")
    warnings: list[str] = Field(
        description="Doubtful settings in the sweep file, and what the service noticed while the sweep ran."
    )
    planned_trials: int
    trial_counts: dict[State, int]
    best: Trial | None
    seconds: float = Field(description="How long the sweep has held workers. `time_budget` limits this.")
    reason: str | None = Field(description="Why the sweep is waiting, or which limit ended it.")
    error: str | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None

    @property
    def ended_trials(self) -> int:
        return sum(count for state, count in self.trial_counts.items() if state.ended)

    @property
    def is_waiting(self) -> bool:
        """It should be running, and something keeps it from that."""
        return self.state in (State.QUEUED, State.RUNNING) and self.reason is not None

    @classmethod
    def of(cls, session: Session, row: SweepRow) -> Self:
        has_no_engine = row.state in (State.QUEUED, State.RUNNING) and queries.engine(session) is None
        derived = {
            "reason": "it waits because the engine is not running" if has_no_engine else row.reason,
            "trial_counts": queries.trial_counts(session, row.id),
            "best": queries.best_trial(session, row.id),
        }
        return cls.model_validate(
            {name: getattr(row, name) for name in cls.model_fields.keys() - derived} | derived
        )


class Report(View):
    step: int
    metrics: MetricValues
    time: datetime


class Event(View):
    """Some events have further keys.

    `resized` has `delay_seconds`, `stall_seconds` and `tune_iteration`, and `batch_grown` has `batch_size`.
    """

    model_config = ConfigDict(extra="allow")

    id: int
    trial_id: str
    type: str
    time: datetime
    step: int
    workers: int
    reason: str

    @classmethod
    def of(cls, row: EventRow) -> Self:
        return cls.model_validate({name: getattr(row, name) for name in cls.model_fields} | row.details)


class Holder(View):
    sweep_id: str
    trial_id: str
    number: int
    workers: int
    slots: int
    gpus: int | float = Field(description="The sum over its workers, with those that join or leave.")

    @classmethod
    def of(cls, row: TrialRow, gpus: Gpus) -> Self:
        same = {name: getattr(row, name) for name in ("sweep_id", "number", "workers", "slots")}
        return cls(trial_id=row.id, gpus=plain_gpus(gpus), **same)


class Cluster(View):
    slots: int
    free_slots: int
    gpus: int
    gpus_in_use: int | float = Field(description="The sum of the holders' GPUs and fractions of GPUs.")
    ready: bool
    holders: list[Holder]
    machine: str | None = Field(description="Identifies the workers' machine. Null on a Ray cluster.")

    @classmethod
    def of(cls, session: Session) -> Self:
        engine = queries.engine(session)
        rows = queries.slot_holders(session) if engine else []
        total = sum(engine.capacities if engine else (), Resources(0))
        gpus = _gpus_of(session, rows) if total.gpus else [0] * len(rows)
        return cls(
            slots=total.cpus,
            free_slots=max(0, total.cpus - sum(row.slots for row in rows)),
            gpus=int(total.gpus),
            gpus_in_use=plain_gpus(sum(gpus)),
            ready=bool(engine and engine.ready),
            holders=list(map(Holder.of, rows, gpus)),
            machine=machine.identity() if engine and not engine.can_grow else None,
        )


def _gpus_of(session: Session, trials: Sequence[TrialRow]) -> Sequence[Gpus]:
    sweeps = overview.sweeps_by_id(session, {trial.sweep_id for trial in trials})
    each = {sweep.id: Workers.model_validate(sweep.spec["workers"]).each for sweep in sweeps}
    return [each[trial.sweep_id].gpus * (trial.slots // each[trial.sweep_id].cpus) for trial in trials]
