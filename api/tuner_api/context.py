"""FastAPI dependencies that give a route the database, the storage and the pagination parameters."""

from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Query, Request

from tuner.artifacts.layout import Storage
from tuner.db.database import Database
from tuner.db.reading.queries import Window
from tuner_api.waiters import Waiters

MAX_LIMIT = 1000


@dataclass(frozen=True)
class Context:
    database: Database
    storage: Storage
    token: str = field(repr=False)
    waiters: Waiters


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _window(
    cursor: Annotated[int | None, Query(ge=0, lt=2**63, description="The previous page's `next`.")] = None,
    limit: Annotated[int, Query(ge=1, description=f"No page holds more than {MAX_LIMIT}.")] = 100,
) -> Window:
    return Window(min(limit, MAX_LIMIT), cursor)


Service = Annotated[Context, Depends(_context)]
Paging = Annotated[Window, Depends(_window)]
