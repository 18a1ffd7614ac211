"""One run of a trial on workers, from its admission until it ends or pauses.

A trial that is suspended in place keeps its lease, which then holds no slot until it is resumed.

This is a state machine with no I/O of its own. It acts through its worker group, and collects the records
that the coordinator writes to SQL.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.allocation.lengths import Length
from tuner.allocation.model import Budget, Nodes, Places, size_on
from tuner.allocation.reversals import Reversals
from tuner.allocation.speed import Size, Speeds
from tuner.engine.workers.pool import Reservation
from tuner.runtime import protocol
from tuner.runtime.protocol import Ended, Event, Launch, Outcome, Reported
from tuner.runtime.worker_group import Cause, JoinFailed, Phase, Processes, Resized, WorkerGroup
from tuner.states import Request

SERVICE_STOPS = "the service is stopping"

# A pause needs the end of a step. After this long, the allocator stops counting on the trial's slots.
_PAUSING_SECONDS = 60
# A trial is paused by checkpoint, unasked, only after it has trained this many times as long as its set-up.
_SET_UPS_TO_REPAY = 5
_SUSPEND_AGAIN_SECONDS = 0.25
# A follower that computes shards of the leader's calls runs none of the user's set-up.
_SPLIT_JOIN_SECONDS = 1.0
# Workers send their progress at least this often. In between, a trial is taken to go on at its last speed.
_PROGRESS_SECONDS = 1.0
_PEAK_RISE = 1.02  # a smaller rise is not worth a write to SQL


@dataclass(frozen=True)
class Judged:
    """The pruner's verdict at a rung."""

    rung: int
    value: float
    pruned: bool


@dataclass(frozen=True)
class PeakMemory:
    size: int  # in bytes, of one worker


@dataclass(frozen=True)
class VerdictsOutdated:
    """The verdicts from this rung on were given for an earlier run, which reported other values."""

    rung: int


@dataclass(frozen=True)
class ResumedInPlace:
    workers: int
    reason: str
    cluster_slots: int


