"""One run of a trial on workers, from its admission until it ends or pauses.

A trial that is suspended in place keeps its lease, which then holds no slot until it is resumed.

This is a state machine with no I/O of its own. It acts through its worker group, and collects the records
that the coordinator writes to SQL.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.allocation.lengths import Length
from tuner.allocation.model import Budget, Nodes, Places
from tuner.allocation.speed import Speeds
from tuner.engine.controller.pace import Pace
from tuner.engine.controller.pausing import Pausing
from tuner.engine.workers.pool import Reservation
from tuner.runtime import protocol
from tuner.runtime.launch import Launch
from tuner.runtime.protocol import Ended, Event, Outcome, Reported
from tuner.runtime.worker_group import Cause, JoinFailed, Phase, Processes, Resized, WorkerGroup
from tuner.states import Request
from tuner.suggesting.frozen_trials import StoredTrial

SERVICE_STOPS = "the service is stopping"

# A follower that computes shards of the leader's calls runs none of the user's set-up.
_SPLIT_JOIN_SECONDS = 1.0
_PEAK_RISE = 1.02  # a smaller rise is not worth a write to SQL


@dataclass(frozen=True)
class PeakMemory:
    size: int  # in bytes, of one worker


@dataclass(frozen=True)
class ResumedInPlace:
    workers: int
    reason: str
    cluster_slots: int


Record = Event | Resized | JoinFailed | PeakMemory | ResumedInPlace
_NOT_RECORDED = (
    protocol.AsksForTrials
    | protocol.AtRung
    | protocol.Blocked
    | protocol.Declined
    | protocol.Forked
    | protocol.NotSuspended
    | protocol.Ready
    | protocol.Resumed
    | protocol.Splitting
    | protocol.Suspended
    | protocol.Timed
)


@dataclass(frozen=True)
class Start:
    """A trial as SQL has it when a lease starts to run it."""

    trial_id: str
    launch: Launch
    step: int = 0
    score: float | None = None
    seconds: float = 0.0
    reports: int = 0
    is_replay: bool = False  # it follows the original's verdicts, whatever it reports
    number: int = 0


@dataclass(frozen=True)
class Prompt:
    """Asks Tune's scheduler for a trial's size. `places` is the placement if it answers `expected`."""

    number: int
    budget: Budget
    expected: int
    places: Places
    reason: str
    decided_at: float = 0.0  # by `time.monotonic`


class Lease:
    """A lease for a new trial has no `trial_id` until the searcher has chosen that trial's parameters."""

    def __init__(
        self,
        number: int,
        trial_id: str | None,
        reservations: Sequence[Reservation],
        reason: str,
        speeds: Speeds,
        clock: Callable[[], float],
        gpu_model: str | None = None,
    ) -> None:
        self.number = number
        self.trial_id = trial_id
        self.reservations = {each.id: each for each in reservations}  # of joining and leaving workers too
        self.leader = reservations[0]  # whose process stays on that worker, also while it is suspended
        self.gpu_model = gpu_model  # of all its workers, if it has GPUs and Ray knows their model
        self.ending: Ended | None = None
        self.stopping: set[int] = set()  # the processes that have been told to stop, and may still run
        self.records: list[Record] = []  # not yet in SQL
        self.kept: protocol.Kept | None = None  # None if its leader's worker was lost
        self.saved_slots = 0
        self.end_is_saved = False
        self.restarted = False  # its trial had run before
        self.blocked: dict[int, str] = {}  # why each of these processes waits for the storage
        self.size_limit: int | None = None  # set when more workers have harmed the trial
        self.memory: dict[int, int] = {}  # the bytes that each process takes, with its descendants
        self.peak_memory = 0  # of any of them
        self.ran_out_of_memory_alone = False
        self.prompt: Prompt | None = None
        self.prompt_after = 0.0
        self.pruned = False
        self.at_rung: protocol.AtRung | None = None  # the leader waits for a verdict
        self.asks_for_trials = False  # its objective waits for the others
        self.is_suspending = False  # at that rung, by checkpoint
        self.awaits_verdict = False  # at that rung, where it can save no checkpoint
        self.is_suspended = False  # in place, and SQL says so
        self.has_tune_trial = False  # or is about to
        self.verdict_for_tune: dict[str, Any] | None = None  # the latest, until its Trainable takes it
        # For the allocator and the sweep's limits:
        self.forked = False
        self.in_loop = False  # of `trial.steps` or a Trainer, where a pause gives a checkpoint
        self.takes_followers = False
        self.seconds = 0.0  # for which the trial has run, under earlier leases too
        self.reports, self.reported_after = 0, 0.0  # in this run, and its seconds until the last of them
        self.score: float | None = None
        self.is_exact = True  # until its leader says otherwise
        self._group: WorkerGroup | None = None
        self._clock = clock
        self._start: Start | None = None
        self.pace = Pace(speeds, lambda: self.nodes, clock)
        self.pausing = Pausing(reason, bool(self.leader.size.gpus), clock)

    @property
    def request(self) -> Request:
        return self.pausing.request

    @property
    def reason(self) -> str:
        """Of its request, or else why it was started."""
        return self.pausing.reason

    @property
    def preempted(self) -> str | None:
        return self.pausing.preempted

    @property
    def started(self) -> bool:
        return self._group is not None

    @property
    def trial_number(self) -> int:
        assert self._start is not None
        return self._start.number

    @property
    def workers(self) -> list[Reservation]:
        """Those that the trial has or is about to have, in order of rank."""
        ids = self._group.wanted if self._group else self.reservations
        return [self.reservations[each] for each in ids if each in self.reservations]

    @property
    def nodes(self) -> Nodes:
        return tuple(worker.node for worker in self.workers)

    @property
    def places(self) -> Places:
        return tuple(worker.place for worker in self.workers)

    @property
    def slots(self) -> int:
        return sum(each.size.cpus for each in self.reservations.values())

    @property
    def own_seconds(self) -> float:
        """For which its present process has run."""
        return self.seconds - self._start.seconds if self._start else 0.0

    @property
    def params(self) -> dict[str, Any]:
        return self._start.launch.job.params if self._start else {}

    @property
    def join_seconds(self) -> float:
        """Until a further worker is of use."""
        return _SPLIT_JOIN_SECONDS if self._group and self._group.is_splitting else self.pace.set_up_seconds

    @property
    def length(self) -> Length | None:
        return self.pace.length(
            self.params, in_loop=self.in_loop, is_stopped=self.is_stopped, has_ended=bool(self.ending)
        )

    @property
    def resizable(self) -> bool:
        return self.takes_followers and self._goes_on

    @property
    def pausable(self) -> bool:
        """Whether the allocator may pause it."""
        in_place = self.pausing.may_try_in_place and not self.blocked
        return self._goes_on and (in_place or self.is_restartable)

    @property
    def is_restartable(self) -> bool:
        """True if it can save a checkpoint, and has run long enough to repay its set-up."""
        return self.in_loop and not self.pausing.has_declined and self.pace.has_repaid_set_up

    @property
    def is_stopped(self) -> bool:
        """True if its processes are stopped in place, and could go on."""
        return bool(self._group and self._group.phase is Phase.STOPPED and not self.ending)

    @property
    def has_just_stopped(self) -> bool:
        """True if it has stopped in place and its followers are gone, but SQL does not yet say so."""
        return self.is_stopped and not self.stopping and not self.is_suspended

    @property
    def can_save(self) -> bool:
        """Whether a `Halt` would give a checkpoint. A suspended trial has nobody to give it a verdict."""
        is_held = self.awaits_verdict or (self.is_suspended and self.at_rung)
        return self.in_loop and not self.ending and not is_held

    @property
    def leaving(self) -> bool:
        """True if its slots are about to be free."""
        if self.ending or self.is_suspending or (self.awaits_verdict and self.pausing.can_wait_in_place):
            return True
        return self.pausing.is_imminent(self.can_save)

    @property
    def finished(self) -> bool:
        """True once it has ended and all its processes are gone."""
        return bool(self.ending) and not self.stopping

    @property
    def question(self) -> dict[str, Any] | None:
        """The result that Tune's scheduler is to answer with a size."""
        if not self.prompt or not self.resizable:
            return None
        return {"prompt": self.prompt.number, "budget": self.prompt.budget}

    def lasts(self, number: int) -> bool:
        """Whether Tune's trial for the lease of this number is still needed."""
        return number == self.number and not (self.finished or self.pruned or self.is_suspended)

    def start(self, start: Start, processes: Processes, least: int) -> None:
        self._start, self.trial_id, self.seconds = start, start.trial_id, start.seconds
        self.score = start.score
        self.pace.start(start.trial_id, start.step)
        self._group = WorkerGroup(start.launch.job, list(self.reservations), processes, least, self._clock)

    def ask(self, request: Request, reason: str, *, must_end: bool = False) -> None:
        """Pause or cancel the trial. With `must_end`, suspending it in place is no way to pause it."""
        if must_end:
            self.pausing.require_end()
        is_new = not self.ending and self.pausing.ask(request, reason)
        if is_new and (request is Request.CANCEL or not self._start):
            self.end(Ended(Outcome.CANCELLED))
        is_resumable = self._start and self._start.launch.job.is_resumable
        if is_resumable and self.request is Request.PAUSE and not self.pausing.is_preempted:
            self.end(Ended(Outcome.PAUSED))
        self._review()

    def preempt(self, reason: str) -> None:
        """Pause the trial until its next turn. Its leader may take this back, by declining."""
        self.pausing.preempted = reason
        self.ask(Request.PAUSE, reason)

    def note_suspended(self) -> list[Reservation]:
        """For one that `has_just_stopped`, once SQL says so. Returns the reservation that it gives up."""
        self.is_suspended, self.prompt = True, None
        self.pausing.withdraw()
        freed = [] if self.pausing.keeps_worker else [self.reservations.pop(self.leader.id)]
        self.saved_slots, self.has_tune_trial = self.slots, False
        return freed

    def resume(self, number: int, workers: Sequence[Reservation], reason: str, cluster_slots: int) -> None:
        """Let a suspended trial go on. The first worker is its `leader`. To Tune, it is a new lease."""
        assert self._group is not None
        self.number, self.is_suspended, self.awaits_verdict = number, False, False
        self.pausing.resume(reason)
        self.reservations = {each.id: each for each in workers}
        self._go_on([each.id for each in workers[1:]])
        self.pace.note_new_workers()
        self.records.append(ResumedInPlace(len(self.workers), reason, cluster_slots))

    def drop(self, reason: str) -> None:
        """End a suspended trial's processes. It starts again as after a crash, if it is ever to go on."""
        self.end(Ended(Outcome.LOST, error=reason, excused=True))

    def end(self, ending: Ended) -> None:
        """Stop the trial's processes now. An earlier ending stays."""
        self.ending = self.ending or ending
        if self._group:
            self._group.end(ending)

    def resize(self, workers: Sequence[Reservation], cause: Cause) -> None:
        assert self._group is not None
        self.reservations |= {each.id: each for each in workers}
        self._group.resize([each.id for each in workers], cause)

    def answer(self, pruned: bool | None) -> None:
        """Give the leader its verdict at `at_rung`. Without one yet, it is suspended if it can be."""
        assert self.at_rung is not None
        assert self._group is not None
        if pruned is not None:
            self.verdict_for_tune = {"rung": self.at_rung.rung, "pruned": pruned}
        if pruned is not None or self.at_rung.can_wait:
            self.at_rung, self.pruned, self.is_suspending = None, bool(pruned), pruned is None
            self._group.judge(self.pruned, waits=self.is_suspending)
        elif self.request is Request.PAUSE and not self._group.can_suspend:
            self.end(Ended(Outcome.PAUSED))  # the trials that it waits for may be paused too
        self.awaits_verdict = self.at_rung is not None
        self._review()

    def show(self, trials: list[StoredTrial]) -> None:
        assert self._group is not None
        self.asks_for_trials = False
        self._group.show(trials)

    def repeats_report(self, index: int) -> bool:
        """A stored verdict holds as long as the report that it was given for: SQL drops a repeated report."""
        assert self._start is not None
        return index < self._start.reports or self._start.is_replay

    def handle(self, process: int, event: Event) -> None:
        assert self._group is not None
        if isinstance(event, protocol.Kept):
            self.kept = event
            return
        if self.ending and self._still_counts(event):
            self.records.append(event)
        if isinstance(event, protocol.Blocked | protocol.Forked):
            self._note_blocked(process, getattr(event, "reason", None))
        self._note(self._group.handle(process, event))
        self._review()

    def process_stopped(self, process: int) -> list[Reservation]:
        """Returns the reservations that are free now. After the ending, the coordinator frees them all."""
        self.stopping.discard(process)
        self.blocked.pop(process, None)
        return [] if self._group and self._group.ending else [self.reservations.pop(process)]

    def note_memory(self, process: int, size: int) -> None:
        self.memory[process] = size
        if size > self.peak_memory * _PEAK_RISE:
            self.peak_memory = size
            self.records.append(PeakMemory(size))

    def pass_time(self, seconds: float) -> None:
        self.seconds += seconds if self.forked and not (self.blocked or self.ending or self.is_stopped) else 0
        if self._group:
            self._note(self._group.check_timeouts())
            self._review()

    @property
    def _goes_on(self) -> bool:
        is_stopping = self.ending or self.pruned or self.is_suspending or self.awaits_verdict
        return not is_stopping and self.request is Request.RUN

    def _review(self) -> None:
        """Take the next step towards a pause, or out of a suspension that is no longer wanted."""
        if not (group := self._group) or self.ending:
            return
        ends_itself = self.pruned or self.is_suspending
        is_to_wait = self.pausing.is_wanted(self.awaits_verdict)
        if group.phase is Phase.STOPPED:
            must_run = ends_itself or self.pausing.needs_checkpoint(self.can_save, self.is_suspended)
            if must_run or not (is_to_wait or self.is_suspended):
                self._go_on(())
            else:
                group.drop_followers()
        elif group.phase is Phase.RUNNING and is_to_wait and not ends_itself:
            self.pausing.advance(
                group,
                can_save=self.can_save,
                is_restartable=self.is_restartable,
                awaits_verdict=self.awaits_verdict,
            )

    def _go_on(self, followers: Sequence[int]) -> None:
        assert self._group is not None
        self.pace.go_on()
        self._group.resume(followers)

    def _still_counts(self, event: Event) -> bool:
        """Of what the leader says after the ending. A resumable trial's checkpoint includes such reports."""
        assert self._start is not None
        assert self.ending is not None
        goes_on = self._start.launch.job.is_resumable and self.ending.outcome is Outcome.PAUSED
        is_report = isinstance(event, Reported | protocol.Summarized | protocol.Progress)
        is_kept = protocol.Output | protocol.Stored | protocol.Suggested | protocol.Packages
        return isinstance(event, is_kept) or (goes_on and is_report)

    def _note(self, record: Record | None) -> None:
        assert self._group is not None
        self.ending = self._group.ending
        if record and not isinstance(record, _NOT_RECORDED):
            self.records.append(record)
        self.pace.note(record)
        self.pausing.note(record, self._group)
        match record:
            case protocol.Forked():
                self.forked = True
            case protocol.Splitting():
                self.takes_followers = True
            case protocol.Ready(address):
                self.in_loop, self.takes_followers = True, self.takes_followers or bool(address)
            case protocol.Inexact():
                self.is_exact = False
            case protocol.Tied():
                self.size_limit = self._group.least
            case protocol.LoopEnded():
                self.in_loop = self.takes_followers = False
            case JoinFailed(_, limit):
                self.size_limit = limit
            case protocol.AtRung():
                self.at_rung = record
            case protocol.AsksForTrials():
                self.asks_for_trials = True
            case Reported():
                self.reports, self.reported_after = self.reports + 1, self.own_seconds

    def _note_blocked(self, process: int, reason: str | None) -> None:
        if reason is None:
            self.blocked.pop(process, None)
        elif process not in self.stopping:
            self.records += [] if self.blocked else [protocol.Blocked(reason)]
            self.blocked.setdefault(process, reason)
