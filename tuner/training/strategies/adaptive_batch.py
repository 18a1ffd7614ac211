"""`adaptive_batch`: doubles the batch when the noise scale allows, and scales the rate with AdaScale.

A grown batch merges several of the loader's batches. The decision to grow depends only on the trial's
gradients, and never on the state of the cluster.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from tuner.training.data.batches import Batch
from tuner.training.strategies import optimizer_hooks
from tuner.training.strategies.base import StrategyContext
from tuner.training.strategies.noise import NoiseScale

_MIN_OBSERVATIONS_PER_SIZE = 20


class AdaptiveBatch:
    def __init__(self, context: StrategyContext, noise: NoiseScale) -> None:
        self._context = context
        self._noise = noise
        self.growth = 1  # how many of the loader's batches make one step
        self._merged = 1  # loader batches in the current step, which may be fewer at the end of an epoch
        self._observations = 0  # the noise estimator's observation count when the batch last grew
        self._counts: dict[str, int] = {}  # each scheduler's step count at the start of the step
        self._irregular: set[str] = set()  # the schedulers that were not stepped exactly once in every step

    @property
    def size(self) -> int:
        return self.growth * self._noise.first_batch

    def attach(self, hooks: ExitStack) -> None:
        for optimizer in self._context.tracked.optimizers:
            if not optimizer_hooks.is_wrapper(optimizer):
                optimizer_hooks.wrap_step(optimizer, self._scaled_learning_rate, hooks)

    def begin_step(self, batch: Batch) -> None:
        self._merged = batch.merged
        self._counts = {name: _step_count(scheduler) for name, scheduler in self._schedulers().items()}

    def catch_up_schedules(self) -> None:
        """Step each per-step scheduler once more for each extra loader batch in this step.

        With `epochs=N`, such a scheduler was sized in loader batches, and would otherwise not finish.
        """
        for name, scheduler in self._schedulers().items():
            if _step_count(scheduler) != self._counts[name] + 1:
                self._irregular.add(name)
            for _ in range(self._merged - 1) if name not in self._irregular else ():
                scheduler.step()

    def consider_growing(self) -> bool:
        """Double the batch if the limit and the estimated efficiency allow it. Return whether it grew."""
        methods, doubled = self._context.job.methods, 2 * self.growth
        assert methods.max_batch is not None
        is_measured = self._noise.observations - self._observations >= _MIN_OBSERVATIONS_PER_SIZE
        if not is_measured or 2 * self.size > methods.max_batch:
            return False
        if self._noise.gain(doubled) / doubled < methods.efficiency:
            return False
        self.growth, self._observations = doubled, self._noise.observations
        return True

    def state_dict(self) -> dict[str, Any]:
        return {
            "growth": self.growth,
            "observations": self._observations,
            "irregular": sorted(self._irregular),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.growth, self._observations = state["growth"], state["observations"]
        self._irregular = set(state["irregular"])

    @contextmanager
    def _scaled_learning_rate(self, optimizer: Optimizer) -> Iterator[None]:
        """Scale the learning rate during `optimizer.step()` only.

        Schedulers, checkpoints and the user's code therefore see the unscaled rate.
        """
        gain = self._noise.gain(self._merged)
        rates = [(group, group["lr"]) for group in optimizer.param_groups if group.get("lr") and gain != 1]
        for group, rate in rates:
            is_adaptive = "eps" in group  # Adam, RMSprop, Adagrad and similar optimizers
            group["lr"] = rate * (math.sqrt(gain) if is_adaptive else gain)
        yield
        for group, rate in rates:
            group["lr"] = rate

    def _schedulers(self) -> dict[str, LRScheduler]:
        found = {
            name: obj
            for name, obj in vars(self._context.tracked.state).items()
            if isinstance(obj, LRScheduler) and not isinstance(obj, ReduceLROnPlateau)
        }
        inner = [each for scheduler in found.values() for each in getattr(scheduler, "_schedulers", ())]
        return {name: scheduler for name, scheduler in found.items() if scheduler not in inner}


def _step_count(scheduler: Any) -> int:
    """Return how often the scheduler was stepped. For a ChainedScheduler, ask its first child."""
    return (
        int(scheduler.last_epoch)
        if hasattr(scheduler, "last_epoch")
        else _step_count(scheduler._schedulers[0])
    )
