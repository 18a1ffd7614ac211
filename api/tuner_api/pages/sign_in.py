"""Signing in and out."""

import re
from http import HTTPStatus
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from tuner.errors import AuthenticationError
from tuner_api import access
from tuner_api.access import Bearer, Viewer
from tuner_api.context import Service
from tuner_api.pages import rendering

router = APIRouter()


@router.get("/sign-in")
async def sign_in_page(
    request: Request, service: Service, target: Annotated[str, Query(alias="next")] = "/"
) -> Response:
    if await access.caller_from_cookie(request, service):
        return RedirectResponse(_local(target), status_code=303)
    return rendering.sign_in_form(target, status=HTTPStatus.OK)


@router.post("/sign-in")
async def sign_in(request: Request, service: Service) -> Response:
    form = dict(parse_qsl((await request.body()).decode(errors="replace")))
    target = _local(form.get("next", ""))
    if (caller := await access.authenticate(service, form.get("token", "").strip())) is None:
        return rendering.sign_in_form(target, rejected=True)
    response = RedirectResponse(target, status_code=303)
    access.sign_in(request, response, service, caller)
    return response


@router.post("/sign-in/key")
async def get_page_key(service: Service, bearer: Bearer) -> dict[str, str]:
    """Return the key that gives the page write access.

    This requires the token, because a cookie must not be enough.
    """
    if (caller := await access.authenticate(service, bearer.credentials) if bearer else None) is None:
        raise AuthenticationError("that is not one of this service's tokens")
    return {"key": access.page_key(service, caller)}


@router.post("/sign-out")
def sign_out(request: Request, service: Service, caller: Viewer) -> Response:
    response = RedirectResponse("/", status_code=303)
    access.sign_out(request, response, service)
    return response


def _local(target: str) -> str:
    """Only a local path is accepted, so that a link cannot redirect the user to another site."""
    return target if re.fullmatch(r"/(\w[\w/]*)?(\?[!-~]*)?", target, re.ASCII) else "/"
