"""The models of the API's JSON responses, which are built from database rows."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator
from sqlalchemy.orm import Session

from tuner import machine, metrics
from tuner.db.reading import overview, queries, ranking
from tuner.db.tables import EventRow, SweepRow, TrialRow
from tuner.plurals import counted
from tuner.resources import Gpus, Resources, plain_gpus
from tuner.spec.surroundings import Git
from tuner.spec.sweep import Workers
from tuner.states import Request, State

Item = TypeVar("Item")
Row = TypeVar("Row")

SHOULD_RUN = (State.QUEUED, State.RUNNING)

# int comes first so that pydantic does not convert integers to floats.
MetricValues = dict[str, int | float | str]


def _as_json(value: float | str | None) -> float | str | None:
    return metrics.encode_value(value) if isinstance(value, float) else value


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


class ForkedFrom(View):
    trial: str = Field(description="The id of the trial whose state it went on from.")
    step: int


class TrialOutline(View):
    """A trial without its files, of which there may be very many."""

    id: str
    sweep_id: str
    number: int
    repeat: int = Field(description="Which of its configuration's `repeats` it is, from 0.")
    seed: int
    code: str | None = Field(description="The digest of the upload that it runs.")
    params: dict[str, Any]
    distributions: dict[str, dict[str, Any]] = Field(
        description="The range that its objective gave for each parameter, as Optuna's short JSON."
    )
    attributes: dict[str, Any] = Field(description="What its objective has given to `set_user_attr`.")
    state: State
    request: Request
    reason: str | None = Field(description="Why it is suspended at a rung.")
    step: int
    workers: int
    pinned_workers: int | None
    metrics: MetricValues
    value: float | str | None = Field(description="The value of the sweep's metric by which it ranks.")
    other_values: MetricValues | None = Field(description="The same for the further `metrics`, by name.")
    best_step: int | None = Field(
        description="The step of that value, if the trial counts by its best report."
    )
    feasible: bool | None = Field(
        description="Whether it keeps the `constraints`. Null while that is unknown."
    )
    forked_from: ForkedFrom | None
    digest: str | None
    exact: bool | None = Field(
        description="True until a resize, a pause or a crash has lost state that the result depends on, or a "
        "setting has made it vary. The sweep's `warnings` then say what. Null for an older release's trials."
    )
    conditions: dict[str, str | int | dict[str, str]] = Field(
        description="The library versions, device and thread count that the trial began with. `packages` has "
        "the version of each installed package that it has imported."
    )
    replay: Replay | None = Field(
        description="The trial's latest replay. For a rerun, the replay that it belongs to."
    )
    lineage: list[Stretch] = Field(
        description="Under pbt, the segments of training that produced an inherited state."
    )
    seconds: float = Field(description="How long the trial has run, as of its last checkpoint or its end.")
    peak_memory: int | None = Field(
        description="The most bytes that one of its workers was seen to take. Null if it was never measured."
    )
    bytes_sent: int = Field(description="The bytes that the trial's workers have sent to each other.")
    communication_seconds: float = Field(
        description="The time that the first worker spent communicating, including waiting."
    )
    checkpoint: str | None = Field(description="The name of the file that /checkpoint returns, or null.")
    error: str | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None

    _encode = field_validator("value")(_as_json)
    _fill = field_validator("distributions", "attributes", mode="before")(lambda stored: stored or {})


class Trial(TrialOutline):
    files: dict[str, int] | None = Field(
        description="The size of each file that it saved, or left in its folder. Null only under `few_files`."
    )


class TrialWithFewFiles(Trial):
    files: dict[str, int] | None = Field(validation_alias="few_files")


class Configuration(View):
    params: dict[str, Any]
    mean: float | str | None = Field(description="Of its trials' values. Those that are results count first.")
    std: float | str | None = Field(description="The sample standard deviation, or null for a single value.")
    feasible: bool | None
    trials: list[str]

    _encode = field_validator("mean", "std")(_as_json)

    @classmethod
    def of(cls, session: Session, ranked: ranking.Configuration) -> Self:
        ids = [trial.id for trial in ranked.trials]
        params = queries.trial(session, ids[0]).params
        return cls(params=params, mean=ranked.mean, std=ranked.std, feasible=ranked.feasible, trials=ids)


class Relative(View):
    """The other end of a rerun or a fork."""

    kind: Literal["rerun", "fork"]
    id: str = Field(description="The other sweep's id.")
    name: str | None = Field(description="Its name, or null if it has been deleted.")
    trial_id: str | None = Field(description="The trial that was forked.")
    trial_number: int | None

    @classmethod
    def of(cls, session: Session, made: SweepRow, other_id: str) -> Self:
        """`made` is the rerun or the fork."""
        other = next(iter(overview.sweeps_by_id(session, {other_id})), None)
        trial = session.get(TrialRow, made.source_trial_id) if made.source_trial_id else None
        return cls(
            kind="fork" if made.source_trial_id else "rerun",
            id=other_id,
            name=other.name if other else None,
            trial_id=made.source_trial_id,
            trial_number=trial.number if trial else None,
        )


class SweepOutline(View):
    """A sweep without its best trial's files."""

    id: str
    name: str
    state: State
    request: Request
    spec: dict[str, Any]
    code: str | None = Field(description="The digest of the upload that new trials run.")
    git: Git | None = Field(description="The project's commit at submission, and whether it had changes.")
    submitted_by: str | None = Field(description="The name of the token that submitted the sweep.")
    warnings: list[str] = Field(
        description="Doubtful settings in the sweep file, and what the service noticed while the sweep ran."
    )
    planned_trials: int
    held_trials: int = Field(
        description="Planned trials that a retry of a single trial left out. A retry of the sweep runs them."
    )
    trial_counts: dict[State, int]
    best: TrialOutline | None
    source: Relative | None = Field(description="What it is a rerun or a fork of.")
    derived: list[Relative] = Field(description="Its reruns and the forks of its trials, oldest first.")
    time_budget: float | None = Field(description="In seconds: the file's, plus what `extend` has added.")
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
        return self.state in SHOULD_RUN and self.reason is not None

    @classmethod
    def of(cls, session: Session, row: SweepRow) -> Self:
        computed = {
            "reason": reason_of(session, row),
            "trial_counts": (counts := queries.trial_counts(session, row.id)),
            "held_trials": row.planned_trials - sum(counts.values()) if row.holds_trials_back else 0,
            "source": Relative.of(session, row, row.source_id) if row.source_id else None,
            "derived": [Relative.of(session, made, made.id) for made in overview.made_from(session, row.id)],
            "best": (best := ranking.best_trial(session, row)),
            "warnings": [*row.warnings, *_doubts_about_best(session, row, best)],
        }
        return cls.model_validate(
            {name: getattr(row, name) for name in cls.model_fields.keys() - computed} | computed
        )


