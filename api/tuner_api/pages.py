"""The status page, rendered on the server."""

import re
from typing import Annotated, Any
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from tuner import metrics
from tuner.store import queries
from tuner_api import access, views
from tuner_api.context import Paging, Service, read_body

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


async def _form(request: Request) -> dict[str, str]:
    fields = parse_qs((await read_body(request, 4096)).decode(errors="replace"))
    return {name: values[0] for name, values in fields.items()}


@router.post("/sign-in")
def sign_in(request: Request, service: Service, form: Annotated[dict[str, str], Depends(_form)]) -> Response:
    wanted = form.get("next", "")
    target = wanted if re.fullmatch(r"/sweeps/\w+", wanted, re.ASCII) else "/"  # never another site
    if not access.is_token(service, form.get("token", "").strip()):
        return sign_in_form(target, refused=True)
    response = RedirectResponse(target, status_code=303)
    access.sign_in(request, response, service)
    return response


def sign_in_form(target: str, refused: bool = False) -> HTMLResponse:
    response = _render("sign_in.html", status=401, target=target, refused=refused)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def not_found(message: str) -> HTMLResponse:
    return _render("not_found.html", status=404, message=message)


def _render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), status, _HEADERS)
