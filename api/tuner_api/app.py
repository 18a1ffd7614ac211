"""Puts the application together."""

from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI
from fastapi.staticfiles import StaticFiles

from tuner.storage import Storage
from tuner.store.database import Database
from tuner_api import pages, problems
from tuner_api.access import require_token
from tuner_api.context import Context
from tuner_api.routes import cluster, code, sweeps, trials


def create_app(database: Database, storage: Storage, token: str) -> FastAPI:
    # FastAPI's own documentation pages are open to all, and load scripts from other hosts.
    app = FastAPI(title="Elastic Tuner", version=version("elastic-tuner"), openapi_url=None)
    app.state.context = Context(database, storage, token)
    problems.install(app)

    api = APIRouter(prefix="/api/v1", dependencies=[Depends(require_token)])
    for routes in (code, sweeps, trials, cluster):
        api.include_router(routes.router)
    api.add_api_route("/openapi.json", lambda: app.openapi(), include_in_schema=False)
    app.include_router(api)
    app.include_router(cluster.health)
    app.include_router(pages.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")), name="static")
    return app
