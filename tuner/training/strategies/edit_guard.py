"""Detects the user's edits to gradients or parameters. Under local SGD they would affect only one replica."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from tuner.errors import TrainingError
from tuner.training import tensor_lists
from tuner.training.state.tracking import Tracked


class _RecordedGradient(NamedTuple):
    gradient: Tensor
    version: int
    sums: list[str]

    def matches(self, gradient: Tensor, total: str) -> bool:
        # GradScaler.unscale_ does not change the version counter, but it may replace a sparse gradient.
        untouched = gradient is self.gradient and gradient._version == self.version
        return (untouched or gradient.is_sparse) and total in self.sums


class EditGuard:
    """Compares the version counters and the sums of tensors with recorded values.

    The version counter reveals an in-place edit even if no value changed. The sum reveals an edit through
    `.data`, which does not change the version counter.
    """

    def __init__(self, tracked: Tracked) -> None:
        self._tracked = tracked
        self._parameters: list[tuple[int, str]] | None = None
        self._states: list[list[int]] = []
        self._gradients: dict[int, _RecordedGradient] = {}

    def begin_step(self) -> None:
        self._gradients = {}
        if self._parameters is None:
            self.record_parameters()

    def record_parameters(self) -> None:
        self._parameters, self._states = self._parameter_fingerprints(), self._optimizer_state_ids()

    def check_parameters(self) -> None:
        if self._parameters is None:
            return
        # The zip is not strict, because add_param_group may have added tensors.
        for name, before, now in zip(
            self._tracked.names(), self._parameters, self._parameter_fingerprints(), strict=False
        ):
            if before != now:
                raise TrainingError(
                    f"{name} was changed outside optimizer.step(), which under local_sgd would affect one "
                    "replica only. Make the change in optimizer.register_step_post_hook, which runs for "
                    "every replica, or use sync: {type: all_reduce}"
                )
        if any(
            now[: len(old)] != old for old, now in zip(self._states, self._optimizer_state_ids(), strict=True)
        ):
            raise TrainingError(
                "an optimizer's state was replaced, which under local_sgd would affect one replica only"
            )

    def record_gradients(self, gradients: Mapping[int, Tensor], scale: float) -> None:
        """Record the gradients. With a GradScaler, their unscaled values are accepted too."""
        forms = [_sums(gradients.values())]
        if scale != 1:
            forms.append(_sums(unscaled(gradient, scale) for gradient in gradients.values()))
        self._gradients = {
            index: _RecordedGradient(gradient, gradient._version, list(sums))
            for (index, gradient), *sums in zip(gradients.items(), *forms, strict=True)
        }

    def check_gradients(self, parameters: Mapping[int, Tensor]) -> None:
        found = {index: p.grad for index, p in parameters.items() if p.grad is not None}
        unchanged = found.keys() == self._gradients.keys() & parameters.keys() and all(
            self._gradients[index].matches(found[index], total)
            for index, total in zip(found, _sums(found.values()), strict=True)
        )
        if not unchanged:
            raise TrainingError(
                "the gradients were changed before optimizer.step(), which under local_sgd would affect one "
                "replica only. To clip them, remove that call and set sync.clip_norm. Make any other change "
                "in optimizer.register_step_pre_hook, which runs for every replica"
            )

    def _parameter_fingerprints(self) -> list[tuple[int, str]]:
        parameters = self._tracked.parameters()
        return [(p._version, total) for p, total in zip(parameters, _sums(parameters), strict=True)]

    def _optimizer_state_ids(self) -> list[list[int]]:
        return [
            [id(optimizer.state), *map(id, optimizer.state.values())]
            for optimizer in self._tracked.optimizers
        ]


def unscaled(gradient: Tensor, scale: float) -> Tensor:
    """Divide by the loss scale, with the same rounding as GradScaler."""
    return gradient * torch.tensor(1 / scale, dtype=torch.float32).item()


def _sums(tensors: Iterable[Tensor]) -> list[str]:
    """Return each tensor's sum as a string, so that NaN compares equal to NaN."""
    return list(map(repr, tensor_lists.read([tensor.detach().sum() for tensor in tensors])))
