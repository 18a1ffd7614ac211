"""The status page, rendered on the server."""

import re
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from tuner import metrics
from tuner.store import queries
from tuner_api import access, views
from tuner_api.context import Paging, Service

router = APIRouter(include_in_schema=False)
_viewer = [Depends(access.require_viewer)]

_templates = Environment(
    loader=PackageLoader("tuner_api"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"display": metrics.display}

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


@router.get("/", dependencies=_viewer)
def sweeps_page(service: Service, window: Paging) -> HTMLResponse:
    with service.database.reading() as session:
        sweeps = views.Listing.of(queries.sweeps(session, window), lambda row: views.Sweep.of(session, row))
        return _render("sweeps.html", sweeps=sweeps, cluster=views.Cluster.of(session))


@router.get("/sweeps/{sweep_id}", dependencies=_viewer)
def sweep_page(service: Service, sweep_id: str, window: Paging) -> HTMLResponse:
    with service.database.reading() as session:
        return _render(
            "sweep.html",
            sweep=views.Sweep.of(session, queries.sweep(session, sweep_id)),
            trials=views.Listing.of(queries.trials(session, sweep_id, window), views.Trial.model_validate),
            cluster=views.Cluster.of(session),
        )


@router.post("/sign-in")
async def sign_in(request: Request, service: Service) -> Response:
    form = dict(parse_qsl((await request.body()).decode(errors="replace")))
    wanted = form.get("next", "")
    target = wanted if re.fullmatch(r"/sweeps/\w+", wanted, re.ASCII) else "/"  # never another site
    if (caller := await access.holder_of(service, form.get("token", "").strip())) is None:
        return sign_in_form(target, refused=True)
    response = RedirectResponse(target, status_code=303)
    access.sign_in(request, response, service, caller)
    return response


@router.post("/sign-out", dependencies=_viewer)
def sign_out() -> Response:
    response = RedirectResponse("/", status_code=303)
    access.sign_out(response)
    return response


def sign_in_form(target: str, refused: bool = False) -> HTMLResponse:
    response = _render("sign_in.html", status=401, target=target, refused=refused)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def not_found(message: str) -> HTMLResponse:
    return _render("not_found.html", status=404, message=message)


def _render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), status, _HEADERS)
