"""The snapshots of a Trainer's trial. They leave out the frozen weights, which each process sets up."""

import pickle
from typing import Any, Literal

from torch.utils.data import DataLoader

from tuner.errors import TrainingError
from tuner.training.data.sampling import Position
from tuner.training.reproducibility import seeding
from tuner.training.state import hashes
from tuner.training.state.checkpoints import Snapshot
from tuner.training.state.object_graph.pickling import not_built_again
from tuner.training.state.object_graph.reachable import Reachable, restructured
from tuner.training.state.snapshots import Snapshots
from tuner.training.trainers.adapter import MODEL, Adapter
from tuner.training.trainers.loading import Loading
from tuner.training.trainers.session import Session

# "cut": the rest of its batches are left out. "over": the Trainer has also run the hooks of its end.
EpochStage = Literal["running", "cut", "over"]


class TrainerSnapshots(Snapshots):
    """Create it before the Trainer takes its first batch.

    Attributes:
        epoch: The Trainer's, in which its next batch is, unless the stage says otherwise.
        stage: Of that epoch.
        found_obstacle: Why no more snapshots can be taken, once `obstacle` has found that.
    """

    def __init__(
        self, session: Session, adapter: Adapter, reachable: Reachable, loading: Loading, epoch: int
    ) -> None:
        worker, first = session.worker, adapter.loaders[0]
        data = (
            hashes.loader_fingerprint(first) | adapter.fingerprint() if isinstance(first, DataLoader) else {}
        )
        super().__init__(worker.job, worker.tracked, worker.reporter, worker.methods, data, reachable)
        self.epoch = epoch
        self.found_obstacle: str | None = None
        self._session, self._adapter, self._loading = session, adapter, loading
        self.stage: EpochStage = "running"
        self._set_up_files = session.files()  # as the trial's first process found them
        self._first_global_step = adapter.global_step()
        self._modules, self._weights = reachable.holders.layers, reachable.weights

    def take(self, position: Position) -> Snapshot:
        weights, splitting = self._weights, self._session.worker.split_calls.training
        snapshot = super().take(position)
        snapshot = self._without(snapshot["resume"]["frozen"], snapshot)
        gradients = {i: p.grad for i, p in enumerate(weights.parameters) if p.grad is not None}
        snapshot["resume"] |= {
            "progress": {
                "epoch": self.epoch,
                "stage": self.stage,
                "first_global_step": self._first_global_step,
            },
            "gradients": gradients if self._adapter.keeps_gradients else {},
            "files": self._session.files(),
            "set_up_files": self._set_up_files,
            "loading": self._loading.state_dict(),
            "generators": dict(enumerate(seeding.states())),
            "splitting": splitting and splitting.state_dict({id(m): p for p, m in self._modules.items()}),
        }
        return snapshot

    def without_frozen(self, shown: Snapshot) -> Snapshot:
        return self._without(self._weights.as_set_up(), shown)

    def restore(self, snapshot: Snapshot) -> Position:
        resume, weights = snapshot["resume"], self._weights
        self._check_same_set_up(resume)
        self.epoch, self.stage = resume["progress"]["epoch"], resume["progress"].get("stage", "running")
        self._set_up_files = resume.get("set_up_files", resume["files"])
        if self.stage == "running":
            self._restore_loading(resume)
        state = self._adapter.model.state_dict()
        state.update(snapshot["state"][MODEL])
        snapshot["state"][MODEL] = state
        position = super().restore(snapshot)
        for index, parameter in enumerate(weights.parameters):
            parameter.grad = resume["gradients"].get(index)
        self._loading.accept_changes()
        self._session.remove_files_except(resume["files"])
        seeding.set_states(resume.get("generators", {}))
        if (splitting := self._session.worker.split_calls.training) and resume.get("splitting"):
            splitting.load_state_dict(resume["splitting"], self._modules)
        return position

    def inherit(self, snapshot: Snapshot) -> Position:
        """The files that this trial's own training has written go, since they are of a state that is gone."""
        resume, progress = snapshot["resume"], snapshot["resume"]["progress"]
        if progress["stage"] == "running" and resume["data"] != self.data and resume["loading"]["batches"]:
            progress["stage"] = "cut"  # another batch size has no batch that starts here
        resume["files"] = resume["set_up_files"]
        with self._adapter.taking_over():
            return super().inherit(snapshot)

    def _check_same_set_up(self, resume: dict[str, Any]) -> None:
        if resume["progress"]["first_global_step"] != self._first_global_step:
            raise TrainingError(
                "the script has resumed from a checkpoint outside the trial's folder, which it did not when "
                "the trial began. Remove that from it: the trial restores its own state"
            )
        if (index := self._weights.differing_from(resume["frozen"])) is not None:
            names = self._tracked.names()
            raise not_built_again(names[index] if index < len(names) else "a frozen parameter")
        self.check_same_data(resume["data"])

    def _restore_loading(self, resume: dict[str, Any]) -> None:
        self._adapter.set_epoch(self.epoch)
        if "loading" in resume:
            self._loading.replay(resume["loading"])
            return
        # Release 0.1.0 chose each batch itself, and saved no generators.
        progress = resume["progress"]
        seeding.seed_all(progress["seed"], "batch", progress["batches"])
        self._loading.pass_over(resume["attributes"]["changes"], progress["batches_in_epoch"])
        self._session.note_older_checkpoint(resume["position"]["step"])

    def _find_obstacle(self, position: Position) -> str | None:
        self.found_obstacle = self.found_obstacle or self.reachable.obstacle() or self._obstacle_of_trainer()
        return self.found_obstacle

    def _obstacle_of_trainer(self) -> str | None:
        for path, _ in self.reachable.structure.pruned():
            return restructured(path)
        try:
            pickle.dumps(self._loading.state_dict()["prefetched"])
        except Exception:  # an object's own `__reduce__` may raise anything
            return "its batches cannot be pickled"
        return self._loading.find_obstacle()

    def _without(self, frozen: dict[int, int], snapshot: Snapshot) -> Snapshot:
        indices = {id(self._weights.parameters[index]): index for index in frozen}
        named = self._adapter.model.state_dict(keep_vars=True)
        checksum = self._weights.checksum_for_any_device
        snapshot["frozen"] = {key: checksum(indices[id(p)]) for key, p in named.items() if id(p) in indices}
        for key in snapshot["frozen"]:
            del snapshot["state"][MODEL][key]
        return snapshot
