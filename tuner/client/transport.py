"""The SDK's one seam for I/O: requests, paging, and problem documents turned into exceptions."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from tuner import errors
from tuner.settings import DEFAULT_PORT, Settings

_ERRORS = {
    401: errors.AuthenticationError,
    403: errors.ForbiddenError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
    422: errors.InputError,
}


class Transport:
    def __init__(self, url: str | None, token: str | None, settings: Settings, timeout: float) -> None:
        own_url = settings.stored_url()
        address = (url or settings.url or own_url or f"http://127.0.0.1:{DEFAULT_PORT}").rstrip("/")
        self.url = address if "://" in address else f"http://{address}"
        try:
            host = httpx.URL(self.url).host
        except httpx.InvalidURL as error:
            raise errors.InputError(f"{self.url!r} is not a URL: {error}") from None
        local = _is_loopback(host)
        # The token in TUNER_HOME belongs to this machine's service, and is sent to no other.
        token = token or settings.token or (settings.stored_token() if local or self.url == own_url else None)
        if token and not (token.isascii() and token.isprintable()):
            raise errors.InputError("the token holds characters that no token has: check TUNER_TOKEN")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {token.strip()}"} if token else {},
            timeout=timeout,
            trust_env=not local,  # a proxy cannot reach this machine's loopback
        )

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    response.read()
                    raise self._error(response)
                yield response
        except httpx.TransportError as error:
            raise errors.UnreachableError(
                f"no answer from a service at {self.url} ({error or type(error).__name__}): "
                "start one with `tuner serve`, or set TUNER_URL"
            ) from None

    def text(self, path: str) -> str:
        with self.stream("GET", path) as response:
            return response.read().decode()

    def json(self, method: str, path: str, **options: Any) -> Any:
        with self.stream(method, path, **options) as response:
            try:
                return response.json() if response.read() else None
            except ValueError:
                raise self._error(response) from None

    def items(self, path: str, **params: Any) -> Iterator[dict[str, Any]]:
        params = {"limit": 1000} | params
        while True:
            page = self.json("GET", path, params=params)
            yield from page["items"]
            if page["next"] is None:
                return
            params["cursor"] = page["next"]

    def close(self) -> None:
        self._http.close()

    def _error(self, response: httpx.Response) -> errors.TunerError:
        if response.headers.get("content-type") != "application/problem+json":
            return errors.ServiceError(
                f"{self.url} answered HTTP {response.status_code}, but not as Elastic Tuner: check TUNER_URL"
            )
        problem = response.json()
        if "errors" in problem:
            return errors.SpecError(
                [errors.Mistake(e["key"], e["message"], e["line"]) for e in problem["errors"]]
            )
        if response.status_code == 401:
            return errors.AuthenticationError(
                f"{self.url} needs one of its tokens: set TUNER_TOKEN, or TUNER_HOME to the service's"
            )
        return _ERRORS.get(response.status_code, errors.ServiceError)(problem["detail"])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
