"""The file locks that show whether a service runs on a TUNER_HOME. A killed process leaves none behind."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from tuner import home_holder
from tuner.errors import ServiceError

_ENGINE, _API = "lock", "api.lock"
_RUNS, _TEMPORARY = "runs.lock", "temporary.lock"
FILES = (_ENGINE, _API, _RUNS, _TEMPORARY)
_PATIENCE_SECONDS, _RETRY_SECONDS = 2.0, 0.05  # a client holds a lock for a moment, to test it or to migrate


@contextmanager
def for_service(home: Path, *, engine: bool, api: bool) -> Iterator[None]:
    """A home has at most one engine, and any number of APIs."""
    home_holder.check_is_not_elsewhere(home)
    with ExitStack() as stack:
        for name in [_ENGINE] * engine + [_API] * api:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not stack.enter_context(_attempt(home / name, exclusive=name == _ENGINE)):
                if time.monotonic() > deadline:
                    raise ServiceError(
                        f"a service is already using {home}. Send it the sweep with `tuner submit`, "
                        "or set TUNER_HOME to another folder"
                    )
                time.sleep(_RETRY_SECONDS)
        if engine:
            stack.enter_context(home_holder.held(home))
        yield


@contextmanager
def for_client(home: Path) -> Iterator[bool]:
    """Yields whether no service runs on the home. If so, no engine can start until the block ends."""
    home_holder.check_is_not_elsewhere(home)
    with _attempt(home / _API, exclusive=True) as has_no_api:
        pass
    with _attempt(home / _ENGINE, exclusive=False) as has_no_engine:
        yield has_no_api and has_no_engine


def has_service(home: Path) -> bool:
    if not home.is_dir():
        return False
    with for_client(home) as is_free:
        return not is_free or has_temporary_service(home)


@contextmanager
def for_run(home: Path) -> Iterator[None]:
    """Keeps a temporary service going. If one is stopping, this first waits until it has."""
    while True:
        with _attempt(home / _RUNS, exclusive=False) as is_held:
            if is_held:
                yield
                return
        time.sleep(_RETRY_SECONDS)


def has_runs(home: Path) -> bool:
    with _attempt(home / _RUNS, exclusive=True) as is_free:
        if is_free:
            return False
    with _attempt(home / _RUNS, exclusive=False) as is_shared:
        pass
    with _attempt(home / _RUNS, exclusive=True) as is_free:  # the first may have met another's brief test
        return is_shared and not is_free


def keep_runs_out(home: Path, stack: ExitStack) -> bool:
    """If no run uses the home, return True, and let none begin until the stack is closed."""
    with ExitStack() as attempt:
        if is_held := attempt.enter_context(_attempt(home / _RUNS, exclusive=True)):
            stack.push(attempt.pop_all())
        return is_held


@contextmanager
def for_temporary_service(home: Path) -> Iterator[bool]:
    """Yields whether this is the home's only one."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        with _attempt(home / _TEMPORARY, exclusive=True) as is_held:
            if is_held or time.monotonic() > deadline:
                yield is_held
                return
        time.sleep(_RETRY_SECONDS)


def has_temporary_service(home: Path) -> bool:
    if not (home / _TEMPORARY).exists():
        return False
    with _attempt(home / _TEMPORARY, exclusive=False) as is_free:
        return not is_free


@contextmanager
def _attempt(path: Path, *, exclusive: bool) -> Iterator[bool]:
    import fcntl  # Windows lacks it, and runs only the client of a remote service

    # Whoever can read the file can lock it, and so keep the service from starting.
    with open(path, "a+", opener=partial(os.open, mode=0o600)) as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            is_held = True
        except BlockingIOError:
            is_held = False
        except OSError as error:
            raise ServiceError(
                f"the file system of {path.parent} has no locks ({error.strerror}): choose another TUNER_HOME"
            ) from None
        try:
            yield is_held
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # a process that has been forked meanwhile has the file open too
