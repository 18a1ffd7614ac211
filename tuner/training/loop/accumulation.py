"""Notices a loop that expects gradients to add up over several steps, though every step clears them."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor

from tuner.errors import TrainingError

_UPDATES_TO_TELL = 4
_MAX_PERIOD = 128


class AccumulationCheck:
    """From its start, such a loop updates the model in every k-th step, and only then."""

    def __init__(self, first_step: int) -> None:
        self._is_decided = first_step > 0
        self._updates: list[int] = []

    def optimizer_steps(self, step: int) -> None:
        if self._is_decided or step in self._updates:
            return
        self._updates.append(step)
        periods = {later - earlier for earlier, later in pairwise(self._updates)}
        self._is_decided = 1 in periods or len(periods) > 1
        if not self._is_decided and len(self._updates) == _UPDATES_TO_TELL:
            period = periods.pop()
            raise TrainingError(
                f"optimizer.step() is called once in {period} steps, but every step clears the gradients, so "
                f"the other batches would not be learnt from. To accumulate, call it in every step, and "
                f"multiply both the loader's batch_size and the sweep's `shards` by {period}"
            )

    def step_ends(self, step: int, parameters: Sequence[Tensor]) -> None:
        """A step that has no gradient, has discarded it or has overflowed is skipped on purpose."""
        if self._updates and not self._is_decided and step not in self._updates:
            gradients = [each.grad for each in parameters if each.grad is not None]
            is_usable = gradients and all(each.sum().isfinite() for each in gradients)
            self._is_decided = not is_usable or step > _MAX_PERIOD * _UPDATES_TO_TELL
