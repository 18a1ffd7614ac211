"""All that a trial needs to go on from the end of a step: for a checkpoint, or for a worker that joins."""

from collections.abc import Sequence
from dataclasses import asdict

from tuner.errors import TrainingError
from tuner.reporting.reporter import Reporter
from tuner.runtime.protocol import Job
from tuner.training.data.sampling import Position
from tuner.training.state import pbt_restore
from tuner.training.state.attributes import KeptAttributes
from tuner.training.state.checkpoints import Snapshot
from tuner.training.state.schedules import Schedules
from tuner.training.state.structure import Structure
from tuner.training.state.tracking import Tracked
from tuner.training.strategies.selection import Strategies


class Snapshots:
    """Takes and restores snapshots. Create it as the loop begins, before any step has changed the state."""

    def __init__(
        self,
        job: Job,
        tracked: Tracked,
        reporter: Reporter,
        methods: Strategies,
        data: dict[str, int],
        attributes: KeptAttributes,
    ) -> None:
        self._job = job
        self._tracked = tracked
        self._reporter = reporter
        self._methods = methods
        self._data = data
        self.attributes, self.structure = attributes, Structure(tracked)
        self._set_up = pbt_restore.scalar_settings(tracked.state_dicts()) if job.leads and job.folder else {}
        self._schedules = Schedules(tracked.stateful.values())

    def can_be_restored(self) -> bool:
        """Return whether a new process could go on from a snapshot that is taken now."""
        return self.structure.can_be_loaded()

    def without_frozen(self, shown: Snapshot) -> Snapshot:
        """Leave out of its "state" the weights that every process sets up for itself."""
        return shown

    def take(self, position: Position, lost: Sequence[str] = ()) -> Snapshot:
        """`lost` names the untracked state that the snapshot lacks."""
        return {
            "step": position.step,
            "params": self._job.params,
            "state": self._tracked.state_dicts(),
            "resume": {
                "position": asdict(position),
                "reporter": self._reporter.state_dict(),
                "details": self._tracked.extra_state(),
                "attributes": self.attributes.state_dict(),
                "pruned": self.structure.pruned(),
                "lost": list(lost),
                "data": self._data,
                "set_up": self._set_up,
                "schedules": self._schedules.lengths,
                "methods": self._methods.state_dict(),
            },
        }

    def check_same_data(self, hashes: dict[str, int]) -> None:
        """Raise unless this process's loader has these hashes, which are the leader's or a checkpoint's."""
        for name in sorted(self._data.keys() & hashes.keys()):
            if self._data[name] != hashes[name]:
                raise TrainingError(
                    f"the loader's {name} is not what it was when the trial began. The function runs again "
                    "in every worker that joins or resumes, and must build the same data each time: "
                    "seed private random generators from trial.seed, and sort file listings"
                )

    def restore(self, snapshot: Snapshot) -> Position:
        resume = snapshot["resume"]
        self.check_same_data(resume["data"])
        self.structure.prune(resume.get("pruned", ()))
        self._tracked.add_groups(resume["details"])
        self.attributes.load_state_dict(resume.get("attributes", {}))
        self._tracked.restore(snapshot["state"], resume["details"])
        self._reporter.load_state_dict(resume["reporter"])
        self._methods.load_state_dict(resume.get("methods", {}))
        return Position(**resume["position"])

    def inherit(self, snapshot: Snapshot) -> Position:
        """Restore another trial's state under this one's parameters."""
        resume = snapshot["resume"]
        snapshot["state"] = pbt_restore.adapt_state(snapshot["state"], resume["set_up"], self._set_up)
        resume["reporter"]["reports"] = self._job.inherited_at
        if resume["data"] != self._data:
            position = Position(**resume["position"])
            if position.samples:  # another batch size has no batch that starts here
                resume["position"] = asdict(Position(position.step, position.epoch + 1))
            for measured in ("noise", "batch"):  # against the donor's batch size
                resume.get("methods", {}).pop(measured, None)
        resume["data"] = self._data
        try:
            with self._schedules.following_own(resume.get("schedules", [])):
                return self.restore(snapshot)
        except (RuntimeError, ValueError) as error:
            fix = "change" if self._job.is_fork else "name under `pbt.mutate`"
            raise TrainingError(
                "the state inherited from another trial does not fit the new parameters: "
                f"{fix} only those that may change in mid-training"
            ) from error
