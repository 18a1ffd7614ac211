"""`adaptive_batch`: the batch doubles as the noise scale allows, and AdaScale raises the learning rate.

A grown batch is several of the loader's own batches in one. The result depends on the trial's
gradients alone, and never on the cluster.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from tuner.training.data.batches import Batch
from tuner.training.strategies import optimizer_hooks
from tuner.training.strategies.base import Setting
from tuner.training.strategies.noise import NoiseScale

_OBSERVATIONS_AT_A_SIZE = 20


class AdaptiveBatch:
    def __init__(self, setting: Setting, noise: NoiseScale) -> None:
        self._setting = setting
        self._noise = noise
        self.growth = 1  # the loader's batches in a step
        self._merged = 1  # in the present step, which may be an epoch's short last one
        self._observations = 0  # when it last grew
        self._counts: dict[str, int] = {}  # each scheduler's, as the step began
        self._irregular: set[str] = set()  # those that have not moved by one in every step

    @property
    def size(self) -> int:
        return self.growth * self._noise.first_batch

    def attach(self, hooks: ExitStack) -> None:
        for optimizer in self._setting.tracked.optimizers:
            if not optimizer_hooks.is_wrapper(optimizer):
                optimizer_hooks.surround(optimizer, self._gaining, hooks)

    def begin_step(self, batch: Batch) -> None:
        self._merged = batch.merged
        self._counts = {name: _count(scheduler) for name, scheduler in self._schedulers().items()}

    def catch_up_schedules(self) -> None:
        """A schedule over so many epochs counts the loader's batches, so it must get a step for each."""
        for name, scheduler in self._schedulers().items():
            if _count(scheduler) != self._counts[name] + 1:
                self._irregular.add(name)
            for _ in range(self._merged - 1) if name not in self._irregular else ():
                scheduler.step()

    def consider_growing(self) -> bool:
        methods, doubled = self._setting.job.methods, 2 * self.growth
        assert methods.max_batch is not None
        is_measured = self._noise.observations - self._observations >= _OBSERVATIONS_AT_A_SIZE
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
    def _gaining(self, optimizer: Optimizer) -> Iterator[None]:
        """For the step alone, so that schedulers, checkpoints and the user see the rate that they set."""
        gain = self._noise.gain(self._merged)
        rates = [(group, group["lr"]) for group in optimizer.param_groups if group.get("lr") and gain != 1]
        for group, rate in rates:
            is_adaptive = "eps" in group  # Adam, RMSprop, Adagrad and their kin
            group["lr"] = rate * (math.sqrt(gain) if is_adaptive else gain)
        yield
        for group, rate in rates:
            group["lr"] = rate

    def _schedulers(self) -> dict[str, LRScheduler]:
        found = {
            name: thing
            for name, thing in vars(self._setting.tracked.state).items()
            if isinstance(thing, LRScheduler) and not isinstance(thing, ReduceLROnPlateau)
        }
        inner = [each for scheduler in found.values() for each in getattr(scheduler, "_schedulers", ())]
        return {name: scheduler for name, scheduler in found.items() if scheduler not in inner}


def _count(scheduler: Any) -> int:
    """A ChainedScheduler keeps none of its own."""
    return int(scheduler.last_epoch) if hasattr(scheduler, "last_epoch") else _count(scheduler._schedulers[0])
