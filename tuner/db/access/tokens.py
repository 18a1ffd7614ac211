"""Named access tokens. The database stores only their hashes."""

import hashlib
import secrets
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from tuner.db.tables import TokenRow
from tuner.errors import ConflictError, NotFoundError

ADMIN = "admin"  # the name of the service's own token, which is not in the database


def create(session: Session, name: str, read_only: bool) -> tuple[TokenRow, str]:
    if name == ADMIN or session.get(TokenRow, name) is not None:
        raise ConflictError(f"there is a token named {name!r} already")
    secret = secrets.token_urlsafe(32)
    row = TokenRow(name=name, digest=digest(secret), read_only=read_only)
    session.add(row)
    session.flush()
    return row, secret


def revoke(session: Session, name: str) -> None:
    if (row := session.get(TokenRow, name)) is None:
        raise NotFoundError(f"there is no named token {name!r}")
    session.delete(row)


def every(session: Session) -> Sequence[TokenRow]:
    return session.scalars(select(TokenRow).order_by(TokenRow.name)).all()


def holding(session: Session, secret: str) -> TokenRow | None:
    """Return the token that has this secret, or None."""
    return session.scalar(select(TokenRow).where(TokenRow.digest == digest(secret)))


def digest(secret: str) -> str:
    """Hash a secret. A fast hash is safe here, because a secret has 256 random bits and cannot be guessed."""
    return hashlib.sha256(secret.encode()).hexdigest()
