"""Stops all descendants of this process with SIGSTOP, and lets them go on with SIGCONT.

Parents are stopped before their children, and go on after them. So none of them ever sees a stopped child,
which a shell with job control would give up on.
"""

import os
import signal
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from tuner.runtime import processes

_STOPPED, _ENDED = "Tt", "ZX"
# A process that waits for a disk stops only afterwards.
_AWAIT_STOP_SECONDS = 2.0


def stop_descendants() -> dict[int, bool]:
    """Returns the processes that were not stopped before, and whether each has stopped by now."""
    stopped: dict[int, bool] = {}
    known = {os.getpid()}
    # A process may start another until it has stopped, so its children are listed only then.
    while found := [pid for pid in processes.children_of(known) if pid not in known]:
        known.update(found)
        running = [pid for pid in found if _state(pid) not in _STOPPED + _ENDED]
        _send(running, signal.SIGSTOP)
        deadline = time.monotonic() + _AWAIT_STOP_SECONDS
        while any(_state(pid) not in _STOPPED + _ENDED for pid in running) and time.monotonic() < deadline:
            time.sleep(0.001)
        stopped |= {pid: _state(pid) in _STOPPED for pid in running}
    return stopped


def resume(stopped: Mapping[int, bool]) -> None:
    _send([*stopped][::-1], signal.SIGCONT)


def has_any_ended(stopped: Mapping[int, bool]) -> bool:
    """One that had not stopped may have been exiting already."""
    return any(_state(pid) in _ENDED for pid in stopped if stopped[pid])


def holds_a_lock_file(pids: Iterable[int]) -> bool:
    """Other trials may wait for such a lock, as in `tuner.cached` and in the downloads of many libraries."""
    for pid in pids:
        with suppress(OSError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                is_lock_file = link.readlink().name.lower().endswith("lock")
                if is_lock_file and " WRITE " in Path(f"/proc/{pid}/fdinfo/{link.name}").read_text():
                    return True
    return False


def _state(pid: int) -> str:
    with suppress(OSError):
        return processes.status(pid)[0].decode()
    return "X"


def _send(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):  # the second for a program such as sudo
            os.kill(pid, number)
