"""The snapshots of a Trainer's trial. They leave out the frozen weights, which each process sets up."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from tuner.errors import TrainingError
from tuner.training.data.sampling import Position
from tuner.training.state.checkpoints import Snapshot
from tuner.training.state.snapshots import Snapshots
from tuner.training.state.structure import Structure
from tuner.training.trainers.pickling import not_built_again
from tuner.training.trainers.session import MODEL, Session
from tuner.training.trainers.variables import Variables
from tuner.training.trainers.weights import Update, Weights


@dataclass
class Progress:
    """Where the next batch is. A step of the Trainer may take several batches."""

    seed: int
    epoch: int  # the Trainer's
    first_global_step: int
    batches: int = 0  # of the whole loop
    batches_in_epoch: int = 0
    samples_in_epoch: int = 0

    @property
    def position(self) -> Position:
        return Position(self.batches, self.epoch, self.samples_in_epoch)


class _FixedStructure(Structure):
    """A Trainer's followers and checkpoints get no pruning masks."""

    def can_be_loaded(self) -> bool:
        return not self.pruned() and super().can_be_loaded()

    def changed_layer(self) -> str | None:
        return next((path for path, _ in self.pruned()), None) or super().changed_layer()


class TrainerSnapshots(Snapshots):
    can_be_forked = False  # they hold the Trainer's own settings, which would replace a fork's

    def __init__(
        self,
        session: Session,
        data: dict[str, int],
        variables: Variables,
        weights: Weights,
        progress: Progress,
        keeps_gradients: bool,
    ) -> None:
        worker = session.worker
        structure = _FixedStructure(worker.tracked)
        super().__init__(
            worker.job, worker.tracked, worker.reporter, worker.methods, data, variables, structure
        )
        self._session, self._variables, self._weights = session, variables, weights
        self._progress, self._keeps_gradients = progress, keeps_gradients
        self._model = worker.tracked.modules[MODEL]

    def take(self, position: Position, lost: Sequence[str] = ()) -> Snapshot:
        weights = self._weights
        snapshot = self._without(frozen := weights.as_set_up(), self._take(position, lost, frozen))
        gradients = {i: p.grad for i, p in enumerate(weights.parameters) if p.grad is not None}
        snapshot["resume"] |= {
            "untracked": {i: weights.parameters[i].data for i in weights.untracked if i not in frozen},
            "buffers": weights.buffers.current(),
            "gradients": gradients if self._keeps_gradients else {},
            "files": self._session.files(),
        }
        return snapshot

    def without_frozen(self, shown: Snapshot) -> Snapshot:
        return self._without(self._weights.as_set_up(), shown)

    def for_joiner(self, position: Position) -> Snapshot:
        """A follower never steps an optimizer, and gets the weights with its first batch."""
        snapshot = self._take(position, (), self._weights.note_joiners())
        snapshot["state"][MODEL] = {}
        for name in self._session.optimizer_names:
            snapshot["state"][name] = snapshot["state"][name] | {"state": {}}
        self._variables.accept_recent()
        return snapshot

    def restore(self, snapshot: Snapshot) -> Position:
        resume, weights = snapshot["resume"], self._weights
        if resume["progress"]["first_global_step"] != self._progress.first_global_step:
            raise TrainingError(
                "the script has resumed from a checkpoint outside the trial's folder, which it did not when "
                "the trial began. Remove that from it: the trial restores its own state"
            )
        if (index := weights.differing_from(resume["frozen"])) is not None:
            names = self._tracked.names()
            raise not_built_again(names[index] if index < len(names) else "a frozen parameter")
        state = self._model.state_dict()
        state.update(snapshot["state"][MODEL])
        snapshot["state"][MODEL] = state
        position = super().restore(snapshot)
        vars(self._progress).update(resume["progress"])
        if self._job.leads:
            weights.apply(Update(resume["untracked"], resume["trainable"]))
            weights.buffers.reset(resume["buffers"])
            weights.take_gradients()
            weights.add_gradients(resume["gradients"])
            self._session.remove_files_except(resume["files"])
        return position

    def _take(self, position: Position, lost: Sequence[str], frozen: dict[int, int]) -> Snapshot:
        snapshot = super().take(position, lost)
        trainable = [parameter.requires_grad for parameter in self._weights.parameters]
        snapshot["resume"] |= {"frozen": frozen, "trainable": trainable, "progress": asdict(self._progress)}
        return snapshot

    def _without(self, frozen: dict[int, int], snapshot: Snapshot) -> Snapshot:
        indices = {id(self._weights.parameters[index]): index for index in frozen}
        named, checksum = self._model.state_dict(keep_vars=True), self._weights.checksum_for_any_device
        snapshot["frozen"] = {key: checksum(indices[id(p)]) for key, p in named.items() if id(p) in indices}
        for key in snapshot["frozen"]:
            del snapshot["state"][MODEL][key]
        return snapshot
