"""Authentication and authorization.

A browser sends a host's cookies to every port on that host, so the page's cookie grants only read access.
To write, the page also sends a key that it keeps in `localStorage`, which other ports cannot read. Revoking
a token invalidates its cookies and its key. Signing out invalidates one cookie.
"""

import hmac
import secrets
import time
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.concurrency import run_in_threadpool

from tuner.db.access import sign_outs, tokens
from tuner.db.tables import TokenRow
from tuner.errors import AuthenticationError, ForbiddenError
from tuner_api.context import Context, Service

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]

READING_METHODS = ("GET", "HEAD", "OPTIONS")

_KEY_HEADER = "X-Page-Key"


@dataclass(frozen=True)
class Caller:
    name: str
    read_only: bool
    digest: str  # the hash of the caller's token


class NotSignedIn(Exception):
    """A request for a page has neither a valid token nor a valid cookie."""


async def require_token(request: Request, service: Service, bearer: Bearer) -> Caller:
    if bearer is None and _KEY_HEADER in request.headers:
        caller = await caller_from_cookie(request, service)
        if caller is None or not _equal(request.headers[_KEY_HEADER], page_key(service, caller)):
            raise AuthenticationError("this browser has only read access: sign out, and sign in again")
    elif bearer is None:
        raise AuthenticationError("send a token, as `Authorization: Bearer TOKEN`")
    elif (caller := await authenticate(service, bearer.credentials)) is None:
        raise AuthenticationError("the token is not one of this service's, or it has been revoked")
    request.state.caller = caller.name
    if caller.read_only and request.method not in READING_METHODS:
        raise ForbiddenError(f"the token {caller.name!r} is read-only")
    return caller


Authorised = Annotated[Caller, Depends(require_token)]


async def require_admin(caller: Authorised) -> None:
    if caller.name != tokens.ADMIN:
        raise ForbiddenError("only the service's own token can manage tokens")


async def require_viewer(request: Request, service: Service, bearer: Bearer) -> Caller:
    caller = await authenticate(service, bearer.credentials) if bearer else None
    if (caller := caller or await caller_from_cookie(request, service)) is None:
        raise NotSignedIn
    return caller


Viewer = Annotated[Caller, Depends(require_viewer)]


async def authenticate(service: Context, secret: str) -> Caller | None:
    def look_up() -> Caller | None:
        with service.database.reading() as session:
            return _caller(tokens.holding(session, secret))

    return _admin(service) if _equal(secret, service.token) else await run_in_threadpool(look_up)


def sign_in(request: Request, response: Response, service: Context, caller: Caller) -> None:
    secure = request.url.scheme == "https"
    response.set_cookie(
        _cookie_name(request),
        _cookie_value(service, caller, f"{int(time.time())}-{secrets.token_hex(8)}"),
        max_age=int(sign_outs.COOKIE_LIFETIME.total_seconds()),
        httponly=True,
        samesite="lax",
        secure=secure,
    )


def page_key(service: Context, caller: Caller) -> str:
    return _signature(service, f"key {caller.digest}")


def sign_out(request: Request, response: Response, service: Context) -> None:
    if _check_cookie(service, cookie := request.cookies.get(_cookie_name(request), "")):
        with service.database.writing() as session:
            sign_outs.add(session, cookie.partition(".")[0])
    response.delete_cookie(_cookie_name(request))


async def caller_from_cookie(request: Request, service: Context) -> Caller | None:
    cookie = request.cookies.get(_cookie_name(request))
    return await run_in_threadpool(_check_cookie, service, cookie) if cookie else None


def _check_cookie(service: Context, cookie: str) -> Caller | None:
    cookie_id, _, name = cookie.rpartition(".")[0].partition(".")
    with service.database.reading() as session:
        caller = _admin(service) if name == tokens.ADMIN else _caller(session.get(TokenRow, name))
        if not caller or not _equal(cookie, _cookie_value(service, caller, cookie_id)):
            return None
        has_expired = (
            time.time() - int(cookie_id.partition("-")[0]) > sign_outs.COOKIE_LIFETIME.total_seconds()
        )
        return None if has_expired or sign_outs.has(session, cookie_id) else caller


def _cookie_name(request: Request) -> str:
    """Services on one host must not replace each other's cookies."""
    return f"tuner_viewer_{request.url.port or request.url.scheme}"


def _admin(service: Context) -> Caller:
    return Caller(tokens.ADMIN, False, tokens.digest(service.token))


def _caller(row: TokenRow | None) -> Caller | None:
    return Caller(row.name, row.read_only, row.digest) if row else None


def _cookie_value(service: Context, caller: Caller, cookie_id: str) -> str:
    """The id begins with the time of signing in."""
    return f"{cookie_id}.{caller.name}.{_signature(service, f'cookie {cookie_id} {caller.digest}')}"


def _signature(service: Context, text: str) -> str:
    return hmac.new(service.token.encode(), text.encode(), "sha256").hexdigest()


def _equal(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
