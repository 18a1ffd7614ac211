"""Serves the page's static files and the plotly package's script, so that the page needs no other host."""

import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fastapi import Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

_STATIC = Path(__file__).parent.with_name("static")
_PLOTLY = "plotly.min.js"


@cache
def _plotly() -> Path:
    spec = find_spec("plotly")
    assert spec is not None
    assert spec.origin is not None
    return Path(spec.origin).with_name("package_data") / _PLOTLY


def address(name: str) -> str:
    """Return a static file's URL. Plotly's URL changes with its file, so browsers can cache its 5 MB
    indefinitely.
    """
    return f"/static/{name}" + (f"?v={_plotly().stat().st_size}" if name == _PLOTLY else "")


class Assets(StaticFiles):
    def __init__(self) -> None:
        super().__init__(directory=_STATIC)

    def lookup_path(self, path: str) -> tuple[str, os.stat_result | None]:
        return (str(_plotly()), _plotly().stat()) if path == _PLOTLY else super().lookup_path(path)

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "max-age=31536000, immutable" if path == _PLOTLY else "no-cache"
        return response
