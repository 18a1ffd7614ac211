"""A Trainer's state apart from its weights: counters, callbacks, and the user's attributes and variables."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tuner.runtime.protocol import Suspect
from tuner.training.trainers import changes
from tuner.training.trainers.adapter import Adapter
from tuner.training.trainers.changes import FOR_CHECKPOINTS, FOR_EVERY_STEP, Baseline, Change, Kind
from tuner.training.trainers.holders import Holders
from tuner.training.trainers.pickling import Packed, Pickling, not_built_again
from tuner.training.untracked import objects


class Variables:
    """Create it when the Trainer asks for its first batch.

    Attributes:
        recent: The state that followers have, and with which each shard begins.
    """

    def __init__(self, adapter: Adapter, holders: Holders, folder: str | None, has_shards: bool) -> None:
        self.holders, self.pickling = holders, Pickling(holders, folder)
        self._always_saved = adapter.always_saved
        self._initial = Baseline(holders, FOR_CHECKPOINTS)
        self._data = Baseline(holders, FOR_EVERY_STEP, only_data=True)
        if has_shards:
            self.recent = Baseline(holders, FOR_EVERY_STEP, adapter.only_for_the_leader)

    def holder_ids(self) -> set[int]:
        return {id(holder.owner) for holder in self.holders.by_path.values()}

    def ids(self) -> set[int]:
        return self.holder_ids()

    def unsaveable(self) -> Iterator[tuple[str, Any]]:
        for change in self._since_start()[1]:
            yield changes.label(change.holder, change.name), change.value

    def state_dict(self) -> Mapping[Any, Any]:
        return {"changes": self._since_start()[0]}

    def load_state_dict(self, state: Mapping[Any, Any]) -> None:
        self.apply(state["changes"])
        self._data.accept(self._data.compare())

    def for_followers(self) -> tuple[Packed | None, list[Change]]:
        """Return the recent changes, and those of them that cannot be sent."""
        found = self.recent.compare()
        if not found.changes:
            return None, []
        result = self.pickling.pack_changes(found.changes, self.recent.addresses())
        self.recent.accept(found)
        return result

    def accept_recent(self) -> None:
        self.recent.accept(self.recent.compare())

    def apply(self, packed: Packed) -> None:
        found: list[Change] = self.pickling.unpack(packed)
        for change in (change for change in found if change.holder not in self.holders.by_path):
            raise not_built_again(change.holder)
        changes.apply(self.holders, found)

    @contextmanager
    def loading(
        self, note_change: Callable[[str], None], suspect: Callable[[Suspect], None]
    ) -> Iterator[None]:
        """What a dataset stores in itself as it loads is a cache, unless it is a random generator.

        `note_change` gets the names of the changes that other code has made to it.
        """
        found = self._data.compare()
        for change in found.changes:
            note_change(changes.label(change.holder, change.name))
        self._data.accept(found)
        yield
        found = self._data.compare()
        for holder, name in [*found.rebound, *(each[:2] for each in found.edited)]:
            holder.left_out.add(name)
            # The search for untracked state reads the user's own classes.
            if not holder.is_users and objects.is_a(value := holder.table.get(name), objects.GENERATORS):
                problem = "is a private random generator that loading draws from, and cannot be saved"
                remedy = "Draw from the global generators, which are seeded for you"
                suspect(
                    Suspect(changes.label(holder.path, name), type(value).__name__, problem, remedy, True)
                )
        self._data.accept(found)

    def hidden(self) -> list[Suspect]:
        problem = "is an iterator, whose position cannot be saved"
        remedy = "Make its items a part of the training dataset's samples"
        return [Suspect(path, "iterator", problem, remedy) for path in self.holders.iterators]

    def _since_start(self) -> tuple[Packed, list[Change]]:
        always = [
            Change(Kind.SET, holder.path, name, holder.table[name])
            for holder in self.holders.by_path.values()
            for name in self._always_saved
            if name in holder.table and not holder.is_data
        ]
        found = always + self._initial.compare().changes
        return self.pickling.pack_changes(found, self._initial.addresses())
