"""Routes that submit, read and control sweeps."""

from collections.abc import Mapping
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi import Request as HttpRequest
from pydantic import BaseModel, ConfigDict, Field

from tuner.artifacts import layout
from tuner.db.reading import queries, ranking, warm_start
from tuner.db.writing import requests
from tuner.errors import Mistake, SpecError
from tuner.runtime import pickled_function
from tuner.spec import loading
from tuner.spec.durations import Duration
from tuner.spec.sweep import MAX_TRIALS, SweepSpec
from tuner.states import Request, State
from tuner_api import secrets, views
from tuner_api.access import Authorised
from tuner_api.context import Context, Paging, Service
from tuner_api.insight import savings
from tuner_api.routes import code as uploads
from tuner_api.routes import waiting

router = APIRouter(prefix="/sweeps")

_FILE = {
    "schema": {"$ref": "#/components/schemas/SweepSpec"},
    "example": {
        "entrypoint": "package.module:train",
        "method": "grid",
        "parameters": {"lr": {"values": [0.1]}},
    },
}
_BODY = {"required": True, "content": {"application/json": _FILE, "application/yaml": _FILE}}


class Extension(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    trials: int = Field(default=0, ge=0, le=MAX_TRIALS)
    time: Duration | None = Field(default=None, description="Added to the sweep's `time_budget`.")
    code: uploads.Digest = None


class Findings(BaseModel):
    errors: list[Mistake] = []
    warnings: list[str] = []
    trials: int | None = None
    needs: str | None = Field(default=None, description="The file that uploaded code must hold.")


FewFiles = Annotated[bool, Query(description="For speed, a trial's `files` is null if it has very many.")]
RunCap = Annotated[int | None, Query(description="Overrides the key of the same name in the file.")]


async def _sweep_file(request: HttpRequest) -> bytes:
    return await request.body()


@router.post("", status_code=201, openapi_extra={"requestBody": _BODY})
def submit_sweep(
    service: Service,
    caller: Authorised,
    response: Response,
    content: Annotated[bytes, Depends(_sweep_file)],
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
    code: Annotated[str | None, Query(description="Overrides the key of the same name in the file.")] = None,
    run_cap: RunCap = None,
    filename: Annotated[str, Query(description="Gives its name to a sweep whose file states none.")] = "",
) -> views.Sweep:
    """Submit a sweep file, as JSON or YAML. A repeated Idempotency-Key returns the earlier sweep."""
    loaded = loading.load_text(
        content, partial(uploads.has_objective, service.storage), run_cap=run_cap, code=code
    )
    loaded.spec.name = loaded.spec.name or PurePosixPath(filename.replace("\0", "")).stem[:200] or None
    _check_python(loaded.spec)
    if loaded.spec.secrets and not loaded.secrets:
        message = "has no values: send a mapping of names to values, or submit with the command or the SDK"
        raise SpecError([Mistake("secrets", message)])
    loaded = uploads.with_imports_read(uploads.checked(loaded, service.storage), service.storage)
    with secrets.stored(service, loaded.secrets) as sealed, service.database.writing() as session:
        sweep = views.Sweep.of(
            session, requests.submit(session, loaded, idempotency_key or None, caller.name, sealed)
        )
    response.headers["Location"] = f"/api/v1/sweeps/{sweep.id}"
    return sweep


@router.post("/validate", openapi_extra={"requestBody": _BODY})
def validate_sweep(
    service: Service, content: Annotated[bytes, Depends(_sweep_file)], run_cap: RunCap = None
) -> Findings:
    """Check a sweep file, and that the service is large enough for one trial, without submitting it."""

    def may_have_objective(keys: Mapping[str, Any]) -> bool:
        is_still_to_come = "code" not in keys and ".py:" in keys["entrypoint"]
        return "parameters" not in keys if is_still_to_come else uploads.has_objective(service.storage, keys)

    try:
        loaded = loading.load_text(content, may_have_objective, run_cap=run_cap)
        _check_python(loaded.spec)
        with service.database.reading() as session:
            requests.check_fits(session, loaded.spec.workers)
            warnings = [*loaded.warnings, *warm_start.results(session, loaded.spec)[1]]
    except SpecError as error:
        return Findings(errors=error.mistakes)
    spec = loaded.spec
    return Findings(warnings=warnings, trials=spec.trial_count, needs=None if spec.code else spec.entry_file)


@router.get("")
def list_sweeps(
    service: Service,
    window: Paging,
    q: Annotated[str, Query(description="Each word is in the name, owner or labels, or begins the id.")] = "",
    state: Annotated[list[State] | None, Query()] = None,
    owner: str | None = None,
    few_files: FewFiles = False,
) -> views.Listing[views.Sweep]:
    """List sweeps, newest first."""
    with service.database.reading() as session:
        found = queries.sweeps(session, window, queries.Search(q, state or (), owner))
        view = views.SweepWithFewFiles if few_files else views.Sweep
        return views.Listing.of(found, lambda row: view.of(session, row))


@router.get("/{sweep_id}", dependencies=[Depends(waiting.for_sweep)])
def get_sweep(service: Service, sweep_id: str) -> views.Sweep:
    """Return the sweep. With the header `Prefer: wait=SECONDS`, first wait up to that long for its end."""
    with service.database.reading() as session:
        return views.Sweep.of(session, queries.sweep(session, sweep_id))


@router.delete("/{sweep_id}", status_code=204)
def delete_sweep(service: Service, sweep_id: str) -> None:
    """Delete a sweep that has ended, with its trials and their checkpoints."""
    with service.database.writing() as session:
        sweep = queries.sweep(session, sweep_id)
        working = layout.working_directories(
            sweep_id, queries.codes(session, sweep_id), sweep.spec.get("code")
        )
        trial_ids, unused_codes = requests.delete(session, sweep_id)
    secrets.destroy(service, sweep.secrets)
    service.storage.drop_sweep(working, trial_ids, unused_codes)


@router.get("/{sweep_id}/trials")
def list_trials(
    service: Service,
    sweep_id: str,
    window: Paging,
    state: Annotated[list[State] | None, Query()] = None,
    few_files: FewFiles = False,
) -> views.Listing[views.Trial]:
    """List the sweep's trials by number. A trial exists only once it has first been given workers."""
    with service.database.reading() as session:
        found = queries.trials(session, sweep_id, window, state or (), few_files=few_files)
        view = views.TrialWithFewFiles if few_files else views.Trial
        return views.Listing.of(found, view.model_validate)


@router.get("/{sweep_id}/savings")
def estimate_savings(service: Service, sweep_id: str) -> savings.Savings | None:
    """Apply `early_terminate: {type: auto}` to the curves of a completed sweep that had no early stopping."""
    with service.database.reading() as session:
        return savings.estimate(session, sweep_id)


@router.get("/{sweep_id}/pareto")
def list_pareto_front(service: Service, sweep_id: str, window: Paging) -> views.Listing[views.Trial]:
    """List the feasible results that no other beats in all `metrics`. The best in the first comes first."""
    with service.database.reading() as session:
        sweep = queries.sweep(session, sweep_id)
        front = ranking.pareto_front(ranking.of_sweep(session, sweep), ranking.other_objectives(sweep.spec))
        page = queries.page_of([trial.id for each in front for trial in each.counted], window)
        return views.Listing.of(page, lambda key: views.Trial.model_validate(queries.trial(session, key)))


@router.get("/{sweep_id}/configurations")
def list_configurations(
    service: Service, sweep_id: str, window: Paging
) -> views.Listing[views.Configuration]:
    """List each set of parameters with the mean of its `repeats`, best first."""
    with service.database.reading() as session:
        page = queries.page_of(ranking.of_sweep(session, queries.sweep(session, sweep_id)), window)
        return views.Listing.of(page, lambda each: views.Configuration.of(session, each))


@router.get("/{sweep_id}/events")
def list_sweep_events(service: Service, sweep_id: str, window: Paging) -> views.Listing[views.Event]:
    """List the events of all the sweep's trials, oldest first."""
    with service.database.reading() as session:
        return views.Listing.of(queries.sweep_events(session, sweep_id, window), views.Event.of)


@router.post("/{sweep_id}/pause")
def pause_sweep(service: Service, sweep_id: str) -> views.Sweep:
    return _request_state(service, sweep_id, Request.PAUSE)


@router.post("/{sweep_id}/resume")
def resume_sweep(service: Service, sweep_id: str) -> views.Sweep:
    return _request_state(service, sweep_id, Request.RUN)


@router.post("/{sweep_id}/cancel")
def cancel_sweep(service: Service, sweep_id: str) -> views.Sweep:
    return _request_state(service, sweep_id, Request.CANCEL)


@router.post("/{sweep_id}/stop")
def stop_sweep(service: Service, sweep_id: str) -> views.Sweep:
    """Start no new trial. Those that have started go on to their ends."""
    with service.database.writing() as session:
        return views.Sweep.of(session, requests.stop(session, sweep_id))


@router.post("/{sweep_id}/extend")
def extend_sweep(service: Service, sweep_id: str, more: Extension) -> views.Extended:
    """Add trials or time, even if the sweep has ended. The search continues from its results."""
    code = uploads.checked_for_sweep(service, sweep_id, more.code)
    with service.database.writing() as session:
        effect = requests.extend(session, sweep_id, more.trials, more.time or 0, code)
        return views.Extended(
            **dict(views.Sweep.of(session, queries.sweep(session, sweep_id))), effect=effect
        )


def _check_python(spec: SweepSpec) -> None:
    if spec.python and (error := pickled_function.version_error(spec.python)):
        raise SpecError([Mistake("entrypoint", error)])


def _request_state(service: Context, sweep_id: str, request: Request) -> views.Sweep:
    with service.database.writing() as session:
        return views.Sweep.of(session, requests.request_sweep(session, sweep_id, request))
