"""Builds what a checkpoint file holds: the state to resume from, and the state that a user loads."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tuner.reporting.summaries import Summaries
from tuner.runtime.launch import Job
from tuner.training.state.checkpoints import Snapshot, SnapshotCopy
from tuner.training.state.snapshots import Snapshots
from tuner.training.state.tracking import Tracked

_Best = tuple[SnapshotCopy, int]  # the state at the best report, and that report's step


class KeptStates:
    """Keeps the state at the best report, and that after the loop's last step."""

    def __init__(self, job: Job, tracked: Tracked, summaries: Summaries) -> None:
        self.loop: Snapshots | None = None  # while the step loop runs
        self._job, self._tracked, self._summaries = job, tracked, summaries
        self._best: _Best | None = None
        self._best_at_last_step: _Best | None = None
        self._evaluated: SnapshotCopy | None = None
        self._last: Callable[[], Snapshot] | None = None

    def note_evaluation(self, is_unreported: bool) -> None:
        """A Trainer's evaluation has begun, or has been reported.

        A callback may put other weights into the model, such as averaged ones, and take them out again before
        the metric is known. So the state is copied first, in case it turns out to be the best.
        """
        may_be_best = is_unreported and self._job.leads and self._job.folder and self._summaries.ranked_by[1]
        self._evaluated = self._copy_as_best() if may_be_best else None

    def keep_best(self, step: int) -> None:
        self._best = self._evaluated or self._copy_as_best(), step

    def keep_last(self, snapshot: Snapshot | None, *, may_change: bool, is_required: bool = False) -> None:
        """If only a fork would need it, a full temporary folder does not fail the trial."""
        self._best_at_last_step = self._best
        if snapshot and may_change:
            with suppress(*(() if is_required else (OSError, RuntimeError))):
                self._last = partial(SnapshotCopy(snapshot).read, keeps_devices=True)
        elif snapshot:
            self._last = lambda: snapshot

    def resumed(self, checkpoint: Snapshot) -> Snapshot:
        """Take the best state from a checkpoint, and return the snapshot to go on from."""
        last: Snapshot = checkpoint.pop("last", checkpoint)
        best = last.pop("best", checkpoint)
        self._best = (SnapshotCopy(best), best["step"]) if best.get("is_best") else None
        return last

    def between_steps(self, snapshot: Snapshot) -> Snapshot:
        return best | {"last": snapshot} if (best := self._read(self._best)) else snapshot

    def at_end(self, step: int, *, with_frozen: bool) -> Snapshot:
        shown = self._read(self._best) or self._shown(step, with_frozen=with_frozen)
        if self._summaries.ranked_by[1] and self._job.earlier_reports and not self._best:
            shown["state"] = {}  # an earlier process of this resumable program had the best weights
        if not self._last:
            return shown
        if self._best is self._best_at_last_step:
            return shown | {"last": self._last()}
        # The best report has come after the loop, and a fork does not take it over.
        return shown | {"last": self._last() | {"best": self._read(self._best_at_last_step) or {}}}

    def _copy_as_best(self) -> SnapshotCopy:
        shown = self._shown(0, with_frozen=False)
        for name, obj in self._tracked.stateful.items():
            if self.loop and self._job.methods.shard_optimizer and self._tracked.holds_optimizer(obj):
                del shown["state"][name]  # the leader has only its own part
        return SnapshotCopy(shown | {"is_best": True})

    def _read(self, best: _Best | None) -> Snapshot | None:
        if not best or not self._summaries.ranked_by[1]:
            return None
        return best[0].read(keeps_devices=False) | {"step": best[1]}

    def _shown(self, step: int, *, with_frozen: bool) -> Snapshot:
        shown = {"step": step, "params": self._job.params, "state": self._tracked.state_dicts()}
        return shown if with_frozen or not self.loop else self.loop.without_frozen(shown)
