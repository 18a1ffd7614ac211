"""The signals that ask a command or a service to stop."""

import signal
from collections.abc import Callable

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")


def handle_with(handler: Callable[..., None]) -> None:
    for number in (signal.Signals[name] for name in _NAMES if hasattr(signal, name)):
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(number, handler)


def interrupt(*_: object) -> None:
    raise KeyboardInterrupt
