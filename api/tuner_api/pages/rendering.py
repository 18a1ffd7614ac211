"""Renders the templates, and adds the security headers that every page has."""

from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from sqlalchemy.orm import Session
from starlette.datastructures import QueryParams

from tuner import sizes
from tuner_api import folders, views
from tuner_api.access import Caller
from tuner_api.insight.axes import full_text_of, text_of
from tuner_api.pages import assets

# Inline styles are allowed because Plotly needs them. Scripts may come only from this host.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:"
_HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; base-uri 'none'; frame-ancestors 'none'; form-action 'self'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_TITLES = {HTTPStatus.UNPROCESSABLE_ENTITY: "This address cannot be shown"}


def _duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.2g} s"
    minutes, whole = divmod(round(seconds), 60)
    return f"{minutes} min {whole} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def _size(count: float) -> str:
    count = float(f"{count:.3g}")
    power = min(4, (len(str(int(count))) - 1) // 3)
    return f"{count / 1000**power:.3g} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"


def _time(time: datetime) -> Markup:
    """Render a time in UTC. The page's script converts it to the user's time zone."""
    return Markup('<time datetime="{}">{}</time>').format(time.isoformat(), f"{time:%Y-%m-%d %H:%M:%S} UTC")


_templates = Environment(
    loader=PackageLoader("tuner_api"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "display": text_of,
    "in_full": full_text_of,
    "duration": _duration,
    "size": _size,
    "memory": sizes.display,
    "time": _time,
    "thousands": "{:,}".format,
    "pairs": lambda values: [(value, value) for value in values],
}
_templates.globals |= {
    "asset": assets.address,
    "folder_listing": folders.listing,
    "left_behind": folders.left_behind,
}


@dataclass(frozen=True)
class PageUrl:
    """The current page's URL. Its query holds all the view's settings, such as sort order and filters."""

    path: str
    query: QueryParams

    def with_query(self, **changes: Any) -> str:
        """Return the URL with these query parameters changed. A value of None removes the parameter."""
        kept = [(key, value) for key, value in self.query.multi_items() if key not in changes]
        query = QueryParams(
            [*kept, *((key, str(value)) for key, value in changes.items() if value is not None)]
        )
        return f"{self.path}?{query}" if query else self.path


def page(template: str, request: Request, caller: Caller, session: Session, **values: Any) -> HTMLResponse:
    url = PageUrl(request.url.path, request.query_params)
    return _render(
        template, HTTPStatus.OK, caller=caller, cluster=views.Cluster.of(session), url=url, **values
    )


def sign_in_form(
    target: str, rejected: bool = False, status: HTTPStatus = HTTPStatus.UNAUTHORIZED
) -> HTMLResponse:
    response = _render("sign_in.html", status, target=target, rejected=rejected)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def error_page(status: HTTPStatus, message: str) -> HTMLResponse:
    return _render("error.html", status, title=_TITLES.get(status, status.phrase), message=message)


def _render(template: str, status: HTTPStatus, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), status, _HEADERS)
