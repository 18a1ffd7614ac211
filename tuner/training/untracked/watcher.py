"""Finds out which of the watched places change while the leader trains."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.utils.data import DataLoader

from tuner.runtime.protocol import Suspect
from tuner.training import tensor_lists
from tuner.training.state import hashes
from tuner.training.state.attributes import Attributes
from tuner.training.state.structure import Structure
from tuner.training.state.tracking import Tracked
from tuner.training.untracked import advice, objects, user_code, watches
from tuner.training.untracked.flow import UNKNOWN, Origin
from tuner.training.untracked.objects import is_a
from tuner.training.untracked.places import Frames
from tuner.training.untracked.watches import Watch

# Checks run this seldom. They only give early warnings, since a pause or a resize has a check of its own.
_LARGEST_SHARE_OF_TIME = 0.002
_FIRST_STEPS_CHECKED = 2


class Watcher:
    """Create it as the step loop begins. `announce` is called once for each suspect.

    Attributes:
        seconds: The time that it has taken so far.
    """

    def __init__(
        self,
        tracked: Tracked,
        attributes: Attributes,
        structure: Structure,
        loader: DataLoader[Any],
        *,
        by_epochs: bool,
        has_shards: bool,
        announce: Callable[[Suspect], None],
    ) -> None:
        self.suspects: dict[str, Suspect] = {}
        self.per_worker: list[Suspect] = []  # those that make the result depend on the number of workers
        self.edited_parameter: Suspect | None = None  # on several workers, its copies would differ
        self.seconds = 0.0
        self._tracked, self._attributes, self._structure = tracked, attributes, structure
        self._announce, self._has_shards = announce, has_shards
        self._frames = Frames()
        self._steps = 0
        self._check_at, self._seconds_at_check = 0.0, 0.0
        self._checks_shard = False
        self._before_shard: list[Any] | None = None
        self._sums: list[list[int | Tensor]] = []  # of the parameters, before and after a shard
        with self._reading():
            self._kept: set[Any] = attributes.ids() | _ids_of_values(tracked)
            every = [
                w
                for w in self._choose(loader, by_epochs)
                if has_shards or w.loads_data or not _is_per_shard(w)
            ]
            # The loader works between steps, so its changes show there.
            self._carried = [watch for watch in every if watch.loads_data or not _is_per_shard(watch)]
            self._per_shard = [
                watch for watch in every if watch not in self._carried and not watch.is_certain
            ]
            # The objects are held, so that no other can get the id of one.
            self._initial = [(_read(watch), self._fingerprint(watch)) for watch in self._carried]
            for watch in every:
                if watch.is_certain:
                    self._suspect(watch)
        for name, module in tracked.modules.items() if has_shards else ():
            for path, layer in module.named_modules(prefix=name):
                if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm is not None:
                    self._note_edited(advice.for_max_norm(f"{path}.weight"))

    @property
    def first_suspect(self) -> Suspect | None:
        return next(iter(self.suspects.values()), None)

    def shard_begins(self) -> None:
        if self._checks_shard:
            self._checks_shard = False
            self._before_shard = self._shard_state()

    def shard_ended(self) -> None:
        if (before := self._before_shard) is not None:
            self._before_shard, after = None, self._shard_state()
            for watch, old, new in zip(self._per_shard, before, after, strict=True):
                if old != new:
                    self._suspect(watch)

    def step_ended(self, *, last: bool) -> None:
        self._steps += 1
        if self._sums:
            self._compare_parameters()
        if last or self._steps <= _FIRST_STEPS_CHECKED or time.perf_counter() >= self._check_at:
            self._changes()
            # Not in the first step, in which modules fill their caches.
            self._checks_shard = self._has_shards and self._steps != _FIRST_STEPS_CHECKED
            took, self._seconds_at_check = self.seconds - self._seconds_at_check, self.seconds
            self._check_at = time.perf_counter() + took / _LARGEST_SHARE_OF_TIME

    def forbids_growth(self) -> Suspect | None:
        """Return the state for which a worker that joined here would fail the trial."""
        path = None if self._structure.can_be_loaded() else self._structure.changed_layer()
        return self.edited_parameter or (advice.for_structure(path) if path else None)

    def lost_by_pause(self) -> list[Suspect]:
        """Return the state that a process which resumed from here would lack."""
        return [suspect for suspect, _ in self._all_changes()]

    def lost_by_growth(self) -> list[Suspect]:
        """Return the state that would change the result if a worker joined here."""
        changes = [suspect for suspect, affects_training in self._all_changes() if affects_training]
        return list(dict.fromkeys([*self.per_worker, *changes]))

    def _choose(self, loader: DataLoader[Any], by_epochs: bool) -> list[Watch]:
        try:
            return watches.from_code(self._tracked, self._kept, loader, self._frames, by_epochs)
        except Exception as error:  # no fault in this analysis may fail a trial
            cause = str(error) if isinstance(error, user_code.Unreadable) else repr(error)
            print(
                f"The training loop cannot be analysed ({cause}), so all its variables are watched.",
                file=sys.stderr,
            )
            return watches.without_code(self._frames)

    def _all_changes(self) -> list[tuple[Suspect, bool]]:
        unsaveable = [self._note(n, advice.for_unsaveable(n, v)) for n, v in self._attributes.unsaveable()]
        return self._changes() + [(suspect, True) for suspect in unsaveable]

    def _changes(self) -> list[tuple[Suspect, bool]]:
        """Return what differs from the start of the loop, and whether each affects training."""
        if not self._steps:
            return []
        changes = []
        with self._reading():
            for watch, (_, initial) in zip(self._carried, self._initial, strict=True):
                if watch.is_hidden or self._fingerprint(watch) != initial:
                    changes.append((self._suspect(watch), watch.affects_training))
            if path := self._structure.changed_layer():
                changes.append((self._note(path, advice.for_structure(path)), True))
        return changes

    def _shard_state(self) -> list[Any]:
        with self._reading():
            self._sums.append(hashes.unread_on_device(self._tracked.parameters()))
            # Attributes count here, though checkpoints have them. Buffers are reset between shards.
            buffers = (buffer for layer in self._tracked.layers for buffer in layer._buffers.values())
            skip = self._attributes.holder_ids() | set(map(id, buffers))
            return [objects.fingerprint(_read(watch), skip) for watch in self._per_shard]

    def _compare_parameters(self) -> None:
        sums, self._sums = self._sums, []
        with self._timed():
            for name, *values in zip(self._tracked.names(), *map(tensor_lists.read, sums), strict=False):
                if len(set(values)) > 1:
                    self._note_edited(advice.for_edited_parameter(name))
                    return

    def _fingerprint(self, watch: Watch) -> Any:
        value = _read(watch)
        if watch.place.is_contents or is_a(value, objects.SCALARS):
            return objects.fingerprint(value, self._kept)
        return id(value)

    def _suspect(self, watch: Watch) -> Suspect:
        place, per_shard = watch.place, _is_per_shard(watch)
        # An object that holds tracked ones cannot be tracked whole.
        parts = objects.walk("", place.owner) if place.owner is not UNKNOWN else None
        is_whole = parts is not None and not any(id(part) in self._kept for _, part, _ in parts)
        key = place.owner_name if is_whole else place.name
        key = next((outer for outer in self.suspects if key.startswith((f"{outer}.", f"{outer}["))), key)
        if key in self.suspects and (self.suspects[key] in self.per_worker or not per_shard):
            return self.suspects[key]
        self.suspects.pop(key, None)
        return self._note(key, advice.for_watch(watch, _read(watch), is_whole), per_worker=per_shard)

    def _note_edited(self, suspect: Suspect) -> None:
        self.edited_parameter = self._note(suspect.name, suspect, per_worker=True)

    def _note(self, key: str, suspect: Suspect, *, per_worker: bool = False) -> Suspect:
        if key not in self.suspects:
            self.suspects[key] = suspect
            self.per_worker += [suspect] if per_worker else []
            self._announce(suspect)
        return self.suspects[key]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._timed():
            self._frames.read()
            try:
                yield
            finally:
                self._frames.forget()

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - began


def _read(watch: Watch) -> Any:
    return watch.place.read() if watch.place.read else UNKNOWN


def _is_per_shard(watch: Watch) -> bool:
    return watch.origin is not Origin.EARLIER_STEP


def _ids_of_values(tracked: Tracked) -> set[int]:
    values = [value for name, value in vars(tracked.state).items() if name not in tracked.stateful]
    inside = [part for value in values for _, part, _ in objects.walk("", value)]
    inside += [buffer for layer in tracked.layers for buffer in layer._buffers.values()]
    for optimizer in tracked.optimizers:
        inside += [optimizer.state, optimizer.param_groups, *optimizer.param_groups]
    kept = [tracked.state, *vars(tracked.state).values(), *inside]
    return {id(obj) for obj in kept if not is_a(obj, objects.SCALARS)}
