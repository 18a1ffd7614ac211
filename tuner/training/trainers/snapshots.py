"""The snapshots of a Trainer's trial. They leave out the frozen weights, which each process sets up."""

import pickle
from collections.abc import Sequence
from typing import Any, Literal

from torch import nn
from torch.utils.data import DataLoader

from tuner.errors import TrainingError
from tuner.training.data.sampling import Position
from tuner.training.reproducibility import seeding
from tuner.training.state import hashes
from tuner.training.state.checkpoints import Snapshot
from tuner.training.state.schedules import Schedules
from tuner.training.state.snapshots import Snapshots
from tuner.training.trainers.adapter import Adapter
from tuner.training.trainers.loading import Loading
from tuner.training.trainers.pickling import not_built_again
from tuner.training.trainers.session import MODEL, Session
from tuner.training.trainers.variables import Variables
from tuner.training.trainers.weights import Weights

# "cut": the rest of its batches are left out. "over": the Trainer has also run the hooks of its end.
EpochStage = Literal["running", "cut", "over"]


class TrainerSnapshots(Snapshots):
    """Create it before the Trainer takes its first batch.

    Attributes:
        epoch: The Trainer's, in which its next batch is, unless the stage says otherwise.
        stage: Of that epoch.
        obstacle: Why no more snapshots can be taken, once `can_be_restored` has found that.
    """

    def __init__(
        self, session: Session, adapter: Adapter, variables: Variables, loading: Loading, epoch: int
    ) -> None:
        worker, holders, first = session.worker, variables.holders, adapter.loaders[0]
        data = (
            hashes.loader_fingerprint(first) | adapter.fingerprint() if isinstance(first, DataLoader) else {}
        )
        super().__init__(worker.job, worker.tracked, worker.reporter, worker.methods, data, variables)
        self._schedules = Schedules(holder.owner for holder in holders.by_path.values())
        self.epoch = epoch
        self.stage: EpochStage = "running"
        self._set_up_files = session.files()  # as the trial's first process found them
        self.obstacle: str | None = None
        self._session, self._adapter, self._variables, self._loading = session, adapter, variables, loading
        self._first_global_step = adapter.global_step()
        self._modules = {p: h.owner for p, h in holders.by_path.items() if isinstance(h.owner, nn.Module)}
        self._weights = Weights(worker.tracked.parameters(), holders.layers)
        for index, parameter in enumerate(self._weights.parameters):
            holders.name(index, parameter)

    def can_be_restored(self) -> bool:
        self.obstacle = self.obstacle or self._find_obstacle()
        return not self.obstacle

    def take(self, position: Position, lost: Sequence[str] = ()) -> Snapshot:
        weights, splitting = self._weights, self._session.worker.splitting
        snapshot = self._without(frozen := weights.as_set_up(), super().take(position, lost))
        gradients = {i: p.grad for i, p in enumerate(weights.parameters) if p.grad is not None}
        snapshot["resume"] |= {
            "progress": {
                "epoch": self.epoch,
                "stage": self.stage,
                "first_global_step": self._first_global_step,
            },
            "frozen": frozen,
            "trainable": [parameter.requires_grad for parameter in weights.parameters],
            "untracked": {i: weights.parameters[i].data for i in weights.untracked if i not in frozen},
            "buffers": weights.buffers.current(),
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
        for index, saved in resume["untracked"].items():
            weights.parameters[index].data.copy_(saved)
        for index, parameter in enumerate(weights.parameters):
            parameter.requires_grad = resume["trainable"][index]
            parameter.grad = resume["gradients"].get(index)
        weights.buffers.reset(resume["buffers"])
        self._loading.accept_changes()
        self._session.remove_files_except(resume["files"])
        seeding.set_states(resume.get("generators", {}))
        if (splitting := self._session.worker.splitting) and resume.get("splitting"):
            splitting.load_state_dict(resume["splitting"], self._modules)
        return position

    def inherit(self, snapshot: Snapshot) -> Position:
        """The files that this trial's own training has written go, since they are of a state that is gone."""
        resume, progress = snapshot["resume"], snapshot["resume"]["progress"]
        if progress["stage"] == "running" and resume["data"] != self._data and resume["loading"]["batches"]:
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
        self._session.note_older_checkpoint()

    def _find_obstacle(self) -> str | None:
        pruned = (path for path, _ in self.structure.pruned())
        if layer := next(pruned, None) or self.structure.changed_layer():
            return f"`{layer}` gains or loses a layer, a parameter or a hook during training"
        for name, _ in self._variables.unsaveable():
            return f"`{name}` changes during training, and cannot be pickled"
        try:
            pickle.dumps(self._loading.state_dict()["prefetched"])
        except Exception:  # an object's own `__reduce__` may raise anything
            return "its batches cannot be pickled"
        return self._loading.find_obstacle() or lasting_state(self._adapter, self._variables)

    def _without(self, frozen: dict[int, int], snapshot: Snapshot) -> Snapshot:
        indices = {id(self._weights.parameters[index]): index for index in frozen}
        named = self._adapter.model.state_dict(keep_vars=True)
        checksum = self._weights.checksum_for_any_device
        snapshot["frozen"] = {key: checksum(indices[id(p)]) for key, p in named.items() if id(p) in indices}
        for key in snapshot["frozen"]:
            del snapshot["state"][MODEL][key]
        return snapshot


def lasting_state(adapter: Adapter, variables: Variables) -> str | None:
    """Return what outlives an epoch and cannot be saved, if there is any such thing."""
    if any(getattr(each, "persistent_workers", False) for each in (*adapter.loaders, *adapter.other_data())):
        return "a loader has `persistent_workers`, whose state cannot be saved"
    return next((f"`{p}` is an iterator, which cannot be saved" for p in variables.holders.iterators), None)
