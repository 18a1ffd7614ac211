"""Gives a trial that takes over another's state the learning rates of its own schedules.

A rate's ratio to its initial value says nothing once a schedule has another length. A cosine that had ended
at 0 would stay there, since torch computes each of its rates from the one before.
"""

import copy
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from tuner.training.state.inheriting.pbt_restore import Settings, scalar_settings
from tuner.training.state.objects import is_a


class Schedules:
    """The schedulers among `objects` whose rates follow from their steps alone. Create it before any step.

    Attributes:
        lengths: Each scheduler's settings that are whole numbers, such as `T_max` or its milestones.
    """

    def __init__(self, objects: Iterable[Any]) -> None:
        found = {id(each): each for each in objects if is_a(each, LRScheduler)}
        inner = {id(part) for each in found.values() for part in getattr(each, "_schedulers", ())}
        outer = [each for key, each in found.items() if key not in inner and hasattr(each, "optimizer")]
        counts = Counter(id(each.optimizer) for each in outer)
        self._schedulers = [
            each
            for each in outer
            if counts[id(each.optimizer)] == 1
            and hasattr(each, "last_epoch")
            and not isinstance(each, ReduceLROnPlateau)
        ]
        settings = (scalar_settings(each.state_dict()) for each in self._schedulers)
        self.lengths = [{path: v for path, v in each.items() if type(v) is int} for each in settings]

    @contextmanager
    def following_own(self, source_lengths: list[Settings]) -> Iterator[None]:
        """Wrap the restoring. A schedule that may differ from the source's is then run again up to there."""
        compared = zip(self._schedulers, self.lengths, source_lengths, strict=False)
        starts = [
            (scheduler, copy.deepcopy(scheduler.state_dict()), _rates(scheduler))
            for scheduler, own, source in compared
            if own != source or _has_function(scheduler)
        ]
        yield
        for scheduler, state, first_rates in starts:
            if len(rates := _rates(scheduler)) != len(first_rates):
                continue  # training has added a parameter group
            steps, last = scheduler.last_epoch - state["last_epoch"], scheduler.get_last_lr()
            scheduler.load_state_dict(state)
            _set_rates(scheduler, first_rates)
            with warnings.catch_warnings(action="ignore"):  # of steps without an optimizer's step
                for _ in range(int(steps)):
                    scheduler.step()
            # If the schedule is the same, keep what other code has made of it. Rounding does not count.
            if scheduler.get_last_lr() == last or all(map(math.isclose, _rates(scheduler), rates)):
                _set_rates(scheduler, rates)


def _has_function(scheduler: LRScheduler) -> bool:
    """A function may hold the schedule's length."""
    return hasattr(scheduler, "lr_lambdas") or any(map(_has_function, getattr(scheduler, "_schedulers", ())))


def _rates(scheduler: LRScheduler) -> list[float]:
    return copy.deepcopy([group["lr"] for group in scheduler.optimizer.param_groups])


def _set_rates(scheduler: LRScheduler, rates: list[float]) -> None:
    for group, rate in zip(scheduler.optimizer.param_groups, rates, strict=True):
        group["lr"] = rate
