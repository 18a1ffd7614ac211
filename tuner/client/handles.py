"""What the SDK's sweeps and trials have in common."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Self
from urllib.parse import quote

from tuner.client import progress as progress_bars
from tuner.client.transport import Transport
from tuner.errors import NotFoundError, ServiceError, UnreachableError, WaitTimeoutError
from tuner.states import State

_MAX_OUTAGE_SECONDS = 60
# The service is asked again after this long, in case it has missed the end. Proxies allow a request as long.
_WAIT_SECONDS = 10.0
UPDATE_SECONDS = 0.5  # of a progress bar or a log


def route(collection: str, item: str, action: str = "") -> str:
    if not item.strip(".") or "/" in item:  # such an id would make the URL point at another route
        raise NotFoundError(f"there is no {collection[:-1]} {item!r}")
    return f"/{collection}/{quote(item, safe='')}{action}"


class Handle(ABC):
    """The methods that `Sweep` and `SweepTrial` share."""

    _collection: ClassVar[str]

    def __init__(self, transport: Transport, data: dict[str, Any]) -> None:
        self._transport = transport
        self._load(data)

    def refresh(self, *, wait: float = 0) -> Self:
        """Fetch the current values of this object's attributes from the service.

        Args:
            wait: Let the service delay its answer by up to this many seconds, until the sweep or trial ends.

        Returns:
            This object.

        Raises:
            NotFoundError: The sweep has been deleted.

        Example:
            >>> sweep.refresh().state
            <State.RUNNING: 'running'>
        """
        return self._load(self._transport.json_at_end(self._route(), wait))

    def pause(self) -> Self:
        """Request a pause, and return without waiting for it.

        A running trial saves a checkpoint after its current step, or if it has none is suspended in place.
        It then releases its slots, and `state` changes only after that.

        Returns:
            This object.

        Raises:
            ConflictError: The sweep or trial has ended, or is being cancelled.

        Example:
            >>> sweep.pause()
        """
        return self._request_state("/pause")

    def resume(self) -> Self:
        """Request that a paused sweep or trial continues, and return without waiting for it.

        Returns:
            This object.

        Raises:
            ConflictError: The sweep or trial has ended or is being cancelled, or the trial is paused only
                because its whole sweep is.

        Example:
            >>> sweep.resume().wait()
        """
        return self._request_state("/resume")

    def cancel(self) -> Self:
        """Request cancellation, and return without waiting for it. Cancelling twice is not an error.

        Returns:
            This object.

        Raises:
            ConflictError: The sweep or trial has already ended in another state.

        Example:
            >>> sweep.cancel().wait().state
            <State.CANCELLED: 'cancelled'>
        """
        return self._request_state("/cancel")

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> Self:
        """Block until the sweep or trial reaches a final state.

        A failure does not raise, so check `state` afterwards. A pause is not a final state.

        Args:
            timeout: The longest time to wait, in seconds. By default there is no limit.
            progress: Whether to show a progress bar. It appears only in a terminal or a notebook.

        Returns:
            This object, refreshed.

        Raises:
            WaitTimeoutError: The timeout has passed.
            ServiceError: The service has been failing or unreachable for a minute.
            UnreachableError: The sweep or trial is unfinished, and no service runs on TUNER_HOME.

        Example:
            >>> sweep.wait(timeout=600).state
            <State.COMPLETED: 'completed'>
        """
        with progress_bars.bar(progress) as show:
            for _ in self._refresh_until_ended(timeout, UPDATE_SECONDS if show else _WAIT_SECONDS):
                if show:
                    show(self._progress())
        return self

    def events(self, after: int = 0) -> list[dict[str, Any]]:
        """Fetch the events of the trial, or of all the sweep's trials, oldest first.

        Args:
            after: Return only the events after the one with this `id`.

        Returns:
            A dict for each event, with `id`, `trial_id`, `type`, `time`, `step`, `workers` and `reason`.

        Raises:
            NotFoundError: The sweep has been deleted.

        Example:
            >>> [event["type"] for event in trial.events()]
            ['started', 'resized', 'completed']
        """
        return list(self._transport.items(self._route("/events"), cursor=after))

    def _request_state(self, action: str, **options: Any) -> Self:
        """Send a request that sets a target state. Such a request is idempotent, so it may be retried."""
        return self._load(self._transport.json("POST", self._route(action), repeatable=True, **options))

    def _refresh_until_ended(self, timeout: float | None, every: float) -> Iterator[None]:
        """Refresh now, at the end, and at least `every` so many seconds between. Yield after each refresh."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        failing_since, wait, pause = math.inf, 0.0, 0.02
        while True:
            asked_at = time.monotonic()
            try:
                self.refresh(wait=min(wait, deadline - asked_at))
            except ServiceError:
                failing_since = min(failing_since, time.monotonic(), asked_at + wait)
                if time.monotonic() - failing_since > _MAX_OUTAGE_SECONDS:
                    raise
            else:
                failing_since = math.inf
                yield
                if self.state.ended:
                    return
                if self._transport.is_offline:
                    raise UnreachableError(
                        f"{self.id} is {self.state}, and no service runs: start one with `tuner serve`"
                    )
            if time.monotonic() >= deadline:
                raise WaitTimeoutError(
                    f"{self._collection[:-1]} {self.id} is still {self.state} after {timeout} s"
                )
            if wait:  # a service that does not hold requests is polled
                time.sleep(max(0, min(asked_at + pause, deadline) - time.monotonic()))
            wait, pause = every, min(pause * 1.2, UPDATE_SECONDS)

    @abstractmethod
    def _progress(self) -> progress_bars.Status: ...

    def _load(self, data: dict[str, Any]) -> Self:
        self.data = data
        self.id: str = data["id"]
        self.state = State(data["state"])
        self.error: str | None = data["error"]
        return self

    def _route(self, action: str = "") -> str:
        return route(self._collection, self.id, action)
