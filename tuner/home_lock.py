"""The file locks that show whether a service runs on a TUNER_HOME. A killed process leaves none behind."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tuner.errors import ServiceError

_ENGINE, _API = "lock", "api.lock"
_PATIENCE_SECONDS, _RETRY_SECONDS = 2.0, 0.05  # a client holds a lock for a moment, to test it or to migrate


@contextmanager
def for_service(home: Path, *, engine: bool, api: bool) -> Iterator[None]:
    """A home has at most one engine, and any number of APIs."""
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
        yield


@contextmanager
def for_client(home: Path) -> Iterator[bool]:
    """Yields whether no service runs on the home. If so, no engine can start until the block ends."""
    with _attempt(home / _API, exclusive=True) as has_no_api:
        pass
    with _attempt(home / _ENGINE, exclusive=False) as has_no_engine:
        yield has_no_api and has_no_engine


@contextmanager
def _attempt(path: Path, *, exclusive: bool) -> Iterator[bool]:
    import fcntl  # Windows lacks it, and runs only the client of a remote service

    with path.open("a+") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            is_held = True
        except BlockingIOError:
            is_held = False
        yield is_held
