"""The parameters and buffers of every module that a Trainer can reach, and which of them followers lack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from tuner.training import tensor_lists
from tuner.training.state import buffers, hashes
from tuner.training.state.buffers import Buffers

Gradients = dict[int, Tensor]  # by the index of the parameter


@dataclass(frozen=True)
class Update:
    parameters: dict[int, Tensor]
    trainable: list[bool]


class Weights:
    def __init__(self, tracked: Sequence[Tensor], layers: Sequence[nn.Module]) -> None:
        in_layers = (p for layer in layers for p in layer._parameters.values() if p is not None)
        self.parameters = list(dict.fromkeys([*tracked, *in_layers]))
        self.untracked = range(len(tracked), len(self.parameters))
        self.buffers = Buffers(layers)
        frozen = [i for i, p in enumerate(self.parameters) if not p.requires_grad or i in self.untracked]
        self._initial = self.checksums(frozen)
        self._sent = self._initial  # the checksum of what every follower has
        self._for_any_device: dict[int, int] = {}
        self._sent_buffers: buffers.Values = {}
        self._copies = 0

    def checksums(self, indices: Sequence[int]) -> dict[int, int]:
        return dict(zip(indices, hashes.on_device([self.parameters[i] for i in indices]), strict=True))

    def as_set_up(self) -> dict[int, int]:
        """Return the checksum of each frozen parameter that is still as the set-up has made it."""
        now = self.checksums(list(self._initial))
        return {index: checksum for index, checksum in now.items() if checksum == self._initial[index]}

    def checksum_for_any_device(self, index: int) -> int:
        """Only for a parameter that is as set up. It is computed once, since it copies from a GPU."""
        if index not in self._for_any_device:
            self._for_any_device[index] = hashes.checksum(self.parameters[index])
        return self._for_any_device[index]

    def differing_from(self, checksums: Mapping[int, int]) -> int | None:
        """Call this before any parameter has changed. Older checkpoints have checksums of another kind."""
        unequal = (index for index, value in checksums.items() if self._initial.get(index) != value)
        for index in unequal:
            if index not in self._initial or not hashes.has_checksum(
                self.parameters[index], checksums[index]
            ):
                return index
        return None

    def note_joiners(self) -> dict[int, int]:
        """They have only what the set-up makes. Returns the checksums of what they are not sent."""
        self._sent = {
            index: value for index, value in self._sent.items() if value == self._initial.get(index)
        }
        self._sent_buffers = {}
        return self._sent

    def update(self, *, after_step: bool) -> Update:
        """Return what followers lack. A checksum shows even a callback's edit through `.data`."""
        trainable = [parameter.requires_grad for parameter in self.parameters]
        stepped = {i for i, flag in enumerate(trainable) if after_step and flag and i not in self.untracked}
        before, self._sent = self._sent, self.checksums(range(len(trainable)))
        changed = (i for i, checksum in self._sent.items() if i in stepped or checksum != before.get(i))
        return Update({index: self.parameters[index].data for index in changed}, trainable)

    def touch(self) -> None:
        """Weights that are mapped from a file are copied at their first write. A joiner does that early."""
        for parameter in (each for each in self.parameters if each.requires_grad and each.is_cpu):
            parameter.data.copy_(parameter.data.clone())

    def apply(self, update: Update) -> None:
        tensor_lists.copy([self.parameters[i].data for i in update.parameters], [*update.parameters.values()])
        for parameter, flag in zip(self.parameters, update.trainable, strict=True):
            parameter.requires_grad = flag

    def copy_buffers(self) -> buffers.Values:
        """Two sets of copies take turns, so that the previous one is there to compare with."""
        self._copies += 1
        return self.buffers.copy(f"start {self._copies % 2}")

    def buffers_to_send(self, start: buffers.Values) -> tuple[buffers.Values, list[buffers.Key]]:
        """Return the buffers that followers may lack, and the keys of all."""
        changed, self._sent_buffers = buffers.changes(start, self._sent_buffers), start
        return changed, list(start)

    def apply_buffers(self, changed: buffers.Values, keys: list[buffers.Key]) -> None:
        self.buffers.assign(changed)
        self.buffers.clear_except(set(keys))

    def take_gradients(self) -> Gradients:
        found = {}
        for index, parameter in enumerate(self.parameters):
            if (gradient := parameter.grad) is not None:
                found[index] = gradient.coalesce() if gradient.is_sparse else gradient
                parameter.grad = None
        return found

    def add_gradients(self, gradients: Gradients) -> None:
        for index, gradient in gradients.items():
            parameter = self.parameters[index]
            parameter.grad = gradient if parameter.grad is None else parameter.grad.add_(gradient)
