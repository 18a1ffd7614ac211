"""The leader's rule for untracked state: decline what no user asked for, and say when state is lost."""

from collections.abc import Callable, Iterable

from tuner.runtime.protocol import Command, Declined, Event, Halt, Regroup, Suspect
from tuner.training.untracked.watcher import Watcher


class Guard:
    def __init__(
        self, watcher: Watcher, send: Callable[[Event], None], mark_inexact: Callable[[str], None]
    ) -> None:
        self.watcher = watcher
        self._send, self._mark_inexact = send, mark_inexact
        self._has_had_peers = False

    def review(self, command: Command | None) -> Command | None:
        """Return the command, or None if it has been declined."""
        watcher, suspect = self.watcher, None
        if isinstance(command, Halt) and command.is_optional:
            watcher.lost_by_pause()
            suspect = watcher.first_suspect
        elif isinstance(command, Regroup) and command.size > command.keep:
            lost = watcher.lost_by_growth()
            if not command.is_required:
                suspect = watcher.first_suspect if command.is_optional else watcher.forbids_growth()
            if suspect is None:
                self._has_had_peers = True
                self._note_peers(lost)
        if suspect is None:
            return command
        assert isinstance(command, Halt | Regroup)
        self._send(Declined(command, suspect))
        return None

    def step_ended(self, *, last: bool) -> None:
        self.watcher.step_ended(last=last)
        if self._has_had_peers:
            self._note_peers(self.watcher.per_worker)

    def _note_peers(self, lost: list[Suspect]) -> None:
        if lost:
            self._mark_inexact(
                f"it has had several workers, which do not share {listed(s.name for s in lost)}"
            )


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in dict.fromkeys(names))
