"""Stores a sweep's secrets with it, and removes them with it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sqlalchemy import select

from tuner.artifacts import secrets
from tuner.artifacts.secrets import Sealed
from tuner.db.reading import queries
from tuner.db.tables import SweepRow
from tuner.errors import ConflictError
from tuner_api.context import Context


@contextmanager
def stored(service: Context, values: Mapping[str, str]) -> Iterator[Sealed | None]:
    """Yields the encrypted values. Their key is removed again unless the block has given them to a sweep."""
    sealed = secrets.seal(service.storage.backend, values) if values else None
    try:
        yield sealed
    finally:
        if sealed:
            with service.database.reading() as session:
                is_its_key = SweepRow.secrets["key"].as_string() == sealed["key"]
                is_used = session.scalar(select(SweepRow.id).where(is_its_key))
            destroy(service, None if is_used else sealed)


def of_trial(service: Context, trial_id: str) -> dict[str, str]:
    with service.database.reading() as session:
        sweep_id = queries.trial(session, trial_id).sweep_id
    return of_sweep(service, sweep_id)


def of_sweep(service: Context, sweep_id: str) -> dict[str, str]:
    with service.database.reading() as session:
        sealed = queries.sweep(session, sweep_id).secrets
    try:
        return secrets.unseal(service.storage.backend, sealed) if sealed else {}
    except FileNotFoundError:
        raise ConflictError("the key of the sweep's secrets is missing from the storage") from None


def destroy(service: Context, sealed: Sealed | None) -> None:
    if sealed:
        secrets.destroy(service.storage.backend, sealed)
