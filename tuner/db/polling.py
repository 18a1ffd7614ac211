"""Runs a query many times a second, directly on the driver's connection, which costs less than a session."""

from contextlib import closing
from typing import Any

from sqlalchemy import Select

from tuner.db.database import Database
from tuner.db.fencing import Fence


class Poller:
    """The query may select only text and numbers, because SQLAlchemy does not convert the values."""

    def __init__(self, database: Database, fence: Fence, query: Select[*tuple[Any, ...]]) -> None:
        self._engine = database.engine
        self._fence = fence
        self._query = query
        self._text = str(query.compile(self._engine, compile_kwargs={"literal_binds": True}))

    def rows(self) -> list[Any]:
        try:
            with closing(self._engine.raw_connection()) as connection, closing(connection.cursor()) as cursor:
                cursor.execute(self._text)
                return list(cursor.fetchall())
        except Exception:  # repeat it in a session, which waits for an outage to end and raises other errors
            return self._fence.read(lambda session: list(session.execute(self._query)))
