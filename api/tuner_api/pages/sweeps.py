"""The pages that list sweeps, show one sweep, and submit a new sweep."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse

from tuner.db.reading import extensions, overview, queries
from tuner.db.tables import now
from tuner.errors import ConflictError, InputError
from tuner.spec import durations, loading
from tuner.states import State
from tuner_api import views
from tuner_api.access import Viewer
from tuner_api.charts import curves, figure, parameters, pareto, timeline
from tuner_api.context import Paging, Service
from tuner_api.insight import forecast, savings
from tuner_api.insight.leaderboard import Leaderboard, flat_params, value_of
from tuner_api.pages.rendering import page
from tuner_api.pages.trials import MAX_COMPARED

router = APIRouter()

_ROWS_PER_PAGE = 20
_MAX_OTHER_METRICS = 3
_MAX_CAUSES = 5
_MAX_CONFIGURATIONS = 10


@router.get("/")
def sweeps_page(
    request: Request,
    service: Service,
    caller: Viewer,
    window: Paging,
    q: str = "",
    state: State | Literal[""] = "",
    owner: str = "",
) -> HTMLResponse:
    with service.database.reading() as session:
        found = queries.sweeps(session, window, queries.Search(q, [state] if state else [], owner or None))
        sweeps = [views.SweepOutline.of(session, row) for row in found.rows]
        return page(
            "sweeps.html",
            request,
            caller,
            session,
            rows=[(sweep, forecast.seconds_left(session, sweep)) for sweep in sweeps],
            older=found.next,
            is_filtered=bool(q or state or owner or window.cursor is not None),
            states=[each for each in State if each is not State.PRUNED],
            owners=overview.owners(session),
        )


@router.get("/submit")
def submit_page(request: Request, service: Service, caller: Viewer) -> HTMLResponse:
    with service.database.reading() as session:
        return page("submit.html", request, caller, session)


@router.get("/sweeps/{sweep_id}")
def sweep_page(
    request: Request,
    service: Service,
    caller: Viewer,
    sweep_id: str,
    sort: str = "rank",
    state: State | Literal[""] = "",
    number: Annotated[int, Query(alias="page", ge=1)] = 1,
    metric: str | None = None,
) -> HTMLResponse:
    with service.database.reading() as session:
        row, leaderboard = queries.sweep(session, sweep_id), Leaderboard.of(session, sweep_id)
        sweep = views.SweepOutline.of(session, row)
        trials = [trial for trial in leaderboard.sorted_by(sort) if state in ("", trial.state)]
        pages = max(1, -(-len(trials) // _ROWS_PER_PAGE))
        number, shown = min(number, pages), leaderboard.chosen_metric(metric)
        columns = [*leaderboard.metric_names[: 1 + _MAX_OTHER_METRICS], *([shown] if shown else [])]
        best = flat_params(leaderboard.space, sweep.best.params if sweep.best else {})
        return page(
            "sweep.html",
            request,
            caller,
            session,
            sweep=sweep,
            left=forecast.seconds_left(session, sweep),
            savings=savings.estimate(session, sweep_id),
            leaderboard=leaderboard,
            best_params=[(leaf, value) for leaf, value in best if leaf in leaderboard.varied],
            failures=overview.failures(session, sweep_id, _MAX_CAUSES),
            trials=trials[(number - 1) * _ROWS_PER_PAGE : number * _ROWS_PER_PAGE],
            ranks={
                t.id: rank
                for rank, t in enumerate(leaderboard.ranked, 1)
                if t.score is not None and t.feasible
            },
            configurations=leaderboard.configurations[:_MAX_CONFIGURATIONS]
            if leaderboard.spec.repeats > 1
            else [],
            columns=list(dict.fromkeys(columns)),
            value_of=value_of,
            sort=sort,
            number=number,
            pages=pages,
            metric=shown,
            file=loading.as_yaml(sweep.spec),
            max_compared=MAX_COMPARED,
        )


@router.get("/sweeps/{sweep_id}/extension")
def preview_extension(
    service: Service, caller: Viewer, sweep_id: str, trials: Annotated[int, Query(ge=0)] = 0, time: str = ""
) -> dict[str, str]:
    """What the Extend dialog shows while the user types: the effect, or why it would be refused."""
    try:
        seconds = durations.seconds(time) if time else 0
    except ValueError as error:
        return {"refusal": f"time: {error}"}
    with service.database.reading() as session:
        try:
            return {
                "effect": extensions.plan(session, queries.sweep(session, sweep_id), trials, seconds).effect
            }
        except (ConflictError, InputError) as error:
            return {"refusal": str(error)}


@router.get("/sweeps/{sweep_id}/charts/{kind}")
def sweep_chart(
    service: Service,
    caller: Viewer,
    sweep_id: str,
    kind: Literal["timeline", "curves", "best", "parallel", "against", "importance", "pareto"],
    metric: str | None = None,
    param: str | None = None,
    log: bool = False,
) -> JSONResponse:
    with service.database.reading() as session:
        if kind == "timeline":
            sweep = queries.sweep(session, sweep_id)
            if sweep.started_at is None:
                return JSONResponse(figure.empty("No trial has started."))
            end = (
                (sweep.ended_at or now())
                if sweep.state is not State.PAUSED
                else overview.last_event_at(session, sweep)
            )
            return JSONResponse(timeline.of(session, sweep.started_at, end, sweep_id))
        leaderboard = Leaderboard.of(session, sweep_id)
        if kind == "pareto":
            return JSONResponse(pareto.against(leaderboard, metric))
        metric = leaderboard.chosen_metric(metric)
        if kind == "curves":
            return JSONResponse(curves.learning(session, leaderboard, metric, log))
    match kind:
        case "best":
            return JSONResponse(curves.best_so_far(leaderboard, log))
        case "parallel":
            return JSONResponse(parameters.parallel(leaderboard, metric, log))
        case "against":
            return JSONResponse(parameters.against(leaderboard, param, metric, log))
        case "importance":
            return JSONResponse(parameters.importances(sweep_id, leaderboard, metric))
