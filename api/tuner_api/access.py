"""Who may come in. The token opens everything; the page's cookie only lets a browser look."""

import hmac
from typing import Annotated

from fastapi import Depends, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tuner.errors import AuthenticationError
from tuner_api.context import Context, Service

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]

_COOKIE = "tuner_viewer"


class NotSignedIn(Exception):
    pass


async def require_token(service: Service, bearer: Bearer) -> None:
    if bearer is None:
        raise AuthenticationError("send the service's token, as `Authorization: Bearer TOKEN`")
    if not is_token(service, bearer.credentials):
        raise AuthenticationError("the token is not this service's")


async def require_viewer(request: Request, service: Service, bearer: Bearer) -> None:
    has_token = bearer is not None and is_token(service, bearer.credentials)
    if not has_token and not _equal(request.cookies.get(_COOKIE, ""), _pass(service)):
        raise NotSignedIn


def is_token(service: Context, given: str) -> bool:
    return _equal(given, service.token)


def sign_in(request: Request, response: Response, service: Context) -> None:
    secure = request.url.scheme == "https"
    response.set_cookie(
        _COOKIE, _pass(service), max_age=30 * 86400, httponly=True, samesite="lax", secure=secure
    )


def _pass(service: Context) -> str:
    # Not the token itself: browsers send a host's cookies to every port on it.
    return hmac.new(service.token.encode(), b"viewer", "sha256").hexdigest()


def _equal(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
