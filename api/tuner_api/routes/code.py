"""Uploads of sweeps' code."""

import hashlib
import io

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.types import Message

from tuner import archive
from tuner.errors import InputError
from tuner.storage import layout
from tuner.storage.layout import Storage
from tuner_api.context import Service
from tuner_api.views import View

router = APIRouter()

_BYTES = {"schema": {"type": "string", "format": "binary"}}
_BODY = {"required": True, "content": {"application/zip": _BYTES, "application/octet-stream": _BYTES}}


class Code(View):
    code: str


@router.post("/code", status_code=201, openapi_extra={"requestBody": _BODY})
async def upload_code(request: Request, service: Service, filename: str | None = None) -> Code:
    """Store a zip archive or one Python file, sent as the body or as the one file of a form."""
    data = await request.body()
    if request.headers.get("content-type", "").startswith("multipart/form-data"):
        data, filename = await _file_in_form(request, data)
    return Code(code=await run_in_threadpool(_store, service.storage, data, filename))


async def _file_in_form(request: Request, body: bytes) -> tuple[bytes, str | None]:
    async def replay() -> Message:
        return {"type": "http.request", "body": body}

    async with Request(request.scope, replay).form(max_files=1) as form:
        for _, part in form.multi_items():
            if isinstance(part, UploadFile):
                return await part.read(), part.filename
    raise InputError("the form holds no file")


def _store(storage: Storage, data: bytes, filename: str | None) -> str:
    packed = archive.from_upload(data, filename)
    digest = hashlib.sha256(packed).hexdigest()
    # Also if it is there: its age says whether a sweep may be about to name it.
    storage.place.put(layout.code(digest), io.BytesIO(packed))
    return digest
