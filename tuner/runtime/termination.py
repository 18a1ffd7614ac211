"""Notices that a trial was signalled to stop, also where its own code handles the signal.

Python writes the number of each handled signal to a file. That works whatever handlers libraries install.
"""

import os
import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tuner.runtime import processes
from tuner.runtime.startup import tuner_hooks
from tuner.workspace import linux

# A script or a resumable function that is to stop gets SIGTERM, and this long to save its work.
GRACE_SECONDS = 10.0

SIGNALS = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP})
_LOADER_WORKER = "pt_data_worker\n"  # the name that torch gives to its process

_file: int | None = None
_read_bytes = 0
_is_signalled = False
_is_in_job = False
_is_to_save = False


def watch(path: Path) -> None:
    """Watch this process, and a script that it starts."""
    global _file
    _file = tuner_hooks.write_signals_to(str(path))
    os.environ[tuner_hooks.SIGNALS_VARIABLE] = f"{os.getpid()}:{path}"


def unblock() -> None:
    """In a SLURM job, a trial's process is forked with SIGTERM blocked."""
    global _is_in_job
    _is_in_job = signal.SIGTERM in signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def loop_begins() -> None:
    """In a job, SIGTERM now means to save after this step, unless the program has its own handler."""
    is_main = threading.current_thread() is threading.main_thread()
    if _is_in_job and is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _save_after_step)
        os.register_at_fork(after_in_child=_restore_default)


def loop_ends() -> None:
    _restore_default()
    if _is_to_save:
        die()


def is_to_save() -> bool:
    return _is_to_save


def _save_after_step(*_: object) -> None:
    """The signal also ends the trial's children. Only a loader's workers then cannot change a result."""
    global _is_to_save
    _is_to_save = True
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # torch's handler would raise within the step
    with suppress(OSError):
        if all(Path(f"/proc/{pid}/comm").read_text() == _LOADER_WORKER for pid in processes.children()):
            return
    die()


def _restore_default() -> None:
    if signal.getsignal(signal.SIGTERM) is _save_after_step:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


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
        is_unseen = signal.getsignal(signal.SIGTERM) is _save_after_step  # by the user's code
        if SIGNALS.intersection(numbers) - {signal.SIGTERM if is_unseen else None}:
            note()
    return _is_signalled


def die() -> NoReturn:
    """End by SIGTERM, so that the trial is interrupted and not completed. Any thread may call this."""
    linux.call("signal", signal.SIGTERM, int(signal.SIG_DFL))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    signal.raise_signal(signal.SIGTERM)
    os._exit(1)
