"""A trial's state apart from its weights: whatever has changed in the holders since training began."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from tuner.training.state.inheriting import pbt_restore
from tuner.training.state.object_graph import changes
from tuner.training.state.object_graph.changes import FOR_CHECKPOINTS, Baseline, Change, Kind
from tuner.training.state.object_graph.holders import Holders
from tuner.training.state.object_graph.pickling import Packed, Pickling, not_built_again
from tuner.training.state.objects import is_a


class Variables:
    """Create it before the first batch is taken. Only what changes after that is saved.

    Attributes:
        unsaveable: The names of the changed values that the latest `state_dict` or `copy` could not pickle.
    """

    def __init__(self, holders: Holders, folder: str | None) -> None:
        self.holders, self.pickling = holders, Pickling(holders, folder)
        self.unsaveable: list[str] = []
        self._initial = Baseline(holders, FOR_CHECKPOINTS)

    def state_dict(self) -> Mapping[Any, Any]:
        """Under "set_up" are the initial settings of what has changed, for a trial that takes it over."""
        found = self._changes()
        return {
            "changes": self._pack(found),
            "set_up": self._settings(dict.fromkeys((each.holder, each.name) for each in found)),
        }

    def load_state_dict(self, state: Mapping[Any, Any]) -> None:
        found: list[Change] = self.pickling.unpack(state["changes"])
        for change in (change for change in found if change.holder not in self.holders.by_path):
            raise not_built_again(change.holder)
        changes.apply(self.holders, found)
        if state.get("is_inherited"):
            self._follow_own_settings(state["set_up"])

    def copy(self) -> Packed:
        """Return the changes so far, in a form that later steps cannot alter."""
        return _copied(self._pack(self._changes()))

    @contextmanager
    def as_in(self, copy: Packed | None) -> Iterator[None]:
        """Afterwards the variables are as they were at first."""
        self._initial.undo()
        if copy:
            self.load_state_dict({"changes": _copied(copy)})
        yield
        self._initial.undo()

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Afterwards the variables are as they are now."""
        found = [
            change._replace(value=change.value.clone())
            if change.kind is Kind.REPLACE and is_a(change.value, Tensor)
            else change
            for change in self._initial.compare().changes
        ]
        yield
        self._initial.undo()
        changes.apply(self.holders, found)

    def _settings(self, attributes: Iterable[tuple[str, str]]) -> pbt_restore.Settings:
        """A path starts with the holder's path and the attribute's name, as one key."""
        return pbt_restore.scalar_settings({each: self._initial.plain_value(*each) for each in attributes})

    def _follow_own_settings(self, source: pbt_restore.Settings) -> None:
        own, holders = self._settings({path[0] for path in source}), self.holders.by_path
        differing = {path[0] for path in pbt_restore.differing(source, own)}
        now = {
            (path, name): holders[path].table[name] for path, name in differing if name in holders[path].table
        }
        for (path, name), value in pbt_restore.adapt_state(now, source, own).items():
            holders[path].set(name, value)

    def _changes(self) -> list[Change]:
        always = [
            Change(Kind.SET, holder.path, name, holder.table[name])
            for holder in self.holders.by_path.values()
            for name in self.holders.roots.always_saved
            if name in holder.table and not holder.is_data
        ]
        return always + self._initial.compare().changes

    def _pack(self, found: list[Change]) -> Packed:
        packed, failed = self.pickling.pack_changes(found, self._initial.addresses() if found else {})
        self.unsaveable = [self.holders.by_path[change.holder].label(change.name) for change in failed]
        return packed


def _copied(packed: Packed) -> Packed:
    return packed[0], [tensor.to("cpu", copy=True) for tensor in packed[1]]
