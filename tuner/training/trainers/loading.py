"""Saves the position of a Trainer's own iterator over an epoch, and rebuilds the iterator at that position.

An iterator cannot be pickled. So a new process makes it again, from the variables that the epoch began with,
and passes over the batches that were used. Meanwhile the global generators are put in the states that they
had whenever the iterator drew from them, since the training steps in between do not run again.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from tuner.errors import TrainingError
from tuner.training.reproducibility import seeding
from tuner.training.state import objects
from tuner.training.state.object_graph.holders import Holders
from tuner.training.state.object_graph.lazy_data import LazyData
from tuner.training.state.object_graph.pickling import Packed
from tuner.training.state.object_graph.variables import Variables
from tuner.training.trainers.adapter import Adapter

_MAX_DRAWS = 4000  # each takes up to 5 kB of a checkpoint


@dataclass
class _Epoch:
    """A fetch is the loading of one batch by its indices. Fetches cut the iterator's calls into spans."""

    variables: Packed | None = None  # None for an iterator that the Trainer has made during set-up
    batches: int = 0
    draws: dict[int, dict[int, bytes]] = field(default_factory=dict)  # generators' states, by span
    prefetched: dict[int, Any] = field(default_factory=dict)  # batches, by the span that follows the fetch


class Loading:
    """Stands between the Trainer and its iterator, and changes nothing that either does."""

    def __init__(self, adapter: Adapter, variables: Variables, iterator: Iterator[Any] | None) -> None:
        self._adapter, self._variables, self.iterator = adapter, variables, iterator
        self._epoch, self._span, self._is_replaying = _Epoch(), 0, False
        self._at_span_start: list[bytes] = []
        self._in_replay: dict[int, bytes] = {}  # the generators' states that a replay would have by now
        in_process = [each for each in adapter.loaders if not getattr(each, "num_workers", 0)]
        # A fetch leaves nothing behind in the iterator, so a replay need not repeat it.
        self._fetched_from = {id(each.dataset) for each in in_process if _is_indexed(each)}
        lazy = [each for each in in_process if not _is_indexed(each)]
        lazy += [each for loader in adapter.loaders for each in _samplers(loader) if objects.is_users(each)]
        self._lazy = LazyData(Holders(adapter, only=lazy)) if lazy else None

    @property
    def obstacle(self) -> str | None:
        """Why the iterator cannot be rebuilt, once that is so."""
        adapter = self._adapter
        if any(
            getattr(each, "persistent_workers", False) for each in (*adapter.loaders, *adapter.other_data())
        ):
            return "a loader has `persistent_workers`, whose state cannot be saved"
        if len(self._epoch.draws) > _MAX_DRAWS:
            return f"its training data is a stream that draws in over {_MAX_DRAWS} steps of an epoch"
        return self._lazy.obstacle if self._lazy else None

    @property
    def batches(self) -> int:
        """How many the Trainer has taken in this epoch."""
        return self._epoch.batches

    def begin_epoch(self) -> None:
        self._epoch, self._span = _Epoch(self._variables.copy()), 0
        self._in_replay = dict(enumerate(seeding.states()))
        self._epoch.draws[0] = dict(self._in_replay)
        self._open()

    def find_obstacle(self) -> str | None:
        if self._lazy:
            self._lazy.check()
        return self.obstacle

    def take(self) -> Any:
        """Return the next batch, or raise StopIteration."""
        self.find_obstacle()
        self._epoch.prefetched = {}
        batch = self._next()
        self._epoch.batches += 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self._epoch))

    def replay(self, state: dict[str, Any]) -> None:
        """Leaves the variables as set-up has made them, and the global generators in any state."""
        epoch = self._epoch = _Epoch(**state)
        self._is_replaying = True
        with self._variables.as_in(epoch.variables):
            if epoch.variables:
                self._open()
            try:
                for _ in range(epoch.batches):
                    self._next()
            except StopIteration:
                raise TrainingError(
                    f"the training data no longer has {epoch.batches} batches in an epoch. The code before "
                    "training runs again when a trial resumes, and must build the same data each time"
                ) from None
        self._is_replaying, self._in_replay = False, dict(enumerate(seeding.states()))

    def pass_over(self, variables: Packed, batches: int) -> None:
        """Like `replay`, for a checkpoint that has only the number of batches."""
        with self._variables.as_in(variables), suppress(StopIteration):
            self.begin_epoch()
            for _ in range(batches):
                self.take()

    def accept_changes(self) -> None:
        """What loading or restoring has changed is no obstacle."""
        if self._lazy:
            self._lazy.accept()

    def _open(self) -> None:
        with self._watching():
            self.iterator = self._adapter.batches()

    def _next(self) -> Any:
        assert self.iterator is not None
        with self._watching():
            return next(self.iterator)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        original: Callable[..., Any] = _MapDatasetFetcher.fetch
        pid = os.getpid()

        def fetch(fetcher: Any, indices: Any) -> Any:
            is_ours = id(fetcher.dataset) in self._fetched_from and os.getpid() == pid
            return self._fetch(lambda: original(fetcher, indices)) if is_ours else original(fetcher, indices)

        _MapDatasetFetcher.fetch = fetch  # type: ignore[method-assign]
        self._begin_span()
        try:
            yield
        finally:
            _MapDatasetFetcher.fetch = original  # type: ignore[method-assign]
            self._end_span()
            self.accept_changes()

    def _fetch(self, load: Callable[[], Any]) -> Any:
        self._end_span()
        batch = self._epoch.prefetched.get(self._span) if self._is_replaying else load()
        if self._adapter.prefetches and not self._is_replaying:
            self._epoch.prefetched[self._span] = batch
        self._begin_span()
        return batch

    def _begin_span(self) -> None:
        if self._is_replaying:
            seeding.set_states(self._epoch.draws.get(self._span, {}))
        else:
            self._at_span_start = seeding.states()

    def _end_span(self) -> None:
        pairs = () if self._is_replaying else zip(self._at_span_start, seeding.states(), strict=False)
        for generator, (before, after) in enumerate(pairs):
            if before != after:
                if before != self._in_replay.get(generator):
                    self._epoch.draws.setdefault(self._span, {})[generator] = before
                self._in_replay[generator] = after
        self._span += 1


def _is_indexed(loader: Any) -> bool:
    is_plain = isinstance(loader, DataLoader) and type(loader).__iter__ is DataLoader.__iter__
    return is_plain and not isinstance(loader.dataset, IterableDataset)


def _samplers(loader: Any) -> list[Any]:
    batch_sampler = getattr(loader, "batch_sampler", None)
    return [getattr(loader, "sampler", None), batch_sampler, getattr(batch_sampler, "sampler", None)]