Record = Event | Resized | JoinFailed | Judged | PeakMemory | VerdictsOutdated | ResumedInPlace
_NOT_RECORDED = (
    protocol.AtRung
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
    verdicts: dict[int, Judged] = field(default_factory=dict)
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
        self.request, self.reason = Request.RUN, reason
        self.preempted: str | None = None  # why the allocator has paused it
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
        self.at_rung: protocol.AtRung | None = None  # the leader waits for a verdict from `Rungs`
        self.is_suspending = False  # at that rung, by checkpoint
        self.awaits_verdict = False  # at that rung, where it can save no checkpoint
        self.is_suspended = False  # in place, and SQL says so
        self.was_suspended = False
        self.has_own_timeouts = False  # of its program, so it is suspended in place only on request
        self.has_been_prompted = False
        # For the allocator and the sweep's limits:
        self.forked = False
        self.in_loop = False  # of `trial.steps` or a Trainer, where a pause gives a checkpoint
        self.takes_followers = False
        self.seconds = 0.0  # for which the trial has run, under earlier leases too
        self.step, self.last_step = 0, 0
        self.reports, self.reported_after = 0, 0.0  # in this run, and its seconds until the last of them
        self.score: float | None = None
        self.set_up_seconds, self.stall_seconds, self.resized_at = 0.0, 0.05, clock()
        self.reversals = Reversals()
        self.is_exact = True  # until its leader says otherwise
        self.has_untracked_state = False
        self.started_at = self._asked_at = self._stepped_at = self._stopped_at = clock()
        self._ready_at: float | None = None  # when it reached its loop
        self._step_seconds: float | None = None  # on the sweep's least number of workers
        self._group: WorkerGroup | None = None
        self._load = self._highest_load = 0.0  # now, and since the last timing
        self._size = size_on(self.nodes)
        self._speeds = speeds
        self._clock = clock
        self._start: Start | None = None
        self._rung: dict[str, Any] | None = None  # at which the leader waits for a verdict
        self._pause_expected_by = self._suspend_after = self._stopped_seconds = 0.0
        self._is_halting = self._has_declined = self._must_end = self._skips_timing = False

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
    def steps_left(self) -> int:
        """A trial whose end is not known is taken to be half way."""
        if self.last_step and self.step <= self.last_step:
            return self.last_step - self.step
        return self.step or int(self.own_seconds / (self._step_seconds or math.inf))

    @property
    def own_seconds(self) -> float:
        """For which its present process has run."""
        return self.seconds - self._start.seconds if self._start else 0.0

    @property
    def params(self) -> dict[str, Any]:
        return self._start.launch.job.params if self._start else {}

    @property
    def has_had_loop(self) -> bool:
        return self._ready_at is not None

    @property
    def join_seconds(self) -> float:
        """Until a further worker is of use."""
        return _SPLIT_JOIN_SECONDS if self._group and self._group.is_splitting else self.set_up_seconds

    @property
    def length(self) -> Length | None:
        """None until it is in its loop and has been timed, and if its loop has no known end."""
        start, seconds = self._start, self._step_seconds
        if not start or self._ready_at is None or seconds is None or self.last_step < max(1, self.step):
            return None
        now = self._stopped_at if self.is_stopped else self._clock()
        unheard = 0 if self.ending else min(now - self._stepped_at, _PROGRESS_SECONDS)
        left = max(0, self.steps_left * seconds - unheard) if self.in_loop or self.ending else 0
        return Length(self._ready_at - self.started_at, self.last_step * seconds, left, self.params)

    @property
    def resizable(self) -> bool:
        return self.takes_followers and self._goes_on

    @property
    def pausable(self) -> bool:
        """Whether the allocator may pause it."""
        in_place = self.can_wait_in_place and self._clock() >= self._suspend_after and not self.blocked
        return self._goes_on and (in_place or self.is_restartable)

    @property
    def is_restartable(self) -> bool:
        """True if it has a checkpoint that loses nothing, and has run long enough to repay its set-up."""
        if not self.in_loop or self._ready_at is None or self.has_untracked_state or self._has_declined:
            return False
        return self._clock() - self._ready_at >= _SET_UPS_TO_REPAY * self.set_up_seconds

    @property
    def can_wait_in_place(self) -> bool:
        """Whether it may be suspended in place without a user's request."""
        return self._frees_worker_in_place and not self.has_own_timeouts

    @property
    def keeps_worker(self) -> bool:
        """A stopped process keeps its memory on a GPU, where another trial might then run out of it."""
        return bool(self.leader.size.gpus)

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
        is_held = self.awaits_verdict or (self.is_suspended and self._rung)
        return self.in_loop and not self.ending and not is_held

    @property
    def leaving(self) -> bool:
        """True if its slots are about to be free."""
        if self.ending or self.is_suspending or (self.awaits_verdict and self.can_wait_in_place):
            return True
        pausing = self.request is Request.PAUSE and self._clock() < self._pause_expected_by
        return pausing and (self.can_save or self._frees_worker_in_place)

    @property
    def seconds_since_asked(self) -> float:
        return self._clock() - self._asked_at

    @property
    def finished(self) -> bool:
        """True once it has ended and all its processes are gone."""
        return bool(self.ending) and not self.stopping

    @property
    def question(self) -> dict[str, Any] | None:
        """The result that Tune's scheduler is to answer, with `judge` or by a resize."""
        if self.ending:
            return None
        if self._rung or not self.prompt or not self.resizable:
            return self._rung
        return {"prompt": self.prompt.number, "budget": self.prompt.budget}

    def lasts(self, number: int) -> bool:
        """Whether Tune's trial for the lease of this number is still needed."""
        return number == self.number and not (self.finished or self.pruned or self.is_suspended)

    def start(self, start: Start, processes: Processes, least: int) -> None:
        self._start, self.trial_id, self.seconds = start, start.trial_id, start.seconds
        self.step, self.score, self.started_at = start.step, start.score, self._clock()
        self._group = WorkerGroup(start.launch.job, list(self.reservations), processes, least, self._clock)

    def ask(self, request: Request, reason: str, *, must_end: bool = False) -> None:
        """Pause or cancel the trial. With `must_end`, suspending it in place is no way to pause it."""
        self._must_end |= must_end
        if not self.ending and request.combined_with(self.request) is not self.request:
            self.request, self.reason, self._asked_at = request, reason, self._clock()
            self._pause_expected_by = self._asked_at + _PAUSING_SECONDS
            if request is Request.CANCEL or not self._start:
                self.end(Ended(Outcome.CANCELLED))
        is_resumable = self._start and self._start.launch.job.is_resumable
        if is_resumable and self.request is Request.PAUSE and not self._is_preempted:
            self.end(Ended(Outcome.PAUSED))
        self._review()

    def preempt(self, reason: str) -> None:
        """Pause the trial until its next turn. Its leader may take this back, by declining."""
        self.preempted = reason
        self.ask(Request.PAUSE, reason)

    def note_suspended(self) -> list[Reservation]:
        """For one that `has_just_stopped`, once SQL says so. Returns the reservation that it gives up."""
        self.is_suspended, self.request, self.preempted, self.prompt = True, Request.RUN, None, None
        freed = [] if self.keeps_worker else [self.reservations.pop(self.leader.id)]
        self.saved_slots, self.has_been_prompted = self.slots, False
        return freed

    def resume(self, number: int, workers: Sequence[Reservation], reason: str, cluster_slots: int) -> None:
        """Let a suspended trial go on. The first worker is its `leader`. To Tune, it is a new lease."""
        assert self._group is not None
        self.number, self.request, self.reason, self.is_suspended = number, Request.RUN, reason, False
        self.awaits_verdict = self._is_halting = False
        self.reservations = {each.id: each for each in workers}
        self._go_on([each.id for each in workers[1:]])
        self._size = size_on(self.nodes)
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

    def judge(self, rung: int, pruned: bool) -> None:
        """A verdict for a rung at which the leader does not wait is a repetition, and is ignored."""
        if self._rung and self._rung["rung"] == rung:
            self.records.append(Judged(rung, self._rung["value"], pruned))
            self._send_verdict(pruned)

    def answer(self, pruned: bool | None) -> None:
        """Give the leader its verdict at `at_rung`. Without one yet, it is suspended if it can be."""
        assert self.at_rung is not None
        assert self._group is not None
        if pruned is not None or self.at_rung.can_wait:
            self.at_rung, self.pruned, self.is_suspending = None, bool(pruned), pruned is None
            self._group.judge(self.pruned, waits=self.is_suspending)
        elif self.request is Request.PAUSE and not self._group.can_suspend:
            self.end(Ended(Outcome.PAUSED))  # the trials that it waits for may be paused too
        self.awaits_verdict = self.at_rung is not None
        self._review()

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

    def note_load(self, load: float, trials_have_changed: bool) -> None:
        """`load` is the fraction of the slots on the leader's node that other trials hold."""
        self._load, self._highest_load = load, max(load, self._highest_load)
        if trials_have_changed:
            self.reversals.note_other_trials(load)

    def pass_time(self, seconds: float) -> None:
        self.seconds += seconds if self.forked and not (self.blocked or self.ending or self.is_stopped) else 0
        if self._group:
            self._note(self._group.check_timeouts())
            self._review()

    @property
    def _goes_on(self) -> bool:
        is_stopping = self.ending or self.pruned or self.is_suspending or self.awaits_verdict
        return not is_stopping and self.request is Request.RUN

    @property
    def _is_preempted(self) -> bool:
        return self.request is Request.PAUSE and self.reason == self.preempted and not self._must_end

    @property
    def _frees_worker_in_place(self) -> bool:
        return bool(self._group and self._group.can_suspend and self.forked and not self.keeps_worker)

    def _review(self) -> None:
        """Take the next step towards a pause, or out of a suspension that is no longer wanted."""
        if not (group := self._group) or self.ending:
            return
        ends_itself = self.pruned or self.is_suspending
        pauses = self.request is Request.PAUSE
        is_to_wait = pauses or (self.awaits_verdict and self.can_wait_in_place)
        if group.phase is Phase.STOPPED:
            if ends_itself or (self._must_end and self.can_save) or not (is_to_wait or self.is_suspended):
                self._go_on(())
            else:
                group.drop_followers()
        elif group.phase is not Phase.RUNNING or ends_itself or not is_to_wait:
            return
        elif pauses and self.can_save and (self._is_halting or self._pauses_by_checkpoint()):
            if not self._is_halting:
                self._is_halting = True
                may_decline = self._is_preempted or (self._frees_worker_in_place and not self._must_end)
                group.halt(is_optional=may_decline)
        elif self._is_preempted and not self.can_wait_in_place:
            self.request, self.preempted = Request.RUN, None
        elif (
            group.can_suspend and self.forked and not self._must_end and self._clock() >= self._suspend_after
        ):
            is_overdue = not self._is_preempted and self._clock() > self._pause_expected_by
            group.suspend(is_optional=not self.awaits_verdict and not is_overdue)

    def _pauses_by_checkpoint(self) -> bool:
        if self._is_preempted:
            return self.is_restartable
        return self._must_end or not (self._has_declined and self._frees_worker_in_place)

    def _go_on(self, followers: Sequence[int]) -> None:
        assert self._group is not None
        now = self._clock()
        stopped, self.resized_at, self._skips_timing = now - self._stopped_at, now, True
        self._stopped_seconds += stopped
        self.started_at, self._stepped_at = self.started_at + stopped, self._stepped_at + stopped
        self._ready_at = None if self._ready_at is None else self._ready_at + stopped
        self._group.resume(followers)

    def _still_counts(self, event: Event) -> bool:
        """Of what the leader says after the ending. A resumable trial's checkpoint includes such reports."""
        assert self._start is not None
        assert self.ending is not None
        goes_on = self._start.launch.job.is_resumable and self.ending.outcome is Outcome.PAUSED
        is_report = isinstance(event, Reported | protocol.Summarized | protocol.Progress)
        return isinstance(event, protocol.Output | protocol.Stored) or (goes_on and is_report)

    def _note(self, record: Record | None) -> None:
        assert self._group is not None
        self.ending = self._group.ending
        if record and not isinstance(record, _NOT_RECORDED):
            self.records.append(record)
        match record:
            case protocol.Forked():
                self.forked = True
            case protocol.Splitting():
                self.takes_followers = True
            case protocol.Ready(address, set_up_seconds, last_step):
                self.takes_followers = self.takes_followers or bool(address)
                self.in_loop, self.last_step = True, last_step or 0
                self.set_up_seconds = max(0.0, set_up_seconds - self._stopped_seconds)
                self._ready_at = self._stepped_at = self._clock()
                self._update_step_seconds()
            case protocol.Timed() if self._skips_timing:  # one of its steps may include the suspension
                self._skips_timing = False
            case protocol.Timed(workers, seconds) if workers == len(self.nodes):
                self._note_timing(seconds)
            case protocol.Progress(step):
                self.step, self._stepped_at = step, self._clock()
            case protocol.BatchGrown(_, before, samples, _, last_step):
                self.last_step = last_step or 0
                self._speeds.scale_compute(self.trial_id or "", samples / before)
                self.reversals.note_change()
                self._update_step_seconds()
            case protocol.Inexact():
                self.is_exact = False
            case protocol.Suspect():
                self.has_untracked_state = True
            case protocol.Declined():
                self._is_halting, self._has_declined = False, True
            case protocol.Suspended():
                self.was_suspended, self._stopped_at = True, self._clock()
            case protocol.NotSuspended():
                self._suspend_after = self._clock() + _SUSPEND_AGAIN_SECONDS
                if self._is_preempted:  # the allocator chooses again
                    self.request, self.preempted = Request.RUN, None
            case protocol.LoopEnded():
                self.in_loop = self.takes_followers = self._is_halting = False
            case Resized():
                self._note_resize(record)
            case JoinFailed(_, limit):
                self.size_limit, self.resized_at = limit, self._clock()
            case protocol.AtRung():
                self.at_rung = record
            case Reported(rung=rung):
                self.reports, self.reported_after = self.reports + 1, self.own_seconds
                if rung is not None:
                    self._reach_rung(record, rung)

    def _note_timing(self, seconds: float) -> None:
        trial, size = self.trial_id or "", size_on(self.nodes)
        self._speeds.observe(trial, size, seconds, self._clock(), self._highest_load)
        self.reversals.note_timing(seconds)
        self._highest_load = self._load
        self._update_step_seconds()

    def _update_step_seconds(self) -> None:
        if curve := self._speeds.curve(self.trial_id or "", self._clock()):
            self._step_seconds = curve.seconds(Size(curve.min_workers))

    def _note_resize(self, resized: Resized) -> None:
        self.stall_seconds, self.resized_at = resized.stall_seconds, self._clock()
        before, self._size = self._size, Size(resized.workers, size_on(self.nodes[: resized.workers]).spread)
        curve = self._speeds.curve(self.trial_id or "", self._clock())
        self.reversals.note_resize(before, self._size, curve, self._highest_load)
        self._highest_load = self._load

    def _note_blocked(self, process: int, reason: str | None) -> None:
        if reason is None:
            self.blocked.pop(process, None)
        elif process not in self.stopping:
            self.records += [] if self.blocked else [protocol.Blocked(reason)]
            self.blocked.setdefault(process, reason)

    def _reach_rung(self, report: Reported, rung: int) -> None:
        start = self._start
        assert start is not None
        value, known = report.rung_value, start.verdicts.get(rung)
        if value is None:
            value = float(report.metrics[start.launch.job.metric or ""])
        if known and (known.value == value or self.repeats_report(report.index)):
            self._send_verdict(known.pruned)
            return
        if known:
            self.records.append(VerdictsOutdated(rung))
            start.verdicts.clear()
        self._rung = {"trial": start.trial_id, "rung": rung, "value": value, "outdates": bool(known)}

    def _send_verdict(self, pruned: bool) -> None:
        assert self._group is not None
        self._rung, self.pruned = None, pruned
        self._group.judge(pruned)
        self._review()
