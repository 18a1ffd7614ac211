"""The signals that ask a command or a service to stop.

SLURM sends SIGTERM to every process of a job, and may do so twice. So in a job, the service's processes block
it, and the command that has started them stops them in order.
"""

import signal
from collections.abc import Callable

from tuner import slurm

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")

_job_is_ending = False


def handle_with(handler: Callable[[], object]) -> None:
    def on_signal(number: int, _: object) -> None:
        global _job_is_ending
        if number == signal.SIGTERM and slurm.Job.current():
            was_ending, _job_is_ending = _job_is_ending, True
            if was_ending:
                return
        handler()

    for number in (signal.Signals[name] for name in _NAMES if hasattr(signal, name)):
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(number, on_signal)


def interrupt() -> None:
    raise KeyboardInterrupt


def block_in_job() -> None:
    """For a new process of the service. Its descendants inherit this, but for the trials."""
    if slurm.Job.current():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def for_children() -> signal.Signals:
    """The signal that stops such a process."""
    return signal.SIGINT if slurm.Job.current() else signal.SIGTERM
