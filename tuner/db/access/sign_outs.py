"""The page's cookies that have been signed out, and have not yet expired."""

from datetime import timedelta

from sqlalchemy import delete
from sqlalchemy.orm import Session

from tuner.db.tables import SignOutRow, now

COOKIE_LIFETIME = timedelta(days=30)


def add(session: Session, cookie_id: str) -> None:
    session.execute(delete(SignOutRow).where(SignOutRow.time < now() - COOKIE_LIFETIME))
    session.merge(SignOutRow(cookie_id=cookie_id, time=now()))


def has(session: Session, cookie_id: str) -> bool:
    return session.get(SignOutRow, cookie_id) is not None
