"""Reading and steering trials."""

import os
from collections.abc import Iterator
from typing import BinaryIO

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import BaseModel, ConfigDict

from tuner.errors import NotFoundError
from tuner.states import Request
from tuner.store import queries, requests
from tuner_api import views
from tuner_api.context import Context, Paging, Service

router = APIRouter(prefix="/trials/{trial_id}")


class Resize(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    workers: int | None


@router.get("")
def get_trial(service: Service, trial_id: str) -> views.Trial:
    with service.database.reading() as session:
        return views.Trial.model_validate(queries.trial(session, trial_id))


@router.get("/reports")
def list_reports(service: Service, trial_id: str, window: Paging) -> views.Listing[views.Report]:
    with service.database.reading() as session:
        return views.Listing.of(queries.reports(session, trial_id, window), views.Report.model_validate)


@router.get("/events")
def list_events(service: Service, trial_id: str, window: Paging) -> views.Listing[views.Event]:
    with service.database.reading() as session:
        return views.Listing.of(queries.events(session, trial_id, window), views.Event.of)


@router.get("/logs", response_class=PlainTextResponse)
def get_logs(service: Service, trial_id: str) -> PlainTextResponse:
    """What the trial's workers printed."""
    with service.database.reading() as session:
        return PlainTextResponse(
            queries.log(session, trial_id), headers={"X-Content-Type-Options": "nosniff"}
        )


@router.get("/checkpoint", response_class=StreamingResponse)
def get_checkpoint(service: Service, trial_id: str) -> StreamingResponse:
    """The latest checkpoint, for `torch.load(weights_only=True)`."""
    file = _open_checkpoint(service, trial_id)

    def chunks() -> Iterator[bytes]:
        with file:
            while chunk := file.read(2**20):
                yield chunk

    headers = {
        "Content-Length": str(os.fstat(file.fileno()).st_size),
        "Content-Disposition": f'attachment; filename="{trial_id}.pt"',
    }
    return StreamingResponse(chunks(), media_type="application/octet-stream", headers=headers)


@router.post("/resize")
def resize_trial(service: Service, trial_id: str, size: Resize) -> views.Trial:
    """Pin the number of workers, or with null hand it back to the allocator."""
    with service.database.writing() as session:
        return views.Trial.model_validate(requests.pin(session, trial_id, size.workers))


@router.post("/pause")
def pause_trial(service: Service, trial_id: str) -> views.Trial:
    return _ask(service, trial_id, Request.PAUSE)


@router.post("/resume")
def resume_trial(service: Service, trial_id: str) -> views.Trial:
    return _ask(service, trial_id, Request.RUN)


@router.post("/cancel")
def cancel_trial(service: Service, trial_id: str) -> views.Trial:
    return _ask(service, trial_id, Request.CANCEL)


def _ask(service: Context, trial_id: str, request: Request) -> views.Trial:
    with service.database.writing() as session:
        return views.Trial.model_validate(requests.ask_trial(session, trial_id, request))


def _open_checkpoint(service: Context, trial_id: str) -> BinaryIO:
    """A running trial may replace its checkpoint between our reading the name and opening the file."""
    missing = None
    while True:
        with service.database.reading() as session:
            name = queries.trial(session, trial_id).checkpoint
        if name is None:
            raise NotFoundError(f"trial {trial_id} has saved no checkpoint")
        if name == missing:
            raise NotFoundError(f"the checkpoint of trial {trial_id} is no longer in the service's storage")
        try:
            return (service.storage.checkpoints(trial_id) / name).open("rb")
        except FileNotFoundError:
            missing = name
