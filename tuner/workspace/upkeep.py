"""What a trial's parent process does for it while it waits: it refreshes the overlay, or runs the guard."""

import os
import pickle
import select
import socket
import time

from tuner.workspace import overlay, seccomp
from tuner.workspace.guard import Guard

_REFRESH_SECONDS = 0.5
_MAX_MESSAGE_BYTES = 2**17


def hand_over(parent: socket.socket, descriptor: int, guard: Guard | None = None) -> None:
    """In the trial. `descriptor` is an overlay's, or with a guard, the listener of a seccomp filter."""
    socket.send_fds(parent, [pickle.dumps(guard)], [descriptor])
    os.close(descriptor)


class Upkeep:
    """In the parent, which forks and so must have no thread. `trial` is the other end of `hand_over`."""

    def __init__(self, trial: socket.socket) -> None:
        self._trial = trial
        self._descriptor: int | None = None
        self._guard: Guard | None = None
        self._listens_to: int | None = trial.fileno()
        self._refreshed_at = time.monotonic()

    def until_readable(self, sockets: list[socket.socket], seconds: float) -> list[socket.socket]:
        """Do the work until one of the sockets can be read, or for `seconds`. Returns those that can."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            waiting = select.poll()
            for descriptor in filter(None, [*(each.fileno() for each in sockets), self._listens_to]):
                waiting.register(descriptor, select.POLLIN)
            is_overlay = self._descriptor is not None and not self._guard
            found = dict(waiting.poll(1000 * min(left, _REFRESH_SECONDS if is_overlay else 3600)))
            if self._listens_to in found:
                self._read(found[self._listens_to])
            if is_overlay and self._descriptor and time.monotonic() - self._refreshed_at > _REFRESH_SECONDS:
                overlay.refresh(self._descriptor)
                self._refreshed_at = time.monotonic()
            if readable := [each for each in sockets if each.fileno() in found]:
                return readable
        return []

    def close(self) -> None:
        self._trial.close()
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _read(self, events: int) -> None:
        if self._guard and self._descriptor is not None:
            if events & select.POLLIN:
                seccomp.answer(self._descriptor, self._guard.prepare)
            elif events & select.POLLHUP:  # no filtered process is left. POLLERR only tells of a signal
                self._listens_to = None
            return
        message, descriptors, _, _ = socket.recv_fds(self._trial, _MAX_MESSAGE_BYTES, 1)
        if message:
            self._guard, self._descriptor = pickle.loads(message), descriptors[0]
        self._listens_to = self._descriptor if self._guard else None
