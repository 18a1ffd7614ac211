"""Converts exceptions to RFC 9457 problem documents, or to an error page for a browser."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException

from tuner import errors
from tuner.db.database import is_outage
from tuner.errors import Mistake
from tuner.spec.messages import in_plain_words
from tuner_api.access import NotSignedIn
from tuner_api.pages import rendering

log = logging.getLogger("tuner_api")

_TEXT = {"type": "string"}
_FIELD_ERROR = {
    "type": "object",
    "properties": {"key": _TEXT, "message": _TEXT, "line": {"type": ["integer", "null"]}},
}
_SCHEMA = {
    "type": "object",
    "required": ["type", "title", "status", "detail"],
    "properties": {
        "type": _TEXT,
        "title": _TEXT,
        "status": {"type": "integer"},
        "detail": _TEXT,
        "errors": {"type": "array", "items": _FIELD_ERROR},
    },
}
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    status: {"description": description, "content": {"application/problem+json": {"schema": _SCHEMA}}}
    for status, description in (("4XX", "The request is refused."), (503, "Try again later."))
}

_STATUSES = {
    errors.NotFoundError: HTTPStatus.NOT_FOUND,
    errors.TooLargeError: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    errors.InputError: HTTPStatus.UNPROCESSABLE_ENTITY,
    errors.ConflictError: HTTPStatus.CONFLICT,
    errors.ForbiddenError: HTTPStatus.FORBIDDEN,
    errors.AuthenticationError: HTTPStatus.UNAUTHORIZED,
    errors.TunerError: HTTPStatus.SERVICE_UNAVAILABLE,
}


def install(app: FastAPI) -> None:
    @app.exception_handler(errors.TunerError)
    def tuner_error(request: Request, error: errors.TunerError) -> Response:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        headers = {"WWW-Authenticate": "Bearer"} if status is HTTPStatus.UNAUTHORIZED else None
        return error_response(request, status, str(error), getattr(error, "mistakes", ()), headers)

    @app.exception_handler(RequestValidationError)
    def invalid_request(request: Request, error: RequestValidationError) -> Response:
        if _wants_page(request):
            first = error.errors()[0]
            given = "is missing" if first["type"] == "missing" else f"cannot be {str(first['input'])[:80]!r}"
            return rendering.error_page(HTTPStatus.UNPROCESSABLE_ENTITY, f"its {first['loc'][1]!r} {given}")
        found = [
            Mistake(".".join(map(str, e["loc"][1:] or e["loc"])), in_plain_words(e)) for e in error.errors()
        ]
        return error_response(request, HTTPStatus.UNPROCESSABLE_ENTITY, "\n".join(map(str, found)), found)

    @app.exception_handler(HTTPException)
    def http_error(request: Request, error: HTTPException) -> Response:
        return error_response(request, HTTPStatus(error.status_code), error.detail, headers=error.headers)

    @app.exception_handler(NotSignedIn)
    def not_signed_in(request: Request, error: NotSignedIn) -> Response:
        target = (
            rendering.PageUrl(request.url.path, request.query_params).with_query()
            if request.method == "GET"
            else "/"
        )
        if _wants_page(request):
            return RedirectResponse(f"/sign-in?{urlencode({'next': target})}", HTTPStatus.SEE_OTHER)
        return rendering.sign_in_form(target)

    @app.exception_handler(SQLAlchemyError)
    def database_error(request: Request, error: SQLAlchemyError) -> Response:
        if not is_outage(error):
            raise error
        cause = str(getattr(error, "orig", error))
        log.error("The database has failed: %s", cause)
        failure = "disk is full" if "full" in cause or "No space" in cause else "database does not answer"
        return error_response(
            request, HTTPStatus.SERVICE_UNAVAILABLE, f"the service's {failure}: try again later"
        )

    @app.exception_handler(OSError)
    def storage_error(request: Request, error: OSError) -> Response:
        log.error("The storage has failed: %s", error)
        return problem(
            HTTPStatus.SERVICE_UNAVAILABLE, f"the service's storage failed: {error.strerror or error}"
        )

    @app.exception_handler(Exception)
    def unexpected_error(request: Request, error: Exception) -> Response:
        return problem(HTTPStatus.INTERNAL_SERVER_ERROR, "the service failed: its log has the cause")


def _wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "") and not request.url.path.startswith("/api/")


def error_response(
    request: Request,
    status: HTTPStatus,
    detail: str,
    field_errors: Sequence[Mistake] = (),
    headers: Mapping[str, str] | None = None,
) -> Response:
    if _wants_page(request):
        return rendering.error_page(status, detail)
    return problem(status, detail, field_errors, headers)


def problem(
    status: HTTPStatus,
    detail: str,
    field_errors: Sequence[Mistake] = (),
    headers: Mapping[str, str] | None = None,
) -> Response:
    body = {"type": "about:blank", "title": status.phrase, "status": status.value, "detail": detail}
    extra = {"errors": [asdict(each) for each in field_errors]} if field_errors else {}
    return Response(json.dumps(body | extra), status, headers, media_type="application/problem+json")
