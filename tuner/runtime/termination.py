"""Notices that a trial was signalled to stop, also where its own code handles the signal.

Python writes the number of each handled signal to a file. That works whatever handlers libraries install.
"""

import os
import signal
import threading
from pathlib import Path
from typing import NoReturn

from tuner.runtime.startup import tuner_hooks
from tuner.workspace import linux

# A script or a resumable function that is to stop gets SIGTERM, and this long to save its work.
GRACE_SECONDS = 10.0

SIGNALS = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP})

_file: int | None = None
_read_bytes = 0
_is_signalled = False


def watch(path: Path) -> None:
    """Watch this process, and a script that it starts."""
    global _file
    _file = tuner_hooks.write_signals_to(str(path))
    os.environ[tuner_hooks.SIGNALS_VARIABLE] = f"{os.getpid()}:{path}"


def stop_watching() -> None:
    """Later signals are the trial's own, to end a script that was pruned."""
    global _file
    _file = None


def note() -> None:
    """From now on the trial counts as signalled. It is ended if it is still there after the grace."""
    global _is_signalled
    if not _is_signalled:
        _is_signalled = True
        (timer := threading.Timer(GRACE_SECONDS, die)).daemon = True
        timer.start()


def was_signalled() -> bool:
    global _read_bytes
    while _file is not None and (numbers := os.pread(_file, 256, _read_bytes)):
        _read_bytes += len(numbers)
        if not SIGNALS.isdisjoint(numbers):
            note()
    return _is_signalled


def die() -> NoReturn:
    """End by SIGTERM, so that the trial is interrupted and not completed. Any thread may call this."""
    linux.call("signal", signal.SIGTERM, int(signal.SIG_DFL))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    signal.raise_signal(signal.SIGTERM)
    os._exit(1)
