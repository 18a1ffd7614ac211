"""Notices the user's edits to gradients or parameters, which would reach one replica only."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from tuner.errors import TrainingError
from tuner.training.state.tracking import Tracked


class _Seen(NamedTuple):
    gradient: Tensor
    version: int
    sums: list[str]

    def fits(self, gradient: Tensor, total: str) -> bool:
        # Unscaling leaves the version as it is, but may replace a sparse gradient.
        untouched = gradient is self.gradient and gradient._version == self.version
        return (untouched or gradient.is_sparse) and total in self.sums


class EditGuard:
    """A version shows an edit that happens to change nothing, and a sum one made through `.data`."""

    def __init__(self, tracked: Tracked) -> None:
        self._tracked = tracked
        self._parameters: list[tuple[int, str]] | None = None
        self._states: list[list[int]] = []
        self._gradients: dict[int, _Seen] = {}

    def begin_step(self) -> None:
        self._gradients = {}
        if self._parameters is None:
            self.note_parameters()

    def note_parameters(self) -> None:
        self._parameters, self._states = self._marks(), self._state_marks()

    def check_parameters(self) -> None:
        if self._parameters is None:
            return
        # Not strict: add_param_group may have brought in more tensors.
        for name, before, now in zip(self._tracked.names(), self._parameters, self._marks(), strict=False):
            if before != now:
                raise TrainingError(
                    f"{name} was changed outside optimizer.step(), which under local_sgd would reach one "
                    "replica only. Make the change in optimizer.register_step_post_hook, which runs for "
                    "every replica, or use sync: {type: all_reduce}"
                )
        if any(now[: len(old)] != old for old, now in zip(self._states, self._state_marks(), strict=True)):
            raise TrainingError(
                "an optimizer's state was replaced, which under local_sgd would reach one replica only"
            )

    def note_gradients(self, gradients: Mapping[int, Tensor], scale: float) -> None:
        """With a GradScaler, they may also be found unscaled."""
        forms = [_sums(gradients.values())]
        if scale != 1:
            forms.append(_sums(unscaled(gradient, scale) for gradient in gradients.values()))
        self._gradients = {
            index: _Seen(gradient, gradient._version, list(sums))
            for (index, gradient), *sums in zip(gradients.items(), *forms, strict=True)
        }

    def check_gradients(self, parameters: Mapping[int, Tensor]) -> None:
        found = {index: p.grad for index, p in parameters.items() if p.grad is not None}
        unchanged = found.keys() == self._gradients.keys() & parameters.keys() and all(
            self._gradients[index].fits(found[index], total)
            for index, total in zip(found, _sums(found.values()), strict=True)
        )
        if not unchanged:
            raise TrainingError(
                "the gradients were changed before optimizer.step(), which under local_sgd would reach one "
                "replica only. To clip them, remove that call and set sync.clip_norm. Make any other change "
                "in optimizer.register_step_pre_hook, which runs for every replica"
            )

    def _marks(self) -> list[tuple[int, str]]:
        parameters = self._tracked.parameters()
        return [(p._version, total) for p, total in zip(parameters, _sums(parameters), strict=True)]

    def _state_marks(self) -> list[list[int]]:
        return [
            [id(optimizer.state), *map(id, optimizer.state.values())]
            for optimizer in self._tracked.optimizers
        ]


def unscaled(gradient: Tensor, scale: float) -> Tensor:
    """Rounded as a GradScaler rounds it."""
    return gradient * torch.tensor(1 / scale, dtype=torch.float32).item()


def _sums(tensors: Iterable[Tensor]) -> list[str]:
    """As text, so that NaN equals NaN. All are begun before one is read, which spares a GPU many waits."""
    sums = [tensor.detach().sum() for tensor in tensors]
    return [repr(total.item()) for total in sums]
