"""The snapshots of a `trial.steps` loop."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from tuner.reporting.reporter import Reporter
from tuner.runtime.launch import Job
from tuner.training.data.batches import Feed
from tuner.training.data.sampling import Position
from tuner.training.state import hashes, objects
from tuner.training.state.checkpoints import Snapshot
from tuner.training.state.object_graph.reachable import Reachable
from tuner.training.state.object_graph.roots import Roots
from tuner.training.state.objects import is_a
from tuner.training.state.of_loops import loader_code
from tuner.training.state.of_loops.loader_state import LoaderState
from tuner.training.state.snapshots import Snapshots, Stateful
from tuner.training.state.source import user_code
from tuner.training.state.source.code_position import CodePosition
from tuner.training.state.source.flow import Flow, Origin
from tuner.training.state.tracking import Tracked


class LoopSnapshots(Snapshots):
    """Create it while the user's code asks for its first step.

    Attributes:
        is_known_untied: A shard has been checked, here or before the checkpoint, and nothing tied the trial.
    """

    def __init__(
        self,
        job: Job,
        tracked: Tracked,
        reporter: Reporter,
        methods: Stateful,
        loader: DataLoader[Any],
        feed: Feed,
    ) -> None:
        frames, data = user_code.frames(), hashes.loader_fingerprint(loader)
        reachable = Reachable(tracked, _LoopRoots(job, tracked, loader, with_values=False), frames)
        super().__init__(job, tracked, reporter, methods, data, reachable)
        self.loader = LoaderState(_LoopRoots(job, tracked, loader, with_values=True), loader, feed)
        self.is_known_untied = False
        self._position = CodePosition(frames)

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.reachable.holders.codes, counter=self._position.counter)

    def take(self, position: Position) -> Snapshot:
        snapshot = super().take(position)
        snapshot["resume"]["epoch_start"] = self.loader.at_epoch_start if position.samples else None
        snapshot["resume"]["is_known_untied"] = self.is_known_untied
        return snapshot

    def restore(self, snapshot: Snapshot) -> Position:
        if "epoch_start" in snapshot["resume"]:
            self.loader.load_state_dict(snapshot["resume"]["epoch_start"])
        is_own = self._job.inherited_at is None  # other parameters may choose other code
        self.is_known_untied = is_own and snapshot["resume"].get("is_known_untied", False)
        return super().restore(snapshot)

    def _find_obstacle(self, position: Position) -> str | None:
        if not position.step:  # nothing has changed yet
            return None
        for source in self.flow.found if self._position.counter else ():
            if source.origin is Origin.COUNTER:
                return f"`{source.name}` counts the steps from 0 in every process, unlike `step.index`"
        return self._position.obstacle() or self.loader.obstacle(position) or super()._find_obstacle(position)


class _LoopRoots(Roots):
    """`with_values` also searches the tracked values, which have no state dicts and are saved whole."""

    loader_path = "<loader>"  # the user may track another as `loader`

    def __init__(self, job: Job, tracked: Tracked, loader: DataLoader[Any], *, with_values: bool) -> None:
        self._tracked, self.loaders = tracked, [loader]
        values = {name: value for name, value in vars(tracked.state).items() if name not in tracked.stateful}
        self.roots = {**tracked.stateful, **{f"{name}.__class__": type(v) for name, v in values.items()}}
        has_sharded_state = job.methods.shard_optimizer or job.methods.sync != "all_reduce"
        self.optimizers = [
            each
            for each in tracked.optimizers
            if has_sharded_state or (tracked.has(each) and type(each).state_dict is Optimizer.state_dict)
        ]
        apart = {
            name: value for name, value in values.items() if not (with_values or is_a(value, objects.SCALARS))
        }
        apart |= {f"<state {index}>": each.state for index, each in enumerate(self.optimizers)}
        apart |= {
            f"<parameter {index}>": each for index, each in enumerate(tracked.parameters()) if with_values
        }
        self.saved_apart = apart | {"<generator>": torch.default_generator}

    def modules(self) -> Mapping[str, nn.Module]:
        return self._tracked.modules

    def caches(self, dataset: object) -> Collection[str]:
        return loader_code.caches(dataset)

    def has_private_state(self, obj: object) -> bool:
        has_state_dict = hasattr(type(obj), "state_dict") and not is_a(obj, (nn.Module, Optimizer))
        return has_state_dict or objects.derives_from(obj, ("torchmetrics.",))
