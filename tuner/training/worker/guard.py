"""The leader's rule for its loop: no checkpoint lacks state, and no growth changes the result."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tuner.runtime.protocol import Command, Declined, Event, Halt, Regroup, Tied, Warned
from tuner.training.data.sampling import Position
from tuner.training.state.of_loops.loop_snapshots import LoopSnapshots
from tuner.training.state.of_loops.shard_check import ShardCheck
from tuner.training.state.snapshots import Snapshots
from tuner.training.state.tracking import Tracked

_STEPS_UNTIL_CHECKED = 2  # a process's first shard is not checked, and a step may have only one

_NOT_SAVED = (
    "the trial gets no checkpoint, because {}. It is paused in place, and after a crash it repeats its steps "
    "since the start or its last checkpoint"
)


class Guard:
    """Declines the commands that would break the rule.

    Attributes:
        seconds: The processor time that finding and saving the state has taken.
        longest_search: The most seconds that one search for changes has taken.
    """

    def __init__(self, send: Callable[[Event], None], mark_inexact: Callable[[str], None]) -> None:
        self.seconds = self.longest_search = 0.0
        self._send, self._mark_inexact = send, mark_inexact
        self._check: ShardCheck | None = None
        self._held_back: Regroup | None = None  # until a shard has been checked
        self._checked_by = 0  # the step after which a growth no longer waits for that
        self._has_had_peers = False
        self._obstacles: set[str] = set()

    def check_shards(self, tracked: Tracked, loop: LoopSnapshots, position: Position) -> None:
        self._checked_by = position.step + _STEPS_UNTIL_CHECKED
        with self.timed():
            self._check = ShardCheck(tracked, loop, self._note_tied)

    def shard_begins(self, shard_loop: int) -> None:
        if self._check and self._check.is_due(shard_loop):
            with self.timed():
                self._check.shard_begins()

    def shard_ended(self) -> None:
        if self._check and self._check.is_looking:
            with self.timed():
                self._check.shard_ended()

    def take_held_back(self) -> Regroup | None:
        command, self._held_back = self._held_back, None
        return command

    def review(self, command: Command, loop: Snapshots, position: Position) -> Command | None:
        """Return the command, or None if it is declined or held back."""
        if isinstance(command, Halt) and command.is_optional:
            reason = self.obstacle(loop, position)
        elif isinstance(command, Regroup) and command.size > command.keep:
            check = None if command.is_required else self._check
            if check and not check.has_run and position.step < self._checked_by:
                self._held_back = command
                return None
            reason = (check and check.reason) or self.obstacle(loop, position)
            self._has_had_peers |= not reason
            if self._check and self._check.reason:
                self._note_peers(self._check.reason)
        else:
            return command
        if reason:
            self._send(Declined(command, reason))
        return None if reason else command

    def obstacle(self, loop: Snapshots, position: Position) -> str | None:
        """Return why the trial cannot be saved now, if it cannot."""
        began = time.perf_counter()
        with self.timed():
            obstacle = loop.obstacle(position)
        self.longest_search = max(self.longest_search, time.perf_counter() - began)
        if obstacle:
            self.warn_of(obstacle)
        return obstacle

    def warn_of(self, obstacle: str) -> None:
        if obstacle not in self._obstacles:
            self._obstacles.add(obstacle)
            self._send(Warned(_NOT_SAVED.format(obstacle)))

    @contextmanager
    def timed(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        self.seconds += time.thread_time() - began

    def _note_tied(self, reason: str) -> None:
        self._send(Tied(reason))
        self._note_peers(reason)

    def _note_peers(self, reason: str) -> None:
        if self._has_had_peers:
            self._mark_inexact(f"it has had several workers, and {reason.partition('. ')[0]}")
