"""What a `trial.steps` loop's next batches depend on, apart from the seed and the position."""

from collections.abc import Sized
from typing import Any

from torch.utils import data

from tuner.runtime import trainers
from tuner.training.data.batches import Feed
from tuner.training.data.sampling import Position, sampler_chain
from tuner.training.state.object_graph.changes import FOR_CHECKPOINTS, Baseline
from tuner.training.state.object_graph.holders import Holders
from tuner.training.state.object_graph.lazy_data import LazyData
from tuner.training.state.object_graph.pickling import Packed
from tuner.training.state.object_graph.roots import Roots
from tuner.training.state.object_graph.variables import Variables
from tuner.training.state.of_loops import loader_code

_PLAIN = (data.BatchSampler, data.RandomSampler, data.SequentialSampler)  # they read only a length
_READ_AT_ONCE = (*_PLAIN, data.WeightedRandomSampler, data.DistributedSampler)


class LoaderState:
    """An epoch's order follows from its samplers or its stream as they were when it began.

    Attributes:
        carried: A generator or a counter that makes a sample depend on those loaded before it.
        at_epoch_start: The changes to the samplers or the stream by then.
    """

    def __init__(self, roots: Roots, loader: data.DataLoader[Any], feed: Feed) -> None:
        self.carried = loader_code.carried_value(roots, loader)
        self.at_epoch_start: Packed | None = None
        self._loader, self._feed, self._length = loader, feed, 0
        self._variables = self._lazy = self._in_processes = None
        self._is_restored = False
        samples = [loader.dataset, loader.collate_fn]
        is_stream = isinstance(loader.dataset, data.IterableDataset)
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        samplers = [] if is_stream else list(sampler_chain(sampler))
        if is_stream or any(type(each) not in _PLAIN for each in samplers):
            holders = Holders(roots, only=samples if is_stream else samplers)
            self._variables = Variables(holders, trainers.working_directory())
            if any(type(each) not in _READ_AT_ONCE for each in samplers) or (
                is_stream and not loader.num_workers
            ):
                self._lazy = LazyData(holders)
                feed.watch(self._lazy.reading)
        if loader.num_workers and not is_stream:
            self._of_samples = Holders(roots, only=samples)
            self._in_processes = Baseline(self._of_samples, FOR_CHECKPOINTS)

    def load_state_dict(self, at_epoch_start: Packed | None) -> None:
        self.at_epoch_start, self._is_restored = at_epoch_start, True

    def start(self, position: Position) -> None:
        """Bring the feed to the position, and leave the user's objects as they are."""
        if (variables := self._variables) and self._is_restored:
            with variables.set_aside():
                with variables.as_in(None):
                    self._feed.pass_earlier_epochs()
                if position.samples:
                    with variables.as_in(self.at_epoch_start):
                        self._feed.open()
        self._note_start()

    def begin_epoch(self) -> None:
        self.at_epoch_start = self._variables.copy() if self._variables else None
        self._note_start()

    def obstacle(self, position: Position) -> str | None:
        """Return why a new process would load other batches from here on, if it would."""
        loader = self._loader
        if self._in_processes and (position.samples or loader.persistent_workers):
            if self.carried:
                return f"`{self.carried}` changes in the loader's processes, whose state cannot be saved"
            for change in self._in_processes.compare().changes if self._length else ():
                name = self._of_samples.by_path[change.holder].label(change.name)
                return f"`{name}` has changed since the loader's processes were given their copies of it"
        if not position.samples:
            return None
        if self._length not in (0, self._samples()):
            return "its dataset's length changes in the middle of an epoch"
        return self._lazy.obstacle if self._lazy else None

    def _note_start(self) -> None:
        self._length = self._samples()
        if self._lazy:
            self._lazy.forget()
        if self._in_processes and not self._loader.persistent_workers:
            self._in_processes.accept(self._in_processes.compare())

    def _samples(self) -> int:
        dataset = self._loader.dataset
        return (
            len(dataset)
            if isinstance(dataset, Sized) and not isinstance(dataset, data.IterableDataset)
            else 0
        )
