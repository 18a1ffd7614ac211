"""Chooses the samples of each batch from the seed, the epoch and the user's sampler."""

import math
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeVar

import torch
from torch.utils import data

from tuner.errors import TrainingError
from tuner.runtime.generators import Label
from tuner.training.reproducibility import seeding

T = TypeVar("T")
Watch = Callable[[], AbstractContextManager[None]]  # is entered whenever a sampler or a stream is read

# Batches are sampled in chunks, so that an endless sampler works and reseeding is rare.
_CHUNK = 256

_STATELESS_SAMPLERS = (
    data.BatchSampler,
    data.DistributedSampler,
    data.RandomSampler,
    data.SequentialSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
)


@dataclass(frozen=True)
class Position:
    """A position in the training loop: completed steps, completed epochs, and samples into this epoch."""

    step: int = 0
    epoch: int = 0
    samples: int = 0

    def after(self, samples: int, ends_epoch: bool) -> "Position":
        """Return the position after one more batch of `samples` samples."""
        if ends_epoch:
            return Position(self.step + 1, self.epoch + 1, 0)
        return Position(self.step + 1, self.epoch, self.samples + samples)


class SampleOrder:
    """Runs the sampler of a map-style loader under fixed seeds, so that its batches are repeatable."""

    watch: Watch = nullcontext

    def __init__(self, loader: data.DataLoader[Any], epoch_batches: int | None) -> None:
        self._epoch_batches = epoch_batches
        self._batched = loader.batch_sampler is not None
        self._sampler: Iterable[Any] = loader.batch_sampler if self._batched else loader.sampler  # type: ignore[assignment]
        self._chain = list(sampler_chain(self._sampler))
        self._epochs_begun = 0
        # Read the initial seeds now. The user may reseed a generator later, in a step that a resumed trial
        # skips.
        found = (getattr(sampler, "generator", None) for sampler in self._chain)
        self._own_seeds = {g: g.initial_seed() for g in found if isinstance(g, torch.Generator)}

    def epoch(self, seed: int, epoch: int) -> Iterator[list[Any]]:
        self.pass_epochs_before(seed, epoch)
        self._epochs_begun = epoch + 1
        return self._sample_epoch(seed, epoch)

    def pass_epochs_before(self, seed: int, epoch: int) -> None:
        if not all(type(sampler) in _STATELESS_SAMPLERS for sampler in self._chain):
            # A custom sampler may keep state between epochs, so run it through the skipped epochs too.
            for missed in range(self._epochs_begun, epoch):
                for _ in islice(self._sample_epoch(seed, missed), self._epoch_batches):
                    pass
        self._epochs_begun = epoch

    def _sample_epoch(self, seed: int, epoch: int) -> Iterator[list[Any]]:
        with self._seeded(seed, epoch, "start"):
            for sampler in self._chain:
                if hasattr(sampler, "set_epoch"):
                    sampler.set_epoch(epoch)
            batches = iter(self._sampler)
        for chunk in range(2**62):
            with self._seeded(seed, epoch, chunk):
                drawn = [list(batch) if self._batched else [batch] for batch in islice(batches, _CHUNK)]
            yield from filter(None, drawn)
            if len(drawn) < _CHUNK:
                return

    @contextmanager
    def _seeded(self, seed: int, *labels: Label) -> Iterator[None]:
        """Seed the global generators and the sampler's own generators, and restore them afterwards.

        A sampler's own generator is seeded from its initial seed, not from the trial's seed. Trials that use
        the same initial seed therefore see the same order.
        """
        states = {generator: generator.get_state() for generator in self._own_seeds}
        with self.watch(), seeding.preserved():
            seeding.seed_all(seed, "order", *labels)
            for generator, own_seed in self._own_seeds.items():
                generator.manual_seed(seeding.derive(own_seed, "order", *labels))
            try:
                yield
            finally:
                for generator, state in states.items():
                    generator.set_state(state)


def with_positions(batches: Iterable[tuple[int, T]], start: Position) -> Iterator[tuple[Position, bool, T]]:
    """Skip an epoch's (size, batch) pairs up to `start`, and then yield (position, ends_epoch, batch)."""
    yield from numbered(skip_to(batches, start), start)


def skip_to(batches: Iterable[tuple[int, T]], start: Position) -> Iterator[tuple[int, T]]:
    """This reads up to the batch at `start`, as an epoch that has come to that position has."""
    remaining = iter(batches)
    skipped = 0
    while skipped < start.samples and (passed := next(remaining, None)):
        skipped += passed[0]
    current = next(remaining, None)
    if start.samples and (current is None or skipped != start.samples):
        raise TrainingError(
            f"the loader no longer has a batch that starts at sample {start.samples} of epoch {start.epoch}: "
            "its data and batch sizes must be the same every time the function runs"
        )
    if current is None:
        raise TrainingError(
            "the loader gave no batch: its dataset is empty, or smaller than one batch with drop_last=True"
        )
    return chain([current], remaining)


def numbered(remaining: Iterator[tuple[int, T]], start: Position) -> Iterator[tuple[Position, bool, T]]:
    current = next(remaining, None)
    while current is not None:
        following = next(remaining, None)
        yield start, following is None, current[1]
        start, current = start.after(current[0], False), following


def estimate_last_step(
    loader: data.DataLoader[Any], position: Position, epochs: int, growth: int
) -> int | None:
    """Estimate the step count at which the loop will end, or return None if the size is unknown.

    This does not call a custom sampler's `__len__`, which may draw random numbers or change state.
    """
    if not isinstance(loader.dataset, Sized) or not loader.batch_size:
        return None
    sampler, samples = loader.sampler, len(loader.dataset)
    if isinstance(sampler, data.RandomSampler | data.WeightedRandomSampler):
        samples = sampler.num_samples
    elif isinstance(sampler, data.SubsetRandomSampler):
        samples = len(sampler.indices)
    size = growth * loader.batch_size
    whole_epochs = (epochs - position.epoch - 1) * math.ceil(samples / size)
    return position.step + math.ceil((samples - position.samples) / size) + whole_epochs


def sampler_chain(sampler: Any) -> Iterator[Any]:
    seen: set[int] = set()
    while sampler is not None and id(sampler) not in seen:
        seen.add(id(sampler))
        yield sampler
        sampler = getattr(sampler, "sampler", None)
