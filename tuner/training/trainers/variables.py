"""A Trainer's state apart from its weights: counters, callbacks, and the user's attributes and variables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tuner.training.trainers import changes
from tuner.training.trainers.adapter import Adapter
from tuner.training.trainers.changes import FOR_CHECKPOINTS, Baseline, Change, Kind
from tuner.training.trainers.holders import Holders
from tuner.training.trainers.pickling import Packed, Pickling, not_built_again


class Variables:
    """Create it before the Trainer takes its first batch. Only what changes after that is saved."""

    def __init__(self, adapter: Adapter, holders: Holders, folder: str | None) -> None:
        self.holders, self.pickling = holders, Pickling(holders, folder)
        self._always_saved = adapter.always_saved
        self._initial = Baseline(holders, FOR_CHECKPOINTS)

    def unsaveable(self) -> Iterator[tuple[str, Any]]:
        for change in self._since_start()[1]:
            yield changes.label(change.holder, change.name), change.value

    def state_dict(self) -> Mapping[Any, Any]:
        return {"changes": self._since_start()[0]}

    def load_state_dict(self, state: Mapping[Any, Any]) -> None:
        found: list[Change] = self.pickling.unpack(state["changes"])
        for change in (change for change in found if change.holder not in self.holders.by_path):
            raise not_built_again(change.holder)
        changes.apply(self.holders, found)

    def copy(self) -> Packed:
        """Return the changes so far, in a form that later steps cannot alter."""
        return _copied(self._since_start()[0])

    @contextmanager
    def as_in(self, copy: Packed | None) -> Iterator[None]:
        """Afterwards the variables are as they were at first."""
        self._initial.undo()
        if copy:
            self.load_state_dict({"changes": _copied(copy)})
        yield
        self._initial.undo()

    def _since_start(self) -> tuple[Packed, list[Change]]:
        always = [
            Change(Kind.SET, holder.path, name, holder.table[name])
            for holder in self.holders.by_path.values()
            for name in self._always_saved
            if name in holder.table and not holder.is_data
        ]
        found = always + self._initial.compare().changes
        return self.pickling.pack_changes(found, self._initial.addresses())


def _copied(packed: Packed) -> Packed:
    return packed[0], [tensor.to("cpu", copy=True) for tensor in packed[1]]
