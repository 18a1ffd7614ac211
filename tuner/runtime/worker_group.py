"""Brings a trial's processes to the wanted size, and decides how the trial ended.

This is a state machine with no I/O of its own. The caller passes in the processes' events, and the
group acts through `Processes`. Each process has an id, which is never used twice.
"""

import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Protocol

from tuner.runtime.launch import Job
from tuner.runtime.protocol import (
    Called,
    Command,
    Declined,
    Ended,
    Event,
    Exited,
    Follow,
    Forked,
    Halt,
    Join,
    LoopEnded,
    NotSuspended,
    OtherTrials,
    Outcome,
    Output,
    Ready,
    Regroup,
    Regrouped,
    Resume,
    Resumed,
    Splitting,
    Suspend,
    Suspended,
    Verdict,
    Waiting,
)
from tuner.suggesting.frozen_trials import StoredTrial

# When a process loses contact with a peer, that peer has this long to report why it failed.
_AWAIT_CAUSE_SECONDS = 10.0

# A joiner's set-up may take this many times as long as the leader's did, plus the extra seconds.
_JOIN_SET_UPS, _JOIN_EXTRA_SECONDS = 4, 30.0

# The kernel sends these when memory runs out, and so do operators. Another try may succeed.
_EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM)

_RESUMES_TWICE = (
    "the service saves and restores a `trial.steps` loop itself: remove `resumable` from the sweep"
)


class Processes(Protocol):
    def start(self, process: int, job: Job) -> None: ...

    def send(self, process: int, command: Command) -> None: ...

    def stop(self, process: int) -> None:
        """Kill the process, if it was ever started. The group ignores its later events."""


class Phase(Enum):
    """Of the leader's processes, as they are suspended in place and go on."""

    RUNNING = auto()
    STOPPING = auto()
    STOPPED = auto()
    RESUMING = auto()


@dataclass(frozen=True)
class Cause:
    """Why a size was asked for. It is returned with the resize, since a later request may have another."""

    reason: str = ""
    tune_iteration: int | None = None
    decided_at: float = field(default_factory=time.monotonic, compare=False)


@dataclass(frozen=True)
class Resized:
    before: int
    workers: int
    step: int
    stall_seconds: float
    cause: Cause
    transport: str = "Gloo"


@dataclass(frozen=True)
class JoinFailed:
    """A process that the trial can do without has failed to join. The trial should not grow past `limit`.

    There is no limit if the joiner's worker was lost, which says nothing about the trial.
    """

    error: str
    limit: int | None


Record = Event | Resized | JoinFailed


