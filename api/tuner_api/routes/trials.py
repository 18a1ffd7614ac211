"""Routes that read and control trials."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any, BinaryIO
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import BaseModel, ConfigDict
from starlette.convertors import PathConvertor, register_url_convertor

from tuner.artifacts import file_names, layout
from tuner.db.reading import overview, queries
from tuner.db.writing import requests
from tuner.errors import NotFoundError
from tuner.states import Request
from tuner_api import downloads, folders, views
from tuner_api.context import Context, Paging, Service
from tuner_api.routes import waiting

router = APIRouter(prefix="/trials/{trial_id}")

_FILE_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"content": {downloads.FILE_TYPE: {}}}}
_ARCHIVE_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"content": {downloads.ARCHIVE_TYPE: {}}}}
_LATEST_EVENTS = 200


class _AnyPath(PathConvertor):
    regex = "(?s:.*)"  # Starlette's own does not match a newline


register_url_convertor("any_path", _AnyPath())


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
    return downloads.of_file(_open_checkpoint(service, trial_id), f"{trial_id}.pt")


@router.get("/files/{name:any_path}", response_class=StreamingResponse, responses=_FILE_RESPONSE)
def get_file(service: Service, trial_id: str, name: str) -> StreamingResponse:
    """Download a file that the trial saved, or left in its folder. The trial's `files` lists them."""
    sizes, left = _files(service, trial_id)
    if name not in sizes:
        raise _not_found(f"trial {trial_id} has no file {name!r}", sizes, left)
    with suppress(FileNotFoundError):
        return downloads.of_file(_open_file(service, trial_id, name), name.rpartition("/")[2])
    raise _not_found(f"the service's storage no longer has the file {name!r} of trial {trial_id}", {}, left)


@router.get("/archive", response_class=StreamingResponse, responses=_ARCHIVE_RESPONSE)
def get_archive(
    service: Service,
    trial_id: str,
    pattern: Annotated[str, Query(description="A file's path, a folder, or a glob.")] = "*",
) -> StreamingResponse:
    """Download the trial's files as one tar archive, with their paths.

    If the storage could not take some, the header `X-Files-Left` says where they are, percent-encoded.
    """
    sizes, left = _files(service, trial_id)
    if not (chosen := file_names.matching(sizes, pattern)):
        what = f"no file that matches {pattern!r}" if sizes else "no files"
        raise _not_found(f"trial {trial_id} has {what}", sizes, left)
    response = downloads.of_files(partial(_open_file, service, trial_id), chosen, f"{trial_id}.tar")
    if left:
        response.headers["X-Files-Left"] = quote(left)
    return response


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
            raise _no_checkpoint(service, trial_id)
        if name == missing:
            raise NotFoundError(f"the checkpoint of trial {trial_id} is no longer in the service's storage")
        try:
            return service.storage.backend.open(layout.trial_folder(trial_id) / name)
        except FileNotFoundError:
            missing = name


def _no_checkpoint(service: Context, trial_id: str) -> NotFoundError:
    sizes, left = _files(service, trial_id)
    unless = "or is not among the `keep_checkpoints` best"
    if not sizes:
        return _not_found(f"trial {trial_id} has saved no checkpoint, {unless}", sizes, left)
    return _not_found(
        f"trial {trial_id} has files, which `tuner download {trial_id} FOLDER --all` or `--file NAME` gets. "
        f"It has no checkpoint of Elastic Tuner's, {unless}",
        sizes,
        left,
    )


def _files(service: Context, trial_id: str) -> tuple[dict[str, int], str | None]:
    """The sizes of the trial's files, and where those are that the storage could not take."""
    with service.database.reading() as session:
        sizes = queries.trial(session, trial_id).files
        return sizes, folders.left_behind(overview.latest_events(session, trial_id, _LATEST_EVENTS))


def _open_file(service: Context, trial_id: str, name: str) -> BinaryIO:
    return service.storage.backend.open(layout.trial_folder(trial_id) / layout.FILES / name)


def _not_found(what: str, sizes: dict[str, int], left: str | None) -> NotFoundError:
    saved = f". It saved: {file_names.some(sizes)}" if sizes else ""
    return NotFoundError(what + saved + (f". Some files are not in the storage: {left}" if left else ""))
