"""The cluster page, which shows the trials that use slots now and a timeline of earlier use."""

from datetime import timedelta
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, JSONResponse

from tuner.db.reading import overview, queries
from tuner.db.tables import now
from tuner.spec import durations
from tuner_api import views
from tuner_api.access import Viewer
from tuner_api.charts import timeline
from tuner_api.context import Service
from tuner_api.pages.rendering import page

router = APIRouter(prefix="/cluster")

Span = Literal["5m", "15m", "1h", "6h", "1d", "7d"]
_SPANS = {"5m": "5 minutes", "15m": "15 minutes", "1h": "hour", "6h": "6 hours", "1d": "day", "7d": "week"}


@router.get("")
def cluster_page(request: Request, service: Service, caller: Viewer, span: Span = "15m") -> HTMLResponse:
    with service.database.reading() as session:
        sweeps = overview.sweeps_by_id(session, {trial.sweep_id for trial in queries.slot_holders(session)})
        engine, active = queries.engine(session), overview.sweeps_in(session, views.SHOULD_RUN)
        reasons = {sweep.id: views.reason_of(session, sweep) for sweep in active}
        waiting = [sweep for sweep in active if reasons[sweep.id]]
        return page(
            "cluster.html",
            request,
            caller,
            session,
            span=span,
            spans=_SPANS,
            names=overview.distinct_names([*sweeps, *waiting]),
            nodes=len(engine.nodes) if engine else 0,
            waiting={sweep.id: reasons[sweep.id] for sweep in waiting},
        )


@router.get("/chart")
def cluster_chart(service: Service, caller: Viewer, span: Span = "15m") -> JSONResponse:
    with service.database.reading() as session:
        end = now()
        start = max(end - timedelta(seconds=durations.seconds(span)), overview.first_start(session) or end)
        return JSONResponse(timeline.of(session, start, end))