class WorkerGroup:
    """The first of the processes is the leader, which is started at once.

    A joiner that fails or hangs is dropped if `least` processes remain. Without `least`, all are required.
    """

    def __init__(
        self,
        job: Job,
        wanted: Sequence[int],
        processes: Processes,
        least: int | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.ending: Ended | None = None  # once this is set, every process has been told to stop
        self.wanted = list(wanted)
        self.phase = Phase.RUNNING
        self._job = job
        self._processes = processes
        self.least = least
        self._clock = clock
        self._leader = wanted[0]
        self._held = set(wanted)  # not yet told to stop
        self._started = {self._leader}
        self._setting_up_since: dict[int, float] = {}
        self._ready: set[int] = set()
        self._members = [self._leader]
        self._forming: list[int] | None = None  # the next members, from `Regroup` until `Regrouped`
        self._newest: list[int] = []  # the joiners of the latest `Regroup`
        self._wanted_for = self._forming_for = Cause()
        self._reported_size = self._first_size = len(wanted)
        self._generation = 0
        self._leader_ready: Ready | None = None
        self._splitting: Splitting | None = None
        # The size and cause of each `Follow`, or None if it is outdated.
        self._unanswered: deque[tuple[int, Cause] | None] = deque()
        self._leaders_calls: dict[str, bytes] | None = None
        self._leader_waits = len(wanted) > 1  # for a command, before its next step
        self._size_is_final = False
        self._lost_contact: tuple[float, Ended] | None = None
        processes.start(self._leader, replace(job, waits_for_peers=self._leader_waits))

    def resize(self, wanted: Sequence[int], cause: Cause) -> None:
        """`wanted` is the start of the present list, followed by any new processes."""
        self._held.update(wanted)
        if not self._size_is_final:
            self.wanted, self._wanted_for = list(wanted), cause
        self._converge()

    def halt(self, *, is_optional: bool = False) -> None:
        """Have the leader save a checkpoint before its next step, and end."""
        self._fix_size()
        self._send(self._leader, Halt(is_optional))
        self._converge()

    @property
    def is_splitting(self) -> bool:
        return self._splitting is not None

    @property
    def has_peers(self) -> bool:
        """True if a follower has joined a `trial.steps` loop. One that is about to may yet be declined."""
        return not self.is_splitting and len(self._members) > 1

    @property
    def can_suspend(self) -> bool:
        """True if no follower holds a part of the trial's state."""
        return self.is_splitting or (self._members == [self._leader] and not self._forming)

    def suspend(self, *, is_optional: bool) -> None:
        """Have the leader stopped where it is. Until it runs again, the group does not change by itself."""
        assert self.can_suspend
        self.phase = Phase.STOPPING
        self._send(self._leader, Suspend(is_optional))

    def drop_followers(self) -> None:
        """While the leader is stopped. This is not recorded as a resize."""
        self.wanted, self._reported_size = [self._leader], 1
        self._converge()
        self._unanswered = deque(None for _ in self._unanswered)

    def resume(self, followers: Sequence[int] = ()) -> None:
        """Let the leader go on. These new processes join it as soon as they can."""
        self.phase, self._reported_size = Phase.RESUMING, self._reported_size + len(followers)
        self._send(self._leader, Resume())
        self.resize([*self.wanted, *followers], Cause())

    def judge(self, pruned: bool, *, waits: bool = False) -> None:
        self._send(self._leader, Verdict(pruned, waits))

    def show(self, trials: list[StoredTrial]) -> None:
        self._send(self._leader, OtherTrials(trials))

    def end(self, ending: Ended) -> None:
        """Stop all processes now. An earlier ending stays."""
        self.ending, self._size_is_final = self.ending or ending, True
        self._converge()

    def handle(self, process: int, event: Event) -> Record | None:
        """Take in one event. Returns what should be recorded for it, if anything."""
        if process not in self._held:
            return None
        leads = process == self._leader
        record: Record | None = event if leads else None
        match event:
            case Output(text) if not leads:
                record = Output(self._labelled(process, text))
            case Forked() if not leads:
                self._setting_up_since[process] = self._clock()
            case Ready() if leads and self._job.is_resumable:
                self.end(Ended(Outcome.FAILED, error=_RESUMES_TWICE))
            case Ready() if leads:
                self._leader_ready = event
                if self._splitting and event.address:
                    self._end_splitting()
            case Splitting():
                self._splitting = event
            case Called(calls):
                self._leaders_calls, record = calls, None
            case Ready():
                self._ready.add(process)
            case Regrouped() if self._unanswered:
                asked = self._unanswered.popleft()
                record = self._resized(*asked, event) if asked else None
            case Regrouped():
                assert self._forming is not None
                self._members, self._forming = self._forming, None
                record = self._resized(len(self._members), self._forming_for, event)
            case Suspended():
                self.phase = Phase.STOPPED
            case NotSuspended() | Resumed():
                self.phase = Phase.RUNNING
            case Declined(Halt()):
                self._size_is_final = False
            case Declined(_, reason):
                self._forming, self.wanted = None, self._members
                record = JoinFailed(reason, len(self._members))
            case Waiting():
                self._leader_waits = True
                return record  # the leader waits here until the caller resizes or pauses it
            case LoopEnded() if not (self._leader_ready and self._leader_ready.address):
                self._size_is_final = False  # a `Halt` has come too late, and another loop may follow
                self._end_splitting()
            case LoopEnded():
                self._members, self._forming = [self._leader], None
                self._fix_size()
            case Ended() | Exited() if self._splitting and not leads:
                record = self._handle_end(process, event)
            case Ended(Outcome.LOST):
                record = None
                # A process that is leaving may be cut off, which does the others no harm.
                if process in (self._forming or self._members):
                    self._lost_contact = self._lost_contact or (self._clock(), event)
            case Ended(outcome) if not leads and outcome is not Outcome.FAILED:
                pass  # a follower has done its part
            case Ended() | Exited():
                record = self._handle_end(process, event)
        self._converge()
        return record

    def check_timeouts(self) -> JoinFailed | None:
        """Call this regularly. Like `handle`, it returns what should be recorded."""
        now = self._clock()
        if self._lost_contact and now - self._lost_contact[0] > _AWAIT_CAUSE_SECONDS:
            self.end(self._lost_contact[1])
        leader = self._splitting or self._leader_ready
        if self.ending or not leader or not (self._splitting or self._can_spare(self.wanted)):
            return None
        took = leader.set_up_seconds
        allowed = _JOIN_SET_UPS * took + _JOIN_EXTRA_SECONDS
        for process in self.wanted:
            if process not in self._ready and now - self._setting_up_since.get(process, now) > allowed:
                error = f"its set-up took over {allowed:.0f} s, where the first worker's took {took:.1f} s"
                failed = self._handle_end(process, Ended(Outcome.FAILED, error=error))
                self._converge()
                return failed
        return None

    def _handle_end(self, process: int, event: Ended | Exited) -> JoinFailed | None:
        ending = _explain(event) if isinstance(event, Exited) else event
        if self._splitting and process != self._leader:
            return self._drop_follower(process, event)
        worker_was_lost = isinstance(event, Exited) and event.code is None
        group = self._forming or self._members
        in_set_up = process not in self._members and process not in group
        # A joiner reports no step until it has restored the leader's state.
        failed_to_restore = isinstance(event, Ended) and event.step is None
        joining = process in self._newest and (self._forming is not None or failed_to_restore)
        joining |= ending.could_not_connect
        if in_set_up and self._can_spare(self.wanted):
            size = max(len(group), self.least or 0)
            self.wanted = [each for each in self.wanted if each != process][:size]
            self._wanted_for = Cause("a joining worker failed")
        elif joining and (self._can_spare(group) or (ending.could_not_connect and not self._newest)):
            # The others are waiting for it, and cannot be called back. The trial resumes without it.
            size = max(len(group) - len(self._newest), self.least or 0)
            self.end(Ended(Outcome.LOST, error="a worker failed as it joined", excused=not worker_was_lost))
        else:
            self.end(ending)
            return None
        return JoinFailed(ending.error or "", None if worker_was_lost else size)

    def _drop_follower(self, process: int, event: Ended | Exited) -> JoinFailed | None:
        """The leader computes the shards of a follower that is gone, so the trial goes on."""
        ending, has_joined = _explain(event) if isinstance(event, Exited) else event, process in self._members
        self.wanted = [each for each in self.wanted if each != process]
        self._wanted_for = Cause(ending.error or "a worker has left")
        if ending.outcome is not Outcome.FAILED and (has_joined or not ending.error):
            return None
        # A joiner that is killed may lack memory, and the next would too.
        says_nothing_of_trial = (
            event.code is None if isinstance(event, Exited) else ending.outcome is Outcome.LOST
        )
        return JoinFailed(ending.error or "", None if says_nothing_of_trial else len(self.wanted))

    def _end_splitting(self) -> None:
        self._splitting, self._reported_size = None, 1
        self._unanswered = deque(None for _ in self._unanswered)  # the leader still answers
        self.wanted, self._members = [self._leader], [self._leader]

    def _resized(self, size: int, cause: Cause, event: Regrouped) -> Resized | None:
        before, self._reported_size = self._reported_size, size
        resized = Resized(before, size, event.step, event.stall_seconds, cause, event.transport)
        return None if size == before else resized

    def _can_spare(self, processes: list[int]) -> bool:
        return self.least is not None and len(processes) > self.least

    def _fix_size(self) -> None:
        self._size_is_final, self.wanted = True, self._forming or self._members

    def _send(self, process: int, command: Command) -> None:
        if process in self._held:
            self._processes.send(process, command)

    def _converge(self) -> None:
        if self._splitting and not self.ending:
            self._converge_split(self._splitting)
        needed = set() if self.ending else {*self._members, *(self._forming or ()), *self.wanted}
        for process in sorted(self._held - needed):
            self._held.remove(process)
            self._processes.stop(process)
        # Followers start only once the leader has reached its loop, so a function without one runs once.
        if self._size_is_final or (leader := self._leader_ready) is None or not leader.address:
            return
        if self.phase is not Phase.RUNNING or (self._leader_waits and len(self.wanted) < (self.least or 1)):
            return
        joiners = [process for process in self.wanted if process not in self._members]
        for process in joiners:
            if process not in self._started:
                self._started.add(process)
                self._processes.start(process, self._followers_job(process, leader))
        unchanged = self.wanted == self._members and not self._leader_waits
        if unchanged or self._forming or not self._ready.issuperset(joiners):
            return
        self._leader_waits = False
        self._generation += 1
        self._forming, self._forming_for, self._newest = self.wanted, self._wanted_for, joiners
        size = len(self._forming)
        for process in joiners:
            self._send(process, Join(self._generation, self._forming.index(process), size, leader.address))
        least = self.least or (self._first_size if self._generation == 1 else 1)
        is_required = len(self._members) < least
        self._send(self._leader, Regroup(self._generation, size - len(joiners), size, is_required))

    def _converge_split(self, splitting: Splitting) -> None:
        """Followers leave at once, whatever the leader is doing. Joiners come in together."""
        job = replace(self._job, leads=False, leaders_device=splitting.device, splitting=splitting)
        for process in sorted({*self.wanted} - self._started) if self.phase is Phase.RUNNING else ():
            self._started.add(process)
            self._processes.start(process, replace(job, process=process))
        all_are_ready = self._ready.issuperset(self.wanted[1:])
        members = [each for each in self.wanted if all_are_ready or each in self._members]
        if members != self._members or (self._leader_waits and all_are_ready):
            self._members, self._leader_waits = members, False
            self._unanswered.append((len(members), self._wanted_for))
            self._send(self._leader, Follow(tuple(members[1:])))

    def _followers_job(self, process: int, leader: Ready) -> Job:
        return replace(
            self._job,
            process=process,
            leads=False,
            leaders_data=leader.data,
            leaders_device=leader.device,
            leaders_calls=self._leaders_calls,
        )

    def _labelled(self, process: int, text: str) -> str:
        ranks = self._members if process in self._members else self.wanted
        label = f"[worker {ranks.index(process) + 1}] " if process in ranks else "[joining worker] "
        return "".join(label + line if line.strip() else line for line in text.splitlines(keepends=True))


def _explain(exited: Exited) -> Ended:
    if (code := exited.code) is None:
        return Ended(Outcome.LOST, error=exited.cause or "a worker was lost", excused=exited.excused)
    if code >= 0:
        return Ended(Outcome.FAILED, error=f"a worker's process exited with code {code}")
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    if -code in _EXTERNAL_SIGNALS:
        return Ended(
            Outcome.LOST, error=f"a worker's process was killed by {name}, perhaps for lack of memory"
        )
    return Ended(Outcome.FAILED, error=f"a worker's process crashed with {name}: its log may show where")
