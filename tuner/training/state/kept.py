"""Builds what a checkpoint file holds: the state to resume from, and the state that a user loads."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tuner.runtime.protocol import Job
from tuner.runtime.summaries import Summaries
from tuner.training.state.checkpoints import Snapshot, SnapshotCopy
from tuner.training.state.snapshots import Snapshots
from tuner.training.state.tracking import Tracked


class KeptStates:
    """Keeps the state at the best report, and that after the loop's last step."""

    def __init__(self, job: Job, tracked: Tracked, summaries: Summaries) -> None:
        self.loop: Snapshots | None = None  # while the step loop runs
        self._job, self._tracked, self._summaries = job, tracked, summaries
        self._best: SnapshotCopy | None = None
        self._last: Callable[[], Snapshot] | None = None

    def keep_best(self, step: int) -> None:
        shown = self._shown(step, with_frozen=False)
        for name, obj in self._tracked.stateful.items():
            if self.loop and self._job.methods.shard_optimizer and self._tracked.holds_optimizer(obj):
                del shown["state"][name]  # the leader has only its own part
        self._best = SnapshotCopy(shown | {"is_best": True})

    def keep_last(self, snapshot: Snapshot | None, *, may_change: bool, is_required: bool = False) -> None:
        """If only a fork would need it, a full temporary folder does not fail the trial."""
        if snapshot and may_change:
            with suppress(*(() if is_required else (OSError, RuntimeError))):
                self._last = partial(SnapshotCopy(snapshot).read, keeps_devices=True)
        elif snapshot:
            self._last = lambda: snapshot

    def resumed(self, checkpoint: Snapshot) -> Snapshot:
        """Take the best state from a checkpoint, and return the snapshot to go on from."""
        last: Snapshot = checkpoint.pop("last", checkpoint)
        self._best = SnapshotCopy(checkpoint) if checkpoint.get("is_best") else None
        return last

    def between_steps(self, snapshot: Snapshot) -> Snapshot:
        return best | {"last": snapshot} if (best := self._read_best()) else snapshot

    def at_end(self, step: int, *, with_frozen: bool) -> Snapshot:
        shown = self._read_best() or self._shown(step, with_frozen=with_frozen)
        return shown | ({"last": self._last()} if self._last else {})

    def _read_best(self) -> Snapshot | None:
        return self._best.read(keeps_devices=False) if self._best and self._summaries.ranked_by[1] else None

    def _shown(self, step: int, *, with_frozen: bool) -> Snapshot:
        shown = {"step": step, "params": self._job.params, "state": self._tracked.state_dicts()}
        return shown if with_frozen or not self.loop else self.loop.without_frozen(shown)
