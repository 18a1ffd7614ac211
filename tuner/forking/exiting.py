"""Does for a training function what Python does as it exits, since the trial's process is then killed."""

import atexit
import gc
import io
import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NoReturn

# A thread or process that the function has left may never end. It is waited for while it writes.
QUIET_SECONDS = 10.0
_QUIET_BYTES = 2**20
_EXIT_HOOK_SECONDS = 30
# Both limits are counted in this many parts, so that a suspension of any length costs only one of them.
_PARTS = 10


def finish() -> None:
    """Let background work end, run the exit hooks, and write out the files that are still open."""
    this = threading.current_thread()
    if threads := [each for each in threading.enumerate() if not each.daemon and each is not this]:
        for executor in _instances(Executor):  # its workers end once they have done what was submitted
            executor.shutdown(wait=False)
        _wait_for(threads)
    if managers := sys.modules.get("multiprocessing.managers"):
        for manager in _instances(managers.BaseManager):
            getattr(manager, "shutdown", lambda: None)()  # only one that was started here has it
    _wait_for(children := [each for each in multiprocessing.active_children() if not each.daemon])
    for child in children:  # one of multiprocessing's exit hooks would wait for it
        if child.pid and child.is_alive():
            with suppress(ProcessLookupError):
                os.kill(child.pid, signal.SIGKILL)  # joblib's processes have no kill()
    parts = itertools.count(1)
    signal.signal(signal.SIGALRM, lambda *_: next(parts) % _PARTS or _give_up())
    signal.setitimer(signal.ITIMER_REAL, _EXIT_HOOK_SECONDS / _PARTS, _EXIT_HOOK_SECONDS / _PARTS)
    atexit._run_exitfuncs()
    _flush_files()
    signal.setitimer(signal.ITIMER_REAL, 0)


def _give_up() -> NoReturn:
    raise TimeoutError(f"the trial has ended, and this hook has had {_EXIT_HOOK_SECONDS} s")


def _wait_for(tasks: Sequence[threading.Thread | BaseProcess]) -> None:
    while alive := [each for each in tasks if each.is_alive()]:
        before = _bytes_written()
        for _ in range(_PARTS):
            deadline = time.monotonic() + QUIET_SECONDS / _PARTS
            for task in alive:
                task.join(max(deadline - time.monotonic(), 0))
        names = ", ".join(each.name for each in alive if each.is_alive())
        if names and _bytes_written() - before < _QUIET_BYTES:
            print(f"The function has ended, so what it left running is stopped: {names}", file=sys.stderr)
            return


def _bytes_written() -> int:
    total = 0
    for pid in (os.getpid(), *(child.pid for child in multiprocessing.active_children())):
        with suppress(OSError):  # it has just ended
            total += int(Path(f"/proc/{pid}/io").read_text().partition("wchar:")[2].split()[0])
    return total


def _flush_files() -> None:
    """Text goes to a compressor, such as gzip's, which writes its last bytes only when it is closed."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    files = _instances(*kinds, *io.BufferedIOBase.__subclasses__())
    for file in sorted(files, key=lambda file: (isinstance(file, kinds[1:]), not isinstance(file, kinds))):
        with suppress(OSError, ValueError):  # it is closed already, or its reader is gone
            if file.writable():
                file.flush() if isinstance(file, kinds) else file.close()


def _instances(*kinds: type) -> list[Any]:
    """The objects that this process had before it was forked are frozen, and so not searched."""
    objects = gc.get_objects()
    found = {kind for kind in {*map(type, objects)} if any(base in kinds for base in kind.__mro__)}
    return [each for each in objects if type(each) in found]
