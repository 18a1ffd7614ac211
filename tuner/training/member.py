"""This process as one of a trial's workers: joining, resizing, pausing and ending, all between steps."""

import time
from dataclasses import asdict
from typing import Any, NoReturn

from tuner.errors import TrainingError
from tuner.training import files, inheriting
from tuner.training.checkpoints import FINAL, Checkpoints, Snapshot
from tuner.training.group import Group
from tuner.training.link import Link
from tuner.training.meeting import MeetingPoint
from tuner.training.order import Position
from tuner.training.protocol import (
    Ended,
    Halt,
    Job,
    Join,
    LoopEnded,
    Order,
    Outcome,
    Ready,
    Regroup,
    Regrouped,
    Saved,
    Waiting,
)
from tuner.training.reporting import Reporter
from tuner.training.stopwatch import Stopwatch
from tuner.training.tracing import Tracer
from tuner.training.tracking import Tracked

_STEPS_BETWEEN_CHECKS = 64


class Interrupted(BaseException):
    """Unwinds the user's function when this worker's part is over. `except Exception` lets it through."""


class Member:
    def __init__(self, job: Job, link: Link) -> None:
        self.job = job
        self.tracked = Tracked()
        self.reporter = Reporter(job, link)
        self.group = Group()
        self.position = Position()
        self.ending: Ended | None = None
        self._link = link
        self._checkpoints = Checkpoints(job.folder)
        self._data: dict[str, int] | None = None
        self._meeting_point: MeetingPoint | None = None
        self._stalled_since: float | None = None
        self._left: Group | None = None
        self._born = time.perf_counter()
        self._stopwatch = Stopwatch(1)
        self._set_up: inheriting.Settings = {}
        self.tracer: Tracer | None = None

    def enter_loop(self, data: dict[str, int], last_step: int | None) -> None:
        """Take up the trial where it stands: from its checkpoint, or from the leader."""
        self.tracked.freeze()
        self._data = data
        if self.job.leads:
            if self.job.generations:
                self._set_up = inheriting.settings_in(self.tracked.contents())
            if self.job.checkpoint:
                restore = self._restore if self.job.inherited_at is None else self._inherit
                restore(self._checkpoints.load(self.job.checkpoint))
            if self.job.folder:  # a local run has no peers, and opens no port
                self._meeting_point = MeetingPoint.host(self.job.host)
            self._link.count(self.position.step)
            address = self._meeting_point.address if self._meeting_point else None
            self._link.tell(Ready(address, time.perf_counter() - self._born, last_step))
            self._obey(self._link.order(wait=self.job.waits_for_peers))
            return
        self._link.tell(Ready())
        join = self._link.order(wait=True)
        assert isinstance(join, Join)
        self._meeting_point = MeetingPoint(join.address)
        self.group = self._meeting_point.form(join.generation, join.rank, join.size, self.job)
        self._restore(self.group.broadcast("joining", None))

    def step_begins(self) -> None:
        """The batch is loaded, so whatever a resize cost has been paid."""
        if self._stalled_since is not None:
            self._link.tell(Regrouped(self.position.step, time.perf_counter() - self._stalled_since))
            self._stalled_since = None

    def step_ended(self, position: Position, *, last: bool) -> None:
        self.position = position
        self._link.count(position.step)
        if self.tracer:
            self._link.tell(self.tracer.trace(position.step))
        if self.job.leads and (timed := self._stopwatch.lap()):
            self._link.tell(timed)
        order = self._next_order(last) if self.job.leads else None
        order = self.group.broadcast(f"the end of step {position.step - 1}", order)
        began = time.perf_counter()
        if order or last or position.step % _STEPS_BETWEEN_CHECKS == 0:
            self._check_workers_agree()
        self._obey(order, began)
        if last and not self.job.leads:
            self._stop(Ended(Outcome.COMPLETED))
        due = self.job.leads and self._checkpoints.due and not (last or order)
        if due and (checkpoint := self._checkpoints.save(self._snapshot())):
            self._link.tell(Saved(checkpoint))

    def leave_loop(self) -> None:
        """Code after the loop runs on the leader alone, also after a `break`."""
        if self.ending or self.group.broken:
            return
        if self.job.leads:
            self._link.tell(LoopEnded())
        elif self.group.size > 1:
            # If the leader leaves too, this process is ended here. If it goes on, then this worker
            # left alone, probably by an exception, which must be allowed to surface.
            self.group.await_leader()
        # The old group stays open: a follower that saw it close would run on into the user's code.
        self._left, self.group = self.group, Group()

    def save_file(self, name: str, value: Any) -> None:
        files.check_name(name)
        # Set-up that runs again must not replace what the loop has saved under the same name since.
        repeats_set_up = self.job.checkpoint and self._data is None
        if self.job.leads and not repeats_set_up:
            with self._link.file(name) as file:
                files.write(file, name, value)

    def stop_if_pruned(self) -> None:
        if self.reporter.pruned:
            self._stop(self.conclude())

    def conclude(self) -> Ended:
        """Take the final checkpoint and digest."""
        if not self.job.leads:
            raise TrainingError(
                "one worker left the step loop while the others went on. `break` only on values that all "
                "share, such as step.loss or an evaluation, and never on the clock"
            )
        self.reporter.check_metric_was_reported()
        contents = self.tracked.contents()
        final = {"step": self.position.step, "params": self.job.params, "state": contents}
        return Ended(
            Outcome.PRUNED if self.reporter.pruned else Outcome.COMPLETED,
            self.position.step,
            self._checkpoints.save(final, FINAL) if contents else None,
            self.tracked.digest(),
        )

    def _next_order(self, last: bool) -> Order | None:
        if self.reporter.pruned:
            return Halt()
        if last:
            return None
        if self.reporter.generation:
            return Halt()
        waits = self.position.step in self.job.waits_at
        if waits:
            self._link.tell(Waiting(self.position.step))
        return self._link.order(wait=waits)

    def _obey(self, order: Order | None, began: float | None = None) -> None:
        if isinstance(order, Regroup):
            if self.job.leads:
                self._stalled_since = began or time.perf_counter()
            self._regroup(order)
        elif isinstance(order, Halt):
            self.stop_if_pruned()
            generation = None
            if began:  # one that set-up has reached ends after the first step, wherever a pause falls
                generation, self.reporter.generation = self.reporter.generation, None
            checkpoint = self._checkpoints.save(self._snapshot()) if self.job.leads else None
            self._stop(Ended(Outcome.PAUSED, self.position.step, checkpoint, generation=generation))

    def _regroup(self, order: Regroup) -> None:
        if self.group.rank >= order.keep:
            self._stop(Ended(Outcome.COMPLETED))
        assert self._meeting_point is not None
        # The old group closes only once the new one stands, so no peer is cut off in mid-message.
        self.group = self._meeting_point.form(order.generation, self.group.rank, order.size, self.job)
        self._stopwatch = Stopwatch(order.size)
        if self.job.leads and order.size > order.keep:
            self.group.broadcast("joining", self._snapshot(), to=range(order.keep, order.size))

    def _stop(self, ending: Ended) -> NoReturn:
        self.ending = ending
        raise Interrupted

    def _check_workers_agree(self) -> None:
        if self.group.size == 1:
            return
        ours = self.tracked.checksums()
        for theirs in self.group.all_gather(f"the check after step {self.position.step - 1}", ours):
            if name := next((name for name in ours if ours[name] != theirs.get(name)), None):
                raise TrainingError(
                    f"by step {self.position.step} the workers' copies of {name} differ. Updates depend on "
                    "something that is not tracked, such as a scheduler, a counter or a private random "
                    "generator, or on a variable left over from the shard loop"
                )

    def _snapshot(self) -> Snapshot:
        return {
            "step": self.position.step,
            "params": self.job.params,
            "state": self.tracked.contents(),
            "resume": {
                "position": asdict(self.position),
                "reporter": self.reporter.state_dict(),
                "details": self.tracked.details(),
                "data": self._data,
                "set_up": self._set_up,
            },
        }

    def _inherit(self, snapshot: Snapshot) -> None:
        resume = snapshot["resume"]
        snapshot["state"] = inheriting.adapted(snapshot["state"], resume["set_up"], self._set_up)
        resume["reporter"]["reports"] = self.job.inherited_at
        position = Position(**resume["position"])
        if (
            resume["data"] != self._data and position.samples
        ):  # another batch size has no batch that starts here
            resume["position"] = asdict(Position(position.step, position.epoch + 1))
        resume["data"] = self._data
        try:
            self._restore(snapshot)
        except (RuntimeError, ValueError) as error:
            raise TrainingError(
                "the state inherited from another trial does not fit the new parameters: "
                "name under `pbt.mutate` only those that may change in mid-training"
            ) from error

    def _restore(self, snapshot: Snapshot) -> None:
        resume = snapshot["resume"]
        assert self._data is not None
        for name in sorted(self._data.keys() & resume["data"].keys()):
            if self._data[name] != resume["data"][name]:
                raise TrainingError(
                    f"the loader's {name} is not what it was when the trial began. The function runs again "
                    "in every worker that joins or resumes, and must build the same data each time: "
                    "seed private random generators from trial.seed, and sort file listings"
                )
        self.tracked.restore(snapshot["state"], resume["details"])
        self.position = Position(**resume["position"])
        self.reporter.load_state_dict(resume["reporter"])
