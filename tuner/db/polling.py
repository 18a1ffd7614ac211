"""A query that is asked many times a second, straight through the driver, with no session's cost."""

from contextlib import closing
from typing import Any

from sqlalchemy import Select

from tuner.db.database import Database
from tuner.db.fencing import Fence


class Poller:
    """For columns of plain text and numbers, since nothing is converted."""

    def __init__(self, database: Database, tenure: Fence, query: Select[*tuple[Any, ...]]) -> None:
        self._engine = database.engine
        self._tenure = tenure
        self._query = query
        self._text = str(query.compile(self._engine, compile_kwargs={"literal_binds": True}))

    def rows(self) -> list[Any]:
        try:
            with closing(self._engine.raw_connection()) as connection, closing(connection.cursor()) as cursor:
                cursor.execute(self._text)
                return list(cursor.fetchall())
        except Exception:  # the usual way can tell an outage from a fault, and waits for its end
            return self._tenure.read(lambda session: list(session.execute(self._query)))
