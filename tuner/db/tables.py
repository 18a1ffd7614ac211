"""The database tables. Every change here needs a migration, and a test checks that the two agree."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    DateTime,
    Dialect,
    Double,
    Enum,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
    case,
    cast,
    false,
    func,
    true,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, column_property, mapped_column

from tuner.artifacts.secrets import Sealed
from tuner.metrics import EncodedMetrics
from tuner.resources import Resources
from tuner.states import Request, State


def now() -> datetime:
    return datetime.now(UTC)


class _UtcTime(TypeDecorator[datetime]):
    """SQLite keeps no time zone, so every time is stored as UTC and gets its zone back on reading."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class _Text(TypeDecorator[str]):
    """Replaces characters that cannot be stored.

    PostgreSQL rejects NUL, and both databases reject lone surrogates.
    """

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.encode(errors="replace").decode().replace("\0", "\ufffd")


def _as_text(kind: type[StrEnum]) -> Enum:
    return Enum(
        kind, native_enum=False, length=16, values_callable=lambda members: [m.value for m in members]
    )


class Table(DeclarativeBase):
    # Constraints need names, because a migration on SQLite cannot alter an unnamed one.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: _Text,
        int: BigInteger().with_variant(Integer, "sqlite"),
        float: Double,
        datetime: _UtcTime,
        State: _as_text(State),
        Request: _as_text(Request),
    }


class SweepRow(Table):
    __tablename__ = "sweeps"

    serial: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    state: Mapped[State] = mapped_column(default=State.QUEUED, index=True)
    request: Mapped[Request] = mapped_column(default=Request.RUN)
    # Incremented by each user request about the sweep or its trials, so the engine can poll with one small
    # query.
    revision: Mapped[int] = mapped_column(default=0)
    # JSONB would reorder keys, and the order of `parameters` determines the order of a grid.
    spec: Mapped[dict[str, Any]] = mapped_column(JSON)
    code: Mapped[str | None] = mapped_column(index=True)  # for new trials. The spec names the first upload
    # What `warm_start` found at submission.
    warm_results: Mapped[list[dict[str, Any]] | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    secrets: Mapped[Sealed | None] = mapped_column(JSON(none_as_null=True))
    submitted_by: Mapped[str | None]  # the name of the token that submitted it
    warnings: Mapped[list[str]] = mapped_column(JSON)
    planned_trials: Mapped[int]
    # The limit from `run_cap`, `extend` or `stop`. A grid that an objective adds points to plans up to it.
    allowed_trials: Mapped[int] = mapped_column(default=0, server_default="0")
    # The first range of each parameter that its objective has asked for, and the trials they add to a grid.
    asked: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    asked_trials: Mapped[int] = mapped_column(default=0, server_default="0")
    seconds: Mapped[float] = mapped_column(default=0.0)  # how long it has held workers
    # What `extend` has added to the file's `time_budget` and `max_failures`.
    extra_seconds: Mapped[float] = mapped_column(default=0.0)
    excused_failures: Mapped[int] = mapped_column(default=0)
    # One trial was retried after the sweep had ended, so no new trial starts until a user asks.
    only_retries: Mapped[bool] = mapped_column(default=False, server_default=false())
    # The sweep that it is a rerun or a fork of, and for a fork the trial. They may have been deleted.
    source_id: Mapped[str | None] = mapped_column(index=True)
    source_trial_id: Mapped[str | None]
    target_reached_by: Mapped[int | None]  # the number of the trial that reached `metric.target`
    reason: Mapped[str | None]  # why it waits, or why it ended before its last trial
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    error: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]

    @property
    def time_budget(self) -> float | None:
        """In seconds, with what `extend` has added."""
        stated: float | None = self.spec.get("time_budget")
        return stated and stated + self.extra_seconds

    @property
    def git(self) -> dict[str, Any] | None:
        found: dict[str, Any] | None = self.spec.get("origin", {}).get("git")
        return found

    @property
    def holds_trials_back(self) -> bool:
        """Whether a retry of the whole sweep would start the trials that it has yet to create."""
        return self.only_retries and self.target_reached_by is None and self.state is not State.CANCELLED


