"""Routes that read and control trials."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, BinaryIO
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import BaseModel, ConfigDict

from tuner.artifacts import layout
from tuner.db import queries, requests
from tuner.errors import NotFoundError
from tuner.states import Request
from tuner_api import views
from tuner_api.context import Context, Paging, Service
from tuner_api.routes import waiting

router = APIRouter(prefix="/trials/{trial_id}")

_FILE_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}


class Resize(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    workers: int | None


@router.get("", dependencies=[Depends(waiting.for_trial)])
def get_trial(service: Service, trial_id: str) -> views.Trial:
    """Return the trial. With the header `Prefer: wait=SECONDS`, first wait up to that long for its end."""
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
def get_logs(
    service: Service,
    trial_id: str,
    cursor: Annotated[int, Query(ge=0, lt=2**63, description="An earlier response's X-Next-Cursor.")] = 0,
    tail: Annotated[int | None, Query(ge=1, description="Return only this many final characters.")] = None,
) -> PlainTextResponse:
    """Return what the trial's workers have printed."""
    with service.database.reading() as session:
        text, cursor = queries.log(session, trial_id, cursor, tail)
    return PlainTextResponse(
        text, headers={"X-Content-Type-Options": "nosniff", "X-Next-Cursor": str(cursor)}
    )


@router.get("/checkpoint", response_class=StreamingResponse, responses=_FILE_RESPONSE)
def get_checkpoint(service: Service, trial_id: str) -> StreamingResponse:
    """Download the latest checkpoint. Open it with `torch.load(weights_only=True)`."""
    return _download(_open_checkpoint(service, trial_id), f"{trial_id}.pt")


@router.get("/files/{name:path}", response_class=StreamingResponse, responses=_FILE_RESPONSE)
def get_file(service: Service, trial_id: str, name: str) -> StreamingResponse:
    """Download a file that the trial saved, or left in its folder. The trial's `files` lists them."""
    with service.database.reading() as session:
        names = list(queries.trial(session, trial_id).files)
    if name in names:
        with suppress(FileNotFoundError):
            return _download(
                service.storage.backend.open(layout.trial_folder(trial_id) / layout.FILES / name),
                name.rpartition("/")[2],
            )
    raise NotFoundError(f"trial {trial_id} has no file {name!r}. It saved: {', '.join(names) or 'none'}")


@router.post("/resize")
def resize_trial(service: Service, trial_id: str, size: Resize) -> views.Trial:
    """Pin the number of workers. With null, the allocator chooses the number again."""
    with service.database.writing() as session:
        return views.Trial.model_validate(requests.pin(session, trial_id, size.workers))


@router.post("/pause")
def pause_trial(service: Service, trial_id: str) -> views.Trial:
    return _request_state(service, trial_id, Request.PAUSE)


@router.post("/resume")
def resume_trial(service: Service, trial_id: str) -> views.Trial:
    return _request_state(service, trial_id, Request.RUN)


@router.post("/cancel")
def cancel_trial(service: Service, trial_id: str) -> views.Trial:
    return _request_state(service, trial_id, Request.CANCEL)


def _request_state(service: Context, trial_id: str, request: Request) -> views.Trial:
    with service.database.writing() as session:
        return views.Trial.model_validate(requests.request_trial(session, trial_id, request))


def _open_checkpoint(service: Context, trial_id: str) -> BinaryIO:
    """Open the latest checkpoint.

    This retries, because a running trial may replace the file after its name has been read.
    """
    missing = None
    while True:
        with service.database.reading() as session:
            name = queries.trial(session, trial_id).checkpoint
        if name is None:
            raise NotFoundError(
                f"trial {trial_id} has saved no checkpoint, or is not among the `keep_checkpoints` best"
            )
        if name == missing:
            raise NotFoundError(f"the checkpoint of trial {trial_id} is no longer in the service's storage")
        try:
            return service.storage.backend.open(layout.trial_folder(trial_id) / name)
        except FileNotFoundError:
            missing = name


def _download(file: BinaryIO, name: str) -> StreamingResponse:
    """Stream an open file. The file stays readable even if the trial replaces it during the download."""

    def chunks() -> Iterator[bytes]:
        with file:
            while chunk := file.read(2**20):
                yield chunk

    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    headers = {
        "Content-Length": str(size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(chunks(), media_type="application/octet-stream", headers=headers)
