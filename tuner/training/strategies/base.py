"""What every way to synchronise has in common. `Step` drives it, and knows none of them by name."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from tuner.runtime.protocol import Job
from tuner.training.data.sharding import AtHome, Share, home
from tuner.training.distributed import reduction
from tuner.training.distributed.process_group import ProcessGroup
from tuner.training.state.tracking import Tracked
from tuner.training.strategies.sharded_state import Parts, Spread

Gradients = dict[int, Tensor]  # by the parameter's index
Terms = dict[tuple[int, int], Tensor]  # by the loss's term, and the parameter's index


@dataclass
class Setting:
    """What a method works on. The group changes with every resize."""

    job: Job
    tracked: Tracked
    group: ProcessGroup


@dataclass(frozen=True)
class Weights:
    """What is known only once all workers have been through their shards."""

    factors: dict[int, float]  # for each term, from the batch's sample count to the term's own total
    scale: float  # a GradScaler's, which the gradients are multiplied by

    def applied(self, terms: Terms) -> Gradients:
        gradients: Gradients = {}
        for term, factor in sorted(self.factors.items()):
            part = {index: g if factor == 1 else g * factor for (of, index), g in terms.items() if of == term}
            gradients = reduction.add(gradients, part)
        return gradients


class Round(ABC):
    """One shard loop."""

    # Whether a shard's loss counts by its share of the batch, or stands alone.
    pools_losses: ClassVar[bool] = True

    def enter(self, shard: int) -> None:  # noqa: B027
        """The user's code is about to see this shard."""

    @abstractmethod
    def add(self, shard: int, terms: Terms) -> None: ...

    @abstractmethod
    def offer(self) -> Any:
        """It travels with the losses, in the one exchange that every shard loop ends with."""

    @abstractmethod
    def finish(self, offers: list[Any], weights: Weights) -> Gradients:
        """What the user finds in `.grad`. Not called for a loop without a `backward`."""


class ApartRound(Round):
    """Shards' gradients are kept apart, and stay with their worker."""

    def __init__(self) -> None:
        self._terms: dict[int, Terms] = {}

    def add(self, shard: int, terms: Terms) -> None:
        self._terms[shard] = terms

    def offer(self) -> Any:
        gradients = [gradient for terms in self._terms.values() for gradient in terms.values()]
        # Far faster than isfinite. The sum of a half-precision tensor could overflow by itself.
        sums = [g.sum(dtype=torch.float32 if g.element_size() < 4 else None) for g in gradients]
        return {index for terms in self._terms.values() for _, index in terms}, all(map(torch.isfinite, sums))

    def finish(self, offers: list[Any], weights: Weights) -> Gradients:
        gradients = {shard: weights.applied(terms) for shard, terms in self._terms.items()}
        reached = {index for theirs, _ in offers for index in theirs}
        return self.combine(gradients, reached, all(finite for _, finite in offers), weights.scale)

    @abstractmethod
    def combine(
        self, gradients: dict[int, Gradients], reached: set[int], finite: bool, scale: float
    ) -> Gradients:
        """`reached` and `finite` speak of all workers' shards."""


class Sync(Spread, ABC):
    # Whether the model that the loop leaves behind depends on the parts.
    concludes_from_parts: ClassVar[bool] = False

    def __init__(self, setting: Setting) -> None:
        self._setting = setting

    @abstractmethod
    def round(self, step: int, loop: int) -> Round: ...

    def share(self, first_batch: int) -> Share:
        return Share(self._setting.group.rank, self._setting.group.size, first_batch)

    def attach(self, hooks: ExitStack) -> None:
        """The loop begins, and whatever is put on `hooks` is undone at its end."""

    def begin_step(self, step: int) -> None:
        pass

    def end_step(self) -> None:
        pass

    def path(self) -> str:
        """What this worker has done in this step that no exchange shows. It must be the same in all."""
        return ""

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        yield

    def conclude(self) -> None:
        """The loop is over, and this is the leader."""

    def differing(self) -> set[int]:
        """The parameters that may rightly differ between workers."""
        return set()

    def state_dict(self) -> dict[str, Any]:
        """What all workers share, and the parts that this one holds."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class SyncWithShardState(Sync):
    """After an all-reduce warm-up, each shard has state of its own: a part, under the shard's number."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._methods = setting.job.methods
        self._shards = setting.job.shards
        self._held: Parts = {}

    def share(self, first_batch: int) -> Share:
        group = self._setting.group
        return AtHome(group.rank, group.size, first_batch, self._shards, self._methods.warmup_steps)

    def parts(self) -> Parts:
        return dict(self._held)

    def hold(self, parts: Parts) -> None:
        self._held = dict(parts)

    def owners(self, workers: int) -> dict[Any, int]:
        return {shard: rank for rank in range(workers) for shard in home(rank, workers, self._shards)}