class TrialRow(Table):
    __tablename__ = "trials"
    __table_args__ = (
        UniqueConstraint("sweep_id", "number"),
        Index(None, "sweep_id", "state", "score"),
        Index(None, "sweep_id", "checkpoint"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    sweep_id: Mapped[str] = mapped_column(ForeignKey("sweeps.id", ondelete="CASCADE"))
    number: Mapped[int]
    seed: Mapped[int]
    params: Mapped[dict[str, Any]] = mapped_column(JSON)
    # For an objective: the searcher's `Proposal`, the range of each answer, and its `set_user_attr` values.
    proposal: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    distributions: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    attributes: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    numerics: Mapped[int]
    repeat: Mapped[int] = mapped_column(default=0, server_default="0")
    code: Mapped[str | None]
    # The `trial` (an id) and `number` of the original, and the `step` and count of `reports` at the fork.
    forked_from: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    state: Mapped[State] = mapped_column(default=State.QUEUED)
    request: Mapped[Request] = mapped_column(default=Request.RUN)
    pinned_workers: Mapped[int | None]
    step: Mapped[int] = mapped_column(default=0)
    workers: Mapped[int] = mapped_column(default=0)
    # Includes the slots of workers that are still joining or leaving.
    slots: Mapped[int] = mapped_column(default=0, index=True)
    reports: Mapped[int] = mapped_column(default=0)
    metrics: Mapped[EncodedMetrics] = mapped_column(JSON, default=dict)
    value: Mapped[float | None]  # of the sweep's metric, by which it ranks. NaN is stored as NULL
    score: Mapped[float | None]  # the value, negated if the goal is to minimize
    best_step: Mapped[int | None]  # of the report with that value, if the trial counts by its best
    other_values: Mapped[EncodedMetrics | None] = mapped_column(JSON(none_as_null=True))  # of later `metrics`
    # NULL while a constraint's metric is missing, and no other is broken.
    feasible: Mapped[bool | None] = mapped_column(Boolean().evaluates_none(), server_default=true())
    checkpoint: Mapped[str | None]
    checkpoint_reports: Mapped[int | None]  # how many it had made by then. NULL if it cannot be forked
    rung: Mapped[int | None]  # at which it is suspended
    reason: Mapped[str | None]  # why it is suspended
    # Each saved file's size and checksum, by name. There may be very many, so they are loaded on first use,
    # which must be while the session is open.
    files: Mapped[dict[str, int]] = mapped_column(JSON, default=dict, deferred=True)
    # The same if its JSON is short, as for a few hundred files, and otherwise NULL.
    few_files: Mapped[dict[str, int] | None] = column_property(
        case((func.length(cast(files, Text)) <= 2**15, files)), deferred=True
    )
    file_checksums: Mapped[dict[str, int | None] | None] = mapped_column(
        JSON(none_as_null=True), deferred=True
    )
    digest: Mapped[str | None]
    exact: Mapped[bool | None]  # `exactness.py` has the rules
    gpu_model: Mapped[str | None]  # Ray's accelerator type of the node on which its state began
    # Library versions, device and threads.
    conditions: Mapped[dict[str, Any]] = mapped_column(JSON, default=dict)
    replay: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    error: Mapped[str | None]
    losses: Mapped[int] = mapped_column(default=0)  # worker failures since the last checkpoint
    retries: Mapped[int] = mapped_column(default=0)
    seconds: Mapped[float] = mapped_column(default=0.0)  # how long it has run
    peak_memory: Mapped[int | None]  # the most bytes that one of its workers was seen to take
    bytes_sent: Mapped[int] = mapped_column(default=0, server_default="0")
    communication_seconds: Mapped[float] = mapped_column(default=0.0, server_default="0")
    generation: Mapped[int | None]  # the PBT generation at which it waits for the other trials
    lineage: Mapped[list[dict[str, Any]]] = mapped_column(JSON, default=list)
    inherited: Mapped[bool] = mapped_column(default=False)  # its checkpoint was saved with other parameters
    log_length: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[datetime] = mapped_column(default=now)
    started_at: Mapped[datetime | None]
    alone_since: Mapped[datetime | None]  # when its training loop ended and all workers but the first left
    ended_at: Mapped[datetime | None] = mapped_column(index=True)

    @property
    def is_rerun(self) -> bool:
        return self.replay is not None and self.replay["rerun"] == self.id


class ReportRow(Table):
    __tablename__ = "reports"

    trial_id: Mapped[str] = mapped_column(ForeignKey("trials.id", ondelete="CASCADE"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    step: Mapped[int]
    metrics: Mapped[EncodedMetrics] = mapped_column(JSON)
    time: Mapped[datetime] = mapped_column(default=now)


class VerdictRow(Table):
    """An early-stopping decision at a rung."""

    __tablename__ = "verdicts"
    __table_args__ = (UniqueConstraint("trial_id", "rung"),)

    serial: Mapped[int] = mapped_column(primary_key=True)
    trial_id: Mapped[str] = mapped_column(ForeignKey("trials.id", ondelete="CASCADE"))
    rung: Mapped[int]
    value: Mapped[float | None]
    pruned: Mapped[bool]
    waits: Mapped[bool] = mapped_column(default=False, server_default=false())  # there is no decision yet
    missed: Mapped[bool] = mapped_column(default=False, server_default=false())  # the cut, when it arrived
    feasible: Mapped[bool] = mapped_column(default=True, server_default=true())


class EventRow(Table):
    __tablename__ = "events"
    __table_args__ = (Index(None, "sweep_id", "id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    sweep_id: Mapped[str]  # copied from the trial, so that a sweep's events need no join
    trial_id: Mapped[str] = mapped_column(ForeignKey("trials.id", ondelete="CASCADE"), index=True)
    type: Mapped[str]
    time: Mapped[datetime] = mapped_column(default=now)
    step: Mapped[int]
    workers: Mapped[int]
    reason: Mapped[str]
    details: Mapped[dict[str, Any]] = mapped_column(JSON)


class LogRow(Table):
    __tablename__ = "logs"

    serial: Mapped[int] = mapped_column(primary_key=True)
    trial_id: Mapped[str] = mapped_column(ForeignKey("trials.id", ondelete="CASCADE"), index=True)
    text: Mapped[str]


class TokenRow(Table):
    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    read_only: Mapped[bool]
    created_at: Mapped[datetime] = mapped_column(default=now)


class SignOutRow(Table):
    __tablename__ = "sign_outs"

    cookie_id: Mapped[str] = mapped_column(primary_key=True)
    time: Mapped[datetime]


class EngineRow(Table):
    """The engine's status. The table has one row while an engine is starting or running."""

    __tablename__ = "engine"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    # Each node's slots and GPUs. The GPU counts are valid only once `ready` is true.
    nodes: Mapped[list[list[int]]] = mapped_column(JSON)
    can_grow: Mapped[bool]
    memory: Mapped[int | None]  # the most bytes that trials could take. NULL on an external cluster
    holder: Mapped[str]  # the engine's host name and TUNER_HOME
    tenure: Mapped[str]  # identifies this run of the engine, so that a replaced engine can no longer write
    commits: Mapped[int]  # the number of transactions that this run has committed
    ready: Mapped[bool]
    seen_at: Mapped[datetime]

    @property
    def capacities(self) -> list[Resources]:
        return [Resources(*node) for node in self.nodes]

    @property
    def slots(self) -> int:
        return sum(node.cpus for node in self.capacities)
