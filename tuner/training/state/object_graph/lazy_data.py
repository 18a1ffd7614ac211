"""Notices when training changes what a sampler or a stream has yet to read in this epoch.

A new process rebuilds the epoch's iterator from the state in which the epoch began, and would miss that.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tuner.training.state.object_graph.changes import FOR_EVERY_STEP, Baseline
from tuner.training.state.object_graph.holders import Holders


class LazyData:
    def __init__(self, holders: Holders) -> None:
        self._holders, self._baseline = holders, Baseline(holders, FOR_EVERY_STEP)
        parameters = (p for layer in holders.layers.values() for p in layer.parameters(recurse=False))
        self._uses_model = any(parameter.requires_grad for parameter in parameters)
        self.obstacle: str | None = None  # why the epoch's iterator cannot be rebuilt, once that is so
        self.forget()

    def check(self) -> None:
        for change in self._baseline.compare().changes[:1]:
            name = self._holders.by_path[change.holder].label(change.name)
            self.obstacle = f"`{name}`, which its training data reads, changes in the middle of an epoch"

    def accept(self) -> None:
        """What loading or restoring has changed is no obstacle."""
        self._baseline.accept(self._baseline.compare())

    def forget(self) -> None:
        """An epoch begins."""
        self.accept()
        self.obstacle = (
            "its training data refers to a module that is being trained" if self._uses_model else None
        )

    @contextmanager
    def reading(self) -> Iterator[None]:
        self.check()
        yield
        self.accept()
