"""All that a trial needs to go on from the end of a step: for a checkpoint, or for a worker that joins."""

from dataclasses import asdict
from typing import Any, Protocol

from tuner.errors import TrainingError
from tuner.reporting.reporter import Reporter
from tuner.runtime.launch import Job
from tuner.training.data.sampling import Position
from tuner.training.state.checkpoints import Snapshot
from tuner.training.state.inheriting import pbt_restore
from tuner.training.state.inheriting.schedules import Schedules
from tuner.training.state.object_graph.reachable import Reachable
from tuner.training.state.tracking import Tracked


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Snapshots:
    """Takes and restores snapshots. Create it as the loop begins, before any step has changed the state."""

    def __init__(
        self,
        job: Job,
        tracked: Tracked,
        reporter: Reporter,
        methods: Stateful,
        data: dict[str, int],
        reachable: Reachable,
    ) -> None:
        self._job = job
        self._tracked = tracked
        self._reporter = reporter
        self._methods = methods
        self.data, self.reachable = data, reachable
        self._found: tuple[dict[str, Any], str | None] | None = None
        self._set_up = pbt_restore.scalar_settings(tracked.state_dicts()) if job.leads and job.folder else {}
        self._loss_weights = {key: t.clone() for key, t in pbt_restore.loss_weights(tracked.modules).items()}
        self._schedules = Schedules(holder.owner for holder in reachable.holders.by_path.values())

    def obstacle(self, position: Position) -> str | None:
        """Return why a new process could not go on from here, if it could not."""
        return self._find(position)[1]

    def forget(self) -> None:
        """The user's code is about to run again, so what has been found no longer holds."""
        self._found = None

    def without_frozen(self, shown: Snapshot) -> Snapshot:
        """Leave out of its "state" the weights that every process sets up for itself."""
        return shown

    def take(self, position: Position) -> Snapshot:
        changes, obstacle = self._find(position)
        assert obstacle is None, obstacle
        return {
            "step": position.step,
            "params": self._job.params,
            "state": self._tracked.state_dicts(),
            "resume": {
                "position": asdict(position),
                "reporter": self._reporter.state_dict(),
                "details": self._tracked.extra_state(),
                "data": self.data,
                "set_up": self._set_up,
                "loss_weights": self._loss_weights,
                "schedules": self._schedules.lengths,
                "methods": self._methods.state_dict(),
                **changes,
            },
        }

    def check_same_data(self, hashes: dict[str, int]) -> None:
        """Raise unless this process's loader has these hashes, which are the leader's or a checkpoint's."""
        for name in sorted(self.data.keys() & hashes.keys()):
            if self.data[name] != hashes[name]:
                raise TrainingError(
                    f"the loader's {name} is not what it was when the trial began. The function runs again "
                    "in every worker that joins or resumes, and must build the same data each time: "
                    "seed private random generators from trial.seed, and sort file listings"
                )

    def restore(self, snapshot: Snapshot) -> Position:
        resume = snapshot["resume"]
        self.check_same_data(resume["data"])
        self.reachable.load_state_dict(resume)
        self._tracked.restore(snapshot["state"], resume["details"])
        self._reporter.load_state_dict(resume["reporter"])
        self._methods.load_state_dict(resume.get("methods", {}))
        return Position(**resume["position"])

    def inherit(self, snapshot: Snapshot) -> Position:
        """Restore another trial's state under this one's parameters."""
        resume = snapshot["resume"]
        snapshot["state"] = pbt_restore.adapt_state(snapshot["state"], resume["set_up"], self._set_up)
        for (name, key), initial in resume.get("loss_weights", {}).items():
            state = snapshot["state"][name]
            if key in state and state[key].equal(initial):  # training has not changed it
                state[key] = self._loss_weights.get((name, key), initial)
        if "set_up" in resume.get("attributes", {}):
            resume["attributes"]["is_inherited"] = True
        resume["reporter"]["reports"] = self._job.inherited_at
        if resume["data"] != self.data:
            position = Position(**resume["position"])
            if position.samples:  # another batch size has no batch that starts here
                resume["position"] = asdict(Position(position.step, position.epoch + 1))
            for measured in ("noise", "batch"):  # against the donor's batch size
                resume.get("methods", {}).pop(measured, None)
        resume["data"] = self.data
        try:
            with self._schedules.following_own(resume.get("schedules", [])):
                return self.restore(snapshot)
        except (RuntimeError, ValueError) as error:
            fix = "change" if self._job.is_fork else "name under `pbt.mutate`"
            raise TrainingError(
                "the state inherited from another trial does not fit the new parameters: "
                f"{fix} only those that may change in mid-training"
            ) from error

    def _find(self, position: Position) -> tuple[dict[str, Any], str | None]:
        self._found = self._found or (self.reachable.state_dict(), self._find_obstacle(position))
        return self._found

    def _find_obstacle(self, position: Position) -> str | None:
        return self.reachable.obstacle()
