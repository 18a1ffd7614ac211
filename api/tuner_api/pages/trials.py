"""The pages that show one trial, and that compare several trials."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse
from sqlalchemy.orm import Session

from tuner.db.reading import overview, queries
from tuner.db.tables import TrialRow
from tuner.errors import InputError
from tuner.spec.sweep import SweepSpec, Workers
from tuner_api import views
from tuner_api.access import Viewer, require_viewer
from tuner_api.charts import curves
from tuner_api.context import Service
from tuner_api.insight import comparison
from tuner_api.insight.leaderboard import ABSENT, flat_params
from tuner_api.pages.rendering import page
from tuner_api.routes import trials as routes

router = APIRouter()

Chosen = Annotated[list[str], Query(alias="trial", default_factory=list)]

_MAX_EVENTS = 200
_MAX_CHARTS = 12
MAX_COMPARED = 10

# A link cannot send a bearer token, so these downloads also have routes that accept the page's cookie.
for _path, _route in (
    ("checkpoint", routes.get_checkpoint),
    ("files/{name:any_path}", routes.get_file),
    ("archive", routes.get_archive),
    ("logs", routes.get_logs),
):
    router.add_api_route(f"/trials/{{trial_id}}/{_path}", _route, dependencies=[Depends(require_viewer)])


@router.get("/trials/{trial_id}")
def trial_page(
    request: Request, service: Service, caller: Viewer, trial_id: str, metric: str | None = None
) -> HTMLResponse:
    with service.database.reading() as session:
        trial = _view(session, row := queries.trial(session, trial_id))
        sweep = views.Sweep.of(session, stored := queries.sweep(session, trial.sweep_id))
        names = _metric_names(sweep.spec, [trial.metrics], metric)
        return page(
            "trial.html",
            request,
            caller,
            session,
            trial=trial,
            sweep=sweep,
            params=list(
                flat_params(SweepSpec.model_validate(sweep.spec).space_with(stored.asked), trial.params)
            ),
            events=[views.Event.of(row) for row in overview.latest_events(session, trial_id, _MAX_EVENTS)],
            max_events=_MAX_EVENTS,
            names=names,
            charted=names[:_MAX_CHARTS],
            can_be_forked=row.checkpoint is not None and row.checkpoint_reports is not None,
            counterpart=_counterpart(session, trial),
            most_workers=_most_workers(session, Workers.model_validate(sweep.spec["workers"])),
        )


@router.get("/trials/{trial_id}/charts/curve")
def trial_chart(
    service: Service, caller: Viewer, trial_id: str, metric: str, log: bool = False
) -> JSONResponse:
    with service.database.reading() as session:
        events = overview.latest_events(session, trial_id, _MAX_EVENTS)
        return JSONResponse(curves.of_trial(session, queries.trial(session, trial_id), events, metric, log))


@router.get("/compare")
def compare_page(
    request: Request, service: Service, caller: Viewer, ids: Chosen, metric: str | None = None
) -> HTMLResponse:
    with service.database.reading() as session:
        rows = _chosen(session, ids)
        trials = [_view(session, row) for row in rows]
        sweeps = {trial.sweep_id: queries.sweep(session, trial.sweep_id) for trial in trials}
        specs = {key: SweepSpec.model_validate(sweep.spec) for key, sweep in sweeps.items()}
        spaces = {key: specs[key].space_with(sweep.asked) for key, sweep in sweeps.items()}
        params = [{leaf.label: v for leaf, v in flat_params(spaces[t.sweep_id], t.params)} for t in trials]
        cells = [comparison.cells(specs[row.sweep_id], row) for row in rows]
        names = _metric_names(sweeps[trials[0].sweep_id].spec, cells, metric)
        return page(
            "compare.html",
            request,
            caller,
            session,
            trials=trials,
            sweeps=overview.distinct_names(sweeps.values()),
            params={name: [each.get(name, ABSENT) for each in params] for own in params for name in own},
            metrics={name: [each.get(name) for each in cells] for name in names},
            names=names,
            charted=names[:_MAX_CHARTS],
        )


@router.get("/compare/chart")
def compare_chart(
    service: Service, caller: Viewer, ids: Chosen, metric: str, log: bool = False
) -> JSONResponse:
    with service.database.reading() as session:
        return JSONResponse(curves.compared(session, _chosen(session, ids), metric, log))


def _view(session: Session, row: TrialRow) -> views.Trial:
    trial = views.Trial.model_validate(row)
    trial.seconds = overview.running_seconds(session, row.sweep_id).get(row.id, row.seconds)
    return trial


def _counterpart(session: Session, trial: views.Trial) -> TrialRow | None:
    """The other trial of its replay, unless that has been deleted."""
    if (replay := trial.replay) is None:
        return None
    return session.get(TrialRow, replay.original if replay.rerun == trial.id else replay.rerun)


def _most_workers(session: Session, bounds: Workers) -> int:
    if (engine := queries.engine(session)) is None or engine.can_grow:
        return bounds.max
    sizes = range(bounds.max, bounds.min, -1)
    return next((size for size in sizes if not bounds.capacity_error(engine.capacities, size)), bounds.min)


def _chosen(session: Session, ids: list[str]) -> list[TrialRow]:
    if not 0 < len(set(ids)) <= MAX_COMPARED:
        raise InputError(f"tick from 1 to {MAX_COMPARED} trials in a sweep's leaderboard, to compare them")
    return [queries.trial(session, trial_id) for trial_id in dict.fromkeys(ids)]


def _metric_names(spec: dict[str, Any], trials: Sequence[Iterable[str]], wanted: str | None) -> list[str]:
    """Join each trial's metric names. The requested metric comes first, and then the sweep's metric."""
    names = list(dict.fromkeys(name for trial in trials for name in trial))
    return sorted(names, key=lambda name: (name != wanted, name != spec.get("metric", {}).get("name")))
