"""The route that uploads a sweep's code, and the check of that code when the sweep is submitted."""

import hashlib
import io
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.types import Message

from tuner.artifacts import archive, layout
from tuner.artifacts.layout import Storage
from tuner.db.reading import queries
from tuner.errors import InputError, Mistake, SpecError
from tuner.spec import entry_check, gpu_frameworks, objectives
from tuner.spec.loading import Loaded
from tuner.spec.sweep import SweepSpec
from tuner_api.context import Context, Service
from tuner_api.views import View

router = APIRouter()

_BYTES = {"schema": {"type": "string", "format": "binary"}}
_BODY = {"required": True, "content": {"application/zip": _BYTES, "application/octet-stream": _BYTES}}


Digest = Annotated[str | None, Field(pattern="^[0-9a-f]{64}$", description="Other code, from POST /code.")]


class Code(View):
    code: str


@router.post("/code", status_code=201, openapi_extra={"requestBody": _BODY})
async def upload_code(request: Request, service: Service, filename: str | None = None) -> Code:
    """Store a zip archive or one Python file, sent as the body or in a form.

    A form may also hold a folder's files, each named by its path. The files that `tuner submit` would skip
    are dropped.
    """
    files = {filename: await request.body()}
    if request.headers.get("content-type", "").startswith("multipart/form-data"):
        files = await _files_in_form(request, files[filename])
    return Code(code=await run_in_threadpool(_store, service.storage, files))


async def _files_in_form(request: Request, body: bytes) -> dict[str | None, bytes]:
    async def replay() -> Message:
        return {"type": "http.request", "body": body}

    async with Request(request.scope, replay).form(max_files=archive.MAX_FILES) as form:
        files = {
            part.filename: await part.read() for _, part in form.multi_items() if isinstance(part, UploadFile)
        }
    if not files:
        raise InputError("the form holds no file")
    return files


def _store(storage: Storage, files: dict[str | None, bytes]) -> str:
    (filename, data), *others = files.items()
    packed = (
        archive.from_files({name or "": each for name, each in files.items()})
        if others
        else archive.from_upload(data, filename)
    )
    return _put(storage, packed)


def has_objective(storage: Storage, keys: Mapping[str, Any]) -> bool:
    """For a sweep whose keys have yet to be validated."""
    if isinstance(digest := keys.get("code"), str) and re.fullmatch("[0-9a-f]{64}", digest):
        with suppress(FileNotFoundError), storage.backend.open(layout.code(digest)) as file:
            return objectives.is_in(source for _, source in archive.python_files(file))
    return False


def checked(loaded: Loaded, storage: Storage) -> Loaded:
    """Check that the sweep's code has what it runs, and set the digest of the code that it is to use."""
    spec = loaded.spec
    if spec.code is None:
        if spec.entry_file:
            message = f"is required: upload {spec.entry_file} with POST /code, and give the returned digest"
            raise SpecError([Mistake("code", message)])
        return loaded
    try:
        file = storage.backend.open(layout.code(spec.code))
    except FileNotFoundError:
        message = "no upload has this digest: send the code to POST /code first"
        raise SpecError([Mistake("code", message)]) from None
    with file:
        if not spec.entry_file:
            return loaded
        inner, source = None, archive.read(file, spec.entry_file)
        if source is None and (inner := archive.repacked_around(file, spec.entry_file)):
            source = archive.read(io.BytesIO(inner), spec.entry_file)
    if source is None:
        raise SpecError([Mistake(spec.entry_key, f"the uploaded code has no file {spec.entry_file}")])
    if missing := entry_check.missing_function(spec, source):
        raise SpecError([missing])
    spec.code = _put(storage, inner) if inner else spec.code
    return replace(loaded, warnings=entry_check.warnings_that_hold(loaded.warnings, source))


def with_imports_read(loaded: Loaded, storage: Storage) -> Loaded:
    """For a sweep whose code has been checked."""
    spec, files = loaded.spec, {}
    if spec.workers.states_gpus:
        return loaded
    if spec.code:
        with storage.backend.open(layout.code(spec.code)) as file:
            files = dict(archive.python_files(file))
    return replace(loaded, imports_gpu_framework=gpu_frameworks.is_imported(spec, files))


def checked_for_sweep(service: Context, sweep_id: str, digest: str | None) -> str | None:
    """Check other code for a stored sweep. Returns the digest to use."""
    if digest is None:
        return None
    with service.database.reading() as session:
        spec = SweepSpec.model_validate(queries.sweep(session, sweep_id).spec | {"code": digest})
    return checked(Loaded(spec, []), service.storage).spec.code


def _put(storage: Storage, packed: bytes) -> str:
    digest = hashlib.sha256(packed).hexdigest()
    # Write the file even if it exists. Recent uploads are never deleted, because a sweep may be about to use
    # them.
    storage.backend.put(layout.code(digest), io.BytesIO(packed))
    return digest
