"""What has been asked of a lease, and how it pauses: with a checkpoint, or by being suspended in place."""

from collections.abc import Callable

from tuner.runtime import protocol
from tuner.runtime.worker_group import WorkerGroup
from tuner.states import Request

# A pause needs the end of a step. After this long, the allocator stops counting on the trial's slots.
_PAUSING_SECONDS = 60
_SUSPEND_AGAIN_SECONDS = 0.25


class Pausing:
    def __init__(self, reason: str, keeps_worker: bool, clock: Callable[[], float]) -> None:
        self.request, self.reason = Request.RUN, reason
        self.preempted: str | None = None  # why the allocator has paused the trial
        # A stopped process keeps its memory on a GPU, where another trial might then run out of it.
        self.keeps_worker = keeps_worker
        self.has_own_timeouts = False  # of its program, so it is suspended in place only on request
        self.has_declined = False  # to save a checkpoint
        self.was_suspended = False
        self._clock = clock
        self._group: WorkerGroup | None = None  # once its leader has been forked
        self._asked_at = clock()
        self._expected_by = self._suspend_after = 0.0
        self._is_halting = self._must_end = False

    @property
    def is_preempted(self) -> bool:
        """True if only the allocator wants the pause, so the trial may take it back."""
        return self.request is Request.PAUSE and self.reason == self.preempted and not self._must_end

    @property
    def can_wait_in_place(self) -> bool:
        """Whether it may be suspended in place without a user's request."""
        return self._frees_worker_in_place and not self.has_own_timeouts

    @property
    def may_try_in_place(self) -> bool:
        return self.can_wait_in_place and self._clock() >= self._suspend_after

    @property
    def seconds_since_asked(self) -> float:
        return self._clock() - self._asked_at

    def is_imminent(self, can_save: bool) -> bool:
        """Whether a pause is about to free the trial's slots."""
        is_expected = self.request is Request.PAUSE and self._clock() < self._expected_by
        return is_expected and (can_save or self._frees_worker_in_place)

    def ask(self, request: Request, reason: str) -> bool:
        """Returns whether the request has replaced a weaker one."""
        if request.combined_with(self.request) is self.request:
            return False
        self.request, self.reason, self._asked_at = request, reason, self._clock()
        self._expected_by = self._asked_at + _PAUSING_SECONDS
        return True

    def require_end(self) -> None:
        """From now on, suspending the trial in place is no way to pause it."""
        self._must_end = True

    def withdraw(self) -> None:
        self.request, self.preempted = Request.RUN, None

    def resume(self, reason: str) -> None:
        self.request, self.reason, self._is_halting = Request.RUN, reason, False

    def note(self, event: object, group: WorkerGroup) -> None:
        match event:
            case protocol.Forked():
                self._group = group
            case protocol.Declined(protocol.Halt()):
                self._is_halting, self.has_declined = False, True
            case protocol.LoopEnded():
                self._is_halting = False
            case protocol.Suspended():
                self.was_suspended = True
            case protocol.NotSuspended():
                self._suspend_after = self._clock() + _SUSPEND_AGAIN_SECONDS
                if self.is_preempted:  # the allocator chooses again
                    self.withdraw()

    def is_wanted(self, awaits_verdict: bool) -> bool:
        return self.request is Request.PAUSE or (awaits_verdict and self.can_wait_in_place)

    def needs_checkpoint(self, can_save: bool, is_suspended: bool) -> bool:
        """Whether a trial that is stopped in place must go on, to save one.

        One that a user pauses may turn out to have begun its loop just before it was stopped.
        """
        is_asked = self.request is Request.PAUSE and not (self.is_preempted or is_suspended)
        return can_save and (self._must_end or (is_asked and not self.has_declined))

    def advance(
        self, group: WorkerGroup, *, can_save: bool, is_restartable: bool, awaits_verdict: bool
    ) -> None:
        """Take the next step towards the pause of a running group."""
        if self.request is Request.PAUSE and can_save and (self._is_halting or self._halts(is_restartable)):
            if not self._is_halting:
                self._is_halting = True
                may_decline = self.is_preempted or not (group.has_peers or self._must_end)
                group.halt(is_optional=may_decline)
        elif self.is_preempted and not self.can_wait_in_place:
            self.withdraw()
        elif self._can_suspend and not self._must_end and self._clock() >= self._suspend_after:
            is_overdue = not self.is_preempted and self._clock() > self._expected_by
            group.suspend(is_optional=not awaits_verdict and not is_overdue)

    @property
    def _can_suspend(self) -> bool:
        return bool(self._group and self._group.can_suspend)

    @property
    def _frees_worker_in_place(self) -> bool:
        return self._can_suspend and not self.keeps_worker

    def _halts(self, is_restartable: bool) -> bool:
        """Whether it pauses with a checkpoint, if it can save one."""
        if self.is_preempted:
            return is_restartable
        return self._must_end or not (self.has_declined and self._can_suspend)
