"""How far a lease's trial has come, and how long its set-up, its steps and its resizes take."""

import math
from collections.abc import Callable
from typing import Any

from tuner.allocation.lengths import Length
from tuner.allocation.model import Nodes, size_on
from tuner.allocation.reversals import Reversals
from tuner.allocation.speed import Size, Speeds
from tuner.runtime import protocol
from tuner.runtime.worker_group import JoinFailed, Resized

# A trial is paused by checkpoint, unasked, only after it has trained this many times as long as its set-up.
_SET_UPS_TO_REPAY = 5
# Workers send their progress at least this often. In between, a trial is taken to go on at its last speed.
_PROGRESS_SECONDS = 1.0


class Pace:
    """Time for which the trial was stopped in place counts towards none of these figures."""

    def __init__(self, speeds: Speeds, nodes: Callable[[], Nodes], clock: Callable[[], float]) -> None:
        """`nodes` returns those of the workers that the trial has or is about to have."""
        self.step, self.last_step = 0, 0
        self.set_up_seconds, self.stall_seconds = 0.0, 0.05
        self.reversals = Reversals()
        self.started_at = self.resized_at = self._stepped_at = self._stopped_at = clock()
        self._speeds, self._nodes, self._clock = speeds, nodes, clock
        self._trial_id = ""
        self._ready_at: float | None = None  # when it reached its loop
        self._step_seconds: float | None = None  # on the sweep's least number of workers
        self._load = self._highest_load = 0.0  # now, and since the last timing
        self._size = size_on(nodes())
        self._stopped_seconds = 0.0
        self._skips_timing = False

    @property
    def has_had_loop(self) -> bool:
        return self._ready_at is not None

    @property
    def has_repaid_set_up(self) -> bool:
        if self._ready_at is None:
            return False
        return self._clock() - self._ready_at >= _SET_UPS_TO_REPAY * self.set_up_seconds

    def steps_left(self, seconds_run: float) -> int:
        """A trial whose end is not known is taken to be half way."""
        if self.last_step and self.step <= self.last_step:
            return self.last_step - self.step
        return self.step or int(seconds_run / (self._step_seconds or math.inf))

    def length(
        self, params: dict[str, Any], *, in_loop: bool, is_stopped: bool, has_ended: bool
    ) -> Length | None:
        """None until it is in its loop and has been timed, and if its loop has no known end."""
        seconds = self._step_seconds
        if self._ready_at is None or seconds is None or self.last_step < max(1, self.step):
            return None
        now = self._stopped_at if is_stopped else self._clock()
        unheard = 0 if has_ended else min(now - self._stepped_at, _PROGRESS_SECONDS)
        left = max(0, (self.last_step - self.step) * seconds - unheard) if in_loop or has_ended else 0
        return Length(self._ready_at - self.started_at, self.last_step * seconds, left, params)

    def start(self, trial_id: str, step: int) -> None:
        self._trial_id, self.step, self.started_at = trial_id, step, self._clock()

    def go_on(self) -> None:
        """After the trial was stopped in place."""
        now = self._clock()
        stopped, self.resized_at, self._skips_timing = now - self._stopped_at, now, True
        self._stopped_seconds += stopped
        self.started_at, self._stepped_at = self.started_at + stopped, self._stepped_at + stopped
        self._ready_at = None if self._ready_at is None else self._ready_at + stopped

    def note_new_workers(self) -> None:
        """They were given to the trial as it resumed, which is no resize."""
        self._size = size_on(self._nodes())

    def note_load(self, load: float, trials_have_changed: bool) -> None:
        """`load` is the fraction of the slots on the leader's node that other trials hold."""
        self._load, self._highest_load = load, max(load, self._highest_load)
        if trials_have_changed:
            self.reversals.note_other_trials(load)

    def note(self, event: object) -> None:
        match event:
            case protocol.Ready(_, set_up_seconds, last_step):
                self.last_step = last_step or 0
                self.set_up_seconds = max(0.0, set_up_seconds - self._stopped_seconds)
                self._ready_at = self._stepped_at = self._clock()
                self._update_step_seconds()
            case protocol.Timed() if self._skips_timing:  # one of its steps may include the suspension
                self._skips_timing = False
            case protocol.Timed(workers, seconds) if workers == len(self._nodes()):
                self._note_timing(seconds)
            case protocol.Progress(step):
                self.step, self._stepped_at = step, self._clock()
            case protocol.BatchGrown(_, before, samples, _, last_step):
                self.last_step = last_step or 0
                self._speeds.scale_compute(self._trial_id, samples / before)
                self.reversals.note_change()
                self._update_step_seconds()
            case protocol.Suspended():
                self._stopped_at = self._clock()
            case Resized():
                self._note_resize(event)
            case JoinFailed():
                self.resized_at = self._clock()

    def _note_timing(self, seconds: float) -> None:
        size = size_on(self._nodes())
        self._speeds.observe(self._trial_id, size, seconds, self._clock(), self._highest_load)
        self.reversals.note_timing(seconds)
        self._highest_load = self._load
        self._update_step_seconds()

    def _update_step_seconds(self) -> None:
        if curve := self._speeds.curve(self._trial_id, self._clock()):
            self._step_seconds = curve.seconds(Size(curve.min_workers))

    def _note_resize(self, resized: Resized) -> None:
        self.stall_seconds, self.resized_at = resized.stall_seconds, self._clock()
        spread = size_on(self._nodes()[: resized.workers]).spread
        before, self._size = self._size, Size(resized.workers, spread)
        curve = self._speeds.curve(self._trial_id, self._clock())
        self.reversals.note_resize(before, self._size, curve, self._highest_load)
        self._highest_load = self._load
