"""Builds the FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from tuner.artifacts.layout import Storage
from tuner.db.database import Database
from tuner.spec.sweep import SweepSpec
from tuner_api import problems
from tuner_api.access import require_token
from tuner_api.context import Context
from tuner_api.middleware import RequestMiddleware
from tuner_api.monitoring import Monitor
from tuner_api.pages import assets, sign_in
from tuner_api.pages import cluster as cluster_pages
from tuner_api.pages import sweeps as sweep_pages
from tuner_api.pages import trials as trial_pages
from tuner_api.routes import again, cluster, code, lookup, sweeps, tokens, trials
from tuner_api.waiters import Waiters


def create_app(database: Database, storage: Storage, token: str) -> FastAPI:
    waiters = Waiters(database)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        waiters.close()

    # FastAPI's documentation pages are disabled: they need no token, and load scripts from other hosts.
    app = FastAPI(
        title="Elastic Tuner", version=version("elastic-tuner"), openapi_url=None, lifespan=lifespan
    )
    app.state.context = Context(database, storage, token, waiters)
    problems.install(app)
    monitor = Monitor(database)
    app.add_middleware(RequestMiddleware, monitor=monitor)

    @app.get("/metrics", dependencies=[Depends(require_token)], include_in_schema=False)
    def get_metrics() -> Response:
        return Response(monitor.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    api = APIRouter(prefix="/api/v1", dependencies=[Depends(require_token)], responses=problems.DOCUMENTED)
    for routes in (code, sweeps, trials, again, cluster, lookup, tokens):
        api.include_router(routes.router)
    api.add_api_route("/openapi.json", lambda: _openapi(app), include_in_schema=False)
    app.include_router(api)
    app.include_router(cluster.health, responses=problems.DOCUMENTED)
    for pages in (sign_in, sweep_pages, trial_pages, cluster_pages):
        app.include_router(pages.router, include_in_schema=False)
    app.mount("/static", assets.Assets(), name="static")
    return app


def _openapi(app: FastAPI) -> dict[str, Any]:
    """Return the OpenAPI document with the sweep file's schema added.

    FastAPI cannot infer that schema, because the routes parse the body themselves to accept YAML.
    """
    document = app.openapi()
    schema = SweepSpec.model_json_schema(ref_template="#/components/schemas/{model}")
    document["components"]["schemas"] |= schema.pop("$defs") | {"SweepSpec": schema}
    return document
