"""All of the SDK's HTTP: it sends requests, retries them, follows pages, and raises error responses as
exceptions.
"""

import ipaddress
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import httpx

from tuner import errors, home_lock
from tuner.settings import DEFAULT_PORT, Settings

_ERRORS = {
    401: errors.AuthenticationError,
    403: errors.ForbiddenError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
    422: errors.InputError,
}
_RETRY_STATUSES = (502, 503, 504)
_FIRST_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 5.0


class Transport:
    def __init__(
        self,
        url: str | None,
        token: str | None,
        settings: Settings,
        timeout: float,
        retries: int,
        stays_at_home: bool = False,
    ) -> None:
        """With `stays_at_home`, the results are those of TUNER_HOME, whatever its database."""
        self._stays_at_home = stays_at_home
        self.is_offline = False  # True if the last response came from TUNER_HOME instead of a service
        self._settings, self._timeout, self._retries = settings, timeout, retries
        self._longest_wait = timeout / 2  # for which the service may hold a request
        self._token = token or settings.token
        self._offline: httpx.Client | None = None
        url = url or settings.url
        has_results = not url and self._has_database
        # A killed service leaves its URL behind.
        stored_url = None if has_results and not self._home_has_service() else settings.stored_url()
        self._may_read_home = stays_at_home or not (url or stored_url)
        self._connect(url or stored_url)

    def _connect(self, url: str | None) -> None:
        settings, timeout = self._settings, self._timeout
        address = (url or f"http://127.0.0.1:{DEFAULT_PORT}").rstrip("/")
        self.url = address if "://" in address else f"http://{address}"
        try:
            host = httpx.URL(self.url).host
        except httpx.InvalidURL as error:
            raise errors.InputError(f"{self.url!r} is not a URL: {error}") from None
        local = _is_loopback(host)
        # The token in TUNER_HOME belongs to this machine's service, so it is never sent to another service.
        token = self._token or (
            settings.stored_token() if local or self.url == settings.stored_url() else None
        )
        if token and not (token.isascii() and token.isprintable()):
            raise errors.InputError("the token must be printable ASCII: check TUNER_TOKEN")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {token.strip()}"} if token else {},
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
            trust_env=not local,  # a proxy cannot reach this machine's loopback
            # Loading the certificates takes 40 ms. Without any, no TLS connection is trusted.
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if self.url.startswith("http://") else True,
        )

    @contextmanager
    def stream(
        self, method: str, path: str, *, repeatable: bool = False, retry: bool = True, **options: Any
    ) -> Iterator[httpx.Response]:
        """Send a request and yield the open response.

        A request that may have reached the service is retried only if it is a GET or `repeatable`.
        """
        retries, repeatable = self._retries if retry else 0, repeatable or method == "GET"
        try:
            with closing(self._send(method, path, repeatable, retries, options)) as response:
                if not response.is_success:
                    response.read()
                    raise self._error(response)
                try:
                    yield response
                except httpx.TransportError as error:
                    raise errors.UnreachableError(
                        f"the answer from {self.url} broke off ({error or type(error).__name__})"
                    ) from None
        except httpx.TransportError as error:
            raise errors.UnreachableError(
                f"no answer from a service at {self.url} ({error or type(error).__name__}): "
                "start one with `tuner serve`, or set TUNER_URL"
            ) from None

    def text(self, path: str, **params: Any) -> tuple[str, str]:
        """Fetch a log, and return its text with the cursor for the next request."""
        with self.stream("GET", path, params=params) as response:
            return response.read().decode(), response.headers.get("X-Next-Cursor", "0")

    def json(self, method: str, path: str, **options: Any) -> Any:
        with self.stream(method, path, **options) as response:
            try:
                return response.json() if response.read() else None
            except ValueError:
                raise self._error(response) from None

    def json_at_end(self, path: str, seconds: float) -> Any:
        """Fetch a sweep or a trial once it has ended, or after `seconds`.

        The answer may come sooner: a service that is stopping does not wait.
        """
        if seconds > 0:
            headers = {"Prefer": f"wait={min(seconds, self._longest_wait):.3f}"}
            with suppress(errors.UnreachableError):  # a retry of this request would wait all over again
                return self.json("GET", path, headers=headers, retry=False)
        return self.json("GET", path)

    def items(self, path: str, **params: Any) -> Iterator[dict[str, Any]]:
        params = {"limit": 1000} | params
        while True:
            page = self.json("GET", path, params=params)
            yield from page["items"]
            if page["next"] is None:
                return
            params["cursor"] = page["next"]

    def close(self) -> None:
        for http in filter(None, (self._http, self._offline)):
            http.close()

    def _send(
        self, method: str, path: str, repeatable: bool, retries: int, options: dict[str, Any]
    ) -> httpx.Response:
        attempt = 0
        while True:
            is_last = attempt >= retries
            try:
                self._find_service()
                response = self._http.send(self._http.build_request(method, path, **options), stream=True)
            except (httpx.ConnectError, httpx.ConnectTimeout):  # nothing was sent, so a retry is safe
                if method == "GET" and (offline := self._offline_client()):
                    self.is_offline = True
                    return offline.send(offline.build_request(method, path, **options), stream=True)
                if is_last:
                    raise
            except (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError):
                if is_last or not repeatable:
                    raise
            else:
                if is_last or not repeatable or response.status_code not in _RETRY_STATUSES:
                    self.is_offline = False
                    return response
                response.close()
            time.sleep(min(_FIRST_BACKOFF_SECONDS * 2**attempt, _MAX_BACKOFF_SECONDS))
            attempt += 1

    def _find_service(self) -> None:
        """For a client that was made while no service ran on TUNER_HOME. Raises if none is to be asked."""
        if not self._has_results:
            return
        if not self._home_has_service():
            # Without a token of the user's, no other service would accept a request.
            if not self._token or self._stays_at_home:
                raise httpx.ConnectError(f"none runs on {self._settings.home}")
        elif (url := self._settings.stored_url()) and url != self.url:
            self._http.close()
            self._connect(url)

    @property
    def _has_results(self) -> bool:
        return self._may_read_home and self._has_database

    @property
    def _has_database(self) -> bool:
        database = self._settings.database
        return self._stays_at_home or (isinstance(database, Path) and database.exists())

    def _home_has_service(self) -> bool:
        with home_lock.for_client(self._settings.home) as is_free:
            return not is_free

    def _offline_client(self) -> httpx.Client | None:
        """Return a client that reads TUNER_HOME directly, if possible.

        `tuner run` leaves results there and stops its service.
        """
        if not self._offline and self._has_results and find_spec("fastapi") and find_spec("alembic"):
            from tuner_api import offline

            self._offline = offline.client(self._settings)
        return self._offline

    def _error(self, response: httpx.Response) -> errors.TunerError:
        if response.headers.get("content-type") != "application/problem+json":
            if response.status_code in _RETRY_STATUSES:
                return errors.UnreachableError(
                    f"a proxy at {self.url} cannot reach the service (HTTP {response.status_code})"
                )
            return errors.ServiceError(
                f"{self.url} answered HTTP {response.status_code}, "
                "but does not look like an Elastic Tuner service: check TUNER_URL"
            )
        problem = response.json()
        if "errors" in problem:
            return errors.SpecError(
                [errors.Mistake(e["key"], e["message"], e["line"]) for e in problem["errors"]]
            )
        if response.status_code == 401:
            return errors.AuthenticationError(
                f"{self.url} needs one of its tokens: "
                "set TUNER_TOKEN, or set TUNER_HOME to the service's folder"
            )
        return _ERRORS.get(response.status_code, errors.ServiceError)(problem["detail"])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
