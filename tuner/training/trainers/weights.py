"""The parameters and buffers of every module that a Trainer can reach, and which of them followers lack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tuner.training import tensor_lists
from tuner.training.state import buffers, hashes
from tuner.training.state.buffers import Buffers

Gradients = dict[int, Tensor]  # by the index of the parameter

_SAMPLES = 8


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
        self._versions: list[tuple[int, int]] = []
        self._views: dict[int, Tensor] = {}
        self._samples = torch.empty(0)
        self._sent_buffers: buffers.Values = {}
        self._copies = 0

    def checksums(self, indices: Sequence[int]) -> dict[int, int]:
        return dict(zip(indices, hashes.checksums([self.parameters[i] for i in indices]), strict=True))

    def as_set_up(self) -> dict[int, int]:
        """Return the checksum of each frozen parameter that is still as the set-up has made it."""
        now = self.checksums(list(self._initial))
        return {index: checksum for index, checksum in now.items() if checksum == self._initial[index]}

    def differing_from(self, checksums: Mapping[int, int]) -> int | None:
        return next((index for index, value in checksums.items() if self._initial.get(index) != value), None)

    def mark_as_sent(self) -> None:
        self._changed()
        self._sent_buffers = {}

    def update(self, *, after_step: bool) -> Update:
        """Return what has changed since the last call. An optimizer's step may not show in a sample."""
        trainable = [parameter.requires_grad for parameter in self.parameters]
        stepped = {i for i, flag in enumerate(trainable) if after_step and flag and i not in self.untracked}
        return Update({i: self.parameters[i].data for i in sorted(self._changed() | stepped)}, trainable)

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

    def _changed(self) -> set[int]:
        """A version shows most edits in place, and a few samples show those that go through `.data`."""
        before, self._versions = self._versions, [(p.data_ptr(), p._version) for p in self.parameters]
        changed = {i for i, version in enumerate(self._versions) if before[i : i + 1] != [version]}
        device = self.parameters[0].device if self.parameters else None
        for index in (i for i in changed if not before or before[i][0] != self._versions[i][0]):
            if (data := self.parameters[index].data).numel() and data.device == device:
                self._views[index] = data.as_strided([_SAMPLES], [(data.numel() - 1) // (_SAMPLES - 1)])
        if self._views:
            old, self._samples = self._samples, torch.stack(list(self._views.values()))
            if old.shape == self._samples.shape:
                differs: Any = (old != self._samples).any(1).tolist()
                changed |= {index for index, flag in zip(self._views, differs, strict=True) if flag}
        return changed