class Sweep(SweepOutline):
    best: Trial | None


class SweepWithFewFiles(Sweep):
    best: TrialWithFewFiles | None


class Extended(Sweep):
    effect: str = Field(description="Says how many trials will run, and for how long.")


def reason_of(session: Session, sweep: SweepRow) -> str | None:
    """The stored reason is out of date while no engine runs."""
    has_no_engine = sweep.state in SHOULD_RUN and queries.engine(session) is None
    return "it waits because the engine is not running" if has_no_engine else sweep.reason


def _doubts_about_best(session: Session, sweep: SweepRow, best: TrialRow | None) -> Iterator[str]:
    if not sweep.state.ended:
        return
    metric = sweep.spec.get("metric", {}).get("name")
    if best is None and metric and (count := overview.nan_count(session, sweep.id, metric)):
        yield f"{metric} is NaN in {counted(count, 'trial')}, and NaN cannot be the best"
    if best is None and sweep.spec.get("constraints"):
        yield "no trial has kept the `constraints`, so there is no best"
    if sweep.spec.get("repeats", 1) > 1 and (
        warning := ranking.noise_warning(ranking.of_sweep(session, sweep))
    ):
        yield warning


class Report(View):
    step: int
    metrics: MetricValues
    time: datetime


class Event(View):
    """Some events have further keys.

    `resized` has `delay_seconds`, `stall_seconds` and `tune_iteration`, `batch_grown` has `batch_size`,
    and a requested `retried` has `code`. The end of a trial on one whole GPU may have `gpu_share`.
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
    memory: int | None = Field(description="The most bytes that trials could take. Null on a Ray cluster.")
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
            memory=engine.memory if engine else None,
            ready=bool(engine and engine.ready),
            holders=list(map(Holder.of, rows, gpus)),
            machine=machine.identity() if engine and not engine.can_grow else None,
        )


def _gpus_of(session: Session, trials: Sequence[TrialRow]) -> Sequence[Gpus]:
    sweeps = overview.sweeps_by_id(session, {trial.sweep_id for trial in trials})
    each = {sweep.id: Workers.model_validate(sweep.spec["workers"]).each for sweep in sweeps}
    return [each[trial.sweep_id].gpus * (trial.slots // each[trial.sweep_id].cpus) for trial in trials]
