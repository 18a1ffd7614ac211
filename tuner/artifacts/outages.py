"""Tells a storage outage, which trials wait for, from an error that waiting would not mend."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Returns why the storage cannot be used now, or None if it can.
Diagnose = Callable[[], str | None]

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 10.0


class Outage(Exception):
    """The storage is full, read-only, not mounted or not reachable. The message says which."""


def attempt(action: Callable[[], T], diagnose: Diagnose) -> T:
    """Run an action that uses the storage, and raise `Outage` if it fails because of one.

    An action that fails while the storage works is run once more, since an outage may just have ended.
    """
    try:
        return action()
    except Exception as error:
        if not _raise_if_outage(error, diagnose):
            raise
    try:
        return action()
    except Exception as error:
        _raise_if_outage(error, diagnose)
        raise


def wait_out(action: Callable[[], T], diagnose: Diagnose, announce: Callable[[str | None], None]) -> T:
    """Repeat the action until no outage stops it. `announce` gets each new reason, and None at the end."""
    reason, pause = None, _FIRST_PAUSE_SECONDS
    while True:
        try:
            result = attempt(action, diagnose)
        except Outage as outage:
            if str(outage) != reason:
                announce(reason := str(outage))
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        else:
            if reason:
                announce(None)
            return result


def os_error_behind(error: BaseException) -> OSError | None:
    """The error itself, or the one that caused it: torch.save turns a failed write into a RuntimeError."""
    return next((each for each in (error, error.__context__) if isinstance(each, OSError)), None)


def _raise_if_outage(error: Exception, diagnose: Diagnose) -> bool:
    """Otherwise returns whether the error came from the operating system at all."""
    if (cause := os_error_behind(error)) is None:
        return False
    if reason := diagnose():
        raise Outage(reason) from None
    if cause.errno in (errno.ENOSPC, errno.EDQUOT):  # a small file may still fit, but this one does not
        raise Outage(f"a disk has no room for one of the trial's files ({cause.strerror})") from None
    return True
